"""Rebuilds a `Run` from its folder."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

from tinygrad.nn.state import get_state_dict

from extra.errors import TrainingError, UsageError
from extra.nets import families
from extra.nets.contract import Model, contract
from extra.nets.weights import set_values
from extra.runtime import parts
from extra.runtime.turns import turn
from extra.system.files import StrPath
from extra.system.progress import note
from extra.trainer.preparation import Preparation
from extra.trainer.run import Run
from extra.trainer.runs import files
from extra.trainer.runs.identity import MODEL_CODE, model_code, predates_0_3
from extra.trainer.seen import Seen
from extra.trainer.tasks import DEFAULT_TASK, TASKS, Task, task_named
from extra.trainer.tasks.tokens import NextToken
from extra.trainer.text.run import TextPreparation, TextRun
from extra.trainer.views import View, Views


def _new_model(folder: Path, about: dict[str, Any]) -> Model:
    family = about.get("family", families.RECIPES_FAMILY)
    if about["architecture"] is None or family not in families.FAMILIES:
        raise UsageError(
            f"{folder} holds a model of your own. In Python, pass a new one: load_run(path, model=YourModel())."
        )
    model = families.build(family, about["architecture"])
    contract(model).origin = about.get("origin")
    return model


def _saved_preparation(saved: files.Saved) -> Preparation:
    """Version 0.2 recorded a pretrained model's rule for arrays too, though it never cropped them."""
    preparation, built = Preparation.from_json(saved.about["input"]), saved.about["architecture"] or {}
    if "task" in saved.about or saved.about["input"].get("rule") != built.get("rule", {}):
        return preparation
    if preparation.shape[1:] == (built["size"],) * 2 and saved.result.get("dataset") != "arrays":
        return preparation
    return replace(preparation, rule=replace(preparation.rule, crop=None))


def _saved_task(folder: Path, about: dict[str, Any], given: object) -> Task:
    name = about.get("task", DEFAULT_TASK)
    if given is None and about.get("own_task"):
        raise UsageError(f"{folder} is a run of a task of your own. In Python, pass it: load_run(path, task={name}()).")
    if given is None and name not in list(TASKS):
        raise TrainingError(f"{folder} is a run of the task {name!r}, which this tinyfeed lacks. Upgrade tinyfeed.")
    if (task := copy.copy(task_named(name if given is None else given))).name != name:
        raise UsageError(
            f"{folder} is a run of the task {name!r}, and not of {task.name!r}. Pass the one that it learnt."
        )
    with files.reading_fields(folder / files.MODEL):
        task.names, task.temperature = tuple(about["classes"]), float(about.get("temperature", 1))
        vars(task).update({key: about["task_values"][key] for key in task.stored})
    return task


def _run_of_images(folder: Path, saved: files.Saved, net: Model, task: Task) -> Run:
    about = saved.about
    thresholds = about.get("views_threshold"), about.get("shift_threshold")
    views = Views(tuple(View(*view) for view in about["views"]), *thresholds)
    run = Run(net, task, _saved_preparation(saved), views, folder)
    run._seen = Seen.from_json(about, run._preparation)
    return run


def rebuild(folder: Path, saved: files.Saved, model: Model | None, task: object = None) -> Run:
    result, weights, about = saved
    task = _saved_task(folder, about, task)
    with files.reading_fields(folder / files.MODEL):
        net = _new_model(folder, about) if model is None else model
        is_text = isinstance(task, NextToken)
        run = (
            TextRun(net, TextPreparation.from_json(about["input"]), folder)
            if is_text
            else _run_of_images(folder, saved, net, task)
        )
    if result:
        with files.reading_fields(folder / files.RESULT):
            run.result = result
            run._in_words()
    state = get_state_dict(net)
    for name in sorted(state.keys() | weights.keys()):
        has, was = (side[name].shape if name in side else "absent" for side in (state, weights))
        if has != was and model is None:
            raise files.damaged(folder / files.MODEL, f"{name} is {was}, and should be {has}")
        if has != was:
            raise UsageError(
                f"{name} is {was} in {folder / files.MODEL} and {has} in the model. Pass the model that was trained."
            )
    identity = result.get("identity")
    if model and identity and not predates_0_3(identity) and identity.get(MODEL_CODE) != model_code(net):
        note(f"The model's code or settings are not those that {folder} was trained with, so its answers may differ.")
    set_values(net, weights)
    contract(net).trained_for(task.names)
    return run


def load_run(path: StrPath, model: Model | None = None, *, task: Task | str | None = None) -> Run:
    """Opens the run that `fit` saved in the folder `path`.

    load_run("pets")
    load_run("mine", model=MyModel())  # for a model of your own, pass a new one to take the weights
    load_run("mine", model=MyModel(), task=MyTask())  # and likewise a task of your own
    """
    parts.require_for_models("Prediction")
    folder = Path(path).expanduser()
    saved = files.read_run(folder)
    with turn():
        return rebuild(folder, saved, model, task)
