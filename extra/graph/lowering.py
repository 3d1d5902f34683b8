"""Turns deferred kernels into custom kernels, in a copy of the graph that only tinygrad's scheduler sees.

There are three passes. The first inlines functions and cancels views, and the second lets each kernel fuse with the
ones before it. The third allocates, and hands the arithmetic between the kernels to the pointwise one. Users' Tensors
keep the graph as it was traced, and so keep all their gradients. A backend may then go over its own calls once more.
"""

import collections
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from tinygrad import Tensor, UOp

from extra.graph import backends, deferred, profile, reroute, staging
from extra.graph.backends import Backend, Place, UnfitError
from extra.graph.deferred import mark_of
from extra.graph.memory import Memory, is_fixed, shape_of, temporary
from extra.graph.storing import VIEWS, Storing, sources_of
from extra.runtime import generating, parts, patches
from extra.runtime.nodes import Ops, reshaped, unshaped

tensors, memory_plan_rewrite = parts.find("tensor"), parts.find("schedule.memory.memory_plan_rewrite")
# The nodes that buffers replace in every Tensor, once they are computed.
KEPT = tuple(getattr(Ops, name, None) for name in ("CONTIGUOUS", "AFTER", "COPY"))
Fused = Callable[[str, str, list[Tensor]], Sequence[Tensor] | None]  # offers an operation to the kernels' rules
readers = weakref.WeakKeyDictionary[UOp, int]()  # for the second pass: how many operations read a node


class Pass(dict[UOp, UOp]):
    """Rebuilds a graph from its leaves up. `rule(old, new)` is given each node, before and after its sources were."""

    def __init__(self, rule: Callable[[UOp, UOp], UOp]) -> None:
        self.rule = rule

    def __missing__(self, root: UOp) -> UOp:
        for old in root.toposort(lambda node: node not in self, enter_calls=False):
            if old not in self:
                sources = sources_of(old)
                body = old.src[: len(old.src) - len(sources)]
                self[old] = self.rule(old, old.replace(src=(*body, *map(self.__getitem__, sources))))
                if profile.ENABLED:
                    profile.carry_name(old, self[old])
        return self[root]


def _has_ours(root: UOp) -> bool:
    return any(node.op is Ops.FUNCTION and mark_of(node) for node in root.toposort(lambda n: n.op is not Ops.PROGRAM))


def _merge_views(node: UOp) -> UOp:
    if node.op not in VIEWS or node.src[0].op is not node.op or not isinstance(node.device, str):
        return node
    inner = node.src[0]
    if node.op is Ops.RESHAPE:
        return reshaped(inner, shape_of(node)) if is_fixed(node) else inner.src[0].reshape(node.shape)
    return inner.src[0].permute([inner.marg[axis] for axis in node.marg])


def _is_buffer(node: UOp) -> bool:
    while node.base.op in (Ops.BITCAST, Ops.AFTER, Ops.UNSHARD):
        node = node.base.src[0]
    return node.base.op is Ops.BUFFER


def _tidying(stages: set[UOp]) -> Pass:
    """It adds the nodes that `staging.staged` made to `stages`."""
    held = {tensor.uop.base for reference in list(tensors.all_tensors) if (tensor := reference()) is not None}

    def rule(old: UOp, node: UOp) -> UOp:
        if staging.is_stage(node):
            stages.add(node)
            return node
        if node.op in (Ops.DETACH, Ops.CONTIGUOUS_BACKWARD):
            return node.src[0]
        if node.op is Ops.GETTUPLE and node.src[0].op is Ops.TUPLE:
            return node.src[0].src[node.arg]
        if node.op is Ops.AFTER and len(node.src) == 2 and node.src[1].op is Ops.STORE and not _is_buffer(node):
            value = node.src[1].src[1]  # as in `y += z`, where y is not in memory yet
            return value if mark_of(node.src[0].base) and old not in held else value.contiguous()
        if node.op is Ops.FUNCTION and (mark := mark_of(node)):
            if mark.stand_in and not backends.of(node.device).kernels:  # it was traced for a backend that is unfit
                results = [done[result.uop] for result in mark.stand_in.by_stock([*map(Tensor, old.src[1:])])]
                return UOp.maketuple(*results, *map(node.gettuple, range(len(results), len(node.src[0].src))))
            return node if mark.kernel else UOp.maketuple(node.src[1])
        if node.op is Ops.FUNCTION and _has_ours(node.src[0]):
            found = node.src[0].toposort(enter_calls=False)
            given = {p: old.src[1 + p.arg.slot] for p in found if p.op is Ops.PARAM and p.arg.slot >= 0}
            return done[node.src[0].substitute(given, walk=True)]
        return _merge_views(node)

    done = Pass(rule)
    return done


