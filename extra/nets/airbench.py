"""The parts of the presets' net, which follows Keller Jordan's airbench (arXiv 2404.00498)."""

import itertools
import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from tinygrad import Tensor, dtypes
from tinygrad.nn.optim import SGD
from tinygrad.nn.state import get_parameters

from extra import nn
from extra.data.dataset import Array, rows_per_chunk
from extra.nets import half
from extra.nets.contract import Group, Trainable
from extra.optim import Muon
from extra.runtime.randomness import host_generator

_LARGEST_HALF = 1024  # of a whitened value
_EPS, _HALF_EPS = 1e-12, 1e-4  # with the first, the gradient of a constant channel would overflow half precision


def _set(tensor: Tensor, values: Array) -> None:
    tensor.replace(Tensor(values.astype(np.float32).reshape(tensor.shape), device=tensor.device))


def _uniform(tensor: Tensor, rng: np.random.Generator) -> Array:
    shape = tuple(map(int, tensor.shape))
    return rng.uniform(-1, 1, shape) / math.sqrt(math.prod(shape[1:]))


def _marks(tensors: Sequence[Tensor | None], values: Callable[[Tensor], Array]) -> list[int]:
    return [zlib.crc32(values(tensor).tobytes()) for tensor in tensors if tensor is not None]


def _placeholders(*tensors: Tensor | None) -> list[int]:
    """Fills a new layer's weights with random values from the host, and returns a checksum of each.

    The checksums later show whether the weights were loaded or trained, however that was done.
    """
    rng = host_generator()

    def fill(tensor: Tensor) -> Array:
        _set(tensor, values := _uniform(tensor, rng).astype(np.float32) / (1 if tensor.ndim > 1 else 4))
        return values

    return _marks(tensors, fill)


def _convolve(conv: nn.Conv2d, x: Tensor) -> Tensor:
    """`conv(x)`, also for half-precision input."""
    if x.dtype == conv.weight.dtype:
        return conv(x)
    y = half.conv2d(x, conv.weight, conv.bias, 1, cast(int, conv.padding))
    return nn.max_pool2d(y) if isinstance(conv, nn.Conv2dMaxPool) else y


class Whiten:
    """A frozen 2x2 convolution that decorrelates the patches of the training images, a trained bias, and GELU.

        Whiten(3)(x)  # from (N, 3, 32, 32) to (N, 24, 31, 31)

    It has each of the 4 x `channels` directions with both signs, since GELU passes only one.
    """

    def __init__(self, channels: int) -> None:
        self.arguments, self.width = (channels,), 8 * channels
        self.conv = nn.Conv2d(channels, self.width, 2)
        self.conv.weight.is_param_(False)
        self._marks = _placeholders(*self._weights())
        self.trains = True  # if not, the layer after it need not work out the gradient of its input

    def _weights(self) -> list[Tensor | None]:
        return [self.conv.weight, self.conv.bias]

    def initialize(self, rng: np.random.Generator, images: Array) -> None:
        step, size = rows_per_chunk(images, 1 << 16), self.width // 2
        moments = np.zeros((size, size))
        for start in range(0, len(images), step):
            windows = np.lib.stride_tricks.sliding_window_view(images[start : start + step], (2, 2), axis=(2, 3))
            patches = windows.transpose(1, 4, 5, 0, 2, 3).reshape(size, -1)
            moments += patches @ patches.T
        values, vectors = np.linalg.eigh(moments / (len(images) * (images.shape[2] - 1) * (images.shape[3] - 1)))
        filters = (vectors / np.sqrt(np.maximum(values, 0) + 5e-4)).T
        _set(self.conv.weight, np.concatenate([filters, -filters]))
        assert self.conv.bias is not None
        _set(self.conv.bias, np.zeros(self.width))

    def __call__(self, x: Tensor) -> Tensor:
        y = _convolve(self.conv, x)
        if y.dtype == dtypes.half:  # whitening magnifies a rare colour, and the next sums must stay in range
            y = y.clip(-_LARGEST_HALF, _LARGEST_HALF)
        y = nn.gelu(y)
        return y if self.trains else y.detach()


class Block:
    """A 3x3 convolution, a 2x2 max-pool, BatchNorm and GELU, and then the same without the pool.

    Block(24, 64)(x)  # from (N, 24, 31, 31) to (N, 64, 15, 15)
    """

    def __init__(self, channels: int, width: int) -> None:
        self.arguments = (channels, width)
        self.conv1 = nn.Conv2dMaxPool(channels, width, 3, padding=1, bias=False)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.norm1, self.norm2 = (nn.BatchNormGELU(width, eps=_EPS, momentum=0.4) for _ in range(2))
        for norm in (self.norm1, self.norm2):
            assert norm.weight is not None
            norm.weight.is_param_(False)  # the next BatchNorm would undo most of a learnt scale
        self._marks = _placeholders(*self._weights())

    def _weights(self) -> list[Tensor | None]:
        return [self.conv1.weight, self.conv2.weight]

    def initialize(self, rng: np.random.Generator, images: Array) -> None:
        """The first filters start as the identity, so that the untrained net already passes its input on."""
        for conv in (self.conv1, self.conv2):
            weight = _uniform(conv.weight, rng)
            passed = np.arange(min(weight.shape[:2]))
            weight[passed] = 0
            weight[passed, passed, 1, 1] = 1
            _set(conv.weight, weight)

    def __call__(self, x: Tensor) -> Tensor:
        for conv, norm in ((self.conv1, self.norm1), (self.conv2, self.norm2)):
            norm.eps = _HALF_EPS if x.dtype == dtypes.half else _EPS
            x = norm(_convolve(conv, x).float()).cast(x.dtype)
            norm.eps = _EPS
        return x


