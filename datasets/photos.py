"""`finetune` and `audit` for a set's name or path, which is loaded as the model wants its pictures."""

import inspect
import os
from typing import TYPE_CHECKING, Any

from extra.data.dataset import TASKS, Dataset
from extra.errors import UsageError
from extra.trainer.presets import DEFAULT_MODEL

from .catalog import CATALOG
from .loading import load, resize_for

if TYPE_CHECKING:
    from extra.nets.backbone import Backbone
    from extra.trainer import Run

__all__ = ["audit", "finetune"]
_FOR_LOAD = inspect.signature(load).parameters.keys() - {"size"}


def with_model(data: Any, model: Any, size: int | None, **load_options: Any) -> tuple[Any, "Backbone"]:
    """Opens the model, and loads the data at its size. A named set of thumbnails stays small, and is enlarged later.

    A run that is gone on from gives the task and the resize rule, unless they are given.
    """
    from extra.trainer.transfer.backbones import open_backbone

    if not isinstance(data, str | os.PathLike):
        if load_options.get("resize") is not None:
            raise UsageError("`resize` is for a set that is given by its path. Give it to `load`, or leave it out.")
        return data, open_backbone(model, size)[0]
    if data not in CATALOG and not str(data).startswith("hf://") and not os.path.exists(os.path.expanduser(data)):
        load(data)  # which says what is wrong, before a model is downloaded
    net, side = open_backbone(model, size)
    task, resize, earlier = load_options.get("task"), load_options.get("resize"), net.earlier
    if earlier and task is None and earlier.task.name in TASKS[1:]:
        task = load_options["task"] = earlier.task.name
    if data not in CATALOG or data == "imagenette":
        rule = resize_for(None if earlier and earlier.task.name == task else task, resize, net.rule)
        sides = earlier.preparation.shape[1:] if earlier and size is None and not net.resizes else side
        load_options |= {"size": sides, "resize": rule}
    return load(data, **load_options), net


def finetune(
    data: Any, model: Any = DEFAULT_MODEL, *, mode: str = "head", size: int | None = None, **options: Any
) -> "Run":
    """`extra.trainer.finetune`, for a `Dataset` or for anything that `load` reads. It takes `load`'s keywords too.

    run = finetune("photos", out="pets")
    """
    from extra.trainer import fitting

    for_load = {key: options.pop(key) for key in _FOR_LOAD & options.keys()}
    if (task := for_load.get("task")) is not None:
        options["task"], for_load["task"] = task, task if isinstance(task, str) else None
    fitting.check_finetune(mode, options)
    return fitting.finetune(*with_model(data, model, size, **for_load), mode=mode, size=size, **options)


def audit(
    data: Dataset | Any, model: Any = DEFAULT_MODEL, *, size: int | None = None, **load_options: Any
) -> list[dict[str, Any]]:
    """`extra.trainer.audit`, for a `Dataset` or for anything that `load` reads.

    findings = audit("photos")
    """
    from extra.trainer.transfer import auditing

    return auditing.audit(*with_model(data, model, size, **load_options), size=size)