def _fusing(sink: UOp, fused: Fused) -> Pass:
    readers.clear()
    nodes = [node for node in sink.toposort(enter_calls=False) if node.base is node]
    counts = collections.Counter(read for node in nodes for read in {source.base for source in sources_of(node)})

    def fuse(node: UOp) -> UOp:
        if node.op is Ops.GETTUPLE and node.src[0].op is Ops.TUPLE:
            return node.src[0].src[node.arg]
        kernel = mark.kernel if node.op is Ops.FUNCTION and (mark := mark_of(node)) else None
        if kernel and (results := kernel.fused(str(node.device), [*map(Tensor, node.src[1:])])) is not None:
            shaped = (reshaped(result.uop, shape) for result, shape in zip(results, kernel.shapes, strict=True))
            return UOp.maketuple(*(done[result] for result in shaped))
        is_sum = node.op is Ops.ADD and any(mark_of(unshaped(source)) for source in node.src) and is_fixed(node)
        if is_sum and (results := fused("ADD", str(node.device), [*map(Tensor, node.src)])) is not None:
            return done[reshaped(results[0].uop, shape_of(node))]
        return node.src[0] if node.op is Ops.DETACH else _merge_views(node)

    def rule(old: UOp, node: UOp) -> UOp:
        node = fuse(node)
        done.setdefault(node, node)  # a rule's result is built on finished nodes, which must not be fused again
        if old in counts:
            readers[node.base] = readers.get(node.base, 0) + counts[old]
        return node

    done = Pass(rule)
    return done


def lowered(sink: UOp, memory: Memory, fused: Fused) -> tuple[Pass, Pass, Pass, list[UOp]]:
    """Runs the three passes. Each maps the nodes that it was given to those that it made.

    The list has the assignments that another's launch took in. Nothing reads them, so no result leads to them.
    """
    stages = set[UOp]()
    tidy = _tidying(stages)
    tidied = tidy[sink]
    if stages:
        stage = Pass(staging.Staging(tidied, _merge_views).rule)
        _ = stage[tidied]
        tidy.update({old: stage.get(new, new) for old, new in tidy.items()})
    fuse = _fusing(tidy[sink], fused)
    storing = Storing(fuse[tidy[sink]], memory)
    store = Pass(storing.rule)
    _ = store[fuse[tidy[sink]]]
    store.update(storing.joined_results)
    return tidy, fuse, store, list(storing.joined_results.values())


def _own_storage(old: UOp, new: UOp, taken: set[UOp]) -> bool:
    """Whether the buffer that `new` will lie in can be the one of `old`, and of no other Tensor."""
    storage = unshaped(new.src[0] if new.op is Ops.CONTIGUOUS else new)
    if storage.op is Ops.AFTER and new.op is not Ops.CONTIGUOUS:
        is_own = storage.buf_uop in temporary
    else:
        is_own, storage = new.op in (old.op, Ops.CONTIGUOUS), storage if storage.op is Ops.AFTER else new
    return is_own and storage not in taken and not taken.add(storage)  # type: ignore[func-returns-value]


def _by_tinygrad(sink: UOp) -> tuple[UOp, dict[UOp, UOp]]:
    call, buffers = _stock_transform(sink)
    if profile.ENABLED:
        profile.name_buffers(buffers)
    return call, buffers


