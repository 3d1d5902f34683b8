"""The parts of the presets' net, which follows Keller Jordan's airbench (arXiv 2404.00498)."""

import itertools
import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from tinygrad import Tensor
from tinygrad.nn.optim import SGD, AdamW
from tinygrad.nn.state import get_parameters, get_state_dict

from extra import nn
from extra.data.dataset import Array, rows_per_chunk
from extra.nets.contract import Group, Model, Trainable
from extra.nets.weights import set_values
from extra.optim import Muon
from extra.runtime.randomness import host_generator

_MIXED = 0.1  # how much of its random values a filter keeps beside the identity


def _uniform(tensor: Tensor, rng: np.random.Generator) -> Array:
    shape = tuple(map(int, tensor.shape))
    return rng.uniform(-1, 1, shape) / math.sqrt(math.prod(shape[1:]))


class _Part:
    """A layer of a `Net`. Checksums of its first values later show whether it was loaded or trained, in any way."""

    arguments: tuple[int, ...]
    _marks: dict[str, int]

    def _placeholders(self, *names: str) -> None:
        """Fills the named weights with random values from the host."""
        rng, weights = host_generator(), get_state_dict(self)
        values = {n: _uniform(weights[n], rng).astype(np.float32) / (1 if weights[n].ndim > 1 else 4) for n in names}
        set_values(self, values)
        self._marks = {name: zlib.crc32(array.tobytes()) for name, array in values.items()}


def _is_ours(layer: object) -> bool:
    return isinstance(layer, _Part) and hasattr(layer, "_marks")


def _is_new(layer: Any) -> bool:
    """Whether it is one of our layers, and still has the values that it was made with."""
    weights = get_state_dict(layer)
    return _is_ours(layer) and all(
        name in weights and zlib.crc32(weights[name].numpy().tobytes()) == mark for name, mark in layer._marks.items()
    )


class Whiten(_Part):
    """A frozen 2x2 convolution that decorrelates the patches of the training images, a trained bias, and GELU.

        Whiten(3)(x)  # from (N, 3, 32, 32) to (N, 24, 31, 31)

    It has each of the 4 x `channels` directions with both signs, since GELU passes only one.
    """

    def __init__(self, channels: int) -> None:
        self.arguments, self.width = (channels,), 8 * channels
        self.conv = nn.Conv2d(channels, self.width, 2)
        self.conv.weight.is_param_(False)
        self._placeholders("conv.weight", "conv.bias")
        self.trains = True  # if not, the layer after it need not work out the gradient of its input

    def initialize(self, rng: np.random.Generator, images: Array) -> None:
        step, size = rows_per_chunk(images, 1 << 16), self.width // 2
        moments = np.zeros((size, size))
        for start in range(0, len(images), step):
            windows = np.lib.stride_tricks.sliding_window_view(images[start : start + step], (2, 2), axis=(2, 3))
            patches = windows.transpose(1, 4, 5, 0, 2, 3).reshape(size, -1)
            moments += patches @ patches.T
        values, vectors = np.linalg.eigh(moments / (len(images) * (images.shape[2] - 1) * (images.shape[3] - 1)))
        filters = (vectors / np.sqrt(np.maximum(values, 0) + 5e-4)).T
        set_values(self.conv, {"weight": np.concatenate([filters, -filters]), "bias": np.zeros(self.width)})

    def __call__(self, x: Tensor) -> Tensor:
        y = nn.gelu(self.conv(x))
        return y if self.trains else y.detach()


