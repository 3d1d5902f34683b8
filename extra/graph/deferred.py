"""Our kernels as nodes of tinygrad's graph that own no memory, as its own operations are until they are realized.

tinygrad's custom kernels write into buffers that exist from the start. `@function` refuses those, `y += z` overwrites
them, and reading any value cuts the graph there, so that a later `backward()` finds no gradients. A deferred kernel
has none of these faults. lowering.py gives it buffers, in a copy of the graph, when its value is needed.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tinygrad import Device, Tensor, UOp, helpers

from extra.graph.views import Shape, undo
from extra.runtime.nodes import CallInfo, Ops, reshaped, unshaped

Gradient = Callable[[Tensor, list[Tensor]], Sequence[Tensor | None]]  # of the inputs, from that of the first result


def training() -> bool:
    return bool(helpers.TRAINING)


class StandIn(Protocol):
    def by_stock(self, inputs: list[Tensor], /) -> Sequence[Tensor]:
        """A node's first results by tinygrad's own operations, for when its backend turns out to be unfit."""


class Node(StandIn, Protocol):
    """What a node needs to know. It is hashable, and equal kernels give equal results from equal inputs."""

    @property
    def shapes(self) -> tuple[Shape, ...]: ...

    @property
    def dtype(self) -> Any: ...

    def reads(self, device: str, /) -> Any:
        """A `backends.Reads`."""

    def gradients(self, dy: Tensor, inputs: list[Tensor], /) -> Sequence[Tensor | None]: ...

    def fused(self, device: str, inputs: list[Tensor], /) -> Sequence[Tensor] | None:
        """The same results by a faster way, if the inputs allow one."""

    def run(self, memory: Any, device: str, inputs: list[UOp], wanted: set[int], /) -> Sequence[UOp]:
        """The results in buffers, by way of the lowering's `Memory`. Only those in `wanted` will be read."""


@dataclass(frozen=True)
class Mark:
    """Tells our nodes from a user's functions. A node with no kernel has the value of its first input."""

    kernel: Node | None
    stand_in: StandIn | None


def _loaded(install: Callable[[], object], gradient: Any, mark: Mark) -> Any:
    install()
    return _Info(gradient, aux=mark)


class _Info(CallInfo or object):  # type: ignore[misc]
    """tinygrad's own would lose the gradient in a copy or a pickle, and another process would not lower the node."""

    install: Callable[[], object]

    def __reduce__(self) -> Any:
        return _loaded, (_Info.install, self.grad_fxn, self.aux)


def lowered_after(install: Callable[[], object]) -> None:
    """A process that loads one of our nodes from a pickle will call `install`."""
    _Info.install = install


@functools.lru_cache(1024)
def _body(shapes: tuple[Shape, ...], dtype: Any, device: Any, axis: int | None) -> UOp:
    """tinygrad reads a function's shapes and its sharded axis from its body. These buffers are never allocated."""
    results = [reshaped(UOp.new_buffer(device, math.prod(shape), dtype), shape) for shape in shapes]
    if axis is not None:
        results = [result.shard(device, axis) for result in results]
    return UOp.maketuple(*results)


@dataclass(frozen=True)
class _GradFxn:
    gradient: Gradient

    def __call__(self, dy: UOp, *others: UOp, call: UOp | None = None) -> tuple[UOp | None, ...]:
        found = self.gradient(Tensor(dy), [Tensor(node) for node in (call or others[-1]).src[1:]])
        return tuple(None if grad is None else grad.uop for grad in found)


def _node(
    mark: Mark, shapes: tuple[Shape, ...], dtype: Any, inputs: Sequence[Tensor], gradient: Gradient
) -> list[Tensor]:
    device = next((tensor.device for tensor in inputs if tensor.device), Device.DEFAULT)
    axis = None if isinstance(device, str) else inputs[0].uop.axis
    sources = _body(shapes, dtype, device, axis), *(tensor.uop for tensor in inputs)
    node = UOp(Ops.FUNCTION, src=sources, arg=_Info(_GradFxn(gradient), aux=mark))
    return [Tensor(node.gettuple(number)) for number in range(len(shapes))]


@dataclass(frozen=True)
class _GradientOf:
    """A bound method would do, but those of equal kernels are not equal."""

    kernel: Node

    def __call__(self, dy: Tensor, inputs: list[Tensor]) -> Sequence[Tensor | None]:
        return self.kernel.gradients(dy, inputs)


def defer(kernel: Node, inputs: Sequence[Tensor]) -> list[Tensor]:
    return _node(Mark(kernel, kernel), kernel.shapes, kernel.dtype, inputs, _GradientOf(kernel))