def _finished(sink: UOp, finals: dict[UOp, UOp], devices: set[str]) -> tuple[UOp, dict[UOp, UOp]]:
    """After the backend of each device has compiled its calls."""
    for device in sorted(devices):
        if finish := backends.of(device).finish:
            replacement = finish(sink, device)
            sink = replacement(sink)
            finals = {old: replacement(new) for old, new in finals.items()}
    return sink, finals


def _transform_to_call(fused: Fused, sink: UOp) -> tuple[UOp, dict[UOp, UOp]]:
    """tinygrad's function of this name, which returns what to run and the buffers that then replace nodes."""
    try:
        return _with_our_kernels(fused, sink)
    except UnfitError:
        return _transform_to_call(fused, sink)


def _with_our_kernels(fused: Fused, sink: UOp) -> tuple[UOp, dict[UOp, UOp]]:
    asked = [base for root in sink.src if not (base := root.base).is_virtual and not base.has_buffer_identity()]
    has_ours = _has_ours(sink)
    memory = Memory(lambda device: backends.of(device).arithmetic, arithmetic=not reroute.switched_off())
    has_arithmetic = reroute.is_active() and any(memory.serves(root) and root.op is not Ops.COPY for root in asked)
    if not has_ours and not has_arithmetic:
        return _by_tinygrad(sink)
    tidy, fuse, store, joined = lowered(UOp.sink(*asked), memory, fused)
    if not has_ours and not memory.devices:
        return _by_tinygrad(sink)
    finals, taken = dict[UOp, UOp](), set[UOp]()  # what stands for a node of the users' graph; storage given out
    for old in dict.fromkeys([*asked, *(node for node in tidy if node.op in KEPT and tidy[node].op in KEPT)]):
        if (new := store.get(fuse.get(tidy[old]))) is None:  # type: ignore[arg-type]
            continue
        if (old.op is Ops.AFTER and _is_buffer(old)) or _own_storage(old, new, taken):
            finals[old] = new
        elif old in asked:
            finals[old] = memory.own_copy(new, old.device) if memory.serves(old) else new.clone()
    whole, finals = _finished(UOp.sink(*(finals[old] for old in asked), *joined), finals, memory.devices)
    call, buffers = _by_tinygrad(whole)
    if any(map(staging.is_stage, tidy)):
        generating.expect(call)
    replaced = {}
    for old, new in finals.items():
        if (buffer := buffers.get(unshaped(new))) is not None:
            replaced[old] = buffer if buffer.shape == old.shape else reshaped(buffer, shape_of(old))
    temporary.difference_update(buffer.base for buffer in replaced.values())
    return call, replaced


def _create_linear_with_vars(call: UOp) -> tuple[UOp, Any]:
    """Outside the JIT, tinygrad would keep all of a custom kernel's buffers for as long as the whole schedule runs."""
    linear, variables = _stock_create(call)
    generating.remember(call, linear)
    if profile.ENABLED:
        profile.name_programs(linear)
    if linear.src and any(buffer in temporary for buffer in call.src[1:]):
        used = {argument.base for step in linear.src for argument in step.src[1:]}
        found = {node for argument in used for node in argument.toposort() if node.op is Ops.BUFFER}
        linear = memory_plan_rewrite(linear, {buffer for buffer in found if buffer not in temporary})
    return linear, variables


_stock_transform, _stock_create = parts.find("tensor.transform_to_call"), parts.find("tensor.create_linear_with_vars")


@functools.cache
def install(choose: Callable[[Place], Backend], fused: Fused) -> bool:
    """Returns whether this tinygrad allows it. It lasts, since a lazy Tensor may be realized at any time."""
    needed = "tensor.transform_to_call", "tensor.create_linear_with_vars", "tensor.all_tensors", "uop.ops.CallInfo"
    if not parts.has(*needed, "schedule.memory.memory_plan_rewrite", "uop.ops.Ops.FUNCTION", "uop.ops.Ops.GETTUPLE"):
        return False
    backends.choose_with(choose)
    patches.put("tensor.transform_to_call", functools.partial(_transform_to_call, fused))
    patches.put("tensor.create_linear_with_vars", _create_linear_with_vars)
    if profile.ENABLED:
        profile.install()
    deferred.lowered_after(functools.partial(install, choose, fused))
    return True
