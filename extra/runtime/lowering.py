"""Turns deferred kernels into custom kernels, in a copy of the graph that only tinygrad's scheduler sees.

There are three passes. The first inlines functions and cancels views, the second lets each kernel fuse with the ones
before it, and the third allocates. Users' Tensors keep the graph as it was traced, and so keep all their gradients.
"""

import collections
import functools
import weakref
from collections.abc import Callable
from typing import Any

from tinygrad import Tensor, UOp, helpers

from extra.runtime import deferred, parts
from extra.runtime.deferred import Ops, mark_of

tensors, memory_plan_rewrite = parts.find("tensor"), parts.find("schedule.memory.memory_plan_rewrite")
VIEWS = tuple(getattr(Ops, name, None) for name in ("RESHAPE", "PERMUTE"))
KEPT = tuple(
    getattr(Ops, name, None) for name in ("CONTIGUOUS", "AFTER", "COPY")
)  # replaced in every Tensor once computed
IN_MEMORY = (*(getattr(Ops, name, None) for name in ("BUFFER", "PARAM")), *KEPT)
SMALLEST_SUM = 1 << 12  # numbers; tinygrad adds fewer itself, and may fuse that with what follows
readers = weakref.WeakKeyDictionary[UOp, int]()  # for the second pass: how many operations read a kernel's result
_temporary = weakref.WeakSet[UOp]()  # buffers that no Tensor will hold


def _sources(node: UOp) -> tuple[UOp, ...]:
    return node.src[1:] if node.op in (Ops.FUNCTION, Ops.CALL) else node.src


class _Pass(dict[UOp, UOp]):
    """Rebuilds a graph from its leaves up. `rule(old, new)` is given each node, before and after its sources were."""

    def __init__(self, rule: Callable[[UOp, UOp], UOp]) -> None:
        self.rule = rule

    def __missing__(self, root: UOp) -> UOp:
        for old in root.toposort(lambda node: node not in self, enter_calls=False):
            if old not in self:
                sources = _sources(old)
                body = old.src[: len(old.src) - len(sources)]
                self[old] = self.rule(old, old.replace(src=(*body, *map(self.__getitem__, sources))))
        return self[root]


def _has_ours(root: UOp) -> bool:
    return any(node.op is Ops.FUNCTION and mark_of(node) for node in root.toposort(lambda n: n.op is not Ops.PROGRAM))


def _merge_views(node: UOp) -> UOp:
    if node.op not in VIEWS or node.src[0].op is not node.op or not isinstance(node.device, str):
        return node
    inner = node.src[0]
    if node.op is Ops.RESHAPE:
        return inner.src[0].reshape(node.shape)
    return inner.src[0].permute([inner.marg[axis] for axis in node.marg])


def _is_buffer(node: UOp) -> bool:
    while node.base.op in (Ops.BITCAST, Ops.AFTER, Ops.UNSHARD):
        node = node.base.src[0]
    return node.base.op is Ops.BUFFER


def _tidying() -> _Pass:
    held = {tensor.uop.base for reference in list(tensors.all_tensors) if (tensor := reference()) is not None}

    def rule(old: UOp, node: UOp) -> UOp:
        if node.op in (Ops.DETACH, Ops.CONTIGUOUS_BACKWARD):
            return node.src[0]
        if node.op is Ops.GETTUPLE and node.src[0].op is Ops.TUPLE:
            return node.src[0].src[node.arg]
        if node.op is Ops.AFTER and len(node.src) == 2 and node.src[1].op is Ops.STORE and not _is_buffer(node):
            value = node.src[1].src[1]  # as in `y += z`, where y is not in memory yet
            return value if mark_of(node.src[0].base) and old not in held else value.contiguous()
        if node.op is Ops.FUNCTION and (mark := mark_of(node)):
            return node if mark.kernel else UOp.maketuple(node.src[1])
        if node.op is Ops.FUNCTION and _has_ours(node.src[0]):
            found = node.src[0].toposort(enter_calls=False)
            given = {p: old.src[1 + p.arg.slot] for p in found if p.op is Ops.PARAM and p.arg.slot >= 0}
            return done[node.src[0].substitute(given, walk=True)]
        return _merge_views(node)

    done = _Pass(rule)
    return done


def _adds_results(node: UOp) -> bool:
    ours = all(source.shape == node.shape and mark_of(_views(source)[0]) for source in node.src)
    return ours and bool(node.numel() >= SMALLEST_SUM)


def _fusing(sink: UOp) -> _Pass:
    readers.clear()
    nodes = [node for node in sink.toposort(enter_calls=False) if node.base is node]
    counts = collections.Counter(read for node in nodes for read in {source.base for source in _sources(node)})

    def fuse(node: UOp) -> UOp:
        if node.op is Ops.GETTUPLE and node.src[0].op is Ops.TUPLE:
            return node.src[0].src[node.arg]
        if node.op is Ops.FUNCTION and (mark := mark_of(node)) and mark.kernel:
            if (results := mark.kernel.fused([Tensor(source) for source in node.src[1:]])) is not None:
                shaped = (result.reshape(shape) for result, shape in zip(results, mark.kernel.shapes, strict=True))
                return UOp.maketuple(*(done[result.uop] for result in shaped))
        elif node.op is Ops.ADD and deferred.sums and _adds_results(node):
            return done[deferred.sums[0](*map(Tensor, node.src)).uop]
        return node.src[0] if node.op is Ops.DETACH else _merge_views(node)

    def rule(old: UOp, node: UOp) -> UOp:
        node = fuse(node)
        done.setdefault(node, node)  # a rule's result is built on finished nodes, which must not be fused again
        if old in counts and mark_of(node.base):
            readers[node.base] = readers.get(node.base, 0) + counts[old]
        return node

    done = _Pass(rule)
    return done


