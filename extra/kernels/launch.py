"""The calling convention of our kernels: a struct of the pool and the settings, the results, scratch, and the inputs.

Shapes are settings, read when the kernel runs, so each C file is compiled once and serves every shape.
"""

import collections
import functools
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tinygrad import Tensor, UOp, dtypes

from extra.kernels.pointwise import instructions
from extra.kernels.sources import source
from extra.kernels.threading.threads import pool
from extra.runtime import backend, deferred, fallbacks, lowering, program
from extra.runtime.memory import MOST_AXES, Memory, Work, allocate, is_memory
from extra.runtime.reroute import Declined as Declined
from extra.runtime.reroute import as_stock
from extra.runtime.views import Shape, Strided

Gradient = Callable[..., Sequence[Tensor | None]]
FILL_IN = -1
TILE_ROWS = 6  # ROWS of tile.h
WIDEST_PANEL = 64  # floats: COLUMNS of tile.h on AVX-512. Scratch that is sized by it is enough for every build.


def installed() -> bool:
    """Whether this tinygrad can run our kernels."""
    return program.available() and lowering.install(_pointwise, _fused)


def _unsupported(given: list[Tensor], indices: list[Tensor]) -> str | None:
    if not all(isinstance(tensor, Tensor) for tensor in (*given, *indices)):  # such as the stand-in of an export
        return ""
    devices = {tensor.device for tensor in (*given, *indices)} - {None}
    if len(devices) != 1:
        return "the operands are on different devices" if devices else "its operands are constants"
    device: Any = devices.pop()
    if not backend.is_cpu(device if isinstance(device, str) else device[0]):
        return fallbacks.ON_GPU
    if not isinstance(device, str):
        return fallbacks.SHARDED
    for tensor in (*given, *indices):
        if not all(isinstance(size, int) for size in tensor.shape):
            return "a shape is symbolic"
        if 0 in tensor.shape or tensor.ndim > MOST_AXES:
            return f"an operand is empty, or has more than {MOST_AXES} axes"
    wrong = [t for t in given if t.dtype != dtypes.float32] + [t for t in indices if t.dtype not in dtypes.ints]
    if wrong:
        return f"an operand is {wrong[0].dtype}"
    return None if installed() else "this version of tinygrad cannot run our kernels"


def supported(tensor: Tensor) -> bool:
    return _unsupported([tensor], []) is None


def require(*tensors: Tensor | None, indices: Sequence[Tensor] = ()) -> None:
    """Raises `Declined` unless these are float32, of a fixed shape that is not empty, and on one CPU device."""
    if (reason := _unsupported([tensor for tensor in tensors if tensor is not None], list(indices))) is not None:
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


def _fields(settings: tuple[Any, ...]) -> Iterator[bytes]:
    for value in settings:
        if isinstance(value, tuple):
            yield from _fields(value)
        else:
            yield struct.pack("d" if isinstance(value, float) else "q", value)


def _with_pool(packed: bytes) -> NDArray[np.int64]:
    return np.frombuffer(bytearray(struct.pack("q", pool().address) + packed), np.int64)


@functools.lru_cache(4096)
def _settings_buffer(packed: bytes, device: str, _pool: object) -> UOp:
    return program.settings_buffer(functools.partial(_with_pool, packed), device)


def _source(name: str, settings: tuple[Any, ...]) -> str:
    return source(name, getattr(settings, "bfloat16", False), getattr(settings, "definitions", ""))


def _call(
    name: str, settings: tuple[Any, ...], written: Sequence[UOp], read: Sequence[UOp], in_place: bool = False
) -> list[UOp]:
    buffer = _settings_buffer(b"".join(_fields(settings)), str(written[0].device), pool())
    return program.call(name, _source(name, settings), buffer, written, read, in_place)


def _pointwise(work: Sequence[Work], memories: list[UOp], written: list[UOp]) -> list[UOp]:
    loaded = {step.memory for each in work for step in each.steps if isinstance(step, Strided)}
    in_place = not loaded.isdisjoint(written)
    return _call("pointwise", instructions.settings(work, memories), written, memories[len(written) :], in_place)


def run(
    name: str,
    results: Sequence[Shape],
    inputs: Sequence[UOp],
    settings: tuple[Any, ...],
    *,
    scratch: int = 0,
    dtype: Any = dtypes.float32,
) -> list[UOp]:
    """For a `bind`: as `launch`, but at once, and on memory."""
    device = str(inputs[0].device)
    buffers = [allocate(math.prod(shape), device, dtype) for shape in results]
    written = _call(name, settings, [*buffers, allocate(scratch, device)] if scratch else buffers, inputs)
    return [deferred.reshaped(buffer, shape) for buffer, shape in zip(written, results, strict=False)]


