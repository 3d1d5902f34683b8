"""The calling convention of our kernels: results, scratch, inputs, and last a struct of the pool and the settings.

Shapes are settings, read when the kernel runs, so each C file is compiled once and serves every shape.
"""

import collections
import ctypes
import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tinygrad import Tensor, dtypes

from extra.kernels.precision import in_bfloat16, products
from extra.kernels.sources import source
from extra.kernels.threading.threads import pool
from extra.runtime import deferred, lowering, program
from extra.runtime.reroute import Declined as Declined
from extra.runtime.reroute import as_stock

Gradient = Callable[..., Sequence[Tensor | None]]
FILL_IN = -1
TILE_ROWS = 6  # ROWS of tile.h
WIDEST_PANEL = 64  # floats: COLUMNS of tile.h on AVX-512. Scratch that is sized by it is enough for every build.


def _unsupported(*tensors: Tensor | None) -> str | None:
    given = [tensor for tensor in tensors if tensor is not None]
    device = given[0].device
    if isinstance(device, tuple):
        return "it is sharded"
    if device is None or any(tensor.device is None for tensor in given):
        return "an operand is a constant"
    if device.split(":")[0] != "CPU":
        return f"it is on {device}"
    for tensor in given:
        if tensor.device != device:
            return "the operands are on different devices"
        if tensor.dtype != dtypes.float32:
            return f"an operand is {tensor.dtype}"
        if not all(isinstance(size, int) for size in tensor.shape):
            return "a shape is symbolic"
        if 0 in tensor.shape:
            return "an operand is empty"
    return None if program.available() and lowering.install() else "this version of tinygrad cannot run our kernels"


def supported(*tensors: Tensor | None) -> bool:
    """Whether our kernels take these: float32, of a fixed shape that is not empty, and together on one CPU device."""
    return _unsupported(*tensors) is None


def require(*tensors: Tensor | None) -> None:
    """Raises `Declined`, with the reason, unless they are `supported`."""
    if reason := _unsupported(*tensors):
        raise Declined(reason)


def sizes(tensor: Tensor) -> tuple[int, ...]:
    return tuple(map(int, tensor.shape))


def round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


def channels_last(x: Tensor) -> Tensor:
    """Moves the channels to the last axis. That costs no copy when `x` came from `channels_first`."""
    return x.permute(0, *range(2, x.ndim), 1)


def channels_first(x: Tensor) -> Tensor:
    return x.permute(0, x.ndim - 1, *range(1, x.ndim - 1))


def undo(order: Sequence[int]) -> list[int]:
    """The permutation that undoes `order`."""
    return sorted(range(len(order)), key=order.__getitem__)


def _fields(settings: tuple[Any, ...]) -> Iterator[bytes]:
    for value in settings:
        if isinstance(value, tuple):
            yield from _fields(value)
        else:
            yield struct.pack("d" if isinstance(value, float) else "q", value)


