"""Values that a backend wants in memory between tinygrad's own kernels, in a type and an order of its choice.

`contiguous()` would copy what is in memory already, and each live Tensor would hold on to the copy. A stage is only a
mark. When its graph is lowered it gets a temporary buffer, unless the value already lies as it asks.

tinygrad stores a value in the order of its axes. So permutations are first moved out through the arithmetic, and a sum
of two channels-last images stays channels-last.
"""

import collections
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from tinygrad import Tensor, UOp, dtypes

from extra.graph.deferred import mark_of
from extra.graph.memory import is_fixed, is_memory, shape_of, temporary
from extra.graph.views import undo
from extra.runtime.nodes import GroupOp, Ops, peeled, reshaped, unshaped


class Stage(NamedTuple):
    dtype: Any
    largest: float  # to which larger magnitudes are clipped
    in_order: bool  # if not, it may lie as it did before its last permutation
    device: Any = None  # for a value that has none, such as an `arange`. Without one, it is not stored


def staged(x: Tensor, stage: Stage) -> Tensor:
    """The value, read from memory. It passes no gradient, and only `deferred.with_gradient` has it lowered."""
    return Tensor(UOp(Ops.DETACH, x.dtype, src=(x.uop,), arg=stage))


def is_stage(node: UOp) -> bool:
    return node.op is Ops.DETACH and isinstance(node.arg, Stage)


def _origins(x: Tensor) -> Iterator[UOp]:
    """Its node, and in turn each that the last one is a view of, or has the value of."""
    node = x.uop
    while True:
        yield node
        if node.op in GroupOp.Movement:
            node = node.src[0]
        elif (mark := mark_of(node)) and not mark.kernel:
            node = node.src[0].src[1]
        else:
            return


def staged_type(x: Tensor) -> Any:
    """The type of the stage that it is a view of, or else its own."""
    *_, last = _origins(x)
    return last.arg.dtype if is_stage(last) else x.dtype


def is_permuted(x: Tensor) -> bool:
    return any(node.op is Ops.PERMUTE for node in _origins(x))


def _viewed(node: UOp, views: Sequence[UOp]) -> UOp:
    for view in views:
        node = UOp(view.op, node.dtype, src=(node, *view.src[1:]), arg=view.arg)
    return node


def _lies_in(node: UOp, dtype: Any) -> bool:
    """Whether it is memory whose values this type holds, perhaps widened."""
    memory = node.src[0] if node.op is Ops.CAST else node
    is_float = (
        memory.dtype in (dtype, dtypes.half, dtypes.bfloat16) if dtype == dtypes.float32 else memory.dtype == dtype
    )
    return is_float and is_memory(memory)


def _permuted_last(node: UOp) -> UOp:
    """The same value with its permutation outermost, where that lay under padding or under a change of unit axes."""
    inner, order = node.src[0].src[0], node.src[0].marg
    if node.op is Ops.PAD:
        sides = [
            (before, size - before - old) for (before, size), old in zip(node.marg, node.src[0].shape, strict=True)
        ]
        return inner.pad(tuple(sides[axis] for axis in undo(order))).permute(order)
    long = [axis for axis in order if inner.shape[axis] != 1]
    if [inner.shape[axis] for axis in long] != [size for size in node.shape if size != 1]:
        return node
    places = [place for place, size in enumerate(node.shape) if size != 1]
    in_memory = iter(place for _, place in sorted(zip(long, places, strict=True)))
    axes = [next(in_memory) if size != 1 else place for place, size in enumerate(node.shape)]
    return reshaped(inner, tuple(shape_of(node)[axis] for axis in axes)).permute(undo(axes))


def _continues(first: UOp, second: UOp) -> bool:
    """Whether the second is a stage that could be written as the first would have been."""
    if not is_stage(second) or second.arg.in_order or second.arg.dtype != first.arg.dtype:
        return False
    sides = [sorted(size for size in shape_of(node) if size != 1) for node in (first, second)]
    return sides[0] == sides[1]