def _views(node: UOp) -> tuple[UOp, list[UOp]]:
    """What it is a reshaped and permuted view of, and those views from the innermost on."""
    views: list[UOp] = []
    while node.op in VIEWS:
        views.insert(0, node)
        node = node.src[0]
    return node, views


def _allocating(sink: UOp) -> _Pass:
    wanted, layouts = collections.defaultdict[UOp, set[int]](set), dict[UOp, list[UOp]]()
    for node in sink.toposort(enter_calls=False):
        if node.op is Ops.GETTUPLE and mark_of(node):
            wanted[node.src[0]].add(node.arg)
        elif mark_of(node):
            for under, views in map(_views, node.src[1:]):
                if under.base.op not in IN_MEMORY and not mark_of(under.base):
                    layouts.setdefault(under, views)

    def rule(old: UOp, node: UOp) -> UOp:
        if old in layouts:  # stored once, in the order that a kernel reads it, for tinygrad's own readers too
            for view in layouts[old]:
                node = view.replace(src=(node, *view.src[1:]))
            node = node.clone()
            _temporary.add(node.src[0].base)
            for view in reversed(layouts[old]):
                back = view.op is Ops.RESHAPE
                node = node.reshape(view.src[0].shape) if back else node.permute(helpers.argsort(view.marg))
            return node
        if node.op is Ops.GETTUPLE and node.src[0].op is Ops.TUPLE:
            return node.src[0].src[node.arg]
        if node.op is Ops.FUNCTION and (mark := mark_of(node)) and mark.kernel:
            results = [result.uop for result in mark.kernel.run([Tensor(s) for s in node.src[1:]], wanted[old])]
            call = results[0].src[1]
            _temporary.update(call.src[1 + slot].base for slot in call.src[0].arg.outs)
            return UOp.maketuple(*results)
        return _merge_views(node)

    return _Pass(rule)


def lowered(sink: UOp) -> tuple[_Pass, _Pass, _Pass]:
    """Runs the three passes. Each maps the nodes that it was given to those that it made."""
    tidy = _tidying()
    fuse = _fusing(tidy[sink])
    allocate = _allocating(fuse[tidy[sink]])
    _ = allocate[fuse[tidy[sink]]]
    return tidy, fuse, allocate


def _transform_to_call(sink: UOp) -> tuple[UOp, dict[UOp, UOp]]:
    """tinygrad's function of this name, which returns what to run and the buffers that then replace nodes."""
    if not _has_ours(sink):
        return _stock_transform(sink)
    asked = [base for root in sink.src if not (base := root.base).is_virtual and not base.has_buffer_identity()]
    tidy, fuse, allocate = lowered(UOp.sink(*asked))
    finals, taken = dict[UOp, UOp](), set[UOp]()  # what stands for a node of the users' graph; storage given out
    for old in dict.fromkeys([*asked, *(node for node in tidy if node.op in KEPT)]):
        if (new := allocate.get(fuse.get(tidy[old]))) is None:  # type: ignore[arg-type]
            continue
        if old.op is Ops.AFTER and _is_buffer(old):
            finals[old] = new
            continue
        storage = new.src[0] if new.op is Ops.CONTIGUOUS and new.src[0].op is Ops.AFTER else new
        is_own = storage not in taken and (new.op in (old.op, Ops.CONTIGUOUS) and new.op is not Ops.AFTER)
        if is_own or old in asked:
            is_ours = new.op is Ops.AFTER and new.src[0].base in _temporary and storage not in taken
            finals[old] = new if is_own or is_ours else new.clone()
            taken.add(storage)
    call, buffers = _stock_transform(UOp.sink(*(finals[old] for old in asked)))
    replaced = {old: buffers[new] for old, new in finals.items() if new in buffers}
    _temporary.difference_update(buffer.base for buffer in replaced.values())
    return call, replaced


def _create_linear_with_vars(call: UOp) -> tuple[UOp, Any]:
    """Outside the JIT, tinygrad would keep all of a custom kernel's buffers for as long as the whole schedule runs."""
    linear, variables = _stock_create(call)
    if linear.src and any(buffer in _temporary for buffer in call.src[1:]):
        used = {argument.base for step in linear.src for argument in step.src[1:]}
        found = {node for argument in used for node in argument.toposort() if node.op is Ops.BUFFER}
        linear = memory_plan_rewrite(linear, {buffer for buffer in found if buffer not in _temporary})
    return linear, variables


_stock_transform, _stock_create = parts.find("tensor.transform_to_call"), parts.find("tensor.create_linear_with_vars")


@functools.cache
def install() -> bool:
    """Returns whether this tinygrad allows it. It lasts, since a lazy Tensor may be realized at any time."""
    needed = "tensor.transform_to_call", "tensor.create_linear_with_vars", "tensor.all_tensors", "uop.ops.CallInfo"
    if not parts.has(*needed, "schedule.memory.memory_plan_rewrite", "uop.ops.Ops.FUNCTION", "uop.ops.Ops.GETTUPLE"):
        return False
    tensors.transform_to_call, tensors.create_linear_with_vars = _transform_to_call, _create_linear_with_vars
    return True