class Head:
    """Takes each channel's maximum over the map, and then a linear layer whose logits are divided by the width.

    Head(256, 10)(x)  # from (N, 256, 3, 3) to (N, 10)
    """

    def __init__(self, width: int, classes: int) -> None:
        self.arguments = (width, classes)
        self.linear = nn.Linear(width, classes, bias=False)
        self._marks = _placeholders(*self._weights())

    def _weights(self) -> list[Tensor | None]:
        return [self.linear.weight]

    def initialize(self, rng: np.random.Generator, images: Array) -> None:
        weight = _uniform(self.linear.weight, rng)
        _set(self.linear.weight, weight / weight.std())

    def __call__(self, x: Tensor) -> Tensor:
        _, width, *sides = map(int, x.shape)
        return self.linear(nn.max_pool2d(x, sides).flatten(1).float()) / width


class Net(Trainable):
    """A `Whiten`, some `Block`s and a `Head`, one after the other. A saved run rebuilds it from its architecture.

    fit(data, model=Net.of(3, (48, 96, 128), 10))
    """

    family, main_rate = "airbench", "muon_lr"
    recipe_fields = ("muon_lr", "bias_lr", "head_lr", "whiten_share", "weight_decay")
    sums_loss = takes_half = stateless = True

    def __init__(self, whiten: Whiten, blocks: Sequence[Block], head: Head) -> None:
        self.whiten, self.blocks, self.head = whiten, list(blocks), head
        self.initialized = False

    @classmethod
    def of(cls, channels: int, widths: Sequence[int], classes: int) -> "Net":
        whiten = Whiten(channels)
        blocks = [Block(inputs, width) for inputs, width in itertools.pairwise([whiten.width, *widths])]
        return cls(whiten, blocks, Head(widths[-1], classes))

    @property
    def architecture(self) -> dict[str, Any]:
        """The arguments of `of` that give this net."""
        widths = [block.arguments[1] for block in self.blocks]
        return {"channels": self.whiten.arguments[0], "widths": widths, "classes": self.head.arguments[1]}

    @property
    def smallest_side(self) -> int:
        return 2 ** len(self.blocks) + 1

    @property
    def needs_first_weights(self) -> bool:
        """True until it has been initialised, loaded or trained."""
        return not self.initialized and all(
            _marks(layer._weights(), Tensor.numpy) == layer._marks for layer in self._layers()
        )

    def _layers(self) -> list[Whiten | Block | Head]:
        return [self.whiten, *self.blocks, self.head]

    def describe(self) -> str:
        return "widths " + ", ".join(map(str, self.architecture["widths"]))

    def misfit(self, shape: tuple[int, ...], classes: int) -> str | None:
        built = self.architecture
        if (built["channels"], built["classes"]) == (shape[0], classes) and min(shape[1:]) >= self.smallest_side:
            return None
        return (
            f"The net is for {built['classes']} classes of {built['channels']}-channel images with sides of "
            f"{self.smallest_side} or more"
        )

    def initialize(self, seed: int, images: Array) -> None:
        """Sets the first weights, the same on every backend, from a seed and some normalised training images."""
        rng = np.random.default_rng(seed)
        for layer in self._layers():
            layer.initialize(rng, images)
        self.initialized = True

    def groups(self, recipe: Any) -> list[Group]:
        """Muon for the filters, and Nesterov SGD for the biases, the head and last the whitening bias."""

        def sgd(params: list[Tensor], rate: float, share: float = 1) -> Group:
            decay = recipe.weight_decay * recipe.batch_size / rate  # so that the pull to zero is the same in each group
            return Group(SGD(params, rate, momentum=0.85, nesterov=True, weight_decay=decay), rate, share)

        body = [tensor for tensor in get_parameters(self.blocks) if tensor.is_param]
        return [
            Group(Muon([p for p in body if p.ndim == 4], recipe.muon_lr), recipe.muon_lr),
            sgd([p for p in body if p.ndim != 4], recipe.bias_lr),
            sgd(get_parameters(self.head), recipe.head_lr),
            sgd([p for p in get_parameters(self.whiten) if p.is_param], recipe.bias_lr, recipe.whiten_share),
        ]

    def train_only(self, active: Sequence[bool]) -> None:
        self.whiten.trains = active[-1]

    def __call__(self, x: Tensor) -> Tensor:
        return x.sequential([self.whiten, *self.blocks, self.head])
