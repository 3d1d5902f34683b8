"""What a model is asked to learn. Each task is a file here, and a row in `TASKS`."""

from extra.trainer.tasks.classes import Classes
from extra.trainer.tasks.task import Task

DEFAULT_TASK = Classes.name
TASKS: dict[str, type[Task]] = {task.name: task for task in (Classes,)}
