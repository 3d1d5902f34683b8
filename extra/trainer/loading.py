"""Rebuilds a `Run` from its folder."""

import copy
from pathlib import Path
from typing import Any

from tinygrad.nn.state import get_state_dict

from extra.data.dataset import Array
from extra.errors import TrainingError, UsageError
from extra.nets import families
from extra.nets.contract import Model, contract
from extra.nets.weights import set_values
from extra.runtime import parts
from extra.runtime.turns import turn
from extra.system.files import StrPath
from extra.system.options import in_command
from extra.system.outputs import MODEL, RESULT
from extra.system.progress import note
from extra.trainer import building
from extra.trainer.images.run import ImageRun
from extra.trainer.run import Run
from extra.trainer.runs import files
from extra.trainer.runs.identity import model_code
from extra.trainer.tasks import TASKS, Task, task_named
from extra.trainer.tasks.tokens import NextToken
from extra.trainer.text.run import TextRun


def _new_model(folder: Path, about: dict[str, Any]) -> Model:
    if about["architecture"] is None or about["family"] not in families.FAMILIES:
        remedy = "In Python, pass a new one: load_run(path, model=YourModel())."
        if in_command():
            remedy = "Name what built its model= as --model FILE.py:NAME, in predict, evaluate, export or generate."
        raise UsageError(f"{folder} holds a model of your own. {remedy}")
    model = families.build(about["family"], about["architecture"])
    contract(model).origin = about["origin"]
    return model


def _saved_task(folder: Path, about: dict[str, Any], given: object) -> Task:
    name = about["task"]
    if given is None and about["own_task"]:
        raise UsageError(f"{folder} is a run of a task of your own. In Python, pass it: load_run(path, task={name}()).")
    if given is None and name not in TASKS:
        raise TrainingError(f"{folder} is a run of the task {name!r}, which this tinyfeed lacks. Upgrade tinyfeed.")
    task = copy.copy(task_named(name if given is None else given))
    if task.name != name:
        raise UsageError(
            f"{folder} is a run of the task {name!r}, and not of {task.name!r}. Pass the one that it learnt."
        )
    task.names = tuple(about["classes"])
    task.temperature = float(about["temperature"])
    vars(task).update({key: about["task_values"][key] for key in task.stored})
    return task


def _check_shapes(model: Model, weights: dict[str, Array], path: Path, was_given: bool) -> None:
    state = get_state_dict(model)
    for name in sorted(state.keys() | weights.keys()):
        has, was = (side[name].shape if name in side else "absent" for side in (state, weights))
        if has != was and was_given:
            raise UsageError(f"{name} is {was} in {path} and {has} in the model. Pass the model that was trained.")
        if has != was:
            raise files.damaged(path, f"{name} is {was}, and should be {has}")


def rebuild(folder: Path, saved: files.Saved, model: Model | None, task: object = None) -> Run:
    about = saved.about
    with files.reading_fields(folder / MODEL):
        problem = _saved_task(folder, about, task)
        net = _new_model(folder, about) if model is None else model
        _check_shapes(net, saved.weights, folder / MODEL, was_given=model is not None)
        kind = TextRun if isinstance(problem, NextToken) else ImageRun
        run = kind.from_json(net, problem, folder, about)
    run.result = saved.result
    with files.reading_fields(folder / RESULT):
        run.score_in_words()
    if model is not None and about["model_code"] not in (None, model_code(net) or ""):
        note(f"The model's code or settings are not those that {folder} was trained with, so its answers may differ.")
    set_values(net, saved.weights)
    contract(net).trained_for(problem.names)
    return run


def load_run(path: StrPath, model: Model | building.Builder | None = None, *, task: Task | str | None = None) -> Run:
    """Opens the run that `fit` saved in the folder `path`.

    load_run("pets")
    load_run("mine", model=MyModel())  # for a model of your own, pass a new one, or the function that builds it
    load_run("mine", model=MyModel(), task=MyTask())  # and likewise a task of your own
    """
    parts.require_for_models("Prediction")
    folder = Path(path).expanduser()
    saved = files.read_run(folder)
    with turn():
        net = None if model is None else building.build(model, saved.about["built_with"])[0]
        return rebuild(folder, saved, net, task)
