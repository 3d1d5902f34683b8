"""Puts nodes' values into memory: by a backend's pointwise kernel where they have a formula, and else by tinygrad."""

import functools
import itertools
import math
import operator
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, cast

from tinygrad import UOp, dtypes

from extra.graph import formulas
from extra.graph.deferred import is_step
from extra.graph.formulas import Formula, Step
from extra.graph.views import Shape, Strided, picked, undo
from extra.runtime.nodes import GroupOp, Ops, reshaped, unshaped

temporary = weakref.WeakSet[UOp]()  # buffers that no Tensor will hold


class Work(NamedTuple):
    """Steps over a box, and where to write the values of some of them. An axis of stride 0 there is summed over."""

    steps: Sequence[Step]
    outputs: Sequence[tuple[int, Strided]]


class Arithmetic(NamedTuple):
    """A backend's pointwise kernel, and what one launch of it can take."""

    # Given work, all the memory that it names with the outputs' first, and the outputs' memory as it is by now, this
    # launches the kernel and returns that memory as it is afterwards.
    launch: Callable[[Sequence[Work], list[UOp], list[UOp]], list[UOp]]
    loaded: tuple[Any, ...]  # the types that it reads
    axes: int
    buffers: int
    steps: int
    pieces: int
    elements: float
    # A sum of more than `long_sum` numbers into at most `few_sums` is cut into up to `sum_parts`, to share the work.
    long_sum: int
    few_sums: int
    sum_parts: int


_OF_CONSTANTS = 512  # the most pieces of a formula that reads no memory


def shape_of(node: UOp) -> Shape:
    return cast(Shape, node.shape)


def is_fixed(node: UOp) -> bool:
    """Whether it has a shape that is neither symbolic nor empty, and is not sharded."""
    if isinstance(node.device, tuple):
        return False
    return node._shape is not None and all(type(size) is int and size > 0 for size in node.shape)


def is_memory(node: UOp) -> bool:
    return node.device is not None and (node.op in (Ops.CONTIGUOUS, Ops.COPY) or node.has_buffer_identity(True))


def allocate(size: int, device: str, dtype: Any = dtypes.float32) -> UOp:
    temporary.add(buffer := UOp.new_buffer(device, size, dtype))
    return buffer


def as_node(array: Strided) -> UOp:
    """For an array that fills its memory, in any order."""
    order = array.order()
    return reshaped(array.memory, picked(array.shape, order)).permute(undo(order))


def _memories(loads: Sequence[Strided]) -> list[UOp]:
    return list(dict.fromkeys(load.memory for load in loads))


def _loads(formula: Formula) -> list[Strided]:
    return [load for piece in formula for load in piece.loads]


def _natural_order(formula: Formula, merged_into: Shape | None = None, shape: Shape = ()) -> Shape | None:
    """That of the largest array that it reads. The axes of `shape` that a reshape will join stay together."""
    if not (loads := _loads(formula)):
        return None
    lead = max(loads, key=lambda load: load.distinct)
    ends = set(itertools.accumulate(merged_into or (), operator.mul))
    cuts = [size in ends for size in itertools.accumulate(shape, operator.mul, initial=1)][:-1]
    groups = list(itertools.accumulate(cuts)) if merged_into else list(range(len(lead.shape)))
    steps = dict.fromkeys(groups, math.inf)
    for group, stride in zip(groups, lead.strides, strict=True):
        steps[group] = min(steps[group], abs(stride) or math.inf)
    for earlier, group in itertools.pairwise(steps):  # an axis that does not move stays behind the one before it
        steps[group] = steps[earlier] if steps[group] == math.inf else steps[group]
    return tuple(sorted(range(len(groups)), key=lambda axis: -steps[groups[axis]]))


