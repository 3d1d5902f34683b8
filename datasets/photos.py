"""`finetune` and `audit` for a set's name or path, which is loaded as the model wants its pictures."""

import inspect
import os
from typing import TYPE_CHECKING, Any

from extra.data.dataset import Dataset
from extra.trainer.presets import DEFAULT_MODEL

from .catalog import CATALOG
from .loading import load

if TYPE_CHECKING:
    from extra.nets.backbone import Backbone
    from extra.trainer import Run

__all__ = ["audit", "finetune"]
_FOR_LOAD = inspect.signature(load).parameters.keys() - {"size", "resize"}


def with_model(data: Any, model: Any, size: int | None, **load_options: Any) -> tuple[Any, "Backbone"]:
    """Opens the model, and loads the data at its size. A named set of thumbnails stays small, and is enlarged later."""
    from extra.trainer.transfer.backbones import open_backbone

    if not isinstance(data, str | os.PathLike):
        return data, open_backbone(model, size)[0]
    if data not in CATALOG and not str(data).startswith("hf://") and not os.path.exists(os.path.expanduser(data)):
        load(data)  # which says what is wrong, before a model is downloaded
    net, side = open_backbone(model, size)
    if data not in CATALOG or data == "imagenette":
        load_options |= {"size": side, "resize": net.rule}
    return load(data, **load_options), net


def finetune(
    data: Any, model: Any = DEFAULT_MODEL, *, mode: str = "head", size: int | None = None, **options: Any
) -> "Run":
    """`extra.trainer.finetune`, for a `Dataset` or for anything that `load` reads. It takes `load`'s keywords too.

    run = finetune("photos", out="pets")
    """
    from extra.trainer import fitting

    for_load = {key: options.pop(key) for key in _FOR_LOAD & options.keys()}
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
