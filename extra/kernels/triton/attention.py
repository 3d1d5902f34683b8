"""Binds the kernels of flash attention. A result is stored in its operand's type, and has its heads in that order."""

import math
from typing import Any, NamedTuple

from tinygrad import Tensor, UOp, dtypes

from extra.graph.backends import Binding
from extra.graph.memory import shape_of
from extra.graph.reroute import Declined
from extra.graph.views import Shape
from extra.kernels.attention import attention
from extra.kernels.batch import Result, batch_sizes, order_like
from extra.kernels.precision import FLOATS
from extra.kernels.shapes import ceil_div, sizes
from extra.kernels.triton import launch, tiles
from extra.kernels.triton.operands import Operand, in_vectors, operand
from extra.runtime import randomness
from extra.runtime.nodes import unshaped

LONGEST_ROW = 512  # bytes of a head. With more, the tiles would not fit the shared memory of every GPU


class Sizes(NamedTuple):
    batch: Shape
    queries: int
    keys: int
    causal: bool
    scale: float
    dropout: float
    block: int  # rows that a program takes
    step: int  # rows of the other side that it takes at a time
    block_depth: int
    block_width: int
    q: Operand
    k: Operand
    v: Operand
    mask: Operand | None = None
    y: Operand | None = None
    dy: Operand | None = None
    dq: Operand | None = None
    dk: Operand | None = None
    dv: Operand | None = None


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, dropout: float, *, precision: str
) -> Tensor:
    if max((*sizes(q)[-1:], *sizes(v)[-1:]), default=0) * FLOATS[precision].itemsize > LONGEST_ROW:
        raise Declined("its heads are too wide")
    return attention(q, k, v, mask, causal, dropout, precision=precision, keeps_sums=True, reserve=randomness.reserve)


class _Heads:
    """The operands that all three kernels read."""

    def __init__(self, b: Binding, inputs: list[UOp]) -> None:
        self._b, self._dtype = b, FLOATS[b.settings.precision]
        self.batch, (self.queries, self._depth) = shape_of(inputs[0])[:-2], shape_of(inputs[0])[-2:]
        self.keys, self._width = shape_of(inputs[2])[-2:]
        self._arrays = {name: in_vectors(b, node, self._dtype) for name, node in zip("qkv", inputs, strict=False)}
        if b.settings.has_mask:
            self._arrays["mask"] = launch.strided(b, inputs[3]).expand((*self.batch, self.queries, self.keys))
        draw = [b.memory.dense(node, b.device) for node in inputs[-2:]] if b.settings.dropout else [None, None]
        self._draw = dict(zip(("seed", "counter"), draw, strict=True))

    def _scores(self, s: Sizes, by_keys: bool) -> int:
        """That the kernel computes, for each matrix."""
        if not s.causal:
            return s.queries * s.keys
        if by_keys:
            return sum(max(0, s.queries - key // s.block * s.block // s.step * s.step) for key in range(s.keys))
        return sum(min(s.keys, (query // s.block + 1) * s.block) for query in range(s.queries))

    def run(
        self, kernel: str, heads: dict[str, Shape], sums: dict[str, Any], given: dict[str, UOp], kept: dict[str, UOp]
    ) -> list[UOp]:
        """It writes `heads` of these shapes, and `sums`. It also reads the heads that are `given`, and `kept` sums."""
        a, by_keys = self._b.settings, kernel == "key_gradient"
        arrays = self._arrays | {name: in_vectors(self._b, node, self._dtype) for name, node in given.items()}
        models = {"y": "q", "dq": "q", "dk": "k", "dv": "v"}
        results = {name: Result(shape, order_like(arrays[models[name]], shape)) for name, shape in heads.items()}
        placed: dict[str, Any] = {name: operand(array, self.batch) for name, array in arrays.items()}
        placed |= {name: Operand(*result.layout, *heads[name][-2:]) for name, result in results.items()}
        own, other = (self.keys, self.queries) if by_keys else (self.queries, self.keys)
        depth, width = (tiles.power_of_two(size, 16, LONGEST_ROW) for size in (self._depth, self._width))
        tile = tiles.attention(own, other, max(depth, width), self._dtype.itemsize, is_gradient=bool(given))
        fields = self.queries, self.keys, a.causal, 1 / math.sqrt(self._depth), a.dropout, tile.m, tile.n, depth, width
        s = Sizes(batch_sizes(self.batch), *fields, **placed)
        per_score = (1 + bool(given)) * self._depth + (1 + by_keys) * self._width
        written = launch.run(
            f"attention.{kernel}",
            s,
            math.prod(self.batch) * ceil_div(own, tile.m),
            {name: (result.stored, self._dtype) for name, result in results.items()} | sums,
            {"mask": None} | {name: array.memory for name, array in arrays.items()} | self._draw | kept,
            tile=tile,
            operations=2 * math.prod(self.batch) * self._scores(s, by_keys) * per_score,
            unread=launch.unread(*arrays.values()),
        )
        views = [each.permute(result.back) for each, result in zip(written, results.values(), strict=False)]
        return [*(view.cast(dtypes.float32) for view in views), *written[len(views) :]]


def bind(b: Binding) -> list[UOp]:
    heads = _Heads(b, b.inputs)
    sums = ((*heads.batch, 2, heads.queries), dtypes.float32) if 1 in b.wanted else None
    y, kept = heads.run("attention", {"y": b.shapes[0]}, {"sums": sums}, {}, {})
    return [y, y if kept is None else kept]


def bind_gradient(b: Binding) -> list[UOp]:
    dy, *inputs, y, sums = b.inputs
    heads, kept = _Heads(b, inputs), {"sums": unshaped(sums)}
    of_rows = {"means": ((*heads.batch, heads.queries), dtypes.float32)}
    dq, means = heads.run("query_gradient", {"dq": b.shapes[0]}, of_rows, {"dy": dy, "y": y}, kept)
    shapes = {"dk": b.shapes[1], "dv": b.shapes[2]}
    return [dq, *heads.run("key_gradient", shapes, {}, {"dy": dy}, kept | {"means": unshaped(means)})]