class Block(_Part):
    """A 3x3 convolution, a 2x2 max-pool, BatchNorm and GELU, and then the same without the pool.

    Block(24, 64)(x)  # from (N, 24, 31, 31) to (N, 64, 15, 15)
    """

    def __init__(self, channels: int, width: int) -> None:
        self.arguments = (channels, width)
        self.conv1 = nn.Conv2dMaxPool(channels, width, 3, padding=1, bias=False)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.conv1._coarse = self.conv2._coarse = True  # an error of 1e-5 is nothing beside a batch's noise
        self.norm1, self.norm2 = (nn.BatchNormGELU(width, eps=1e-12, momentum=0.4) for _ in range(2))
        for norm in (self.norm1, self.norm2):
            assert norm.weight is not None
            norm.weight.is_param_(False)  # the next BatchNorm would undo most of a learnt scale
        self._placeholders("conv1.weight", "conv2.weight")

    def initialize(self, rng: np.random.Generator, images: Array) -> None:
        """The first filters start near the identity, so that the untrained net already passes its input on.

        At the identity itself, the pools would make a channel that is largest on a flat background all but constant,
        and BatchNorm would magnify its gradient a million times.
        """
        for conv in (self.conv1, self.conv2):
            weight = _uniform(conv.weight, rng)
            passed = np.arange(min(weight.shape[:2]))
            weight[passed] *= _MIXED
            weight[passed, passed, 1, 1] = 1
            set_values(conv, {"weight": weight})

    def __call__(self, x: Tensor) -> Tensor:
        return x.sequential([self.conv1, self.norm1, self.conv2, self.norm2])


def pooled(x: Tensor) -> Tensor:
    """Each channel's maximum over the map."""
    return nn.max_pool2d(x, list(map(int, x.shape[2:]))).flatten(1)


class Head(_Part):
    """Takes each channel's maximum over the map, and then a linear layer whose logits are divided by the width.

    Head(256, 10)(x)  # from (N, 256, 3, 3) to (N, 10)
    """

    def __init__(self, width: int, classes: int) -> None:
        self.arguments = (width, classes)
        self.linear = nn.Linear(width, classes, bias=False)
        self._placeholders("linear.weight")

    def initialize(self, rng: np.random.Generator, images: Array) -> None:
        weight = _uniform(self.linear.weight, rng)
        set_values(self.linear, {"weight": weight / weight.std()})

    def __call__(self, x: Tensor) -> Tensor:
        return self.linear(pooled(x)) / int(x.shape[1])