@dataclass(frozen=True)
class _Kernel:
    """A `deferred.Kernel`, from the arguments of `launch`."""

    name: str
    shapes: tuple[Shape, ...]
    settings: Any
    scratch: int
    dtype: Any
    gradient: Gradient | None
    stock: Callable[..., Tensor] | None
    bind: Callable[..., Sequence[UOp]] | None

    @property
    def reads_views(self) -> bool:
        return self.bind is not None

    def results(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        first, *others = deferred.defer(self, inputs)
        return [first, *(other.detach() if self.gradient else other for other in others)]

    def gradients(self, dy: Tensor, inputs: list[Tensor]) -> Sequence[Tensor | None]:
        if self.gradient is None:  # it draws random numbers, or gives gradients whose own come from `stock`
            return [None] * len(inputs)
        others = self.results(inputs)[1:] if len(self.shapes) > 1 else []
        found = self.gradient(self.settings, dy, *inputs, *others)
        return found if self.stock is None else _twice_differentiable(found, self.stock, self.settings, dy, inputs)

    def fused(self, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        return _fused(self.name, inputs, self.settings, self.shapes)

    def run(self, memory: Memory, device: str, inputs: list[UOp], wanted: set[int]) -> Sequence[UOp]:
        if self.bind:
            return self.bind(self.settings, memory, device, *inputs)
        shapes, settings = self.shapes, self.settings
        if getattr(settings, "wanted", None) == FILL_IN:
            settings = settings._replace(wanted=sum(1 << number for number in wanted))
            shapes = tuple(shape if number in wanted else (1,) for number, shape in enumerate(shapes))
        memories = [memory.dense(node, device) for node in inputs]
        return run(self.name, shapes, memories, settings, scratch=self.scratch, dtype=self.dtype)


def _partial_gradients(y: Tensor, dy: Tensor, free: Sequence[Tensor]) -> list[Tensor | None]:
    floats = [tensor for tensor in free if tensor.is_floating_point()]
    grads = iter(y.gradient(*floats, gradient=dy))
    return [next(grads) if tensor.is_floating_point() else None for tensor in free]


def stock_gradients(stock: Callable[..., Tensor], settings: Any, dy: Tensor, inputs: Sequence[Tensor]) -> list[Any]:
    """The gradients of `stock(settings, *inputs)`, by tinygrad's own operations."""
    free = deferred.independent(inputs)
    with as_stock():
        return _partial_gradients(stock(settings, *free), dy, free)


@dataclass(frozen=True)
class _SecondDerivative:
    """Differentiates the gradient of an operation's input number `of`, by tinygrad's own operations."""

    stock: Callable[..., Tensor]
    settings: Any
    of: int

    def __call__(self, seed: Tensor, given: list[Tensor]) -> list[Tensor | None]:
        dy, *inputs = free = deferred.independent(given[1:])
        return [None, *_partial_gradients(stock_gradients(self.stock, self.settings, dy, inputs)[self.of], seed, free)]


def _twice_differentiable(
    found: Sequence[Tensor | None], stock: Callable[..., Tensor], settings: Any, dy: Tensor, inputs: list[Tensor]
) -> list[Tensor | None]:
    return [
        None
        if grad is None
        else deferred.with_gradient(grad, [dy, *inputs], _SecondDerivative(stock, settings, number))
        for number, grad in enumerate(found)
    ]


def launch(
    name: str,
    results: Sequence[Shape],
    inputs: Sequence[Tensor],
    settings: tuple[Any, ...],
    *,
    scratch: int = 0,
    dtype: Any = dtypes.float32,
    gradient: Gradient | None = None,
    stock: Callable[..., Tensor] | None = None,
    bind: Callable[..., Sequence[UOp]] | None = None,
) -> list[Tensor]:
    """Lazy Tensors, of the shapes in `results`, that `name`.c computes from `inputs` with `scratch` floats to spare.

    `settings` are the C struct's fields after the pool: ints as long, floats as double, tuples as nested structs. A
    field named `wanted` that holds FILL_IN gets a bit for each result that is read, and the others get no room. One
    named `bfloat16` chooses that build, and an attribute `definitions` is C that goes before the file.
    `gradient(settings, dy, *inputs, *other_results)` gives each input's gradient, or None, from the first result's.
    `stock(settings, *inputs)` gives the first result by tinygrad's own operations, for higher derivatives. It is not
    needed where `gradient` makes only launches that have gradients themselves.
    `bind(settings, memory, device, *inputs)` is for a kernel that reads views. It is called when the inputs' strides
    are known, and gives the results by `run`.

    Equal launches run once, so these should be functions of a module and not made anew at each call.
    """
    for needed in ("pointwise", name):  # nearly every graph has some arithmetic
        program.start_compiling(_source(needed, settings))
    return _Kernel(name, tuple(map(tuple, results)), settings, scratch, dtype, gradient, stock, bind).results(inputs)


class Launch(NamedTuple):
    """A launch as a fusion sees it."""

    name: str
    settings: Any
    inputs: list[Tensor]
    shapes: tuple[tuple[int, ...], ...]
    readers: int  # operations that read its first result; known only to `made_by`


Fusion = Callable[[Launch], Sequence[Tensor] | None]
_fusions = collections.defaultdict[str, list[Fusion]](list)


def _fused(name: str, inputs: list[Tensor], settings: Any = None, shapes: Any = ()) -> Sequence[Tensor] | None:
    this = Launch(name, settings, inputs, shapes, readers=0)
    return next((results for rule in _fusions[name] if (results := rule(this)) is not None), None)


def fusion(name: str) -> Callable[[Fusion], Fusion]:
    """Declares a rule that may replace a launch of `name` just before it runs, when all gradients have been taken.

    The rule returns other Tensors for the launch's results, which need only have the right number of elements, or None.
    Launches that it makes are offered to the rules in turn, and those that nothing reads any more are dropped.
    The name "ADD" stands for a sum of two Tensors.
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


def is_stored(tensor: Tensor) -> bool:
    """For a fusion: whether it is a view of values that will be in memory whatever this launch does."""
    base = tensor.uop.base
    return is_memory(base) or deferred.mark_of(base) is not None or lowering.readers.get(base, 1) > 1