class Memory:
    """Serves the lowering of one graph, from its leaves up. Without `arithmetic`, tinygrad keeps all but the views."""

    def __init__(self, limits: Callable[[Any], Arithmetic | None], arithmetic: bool) -> None:
        self._limits, self.arithmetic = functools.cache(limits), arithmetic
        self._formulas: dict[UOp, Formula | None] = {}
        self._stored: dict[tuple[UOp, str, Shape | None, Any], Strided] = {}
        self._inflated: set[UOp] = set()  # copies that mostly hold zeros or repeats
        self._repeats: set[UOp] = set()  # those of them with repeats
        self.rounded: set[UOp] = set()  # the memory that holds float32 values in a lower precision
        self.read: set[UOp] = set()  # the memory that copies have been made from
        self.devices: set[str] = set()  # on which our kernels are launched

    def limits(self, device: Any) -> Arithmetic:
        """For a device whose nodes it `serves`."""
        return cast(Arithmetic, self._limits(device))

    def serves(self, node: UOp) -> bool:
        """Whether it is fixed, and lies on a device that has a pointwise kernel or on none."""
        return (node.device is None or self._limits(node.device) is not None) and is_fixed(node)

    def formula(self, node: UOp) -> Formula | None:
        """None if tinygrad must compute it. A formula may read copies, which are made only if it is used."""
        if node not in self._formulas:
            self._formulas[node] = self._within_limits(node) if self.serves(node) else None
        return self._formulas[node]

    def _within_limits(self, node: UOp) -> Formula | None:
        most = self.limits(node.device) if node.device else None
        if most and (node.ndim > most.axes or math.prod(shape_of(node)) > most.elements):
            return None
        made = self._formula(node)
        if made and most and node.dtype != dtypes.float32:  # it may read a copy in its own type
            made = made if all(load.memory.dtype in most.loaded for load in _loads(made)) else None
        return made if made and len(made) <= (most.pieces if most else _OF_CONSTANTS) else None

    def _formula(self, node: UOp) -> Formula | None:
        shape = shape_of(node)
        if node.op is Ops.CONST:
            return formulas.whole((), float(node.arg)) if isinstance(node.arg, int | float) else None
        if node.op in GroupOp.Movement:
            return self._view(node)
        if is_memory(node):
            is_loaded = node.dtype in self.limits(node.device).loaded
            return formulas.whole(shape, Strided.dense(node, shape)) if is_loaded else None
        if is_step(node):
            operands = [self.formula(source) or self._copy(source, str(node.device)) for source in node.src]
            return self._apply(node, node.arg, operands)
        if not self.arithmetic:
            return None
        if node.op is Ops.STACK:
            parts = [formula for source in node.src if (formula := self.formula(source))]
            return formulas.stack(parts) if len(parts) == len(node.src) else None
        if node.op is Ops.CAST:
            return self.formula(node.src[0]) if node.dtype == dtypes.float32 else None
        return self._operation(node)

    def _operation(self, node: UOp) -> Formula | None:
        name, numbers = node.op.name, (dtypes.float32, dtypes.weakfloat)
        if node.dtype == dtypes.bool:
            name = {"AND": "MUL", "OR": "MAX", "ADD": "MAX"}.get(name, name)
        exact = (*numbers, dtypes.bool, *[dtypes.weakint] * (name == "WHERE"))
        if name not in formulas.ARITHMETIC or any(source.dtype not in exact for source in node.src):
            return None
        operands = [formula for source in node.src if (formula := self._broadcast(source, node))]
        return self._apply(node, name, operands) if len(operands) == len(node.src) else None

    def _apply(self, node: UOp, operation: object, operands: list[Formula]) -> Formula:
        """Where the formula grows too long for one launch, the operands are stored."""
        formula = formulas.apply(operation, shape_of(node), operands)
        if node.device is None:
            return formula
        most = self.limits(node.device)
        if all(len(piece.steps) <= most.steps and len(_memories(piece.loads)) < most.buffers for piece in formula):
            return formula
        stored = [
            operand if formulas.plain(operand) is not None else self._copy(source, str(node.device))
            for source, operand in zip(node.src, operands, strict=True)
        ]
        return formulas.apply(operation, shape_of(node), stored)

    def _broadcast(self, source: UOp, node: UOp) -> Formula | None:
        """The formula of `source` at the shape of `node`. What would be computed again and again is stored."""
        formula, shape = self.formula(source), shape_of(node)
        if source.shape == shape:
            return formula
        if (step := formulas.plain(formula or [])) is None:
            # Stock's masks and indices stay in its own kernels, which turn a sum over a one-hot mask into a load.
            if node.device is None or not is_fixed(source) or not (formula or dtypes.is_float(source.dtype)):
                return None
            step = self.natural_copy(source, str(node.device))
        return formulas.whole(shape, step.expand(shape) if isinstance(step, Strided) else cast(float, step))

    def _view(self, node: UOp) -> Formula | None:
        source, shape = node.src[0], shape_of(node)
        if node.op is Ops.EXPAND:
            return self._broadcast(source, node)
        if not (formula := self.formula(source)):
            return None
        if node.op is Ops.PERMUTE:
            return formulas.permute(formula, node.marg)
        if node.op is Ops.FLIP:
            return formulas.flip(formula, shape, node.marg)
        if node.op is Ops.RESHAPE:
            if (moved := formulas.reshape(formula, shape_of(source), shape)) or node.device is None:
                return moved
            order = _natural_order(formula, shape, shape_of(source))
            copy = self.store(source, str(node.device), order, dtype=self.rounded_type(source))
            if self.is_inflated(source):
                self._inflated.add(copy.memory)
                if any(
                    load.distinct < math.prod(load.shape) or load.memory in self._repeats for load in _loads(formula)
                ):
                    self._repeats.add(copy.memory)
            return formulas.reshape(formulas.whole(copy.shape, copy), copy.shape, shape)
        start = tuple(at for at, _ in node.marg)
        if not all(type(at) is int for at in start):
            return None
        if node.op is Ops.PAD:
            return formulas.pad(formula, shape_of(source), start, shape)
        # tinygrad builds sliding windows from a repeat and a slice, and they are far too large to store.
        return formulas.shrink(formula, start, shape) if self._repeats.isdisjoint(_memories(_loads(formula))) else None

    def is_inflated(self, node: UOp) -> bool:
        """Whether it is much larger than all that it is computed from, as the terms of a matrix product are."""
        loads = _loads(self.formula(node) or [])
        return int(node.numel()) > 2 * sum(load.distinct for load in loads if load.memory not in self._inflated)

    def _copy(self, node: UOp, device: str) -> Formula:
        return formulas.whole(shape_of(node), self.natural_copy(node, device))

    def rounded_type(self, node: UOp) -> Any:
        """The lower precision that its large operands were stored in, if it may be stored in that too. Else None.

        So the sum of a residual block stays as narrow as the layers' results are.
        """
        formula = self.formula(node) if self.rounded and node.dtype == dtypes.float32 else None
        if not formula or not all(map(formulas.only_adds_and_activates, formula)):
            return None
        large = {load.memory for load in _loads(formula) if load.distinct == math.prod(load.shape)}
        types = {memory.dtype for memory in large}
        return types.pop() if len(types) == 1 and large <= self.rounded else None

    def natural_copy(self, node: UOp, device: str, spare: Collection[UOp] = ()) -> Strided:
        """A stored copy that lies as what it is computed from does, so that channels stay last from layer to layer."""
        return self.store(node, device, _natural_order(self.formula(node) or []), spare, self.rounded_type(node))

    def store(
        self, node: UOp, device: str, order: Shape | None = None, spare: Collection[UOp] = (), dtype: Any = None
    ) -> Strided:
        """A new array with its values, whose axes lie in this order or else the plain one. Equal calls share it.

        It may take the place of `spare` memory, which nothing else reads. Writing there is faster.
        """
        order = None if order == tuple(range(node.ndim)) else order
        key = node, device, order, None if dtype == node.dtype else dtype
        if key not in self._stored:
            copy = self.own_copy(node.permute(order) if order else node, device, spare, dtype)
            self._stored[key] = Strided.dense(unshaped(copy), shape_of(node), order)
            if copy.dtype.itemsize < node.dtype.itemsize:
                self.rounded.add(unshaped(copy))
        return self._stored[key]

    def own_copy(self, node: UOp, device: Any, spare: Collection[UOp] = (), dtype: Any = None) -> UOp:
        shape, dtype = shape_of(node), dtype or (dtypes.float32 if node.dtype in dtypes.weaks else node.dtype)
        target = allocate(math.prod(shape), device, dtype)
        loaded = _memories(_loads(self.formula(node) or [])) if spare else []
        places = (
            Strided.dense(memory, shape)
            for memory in loaded
            if memory in spare and memory.shape == target.shape and memory.dtype == dtype
        )
        place = next((place for place in places if not self.reads_elsewhere(place, node)), Strided.dense(target, shape))
        if (written := self.write(place, node)) is not None:
            return reshaped(written, shape)
        self.read.update(self.reached(node))
        target = reshaped(target, shape)
        return target.after(target.store(node.cast(dtype)))

    def reads_elsewhere(self, target: Strided, node: UOp) -> bool:
        """Whether the node reads the target's buffer, and not just at the place that it would be written to."""
        formula, buffer = self.formula(node) or [], target.memory.buf_uop
        return any(load != target or len(formula) > 1 for load in _loads(formula) if load.memory.buf_uop is buffer)

    @staticmethod
    def reached(node: UOp) -> list[UOp]:
        """The memory that it is computed from."""
        inner = node.toposort(lambda each: not is_memory(each), enter_calls=False)
        return [unshaped(each) for each in (node, *(source for n in inner for source in n.src)) if is_memory(each)]

    def write(self, target: Strided, node: UOp) -> UOp | None:
        """The target's memory after our kernel has written the node's values there; None if it cannot."""
        if not self.serves(target.memory) or not (formula := self.formula(node)):
            return None
        if target.memory.dtype not in self.limits(target.memory.device).loaded:
            return None
        if node.dtype not in (dtypes.float32, dtypes.bool, dtypes.weakfloat):  # whole numbers can only be moved
            if not all(len(piece.steps) == len(piece.loads) == 1 for piece in formula):
                return None
            if node.dtype.itemsize != 4 or any(load.memory.dtype != node.dtype for load in _loads(formula)):
                return None
        work = [Work(piece.steps, [(len(piece.steps) - 1, target.part(*piece[:2]))]) for piece in formula]
        return self.run(work)[0]

    def run(self, work: list[Work]) -> list[UOp]:
        """The memory of the outputs afterwards. As many boxes share a launch as its buffers allow."""
        targets = written = _memories([array for _, array in work[0].outputs])
        most = self.limits(targets[0].device)
        batch: list[Work] = []
        read: list[UOp] = []
        for each, following in itertools.zip_longest(work, work[1:]):
            batch.append(each)
            read = self._reading(read, each, targets)
            if not following or len(self._reading(read, following, targets)) + len(targets) > most.buffers:
                self.read.update(read)
                written, batch, read = most.launch(batch, [*targets, *read], written), [], []
                self.devices.add(str(targets[0].device))
        return written

    @staticmethod
    def _reading(read: list[UOp], work: Work, targets: list[UOp]) -> list[UOp]:
        loaded = (step.memory for step in work.steps if isinstance(step, Strided) and step.memory not in targets)
        return list(dict.fromkeys([*read, *loaded]))

    def summed(self, node: UOp) -> UOp | None:
        """The result of a sum over a node's first axes, if it suits our kernel."""
        source, (operation, count), device = node.src[0], node.arg, str(node.device)
        if not self.arithmetic or operation is not Ops.ADD or node.dtype != dtypes.float32 or node.device is None:
            return None
        if not (formula := self.formula(source)) or self.is_inflated(source):
            return None
        [piece] = formula if len(formula) == 1 else self._copy(source, device)
        shape, longest = piece.shape, max(range(count), key=piece.shape.__getitem__)
        most = self.limits(device)
        parts = next(parts for parts in range(most.sum_parts, 0, -1) if shape[longest] % parts == 0)
        is_long = math.prod(shape) >= most.long_sum and int(node.numel()) <= most.few_sums
        if not is_long or not 1 < parts < shape[longest] or len(shape) == most.axes:
            return as_node(self._sum([piece], count, device))
        cut = (*shape[:longest], parts, shape[longest] // parts, *shape[longest + 1 :])
        order = (*(axis for axis in range(count + 1) if axis != longest), longest, *range(count + 1, len(cut)))
        partial = self._sum(formulas.permute(formulas.reshape([piece], shape, cut) or [], order), count, device)
        return as_node(self._sum(formulas.whole(partial.shape, partial), 1, device))

    def _sum(self, formula: Formula, count: int, device: str) -> Strided:
        [piece] = formula
        order = [axis - count for axis in _natural_order(formula) or () if axis >= count]
        result = Strided.dense(allocate(math.prod(piece.shape[count:]), device), piece.shape[count:], order)
        [written] = self.run([Work(piece.steps, [(len(piece.steps) - 1, result.expand(piece.shape))])])
        return result._replace(memory=written)

    def natural(self, node: UOp, device: str) -> Strided:
        """Its values as a dense array whose axes may lie in any order. It is copied only if it must be."""
        array = self.strided(node, device)
        return array if array.permute(array.order()).is_dense else self.store(node, device, array.order())

    def loaded(self, node: UOp) -> Strided | None:
        """Where its values lie, if it is a view of memory of any type."""
        step = formulas.plain(self.formula(node) or [])
        return step if isinstance(step, Strided) else None

    def lying(self, node: UOp) -> Strided | None:
        """Where its values lie, if it is a view of memory of its own type."""
        array = self.loaded(node)
        return array if array and array.memory.dtype == node.dtype else None

    def strided(self, node: UOp, device: str) -> Strided:
        """Its values in memory, with strides that are not negative. It is copied only if it must be."""
        array = self.lying(node)
        return array if array and min(array.strides, default=0) >= 0 else self.natural_copy(node, device)

    def dense(self, node: UOp, device: str) -> UOp:
        """Memory that begins with its values, in the plain order. It is copied only if it must be."""
        if is_memory(node := unshaped(node)):
            return node
        array = self.lying(node)
        return (array if array and array.is_dense and not array.offset else self.store(node, device)).memory

    def or_inlined(self, node: UOp) -> UOp:
        """A stored copy for tinygrad's kernels, while ours go on computing the node where they need it."""
        copy = as_node(self.natural_copy(node, str(node.device))).cast(node.dtype)
        self._formulas[copy] = self.formula(node)
        return copy