class Net(Trainable):
    """A `Whiten`, some `Block`s and a `Head`, one after the other. Any of them may be a layer of your own.

        fit(data, model=Net.of(3, (48, 96, 128), 10))
        fit(data, model=Net(Whiten(3), [Block(24, 64), MyBlock(64)], Head(64, 10)))

    A saved run rebuilds it if all its layers are ours and unchanged, and otherwise asks for `model=`.
    """

    family, main_rate, sums_loss = "airbench", "muon_lr", True

    def __init__(self, whiten: Whiten | Model, blocks: Sequence[Block | Model], head: Head | Model) -> None:
        self.whiten: Any = whiten
        self.blocks: list[Any] = list(blocks)
        self.head: Any = head
        self.initialized = False

    @classmethod
    def of(cls, channels: int, widths: Sequence[int], classes: int) -> "Net":
        whiten = Whiten(int(channels))
        blocks = [Block(inputs, width) for inputs, width in itertools.pairwise([whiten.width, *map(int, widths)])]
        return cls(whiten, blocks, Head(int(widths[-1]), int(classes)))

    def _layers(self) -> list[Any]:
        return [self.whiten, *self.blocks, self.head]

    def _all_ours(self) -> bool:
        return all(map(_is_ours, self._layers()))

    # Nothing is known of a layer of the user's own, which may also be put in after the net is made.
    @property
    def takes_half(self) -> bool:  # type: ignore[override]
        return self._all_ours()

    stateless = takes_half

    @property
    def recipe_fields(self) -> tuple[str, ...]:  # type: ignore[override]
        ours = "muon_lr", "bias_lr", "head_lr", "whiten_share", "weight_decay"
        return ours if self._all_ours() else (*ours, *Trainable.recipe_fields)

    def rate_factors(self, widths: Sequence[int]) -> dict[str, float]:
        """A step of the head moves the logits by its rate over its width, so a narrower head overshoots.

        So does one after fewer blocks, whose maximum is over a larger map. A third for each block was measured.
        """
        if not _is_ours(self.head):
            return {}
        factor = min(1, self.head.arguments[0] / widths[-1]) / 3 ** max(0, len(widths) - len(self.blocks))
        return {"head_lr": factor} if factor < 1 else {}

    @property
    def architecture(self) -> dict[str, Any] | None:
        """The arguments of `of` that give a net of these sizes, or None if it has a layer of the user's own."""
        if not self._all_ours():
            return None
        channels, classes = int(self.whiten.arguments[0]), int(self.head.arguments[-1])
        return {"channels": channels, "widths": [int(block.arguments[-1]) for block in self.blocks], "classes": classes}

    @property
    def smallest_side(self) -> int | None:
        return 2 ** len(self.blocks) + 1 if self._all_ours() else None

    @property
    def needs_first_weights(self) -> bool:
        """True while any of our layers in it has been neither initialised, loaded nor trained."""
        return not self.initialized and any(map(_is_new, self._layers()))

    @property
    def has_given_weights(self) -> bool:
        return self.initialized or any(get_parameters(layer) and not _is_new(layer) for layer in self._layers())

    def describe(self) -> str:
        widths = (str(block.arguments[-1]) if _is_ours(block) else "your block" for block in self.blocks)
        return "widths " + ", ".join(widths)

    def misfit(self, shape: tuple[int, ...], classes: int) -> str | None:
        channels = self.whiten.arguments[0] if _is_ours(self.whiten) else shape[0]
        outputs = self.head.arguments[1] if _is_ours(self.head) else classes
        side = 2 ** sum(map(_is_ours, self.blocks)) + 1
        if (channels, outputs) == (shape[0], classes) and min(shape[1:]) >= side:
            return None
        return f"The net is for {outputs} classes of {channels}-channel images with sides of {side} or more"

    def initialize(self, seed: int, images: Array) -> None:
        """Sets the first weights, the same on every backend, from a seed and some normalised training images.

        Where only some layers were loaded, it leaves those as they are.
        """
        rng, layers = np.random.default_rng(seed), self._layers()
        for layer in [*filter(_is_new, layers)] or filter(_is_ours, layers):
            layer.initialize(rng, images)
        self.initialized = True

    def groups(self, recipe: Any) -> list[Group]:
        """Muon for the filters, and Nesterov SGD for the biases, the head and last the whitening bias.

        Those rates of SGD suit only our layers, so AdamW trains what the user's own have besides filters.
        """

        def weights(layers: Sequence[Any], ours: bool = True) -> list[Tensor]:
            chosen = get_parameters([layer for layer in layers if _is_ours(layer) == ours])
            return [tensor for tensor in dict.fromkeys(chosen) if tensor.is_param and tensor.is_floating_point()]

        def sgd(params: list[Tensor], rate: float, share: float = 1) -> list[Group]:
            decay = (
                recipe.weight_decay * recipe.images_per_step / rate
            )  # so that the pull to zero is the same in each group
            return [Group(SGD(params, rate, 0.85, decay, nesterov=True), rate, share)] if params else []

        filters = [p for p in weights(self.blocks) + weights(self.blocks, ours=False) if p.ndim == 4]
        others = [p for p in weights(self._layers(), ours=False) if p not in set(filters)]
        rate, decay = recipe.adam_lr, recipe.adam_decay
        return [
            *([Group(Muon(filters, recipe.muon_lr), recipe.muon_lr)] if filters else []),
            *([Group(AdamW(others, rate, weight_decay=decay), rate)] if others else []),
            *sgd([p for p in weights(self.blocks) if p.ndim != 4], recipe.bias_lr),
            *sgd(weights([self.head]), recipe.head_lr),
            *sgd(weights([self.whiten]), recipe.bias_lr, recipe.whiten_share),
        ]

    def train_only(self, active: Sequence[bool]) -> None:
        if _is_ours(self.whiten):
            self.whiten.trains = active[-1]

    def features(self, x: Tensor) -> Tensor:
        """What our head's linear layer reads, or all that a head of your own is given, as a row for each image."""
        x = x.sequential(self._layers()[:-1])
        return pooled(x) if _is_ours(self.head) else x.flatten(1)

    def __call__(self, x: Tensor) -> Tensor:
        return x.sequential(self._layers())
