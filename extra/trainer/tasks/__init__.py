"""What a model is asked to learn. Each task is a file here, and a row in `TASKS`."""

import inspect

from extra.errors import UsageError
from extra.system.options import option
from extra.trainer.tasks.classes import Classes
from extra.trainer.tasks.numbers import Numbers
from extra.trainer.tasks.tags import Tags
from extra.trainer.tasks.task import Task
from extra.trainer.tasks.tokens import NextToken

__all__ = ["DEFAULT_TASK", "TASKS", "Task", "is_own", "task_named"]
DEFAULT_TASK = Classes.name
TASKS: dict[str, type[Task]] = {"classes": Classes, "tags": Tags, "numbers": Numbers, "tokens": NextToken}


def task_named(task: object) -> Task:
    """From what a user gave as `task`: a name, a `Task`, or its class."""
    kind = TASKS.get(task, task) if isinstance(task, str) else task
    if isinstance(kind, Task):
        return kind
    if isinstance(kind, type) and issubclass(kind, Task) and not inspect.isabstract(kind):
        return kind()
    raise UsageError(
        f"{option('task')} is {task!r}. Give {', '.join(TASKS)}, or a `Task` of your own that has a `loss`."
    )


def is_own(task: Task) -> bool:
    """Whether a user wrote it."""
    return type(task) not in TASKS.values()
