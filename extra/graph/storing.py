"""The lowering's last pass: which values are stored and in what layout, and which are computed where they are read.

A node's owners are the launches that would compute it if it were not stored. With several, it is stored, unless it is
as cheap to compute as to load.
"""

import collections
import functools
import operator
from collections.abc import Iterable

from tinygrad import UOp, dtypes

from extra.graph import formulas
from extra.graph.backends import Reads
from extra.graph.deferred import is_step, mark_of
from extra.graph.memory import Memory, Work, allocate, as_node, shape_of, temporary
from extra.graph.views import Strided, undo
from extra.runtime import parts
from extra.runtime.nodes import GroupOp, Ops, peeled, reshaped, unshaped

VIEWS = tuple(getattr(Ops, name, None) for name in ("RESHAPE", "PERMUTE"))


def sources_of(node: UOp) -> tuple[UOp, ...]:
    """Without the body of a function."""
    return node.src[1:] if node.op in (Ops.FUNCTION, Ops.CALL) else node.src


def _is_cheap(node: UOp) -> bool:
    """It only moves values, or it has one operand that is not a constant."""
    return node.op is Ops.STACK or len({source for source in node.src if source.device is not None}) == 1


class Storing:
    def __init__(self, sink: UOp, memory: Memory) -> None:
        self._memory = memory
        self._wanted = collections.defaultdict[UOp, set[int]](set)  # the results of each kernel that are read
        self._layouts: dict[UOp, list[UOp] | None] = {}  # what a kernel reads: the views that must be dense, if any
        self._shared: set[UOp] = set()
        self._overwritten: set[UOp] = set()  # states of buffers that this graph replaces, before and after this pass
        self._joins: dict[UOp, UOp] = {}  # an assignment, and the only one that reads it
        self._waiting: dict[UOp, UOp] = {}  # such assignments after this pass, and before it
        self._staged: set[UOp] = set()
        self._sole_owners: dict[UOp, UOp] = {}  # of kernels' results
        self._spare = collections.defaultdict[UOp, list[UOp]](list)  # those results' memory, by their owners
        self._made: set[UOp] = set()
        self.joined_results: dict[UOp, UOp] = {}  # what they became when their reader's launch took them in
        self._survey(sink)

    def _is_computed(self, node: UOp) -> bool:
        is_arithmetic = node.op in GroupOp.Elementwise or node.op is Ops.STACK or is_step(node)
        return is_arithmetic and node.device is not None and node.op is not Ops.BITCAST and self._memory.serves(node)

    def _is_assignment(self, node: UOp) -> bool:
        """Whether it writes the whole of a buffer that a pointwise kernel can write."""
        if node.op is not Ops.AFTER or len(node.src) != 2 or node.src[1].op is not Ops.STORE:
            return False
        target = node.src[0]
        is_whole = node.src[1].src[0] is target and target.has_buffer_identity(True)
        return is_whole and node.device is not None and self._memory.serves(node)

    def _demand(self, node: UOp, dense: bool) -> None:
        under, views = peeled(node, VIEWS)
        if self._is_computed(under) and (dense or under not in self._layouts):
            self._layouts[under] = views if dense else None

    def _find_early_values(self, nodes: list[UOp]) -> None:
        """What was computed from a buffer before an assignment, and meets a value from after it, is stored in time."""
        bits = {state: 1 << number for number, state in enumerate(self._overwritten)}
        follows, reads = (
            dict[UOp, int](),
            dict[UOp, int](),
        )  # the states replaced before a node, and those inlined in it
        for node in nodes if bits else ():
            sources = sources_of(node)
            follows[node] = functools.reduce(operator.or_, (follows[source] for source in sources), 0)
            reads[node] = bits.get(node, 0)
            for source in sources:
                if reads[source] & follows[node] and self._is_computed(source.base):
                    self._layouts.setdefault(source.base, None)
                elif node.op in GroupOp.Movement or node.op in GroupOp.Elementwise or self._is_computed(node):
                    reads[node] |= reads[source]
            if node.op is Ops.AFTER:
                follows[node] |= bits[node.src[0].base]

    def _survey(self, sink: UOp) -> None:
        owners = collections.defaultdict[UOp, set[UOp]](set)
        nodes, writers = list(sink.toposort(enter_calls=False))[:-1], dict[UOp, UOp]()
        self._overwritten = {node.src[0].base for node in nodes if node.op is Ops.AFTER}
        for root in sink.src:
            self._demand(root, dense=True)
        # A pruned JIT runs some kernels only once, so their results must stay as they are.
        prunes = any(getattr(jit, "prune", False) for jit in parts.find("engine.realize.capturing") or ())
        asked, roots = dict(self._layouts), {root.base for root in sink.src}
        self._find_early_values(nodes)
        for node in reversed(nodes):
            mine, sources = {node}, list(sources_of(node))
            if node.op is Ops.STORE and not owners[node]:  # its assignment has stood for it
                continue
            if node.op in GroupOp.Movement:
                mine, sources = owners[node], sources[:1]
            elif self._is_computed(node):
                if len(owners[node]) > 1 and node.dtype == dtypes.float32 and not _is_cheap(node):
                    self._shared.add(node)
                elif node not in self._layouts:
                    mine = owners[node]
            elif node.op is Ops.GETTUPLE and mark_of(node):
                self._wanted[node.src[0]].add(node.arg)
                if len(owners[node]) == 1 and node not in roots and not prunes:
                    [self._sole_owners[node]] = owners[node]
            elif (mark := mark_of(node)) and mark.kernel:
                reads = mark.kernel.reads(str(node.device))
                for source in sources:
                    if reads is not Reads.FORMULAS:
                        self._demand(source, dense=reads is Reads.DENSE)
                    owners[source].add(unshaped(source))
                continue
            elif node.op is Ops.REDUCE and node.arg[0] is Ops.MAX and node.dtype in (dtypes.half, dtypes.bfloat16):
                # Its gradient looks for the maximum among the values. Computed anew, they may be rounded otherwise.
                self._demand(node.src[0], dense=False)
            elif self._is_assignment(node):
                writers[node.src[0].base], sources = node, [node.src[1].src[1]]
                if self._may_join(node, owners[node]):
                    mine, [self._joins[node]] = owners[node], owners[node]
            for source in sources:
                owners[source] |= mine
        self._layouts |= asked
        self._find_cycles(owners, writers)

    def _may_join(self, node: UOp, owners: Iterable[UOp]) -> bool:
        """So an optimizer's moments are written by the pass that updates their weight."""
        if node in self._overwritten or node.dtype != dtypes.float32 or len(readers := list(owners)) != 1:
            return False
        return (self._is_assignment(readers[0]) or readers[0].op is Ops.CONTIGUOUS) and readers[0].shape == node.shape

    def _find_cycles(self, owners: dict[UOp, set[UOp]], writers: dict[UOp, UOp]) -> None:
        """Two assignments that each read what the other overwrites could run in no order, so they compute first."""
        first, second = set(), set()
        for state, writer in writers.items():
            writer = self._joins.get(writer, writer)
            if earlier := {owner for owner in owners[state] if owner is not writer and self._is_assignment(owner)}:
                first |= earlier
                second.add(writer)
        self._staged = first & second

    def rule(self, old: UOp, node: UOp) -> UOp:
        node = self._lowered(old, node)
        if old in self._overwritten:
            self._overwritten.add(unshaped(node))
        if old in self._sole_owners and node.base.op is Ops.AFTER and node.base not in self._made:
            self._spare[self._sole_owners[old]].append(node.base)
        self._made.add(node.base)
        return node

    def _lowered(self, old: UOp, node: UOp) -> UOp:
        memory = self._memory
        if old in self._layouts:  # stored once, in the order that a kernel reads it, for tinygrad's own readers too
            return self._laid_out(node, self._layouts[old], self._spare[old])
        if old in self._shared and (is_step(node) or (memory.formula(node) and not memory.is_inflated(node))):
            return self._laid_out(node, None, self._spare[old])
        if is_step(node):
            return memory.or_inlined(node)
        if node.op is Ops.GETTUPLE and node.src[0].op is Ops.TUPLE:
            return node.src[0].src[node.arg]
        if node.op is Ops.FUNCTION and (mark := mark_of(node)) and mark.kernel:
            memory.devices.add(str(node.device))
            results = mark.kernel.run(memory, str(node.device), list(node.src[1:]), self._wanted[old])
            casts = (results[number] for number in self._wanted[old] if results[number].op is Ops.CAST)
            memory.rounded.update(cast.src[0].base for cast in casts if cast.src[0].base.op is Ops.AFTER)
            return UOp.maketuple(*results)
        if not memory.arithmetic or node.op not in (Ops.REDUCE, Ops.CONTIGUOUS, Ops.AFTER) or not memory.serves(node):
            return node
        if node.op is Ops.REDUCE:
            done = memory.summed(node)
        elif node.op is Ops.CONTIGUOUS:
            done = self._contiguous(old, node)
        else:
            done = self._assignment(old, node) if self._is_assignment(old) else None
        return node if done is None else done

    def _laid_out(self, node: UOp, views: list[UOp] | None, spare: list[UOp]) -> UOp:
        device = str(node.device)
        if views is None:
            return as_node(self._memory.natural_copy(node, device, spare)).cast(node.dtype)
        for view in views:
            node = view.replace(src=(node, *view.src[1:]))
        node = reshaped(self._memory.store(unshaped(node), device, None, spare).memory, shape_of(node)).cast(node.dtype)
        for view in reversed(views):
            node = reshaped(node, shape_of(view.src[0])) if view.op is Ops.RESHAPE else node.permute(undo(view.marg))
        return node

    def _contiguous(self, old: UOp, node: UOp) -> UOp | None:
        value = node.src[0]
        if node.arg is not None or not self._memory.formula(value):
            return None
        if (array := self._memory.lying(value)) and array.is_dense:
            is_ours = array.memory.op is Ops.AFTER and array.memory.buf_uop in temporary
            if is_ours and array.memory.numel() == value.numel():
                return reshaped(array.memory, array.shape)
            if not is_ours and value.base is array.memory:  # of a user's buffer, tinygrad takes a view
                return None
        target = Strided.dense(allocate(int(node.numel()), str(node.device), node.dtype), shape_of(node))
        return self._write(old, target, value)

    def _assignment(self, old: UOp, node: UOp) -> UOp | None:
        target, value = Strided.dense(unshaped(node.src[0]), shape_of(node)), node.src[1].src[1]
        if old in self._joins:
            self._waiting[node] = old
            return None
        if unshaped(value).op is Ops.COPY:  # which tinygrad makes straight into the target
            return None
        if old in self._staged or self._memory.reads_elsewhere(target, value):
            value = as_node(self._memory.store(value, str(node.device)))
            node = node.src[0].after(node.src[0].store(value))
        written = self._write(old, target, value)
        return node if written is None else written

    def _write(self, old: UOp, target: Strided, value: UOp) -> UOp | None:
        written = self._write_joined(old, target, value) if value.dtype == dtypes.float32 else None
        written = self._memory.write(target, value) if written is None else written
        return None if written is None else reshaped(written, target.shape)

    def _write_joined(self, old: UOp, target: Strided, value: UOp) -> UOp | None:
        """Writes the target, and in the same pass the assignments that only this value reads."""
        if len(formula := self._memory.formula(value) or []) != 1:
            return None
        loads = [load for load in formula[0].loads if self._joins.get(self._waiting.get(load.memory, old)) is old]
        loads = [load for load in loads if load.memory in self._waiting]
        if not loads or any(not load.is_dense or load.offset or load.memory in self._memory.read for load in loads):
            return None
        targets = [*(Strided.dense(unshaped(load.memory.src[0]), target.shape) for load in loads), target]
        inner = [self._memory.formula(load.memory.src[1].src[1]) or [] for load in loads]
        if any(len(each) != 1 or len(each[0].steps) == 1 for each in inner):
            return None
        known: dict[formulas.Step, int] = {load: number for number, load in enumerate(loads)}
        steps, lasts = formulas.merged([each[0].steps for each in (*inner, formula)], known)
        read, buffers = [step for step in steps if isinstance(step, Strided)], {t.memory.buf_uop for t in targets}
        others = {load.memory for load in read if load not in targets}
        most = self._memory.limits(target.memory.device)
        if len(steps) > most.steps or len(others) + len(targets) > most.buffers:
            return None
        earlier = {load.memory for each in inner for load in each[0].loads if load not in targets}
        if not earlier.isdisjoint(self._overwritten) or any(memory.buf_uop in buffers for memory in others):
            return None
        *results, written = self._memory.run([Work(steps, list(zip(lasts, targets, strict=True)))])
        for load, result in zip(loads, results, strict=True):
            self.joined_results[self._waiting[load.memory]] = reshaped(result, target.shape)
        return written
