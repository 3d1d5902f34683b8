"""Opens the pretrained model or the run that a call names, and brings it and a set of images to one size."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from extra.data.dataset import TASKS, Dataset
from extra.data.images import DEFAULT_RULE, RESIZES
from extra.errors import UsageError
from extra.nets import families, pretrained, weights
from extra.nets.backbone import Backbone
from extra.nets.hub.repository import CONFIG, is_hub_name
from extra.runtime.turns import turn
from extra.system.files import StrPath
from extra.system.options import check_whole, option
from extra.system.outputs import METRICS, RESULT
from extra.system.progress import note
from extra.trainer.images.parent import Parent
from extra.trainer.images.preparation import Preparation, read_again
from extra.trainer.images.run import ImageRun
from extra.trainer.images.views import PLAIN
from extra.trainer.loading import load_run
from extra.trainer.run import Run
from extra.trainer.tasks import Task
from extra.trainer.tasks.labelled import Columns
from extra.trainer.tasks.published import task_of_head
from tinyfeed.datasets import loading
from tinyfeed.datasets.options import LoadKeywords, resize_for

SMALLEST_SIDE = 96  # images below this, and below the model's own size, are enlarged inside the model


def _is_run(name: StrPath) -> bool:
    """An unfinished one counts, so that the error says what it lacks."""
    folder = Path(name).expanduser()
    return not (folder / CONFIG).exists() and any((folder / file).exists() for file in (RESULT, METRICS))


def _continued(run: Run) -> tuple[Backbone, Parent]:
    """A net of its own with the run's weights, so that the run stays as it is."""
    if not isinstance(run, ImageRun):
        raise run.not_of_images()
    preparation = run.preparation
    channels, *sides = preparation.shape
    expects = {
        "mean": preparation.mean or (0,) * channels,
        "std": preparation.std or (1,) * channels,
        "rule": preparation.to_json()["rule"],
    }
    net = families.as_backbone(run.model, run.path.resolve().name, min(sides), **expects)
    if net is None:
        raise UsageError(f"{run.path} holds a model of your own. Train it on with fit(data, model=run.model).")
    net.trained_for(run.classes)
    tuned = run.result.get("preset") != "head"
    return net, Parent(run.path, run.problem, preparation, run.seen, weights.digest(run.model), tuned)


