"""Binds the kernels that pick along one axis, or scatter. The result's axes lie in memory as the input's do."""

import math
from typing import NamedTuple

from tinygrad import UOp, dtypes

from extra.graph.backends import Binding
from extra.graph.memory import shape_of
from extra.graph.views import picked, undo
from extra.kernels.shapes import ceil_div
from extra.kernels.take import picked_by_stock
from extra.kernels.triton import launch, tiles
from extra.runtime.nodes import unshaped

BLOCK = 4096  # values that a program holds
LONGEST_SPAN = 1 << 15  # of picks that are sorted together. Each is compared with all the others


class Sizes(NamedTuple):
    outer: int
    size: int
    inner: int
    picks: int
    wraps: bool
    span: int
    halvings: int  # that lead from `span` to one
    block_rows: int
    block_columns: int
    block_picks: int = 1

    def programs(self, rows: int) -> int:
        return ceil_div(rows, self.block_rows) * ceil_div(self.outer * self.inner, self.block_columns)


def _sorted(s: Sizes, indices: UOp) -> dict[str, UOp]:
    """The picks in the order of their indices, and where those of each row start."""
    sorting = s._replace(outer=1, inner=1, block_rows=min(s.span, 16), block_columns=min(s.span, BLOCK // 16))
    results = dict.fromkeys(("order", "ordered"), ((s.picks,), dtypes.int32))
    order, ordered = launch.run(
        "take.sort", sorting, sorting.programs(s.picks), results, {"indices": indices}, operations=2 * s.picks * s.span
    )
    searching, count = sorting._replace(block_rows=128), ceil_div(s.picks, s.span) * (s.size + 1)
    results = {"starts": ((count,), dtypes.int32)}
    [starts] = launch.run("take.search", searching, searching.programs(count), results, {"ordered": unshaped(ordered)})
    return {"order": unshaped(order), "starts": unshaped(starts)}


def bind(b: Binding) -> list[UOp]:
    take, (x, indices), [shape] = b.settings, b.inputs, b.shapes
    array, picks = launch.strided(b, x), shape_of(indices)[0]
    order = array.order()
    if not take.backward and take.is_sparse(picks) and not array.permute(order).is_dense:
        return [picked_by_stock(take, x, indices)]
    source, numbers = launch.dense(b, x.permute(order)), b.memory.dense(indices, b.device)
    stored, at = picked(shape, order), order.index(take.axis)
    outer, inner = math.prod(stored[:at]), math.prod(stored[at + 1 :])
    span = tiles.power_of_two(picks, 1, LONGEST_SPAN)
    rows, columns = tiles.rows_and_channels(outer * inner, BLOCK)
    s = Sizes(outer, take.size, inner, picks, take.wraps, span, span.bit_length() - 1, rows, columns)
    if take.backward:
        together = tiles.power_of_two(2 * picks // take.size, 4, 32)  # twice what a row has on average
        s = s._replace(block_rows=rows // together, block_picks=together)
        inputs = {"dy": source} | _sorted(s, numbers)
        results = {"dx": (stored, dtypes.float32)}
        [result] = launch.run("take.scatter", s, s.programs(s.size), results, inputs, operations=outer * picks * inner)
    else:
        unread = max(0, take.size - picks) * outer * inner * source.dtype.itemsize
        inputs = {"x": source, "indices": numbers}
        [result] = launch.run("take.take", s, s.programs(picks), {"y": (stored, source.dtype)}, inputs, unread=unread)
    return [result.permute(undo(order)).cast(dtypes.float32)]
