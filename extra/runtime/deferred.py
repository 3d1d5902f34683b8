"""Our kernels as nodes of tinygrad's graph that own no memory, as its own operations are until they are realized.

tinygrad's custom kernels write into buffers that exist from the start. `@function` refuses those, `y += z` overwrites
them, and reading any value cuts the graph there, so that a later `backward()` finds no gradients. A deferred kernel
has none of these faults. lowering.py gives it buffers, in a copy of the graph, when its value is needed.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tinygrad import Tensor, UOp, dtypes, helpers

from extra.runtime import parts

CallInfo, GroupOp, Ops = (parts.find(f"uop.ops.{name}") for name in ("CallInfo", "GroupOp", "Ops"))
Shape = tuple[int, ...]
Gradient = Callable[[Tensor, list[Tensor]], Sequence[Tensor | None]]  # of the inputs, from that of the first result
LOOK_BACK = 4  # elementwise operations through which `memory_order` and `follows_kernel` search
sums: list[Callable[[Tensor, Tensor], Tensor]] = []  # the kernel that adds two kernels' results, once there is one


def training() -> bool:
    return bool(helpers.TRAINING)


class Kernel(Protocol):
    """What a node needs to know. It is hashable, and equal kernels give equal results from equal inputs."""

    @property
    def shapes(self) -> tuple[Shape, ...]: ...

    def gradients(self, dy: Tensor, inputs: list[Tensor], /) -> Sequence[Tensor | None]: ...

    def fused(self, inputs: list[Tensor], /) -> Sequence[Tensor] | None:
        """The same results by a faster way, if the inputs allow one."""

    def run(self, inputs: list[Tensor], wanted: set[int], /) -> list[Tensor]:
        """The results as a custom kernel's. Only those in `wanted` will be read."""


@dataclass(frozen=True)
class Mark:
    """Tells our nodes from a user's functions. A node with no kernel has the value of its first input."""

    kernel: Kernel | None


@functools.lru_cache(1024)
def _body(shapes: tuple[Shape, ...], device: str) -> UOp:
    """tinygrad reads a function's shapes from its body. These buffers are never allocated."""
    return UOp.maketuple(*(Tensor.empty(*shape, dtype=dtypes.float32, device=device).uop for shape in shapes))


@dataclass(frozen=True)
class _GradFxn:
    gradient: Gradient

    def __call__(self, dy: UOp, *others: UOp, call: UOp | None = None) -> tuple[UOp | None, ...]:
        found = self.gradient(Tensor(dy), [Tensor(node) for node in (call or others[-1]).src[1:]])
        return tuple(None if grad is None else grad.uop for grad in found)


def _node(mark: Mark, shapes: tuple[Shape, ...], inputs: Sequence[Tensor], gradient: Gradient) -> list[Tensor]:
    sources = _body(shapes, inputs[0].device), *(tensor.uop for tensor in inputs)
    node = UOp(Ops.FUNCTION, src=sources, arg=CallInfo(_GradFxn(gradient), aux=mark))
    return [Tensor(node.gettuple(number)) for number in range(len(shapes))]


@dataclass(frozen=True)
class _GradientOf:
    """A bound method would do, but those of equal kernels are not equal."""

    kernel: Kernel

    def __call__(self, dy: Tensor, inputs: list[Tensor]) -> Sequence[Tensor | None]:
        return self.kernel.gradients(dy, inputs)


def defer(kernel: Kernel, inputs: Sequence[Tensor]) -> list[Tensor]:
    return _node(Mark(kernel), kernel.shapes, inputs, _GradientOf(kernel))


def with_gradient(value: Tensor, others: Sequence[Tensor], gradient: Gradient) -> Tensor:
    """`value`, whose gradient goes to itself and to `others` as `gradient` says."""
    return _node(Mark(None), (tuple(map(int, value.shape)),), [value, *others], gradient)[0]


@dataclass(frozen=True)
class _PassedOn:
    number: int

    def __call__(self, dy: Tensor, _: list[Tensor]) -> list[Tensor]:
        return [dy]


def independent(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The same values in nodes of their own, so that a derivative with respect to one of them is a partial one."""
    return [with_gradient(tensor, [], _PassedOn(number)) for number, tensor in enumerate(tensors)]


def same(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    return [tensor.uop for tensor in first] == [tensor.uop for tensor in second]


def in_plain_order(tensor: Tensor) -> Tensor:
    """If it is ever realized, it lies in memory as tinygrad's own result would. The JIT refuses a change of layout."""
    return with_gradient(tensor, [], _PassedOn(-1)) if tensor.uop.op is Ops.PERMUTE else tensor


def mark_of(node: UOp) -> Mark | None:
    """The mark of one of our nodes, or of the node whose result this is."""
    call = node.src[0] if node.op is Ops.GETTUPLE else node
    return call.arg.aux if call.op is Ops.FUNCTION and isinstance(call.arg.aux, Mark) else None


def same_values(node: UOp) -> UOp | None:
    """What the node passes on unchanged, if it concerns only the gradient."""
    if node.op is Ops.GETTUPLE and (mark := mark_of(node)) and not mark.kernel:
        return node.src[0].src[1]
    return node.src[0] if node.op in (Ops.DETACH, Ops.CONTIGUOUS_BACKWARD) else None


def producer(tensor: Tensor) -> tuple[Any, list[Tensor], UOp] | None:
    """The kernel whose first result this is, perhaps reshaped; its inputs; and that result."""
    node = tensor.uop.src[0] if tensor.uop.op is Ops.RESHAPE else tensor.uop
    if (mark := mark_of(node)) and mark.kernel and node.arg == 0:
        return mark.kernel, [Tensor(source) for source in node.src[0].src[1:]], node
    return None


def _origins(node: UOp, depth: int = LOOK_BACK) -> list[UOp]:
    """The operands of full size that elementwise operations made this from."""
    if (passed := same_values(node)) is not None:
        return _origins(passed, depth)
    if node.op is Ops.AFTER and node.src[1].op is Ops.STORE:
        return _origins(node.src[1].src[1], depth)
    if node.op in GroupOp.Elementwise and depth:
        return [found for source in node.src if source.shape == node.shape for found in _origins(source, depth - 1)]
    return [node]


def memory_order(tensor: Tensor) -> tuple[int, ...]:
    """Its axes from the outermost in memory to the innermost: `tensor.permute(order)` is likely to need no copy."""
    for node in _origins(tensor.uop):
        if node.op is Ops.PERMUTE:
            inner = memory_order(Tensor(node.src[0]))
            return tuple(node.marg.index(axis) for axis in inner)
    return tuple(range(tensor.ndim))


def follows_kernel(tensor: Tensor) -> bool:
    """Whether it comes from one of our kernels, with no more than views and a few elementwise operations between."""
    return any(mark_of(node.base) for node in _origins(tensor.uop))