class Pretrained:
    """A `net` from elsewhere, the `side` at which it is to work, and the `parent` run that it comes from, if any."""

    def __init__(self, model: StrPath | Backbone | Run, size: int | None = None) -> None:
        if not isinstance(model, Backbone | Run | str | Path):
            raise UsageError(
                f"`model` is {model!r}. Give a name, a folder, a run, or what `pretrained` returns; `fit` takes others."
            )
        self._size = None if size is None else check_whole("size", size, 1)
        self.parent: Parent | None = None
        opened = load_run(model) if isinstance(model, str | Path) and _is_run(model) else model
        if isinstance(opened, Run):
            with turn():
                opened, self.parent = _continued(opened)
        self.net = opened if isinstance(opened, Backbone) else pretrained(opened)
        self.side = self._size or self.net.size

    @classmethod
    def with_data(
        cls, model: StrPath | Backbone | Run, size: int | None, data: Any, keywords: Mapping[str, Any]
    ) -> tuple["Pretrained", Any]:
        """Opens the model. A set that is given by its name or path is loaded, with `load`'s among the `keywords`."""
        for_load = {name: value for name, value in keywords.items() if name in LoadKeywords.__annotations__}
        if not isinstance(data, str | os.PathLike):
            if for_load.get("resize") is not None:
                raise UsageError("`resize` is for a set that is given by its path. Give it to `load`, or leave it out.")
            return cls(model, size), data
        loading.check_exists(data)  # before a model is downloaded
        opened = cls(model, size)
        return opened, loading.load(data, **for_load | opened.load_keywords(for_load, loading.has_pictures(data)))

    def load_keywords(self, keywords: Mapping[str, Any], has_pictures: bool) -> dict[str, Any]:
        """A parent run gives the task and the resize rule, unless they are given.

        A named set of thumbnails stays small, and is enlarged inside the model.
        """
        parent = self.parent
        task = keywords.get("task") if isinstance(keywords.get("task"), str) else None
        if parent and task is None and parent.task.name in TASKS[1:]:
            task = parent.task.name
        if not has_pictures:
            return {"task": task, "size": None}
        is_parents_task = parent and parent.task.name == task
        rule = resize_for(None if is_parents_task else task, keywords.get("resize"), self.net.rule)
        keeps_sides = parent and self._size is None and not self.net.resizes
        return {
            "task": task,
            "resize": rule,
            "size": parent.preparation.shape[1:] if parent and keeps_sides else self.side,
        }

    def check_continuing(self, drop_class: str | Sequence[str] | None, out: StrPath | None) -> None:
        dropped = (drop_class,) if isinstance(drop_class, str) else tuple(map(str, drop_class or ()))
        if self.parent:
            self.parent = replace(self.parent, dropped=dropped)
            self.parent.check_folder(out)
        elif dropped:
            raise UsageError(f"{option('drop_class')} is for continuing from a run. Give one as {option('model')}.")

    def _is_too_small(self, shape: tuple[int, ...]) -> bool:
        return min(shape[1:]) < min(self.side, SMALLEST_SIDE)

    def at_its_size(self, data: Any) -> Any:
        """Reads pictures again that were loaded at another size than was asked for, or too small for it."""
        if not isinstance(data, Dataset) or not data.paths:
            return data
        shape = next(iter(data.splits.values())).x.shape[1:]
        if shape[1:] == (self.side, self.side):
            return data
        if self.parent and not self._size and shape[1:] == self.parent.preparation.shape[1:]:
            return data
        was_resized = not data.files or data.files.resized
        if not (was_resized if self._is_too_small(shape) else self._size or self.parent):
            return data
        rule = self.net.rule
        rules = {DEFAULT_RULE.by(word): rule.by(word) for word in RESIZES} | {DEFAULT_RULE: rule}
        again = read_again(data, (shape[0], self.side, self.side), rules.get(data.rule, data.rule))
        outcome = "so its files are read again"
        if not again:
            outcome = "but its files are gone or have changed, so its pixels are used"
        note(f"{data.name} is loaded at {shape[1]} x {shape[2]} and the model works at {self.side} pixels, {outcome}.")
        return again or data

    def suit(self, shape: tuple[int, ...]) -> None:
        """Has the net enlarge images that are too small for it. It takes larger ones as they are."""
        net = self.net
        net.size = self.side
        net.resizes = self._is_too_small(shape)
        if made_for := net.misfit(shape, net.outputs):
            raise UsageError(f"{made_for}, but the images are {shape}. Give others, or another model.")
        sides = f"The images are {shape[1]} x {shape[2]}"
        if net.resizes:
            note(f"{sides}, and are enlarged to {net.size} pixels for the model.")
        elif self._size and shape[1:] != (net.size, net.size):
            note(f"{sides}, and the model takes them so. To work at {option('size', net.size)}, load them with that.")

    def give_head(self, task: Task) -> int:
        """Gives the net a head for the task, and returns how many of its rows are kept.

        A tag or a number often lies in a small part of the picture, so a new head for those gets more features.
        """
        net = self.net
        if self.parent:
            self.parent.hand_over(net, task)
        before = net.head
        kept = net.keep_or_renew_head(task.names)
        if not kept and net.head is not before and isinstance(task, Columns):
            net.pool_patches()
            net.new_head(len(task.names))
        return kept


def is_published(name: str) -> bool:
    """Whether it names a pretrained model, and not a run."""
    return (is_hub_name(name) and not Path(name).parent.is_dir()) or Path(name, CONFIG).expanduser().is_file()


def published_run(name: str) -> ImageRun:
    """A pretrained model with the head that it was published with."""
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
    return ImageRun(net, task_of_head(net.classes, net.problem), Path(name), preparation, PLAIN, None)
