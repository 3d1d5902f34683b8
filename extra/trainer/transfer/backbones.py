"""Opens the pretrained model or the run that a call names, and brings it and a set of images to one size."""

from pathlib import Path
from typing import Any

from extra.data.dataset import Dataset
from extra.data.images import DEFAULT_RULE, RESIZES
from extra.errors import UsageError
from extra.nets import families, pretrained, weights
from extra.nets.backbone import Backbone
from extra.nets.hub.repository import CONFIG, is_hub_name
from extra.runtime.turns import turn
from extra.system.files import StrPath
from extra.system.options import check_whole, option
from extra.system.progress import note
from extra.trainer.earlier import Earlier
from extra.trainer.loading import load_run
from extra.trainer.preparation import Preparation, read_again
from extra.trainer.run import Run
from extra.trainer.runs import files
from extra.trainer.tasks import Task
from extra.trainer.tasks.labelled import Labelled
from extra.trainer.tasks.published import task_of_head
from extra.trainer.text.run import TextRun
from extra.trainer.views import PLAIN

SMALLEST_SIDE = 96  # images below this, and below the model's own size, are enlarged inside the model


def _is_run(name: StrPath) -> bool:
    """An unfinished one counts, so that the error says what it lacks."""
    folder = Path(name).expanduser()
    return not (folder / CONFIG).exists() and any((folder / file).exists() for file in (files.RESULT, files.METRICS))


def _of_images(run: Run) -> Run:
    if isinstance(run, TextRun):
        run._refuse()
    return run


def _backbone_of(run: Run) -> Backbone:
    """A net of its own with the run's weights, so that the run stays as it is."""
    model, preparation = _of_images(run).model, run._preparation
    (channels, *sides), rule = preparation.shape, preparation.to_json()["rule"]
    mean, std = preparation.mean or (0,) * channels, preparation.std or (1,) * channels
    if not (net := families.as_backbone(model, run.path.resolve().name, min(sides), mean=mean, std=std, rule=rule)):
        raise UsageError(f"{run.path} holds a model of your own. Train it on with fit(data, model=run.model).")
    net.trained_for(run.classes)
    tuned = run.result.get("preset") != "head"
    net.earlier = Earlier(run.path, run._task, preparation, run._seen, weights.digest(model), tuned)
    return net


def open_backbone(model: StrPath | Backbone | Run, size: int | None = None) -> tuple[Backbone, int]:
    """The model, and the side at which it is to work: `size`, or else its own."""
    if not isinstance(model, Backbone | Run | str | Path):
        raise UsageError(
            f"`model` is {model!r}. Give a name, a folder, a run, or what `pretrained` returns; `fit` takes others."
        )
    size = None if size is None else check_whole("size", size, 1)
    opened = load_run(model) if isinstance(model, str | Path) and _is_run(model) else model
    if isinstance(opened, Run):
        with turn():
            opened = _backbone_of(opened)
    net = opened if isinstance(opened, Backbone) else pretrained(opened)
    return net, size or net.size


def _too_small(shape: tuple[int, ...], net: Backbone) -> bool:
    return min(shape[1:]) < min(net.size, SMALLEST_SIDE)


def at_models_size(data: Any, net: Backbone, size_given: bool) -> Any:
    """Reads pictures again that were loaded at another size than was asked for, or as thumbnails too small for it."""
    if not isinstance(data, Dataset) or not data.paths:
        return data
    channels, *sides = shape = next(iter(data.splits.values())).x.shape[1:]
    was_resized = not data.files or data.files.resized
    if net.earlier and not size_given and shape[1:] == net.earlier.preparation.shape[1:]:
        return data
    if sides == [net.size] * 2 or not (was_resized if _too_small(shape, net) else size_given or net.earlier):
        return data
    rules = {DEFAULT_RULE.by(word): net.rule.by(word) for word in RESIZES} | {DEFAULT_RULE: net.rule}
    again = read_again(data, (channels, net.size, net.size), rules.get(data.rule, data.rule))
    outcome = (
        "so its files are read again" if again else "but its files are gone or have changed, so its pixels are used"
    )
    note(f"{data.name} is loaded at {sides[0]} x {sides[1]} and the model works at {net.size} pixels, {outcome}.")
    return again or data


def suit(net: Backbone, shape: tuple[int, ...], size_given: bool) -> None:
    """Has the model enlarge images that are too small for it. It takes larger ones as they are."""
    net.resizes, sides = _too_small(shape, net), f"The images are {shape[1]} x {shape[2]}"
    if made_for := net.misfit(shape, net.outputs):
        raise UsageError(f"{made_for}, but the images are {shape}. Give others, or another model.")
    if net.resizes:
        note(f"{sides}, and are enlarged to {net.size} pixels for the model.")
    elif size_given and shape[1:] != (net.size, net.size):
        note(f"{sides}, and the model takes them so. To work at {option('size', net.size)}, load them with that.")


def give_head(net: Backbone, task: Task) -> int:
    """Gives it a head for the task, and returns how many of its rows are kept. A new one may get more features."""
    if net.earlier:
        net.earlier.hand_over(net, task)
    head, kept = net.head, net.keep_or_renew_head(task.names)
    if not kept and net.head is not head and isinstance(task, Labelled) and task.is_local:
        net.pool_patches()
        net.new_head(len(task.names))
    return kept


def open_classifier(name: str, or_text: bool = False) -> Run:
    """A run's folder, or a pretrained model with the head that it was published with."""
    on_hub = is_hub_name(name) and not Path(name).parent.is_dir()
    if not (on_hub or Path(name, CONFIG).expanduser().is_file()):
        return load_run(name) if or_text else _of_images(load_run(name))
    net = pretrained(name)
    if not net.classes:
        raise UsageError(
            f"{name} has no head, so it names no classes. Give it one with tinyfeed finetune DATA --model {name}."
        )
    if net.problem == "regression":
        raise UsageError(
            f"The head of {name} was trained for regression, so it gives numbers and no probabilities. "
            "In Python, pretrained(name)(x) gives those."
        )
    preparation = Preparation((len(net.mean), net.size, net.size), "uint8", net.mean, net.std, net.rule)
    return Run(net, task_of_head(net.classes, net.problem), preparation, PLAIN, Path(name))