def _needless(nodes: Sequence[UOp]) -> set[UOp]:
    """Stages that only arithmetic reads, on its way to one other stage. That arithmetic joins their kernels.

    So a convolution takes its activation where no gradient needs the value between them. A kernel has tensor cores
    for one sum only, so a stage takes over from at most one.
    """
    readers = collections.defaultdict[UOp, set[UOp]](set)
    for node in reversed(nodes):
        is_inlined = node.op in GroupOp.ALU or node.op in (Ops.PERMUTE, Ops.RESHAPE)
        for source in node.src:
            readers[source] |= readers[node] if is_inlined else {node}
    stages = [node for node in nodes if is_stage(node) and node.arg.in_order and is_fixed(node)]
    pairs = [(node, *readers[node]) for node in stages if len(readers[node]) == 1]
    return set({second: first for first, second in pairs if _continues(first, second)}.values())


class Staging:
    """A pass of the lowering. `merged` joins a view with one of the same kind under it."""

    def __init__(self, sink: UOp, merged: Callable[[UOp], UOp]) -> None:
        self._merged = merged
        self._buffers: dict[UOp, UOp] = {}
        nodes = list(sink.toposort(enter_calls=False))
        self._needless = _needless(nodes)
        # Storing in float32 changes no value, so all the readers of such a value get the stored one.
        stages = filter(is_stage, nodes)
        loose = [node.src[0] for node in stages if node.arg.dtype == dtypes.float32 and not node.arg.in_order]
        bases = (peeled(node, (Ops.PERMUTE, Ops.RESHAPE))[0] for node in loose)
        self._shared = {base for base in bases if base.op in GroupOp.ALU or base.op is Ops.REDUCE}

    def rule(self, old: UOp, node: UOp) -> UOp:
        if is_stage(node):
            return node.src[0] if old in self._needless else self._stored(node.src[0], node.arg)
        if node.op is Ops.CAST:
            base, views = peeled(node.src[0], GroupOp.Movement)
            if base.op is Ops.CAST and base.dtype == dtypes.float32 and _lies_in(base, node.dtype):
                return _viewed(base.src[0], views) if base.src[0].dtype == node.dtype else node
        if node.op in (Ops.PAD, Ops.RESHAPE) and node.src[0].op is Ops.PERMUTE:
            node = _permuted_last(node) if is_fixed(node) and is_fixed(node.src[0]) else node
        elif node.op in GroupOp.ALU or node.op is Ops.CAST:
            node = self._in_memory_order(node)
        node = self._merged(node)
        return self._stored(node, Stage(dtypes.float32, math.inf, in_order=False)) if old in self._shared else node

    def _in_memory_order(self, node: UOp) -> UOp:
        """Arithmetic on permuted values, as a permutation of arithmetic. An operand in the plain order prevents it."""
        if not any(source.op is Ops.PERMUTE for source in node.src) or not all(map(is_fixed, (node, *node.src))):
            return node
        whole = [source for source in node.src if source.shape == node.shape and source.device is not None]
        orders = {source.marg for source in whole if source.op is Ops.PERMUTE and source.base.numel() == node.numel()}
        if len(orders) != 1 or any(unshaped(source).op not in GroupOp.Movement for source in whole):
            return node
        [order] = orders

        def before(source: UOp) -> UOp:
            if not source.shape:
                return source
            aligned = reshaped(source, (1,) * (len(order) - len(source.shape)) + shape_of(source))
            return self._merged(aligned.permute(undo(order)))

        return node.replace(src=tuple(map(before, node.src))).permute(order)

    def _stored(self, node: UOp, stage: Stage) -> UOp:
        value, views = peeled(node, () if stage.in_order else (Ops.PERMUTE, Ops.EXPAND))
        takes_any_view = not stage.in_order and stage.dtype == dtypes.float32
        memory = value.base if takes_any_view else unshaped(value)
        if not (value.device or stage.device) or _lies_in(memory, stage.dtype):
            return node
        if stage.largest < math.inf:
            value = value.clip(-stage.largest, stage.largest)
        value = value.cast(stage.dtype)
        if value not in self._buffers:
            buffer = value.empty_like(device=value.device or stage.device)
            temporary.add(buffer.buf_uop)
            self._buffers[value] = buffer.after(buffer.store(value))
        return _viewed(self._buffers[value].cast(node.dtype), views)
