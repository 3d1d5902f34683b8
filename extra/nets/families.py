"""The nets that a saved run can rebuild by itself, by `Trainable.family`. Each takes its `architecture` as keywords."""

from collections.abc import Callable

from extra.nets.airbench import Net
from extra.nets.contract import Model
from extra.nets.resnet import ResNet
from extra.nets.vit import ViT

RECIPES_FAMILY = "airbench"  # the net that a recipe's `widths` describe
FAMILIES: dict[str, Callable[..., Model]] = {"airbench": Net.of, "resnet": ResNet, "vit": ViT}
