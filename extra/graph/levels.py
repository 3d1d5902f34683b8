"""Finds the launches of a lowered graph that could all run at one moment, so that a backend may join them."""

import collections
import graphlib

from tinygrad import UOp

from extra.graph.memory import is_memory
from extra.runtime.nodes import GroupOp, Ops


def _is_unit(node: UOp) -> bool:
    """Whether it becomes a kernel, or ends one of tinygrad's, whatever tinygrad goes on to fuse."""
    return node.op in (Ops.CALL, Ops.STORE, Ops.CONTIGUOUS, Ops.COPY)


def _state(node: UOp) -> UOp:
    """The memory that it is a view of."""
    while node.op in GroupOp.Movement or node.op is Ops.BITCAST:
        node = node.src[0]
    return node


def _needs(sink: UOp) -> dict[UOp, set[UOp]]:
    """For each unit, those that must run before it: the writers of what it reads, and the readers of what it writes."""
    states: dict[UOp, frozenset[UOp]] = {}  # that a node is computed from
    writers: dict[UOp, set[UOp]] = collections.defaultdict(set)  # whose work a state holds
    readers: dict[UOp, set[UOp]] = collections.defaultdict(set)
    replaced: list[tuple[UOp, UOp]] = []  # a state, and a unit that writes over it
    needs: dict[UOp, set[UOp]] = {}
    for node in sink.toposort(enter_calls=False):
        sources = node.src[1:] if node.op in (Ops.CALL, Ops.FUNCTION) else node.src
        read = frozenset().union(*(states[source] for source in sources))
        if _is_unit(node):
            needs[node] = set().union(*(writers[state] for state in read))
            writers[node] = {node}
            for state in read:
                readers[state].add(node)
        elif node.op is Ops.AFTER:
            writers[node] = set().union(*(writers[state] for state in read))
            replaced += [(_state(node.src[0]), unit) for unit in node.src[1:] if _is_unit(unit)]
        is_state = _is_unit(node) or node.op is Ops.AFTER or (is_memory(node) and node is _state(node))
        states[node] = frozenset([node]) if is_state else read
    for state, writer in replaced:
        needs[writer] |= readers[state] - {writer}
    return needs


def levels(sink: UOp) -> list[list[UOp]]:
    """The graph's calls, in groups in which none depends on another, and in an order in which the groups can run.

    A call that needs no other is in the first group, and any other is as late as it can be. So the steps that each
    weight goes through in an optimizer meet in the same groups.
    """
    needs = _needs(sink)
    calls = [unit for unit in needs if unit.op is Ops.CALL]
    try:
        order = list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError:  # which tinygrad may yet avoid, by storing a value early
        return [[call] for call in calls]
    heights = dict.fromkeys(needs, 0)
    for unit in reversed(order):
        for earlier in needs[unit]:
            heights[earlier] = max(heights[earlier], heights[unit] + 1)
    groups = collections.defaultdict[int, list[UOp]](list)
    for call in calls:
        groups[heights[call] if needs[call] else len(needs)].append(call)
    return [groups[height] for height in sorted(groups, reverse=True)]