def with_gradient(
    value: Tensor, others: Sequence[Tensor], gradient: Gradient, stand_in: StandIn | None = None
) -> Tensor:
    """`value`, whose gradient goes to itself and to `others` as `gradient` says."""
    return _node(Mark(None, stand_in), (tuple(map(int, value.shape)),), value.dtype, [value, *others], gradient)[0]


@dataclass(frozen=True)
class _PassedOn:
    identity: object

    def __call__(self, dy: Tensor, _: list[Tensor]) -> list[Tensor]:
        return [dy]


def independent(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The same values in nodes of their own, so that a derivative with respect to one of them is a partial one."""
    return [with_gradient(t, [], _PassedOn(object())) if t.is_floating_point() else t for t in tensors]


def same(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    return [tensor.uop for tensor in first] == [tensor.uop for tensor in second]


def in_plain_order(tensor: Tensor) -> Tensor:
    """If it is ever realized, it lies in memory as tinygrad's own result would. The JIT refuses a change of layout."""
    is_permuted = unshaped(tensor.uop).op is Ops.PERMUTE and isinstance(tensor.device, str)
    return with_gradient(tensor, [], _PassedOn(None)) if is_permuted else tensor


def mark_of(node: UOp) -> Mark | None:
    """The mark of one of our nodes, or of the node whose result this is."""
    call = node.src[0] if node.op is Ops.GETTUPLE else node
    return call.arg.aux if call.op is Ops.FUNCTION and isinstance(call.arg.aux, Mark) else None


def step(operation: tuple[Any, ...], inputs: Sequence[Tensor]) -> Tensor:
    """For a fusion: an operation of the pointwise kernel that tinygrad has no node for. The inputs have one shape."""
    return Tensor(UOp(Ops.CUSTOM, inputs[0].dtype, src=tuple(tensor.uop for tensor in inputs), arg=operation))


def is_step(node: UOp) -> bool:
    return node.op is Ops.CUSTOM and isinstance(node.arg, tuple)


def as_step(tensor: Tensor) -> tuple[tuple[Any, ...], list[Tensor]] | None:
    """The operation and the inputs, if `step` made it."""
    return (node.arg, [Tensor(source) for source in node.src]) if is_step(node := unshaped(tensor.uop)) else None


def repeats_along(tensor: Tensor, axes: Sequence[int]) -> bool:
    """Whether it was expanded along each of these axes that is longer than one."""
    node, places = tensor.uop, [axis for axis in axes if tensor.shape[axis] != 1]
    if node.op is Ops.PERMUTE:
        node, places = node.src[0], [node.marg[axis] for axis in places]
    return all(node.op is Ops.EXPAND and axis < len(node.marg) for axis in places)


def base(tensor: Tensor) -> Tensor:
    """What it is a view of, or else itself."""
    return Tensor(tensor.uop.base)


def is_only_reshaped(tensor: Tensor) -> bool:
    """Whether it is no other view."""
    return tensor.uop.base is unshaped(tensor.uop)


def last_view(tensor: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]] | None:
    """If it is a reshape or a permutation: of what, a function that takes the same view, and one that undoes it."""
    node = tensor.uop
    if node.op is Ops.PERMUTE:
        return Tensor(node.src[0]), lambda t: t.permute(node.marg), lambda t: t.permute(undo(node.marg))
    if node.op is Ops.RESHAPE and all(type(size) is int for size in node.src[0].shape):
        return Tensor(node.src[0]), lambda t: t.reshape(node.shape), lambda t: t.reshape(node.src[0].shape)
    return None


def under_views(tensor: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """What lies under its reshapes and permutations, and a function that takes the same ones."""
    if not (view := last_view(tensor)):
        return tensor, lambda other: other
    inner, take_inner = under_views(view[0])
    return inner, lambda other: view[1](take_inner(other))


def identity(tensor: Tensor) -> object:
    """It is the same for Tensors that are computed alike, and lives as long as any graph that has them."""
    return tensor.uop


def before_cast(tensor: Tensor) -> Tensor:
    return Tensor(tensor.uop.src[0])


def producer(tensor: Tensor) -> tuple[Any, list[Tensor], UOp] | None:
    """The kernel whose first result this is, perhaps reshaped; its inputs; and that result."""
    if (mark := mark_of(node := unshaped(tensor.uop))) and mark.kernel and node.arg == 0:
        return mark.kernel, [Tensor(source) for source in node.src[0].src[1:]], node
    return None
