"""The nets that a saved run can rebuild by itself, and the check that it would rebuild the one that was trained."""

from collections.abc import Callable
from typing import Any, cast

from tinygrad import Tensor
from tinygrad.nn.state import get_state_dict

from extra.nets.airbench import Net
from extra.nets.airbench_backbone import AirbenchBackbone
from extra.nets.backbone import Backbone
from extra.nets.contract import Model, Trainable, contract
from extra.nets.gpt import GPT
from extra.nets.resnet import ResNet
from extra.nets.vit import ViT
from extra.nets.weights import set_values, values_of
from extra.runtime.randomness import RandomStream

RECIPES_FAMILY = "airbench"  # the net that a recipe's `widths` describe
FAMILIES: dict[str, Callable[..., Model]] = {"airbench": Net.of, "resnet": ResNet, "vit": ViT}
FAMILIES |= {"airbench backbone": AirbenchBackbone, "gpt": GPT}
# Attributes and methods that have no part in a model's answers.
_INERT = {*dir(Trainable), "__annotations__", "_marks", "initialized", "trains", "classes", "trained", "momentum"}
_INERT |= {"problem", "_coarse"}
_INERT -= {"size", "__getattribute__"}


def build(family: str, architecture: dict[str, Any], seed: int = 0) -> Model:
    """A new net. It draws nothing from the user's random numbers."""
    with RandomStream(seed).in_use():
        return FAMILIES[family](**architecture)


def as_backbone(model: Any, name: str, size: int, **expects: Any) -> Backbone | None:
    """A copy of a trained model of ours, which expects this size, `mean`, `std` and `rule`. None for any other."""
    if (architecture := exact_architecture(model)) is None:
        return None
    if model.family == RECIPES_FAMILY:
        return AirbenchBackbone.of(model, size=size, origin={"name": name}, **expects)
    net = build(model.family, architecture | expects | ({} if architecture["resizes"] else {"size": size}))
    set_values(net, values_of(model))
    return cast(Backbone, net)


def _alike(part: Any, plain: Any) -> bool:
    """Whether a part of a model computes what the `plain` one does, given the same weights."""
    if isinstance(plain, Tensor):
        return isinstance(part, Tensor) and (part.shape, part.dtype) == (plain.shape, plain.dtype)
    if isinstance(plain, list | tuple):
        return isinstance(part, list | tuple) and len(part) == len(plain) and all(map(_alike, part, plain))
    if not callable(plain):
        return not isinstance(part, Tensor) and bool(part == plain)
    if not isinstance(part, type(plain)):
        return False
    own = {name for kind in type(part).__mro__ if kind not in type(plain).__mro__ for name in vars(kind)}
    overridden = (own | vars(part).keys() - vars(plain).keys()) & set(dir(plain))
    return overridden <= _INERT and all(
        _alike(getattr(part, name, None), value) for name, value in vars(plain).items() if name not in _INERT
    )


def exact_architecture(model: Model) -> dict[str, Any] | None:
    """The keywords from which `build` gives this very net, or None if any of its layers or settings was changed."""
    offered = contract(model)
    if offered.family not in FAMILIES or (architecture := offered.architecture) is None:
        return None
    try:
        plain = build(offered.family, architecture)
    except (TypeError, ValueError, LookupError):  # a subclass may describe itself in keywords of its own
        return None
    return architecture if _alike(model, plain) and [*get_state_dict(model)] == [*get_state_dict(plain)] else None