@functools.cache  # which also keeps the memory alive for every JIT that has captured it
def _arguments(packed: bytes, device: str) -> tuple[Tensor, object]:
    memory = (ctypes.c_int64 * (len(packed) // 8)).from_buffer_copy(packed)
    return Tensor.from_blob(ctypes.addressof(memory), (len(memory),), dtype=dtypes.int64, device=device), memory


@dataclass(frozen=True)
class _Kernel:
    """A `deferred.Kernel`, from the arguments of `launch`."""

    name: str
    shapes: tuple[tuple[int, ...], ...]
    settings: Any
    scratch: int
    gradient: Gradient | None
    stock: Callable[..., Tensor] | None
    bfloat16: bool = field(default_factory=in_bfloat16)

    def results(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        first, *others = deferred.defer(self, inputs)
        return [first, *(other.detach() if self.gradient else other for other in others)]

    def gradients(self, dy: Tensor, inputs: list[Tensor]) -> Sequence[Tensor | None]:
        if self.gradient is None:
            raise NotImplementedError(f"The {self.name} kernel has no gradient. Set TINYFEED_ACCELERATE=0.")
        with products(bfloat16=self.bfloat16):
            found = self.gradient(self.settings, dy, *inputs, *self.results(inputs)[1:])
        return found if self.stock is None else _twice_differentiable(found, self.stock, self.settings, dy, inputs)

    def fused(self, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        this = Launch(self.name, self.settings, inputs, self.shapes, readers=0)
        return next((results for rule in _fusions[self.name] if (results := rule(this)) is not None), None)

    def run(self, inputs: list[Tensor], wanted: set[int]) -> list[Tensor]:
        device, shapes, settings = inputs[0].device, self.shapes, self.settings
        if getattr(settings, "wanted", None) == FILL_IN:
            settings = settings._replace(wanted=sum(1 << number for number in wanted))
            shapes = tuple(shape if number in wanted else (1,) for number, shape in enumerate(shapes))
        outputs = [Tensor.empty(*shape, dtype=dtypes.float32, device=device) for shape in shapes]
        spare = [Tensor.empty(self.scratch, dtype=dtypes.float32, device=device)] if self.scratch else []
        arguments, _ = _arguments(b"".join(_fields((pool().address, *settings))), device)
        return program.call(self.name, source(self.name, self.bfloat16), outputs, spare, [*inputs, arguments], settings)


def stock_gradients(stock: Callable[..., Tensor], settings: Any, dy: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The gradients of `stock(settings, *inputs)`, by tinygrad's own operations."""
    free = deferred.independent(inputs)
    with as_stock():
        return stock(settings, *free).gradient(*free, gradient=dy)


@dataclass(frozen=True)
class _SecondDerivative:
    """Differentiates the gradient of an operation's input number `of`, by tinygrad's own operations."""

    stock: Callable[..., Tensor]
    settings: Any
    of: int

    def __call__(self, seed: Tensor, given: list[Tensor]) -> list[Tensor | None]:
        dy, *inputs = free = deferred.independent(given[1:])
        return [None, *stock_gradients(self.stock, self.settings, dy, inputs)[self.of].gradient(*free, gradient=seed)]


def _twice_differentiable(
    found: Sequence[Tensor | None], stock: Callable[..., Tensor], settings: Any, dy: Tensor, inputs: list[Tensor]
) -> list[Tensor | None]:
    return [
        None
        if grad is None
        else deferred.with_gradient(grad, [dy, *inputs], _SecondDerivative(stock, settings, number))
        for number, grad in enumerate(found)
    ]


@dataclass(frozen=True)
class _Rule:
    gradient: Gradient
    stock: Callable[..., Tensor]
    settings: Any
    bfloat16: bool = field(default_factory=in_bfloat16)

    def __call__(self, dy: Tensor, given: list[Tensor]) -> list[Tensor | None]:
        with products(bfloat16=self.bfloat16):
            found = self.gradient(self.settings, dy, *given[1:])
        return [None, *_twice_differentiable(found, self.stock, self.settings, dy, given[1:])]


def differentiable(
    value: Tensor, inputs: Sequence[Tensor], gradient: Gradient, stock: Callable[..., Tensor], settings: Any = None
) -> Tensor:
    """`value`, which kernels computed from the memory behind `inputs`, with `gradient` and `stock` as for `launch`."""
    return deferred.with_gradient(value, inputs, _Rule(gradient, stock, settings))


def launch(
    name: str,
    results: Sequence[tuple[int, ...]],
    inputs: Sequence[Tensor],
    settings: tuple[Any, ...],
    *,
    scratch: int = 0,
    gradient: Gradient | None = None,
    stock: Callable[..., Tensor] | None = None,
) -> list[Tensor]:
    """Lazy Tensors, of the shapes in `results`, that `name`.c computes from `inputs` with `scratch` floats to spare.

    `settings` are the C struct's fields after the pool: ints as long, floats as double, tuples as nested structs. A
    field named `wanted` that holds FILL_IN gets a bit for each result that is read, and the others get no room.
    `gradient(settings, dy, *inputs, *other_results)` gives each input's gradient, or None, from the first result's.
    `stock(settings, *inputs)` gives the first result by tinygrad's own operations, for second derivatives.

    Equal launches run once, so `gradient` and `stock` should be functions of a module and not made anew at each call.
    """
    return _Kernel(name, tuple(map(tuple, results)), settings, scratch, gradient, stock).results(inputs)


class Launch(NamedTuple):
    """A launch as a fusion sees it."""

    name: str
    settings: Any
    inputs: list[Tensor]
    shapes: tuple[tuple[int, ...], ...]
    readers: int  # operations that read its first result; known only to `made_by`


Fusion = Callable[[Launch], Sequence[Tensor] | None]
_fusions = collections.defaultdict[str, list[Fusion]](list)


def fusion(name: str) -> Callable[[Fusion], Fusion]:
    """Declares a rule that may replace a launch of `name` just before it runs, when all gradients have been taken.

    The rule returns other Tensors for the launch's results, which need only have the right number of elements, or None.
    Launches that it makes are offered to the rules in turn, and those that nothing reads any more are dropped.
    """

    def declare(rule: Fusion) -> Fusion:
        _fusions[name].append(rule)
        return rule

    return declare


def made_by(tensor: Tensor, *names: str) -> Launch | None:
    """For a fusion: the launch whose first result this is, perhaps reshaped, if it has one of these names."""
    if (found := deferred.producer(tensor)) is None or found[0].name not in names:
        return None
    kernel, inputs, result = found
    return Launch(kernel.name, kernel.settings, inputs, kernel.shapes, lowering.readers.get(result, 1))
