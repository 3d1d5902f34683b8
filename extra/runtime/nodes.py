"""The kinds of node in tinygrad's graph, and quick reshapes of them."""

import functools
from collections.abc import Container

from tinygrad import UOp

from extra.runtime import parts

CallInfo, GroupOp, Ops = (parts.find(f"uop.ops.{name}") for name in ("CallInfo", "GroupOp", "Ops"))
# Making a shape's node anew would be a third of the cost of a reshape.
_shape_node = functools.lru_cache(4096)(parts.find("uop.ops.shape_to_shape_arg"))


def unshaped(node: UOp) -> UOp:
    while node.op is Ops.RESHAPE:
        node = node.src[0]
    return node


def peeled(node: UOp, kinds: Container[object]) -> tuple[UOp, list[UOp]]:
    """What it is a view of by operations of these kinds, and those views from the innermost on."""
    views: list[UOp] = []
    while node.op in kinds:
        views.insert(0, node)
        node = node.src[0]
    return node, views


def reshaped(node: UOp, shape: tuple[int, ...]) -> UOp:
    inner = node if node.shape == shape else unshaped(node)
    return inner if inner.shape == shape else UOp(Ops.RESHAPE, node.dtype, src=(inner, _shape_node(shape)))


def has_only_whole_inputs(call: UOp) -> bool:
    """Whether a replay can point a JIT's kernel at new inputs. Given a part of one, it would keep the old address."""
    return all(node.op is Ops.PARAM or not node.op_in_backward_slice_with_self(Ops.PARAM) for node in call.src[1:])
