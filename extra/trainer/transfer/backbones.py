"""Opens the pretrained model that a call names, and sets it up for some images."""

from pathlib import Path

from extra.errors import UsageError
from extra.nets import pretrained
from extra.nets.backbone import Backbone
from extra.nets.hub.repository import CONFIG, is_hub_name
from extra.system.files import StrPath
from extra.system.options import option
from extra.system.progress import note
from extra.trainer.evaluate import PLAIN
from extra.trainer.hooks import check_whole
from extra.trainer.inputs import Inputs
from extra.trainer.preparation import Preparation
from extra.trainer.run import Run, load_run

DEFAULT_MODEL = "facebook/dinov2-small"
SMALLEST_SIDE = 96  # images below this, and below the model's own size, are enlarged inside the model


def open_backbone(model: StrPath | Backbone, size: int | None = None) -> Backbone:
    """`size` is the side at which it is to work, in place of its own."""
    if not isinstance(model, Backbone | str | Path):
        raise UsageError(
            f"`model` is {model!r}. Give a name, a folder, or what `pretrained` returns; `fit` takes others."
        )
    if size is not None:
        check_whole("size", size, 1)
    net = model if isinstance(model, Backbone) else pretrained(model)
    net.size = int(size or net.size)
    return net


def suit(net: Backbone, inputs: Inputs) -> None:
    """Gives it a new head for the classes, and has it enlarge images that are too small for it."""
    _, *sides = inputs.preparation.shape
    net.resizes = min(sides) < min(net.size, SMALLEST_SIDE)
    net.new_head(len(inputs.classes))
    if made_for := net.misfit(inputs.preparation.shape, len(inputs.classes)):
        raise UsageError(f"{made_for}, but the images are {inputs.preparation.shape}. Give others, or another model.")
    if net.resizes:
        better = f" If they are larger photos, load them with {option('size', net.size)}." * bool(inputs.train.paths)
        note(f"The images are {sides[0]} x {sides[1]}, and are enlarged to {net.size} pixels for the model.{better}")


def open_classifier(name: str) -> Run:
    """A run's folder, or a pretrained model with the head that it was published with."""
    on_hub = is_hub_name(name) and not Path(name).parent.is_dir()
    if not (on_hub or Path(name, CONFIG).expanduser().is_file()):
        return load_run(name)
    net = pretrained(name)
    if not net.classes:
        raise UsageError(
            f"{name} has no head, so it names no classes. Give it one with tinyfeed finetune DATA --model {name}."
        )
    preparation = Preparation((len(net.mean), net.size, net.size), "uint8", net.mean, net.std, net.rule)
    return Run(net, net.classes, preparation, PLAIN, Path(name))
