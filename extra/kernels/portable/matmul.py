"""Matrix multiplications. Each operand is stored once, and serves the result and a gradient."""

from typing import NamedTuple

from tinygrad import Tensor

from extra.graph.reroute import Declined, as_stock
from extra.kernels.portable.operation import Operation, is_sharded, require_whole_rows, stored
from extra.kernels.portable.sums import NARROWEST, TILE, channel_totals, contract
from extra.kernels.shapes import round_up, sizes
from extra.runtime.nodes import Ops

ROUND_SIZES = 1024, 256, 64, TILE
MOST_PADDING = 1 / 32


class Settings(NamedTuple):
    precision: str
    is_transposed: bool  # whether the second operand lies so, as then its gradient does
    rounds_result: bool
    pads: bool


def _round_size(size: int) -> int:
    """tinygrad's tiles and our parts must divide an axis, which a vocabulary of 50,257 does not allow."""
    larger = (round_up(size, unit) for unit in ROUND_SIZES if size % TILE)
    return next((rounded for rounded in larger if rounded <= size * (1 + MOST_PADDING)), size)


def _operand(s: Settings, x: Tensor) -> Tensor:
    if s.pads:
        x = x.pad_to(*x.shape[:-2], *map(_round_size, sizes(x)[-2:]))
    return stored(x, s.precision, in_order=False)


def _multiply(a: Tensor, b: Tensor, batch: tuple[int, ...], precision: str) -> Tensor:
    """`a @ b`, summed over the leading axes along which the shape `batch` is broadcast."""
    leading = range(len(batch))
    shared = [axis for axis in leading if batch[axis] < max(sizes(a)[axis], sizes(b)[axis])]
    rows, depth, columns = range(len(batch), len(batch) + 3)
    kept = [*(axis for axis in leading if axis not in shared), rows, columns]
    y = contract(a.unsqueeze(-1), b.unsqueeze(-3), [*shared, depth], kept, precision)
    return y.reshape(*batch, *y.shape[-2:])


def _result(y: Tensor, shape: tuple[int, ...], precision: str, kept_in: str) -> Tensor:
    """Tensor cores need a kernel of their own. Other results are left for tinygrad to fuse with what follows."""
    if precision == "float32" and y.shape == shape:
        return y
    return stored(y, kept_in).shrink_to(shape)


def _forward(s: Settings, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    batch = tuple(map(max, sizes(a)[:-2], sizes(b)[:-2]))
    shape = *batch, sizes(a)[-2], sizes(b)[-1]
    y = _multiply(_operand(s, a), _operand(s, b), batch, s.precision)
    if bias is not None:
        y = y + bias.pad_to(y.shape[-1])
    return _result(y, shape, s.precision, s.precision) if s.rounds_result else y.shrink_to(shape)


def _backward(s: Settings, dy: Tensor, _: Tensor, a: Tensor, b: Tensor, bias: Tensor | None = None) -> list[Tensor]:
    left, right, dy = (_operand(s, x) for x in (a, b, dy))

    def gradient(first: Tensor, second: Tensor, of: Tensor, kept_in: str) -> Tensor:
        return _result(_multiply(first, second, sizes(of)[:-2], s.precision), sizes(of), s.precision, kept_in)

    da = gradient(dy, right.transpose(-1, -2), a, s.precision)
    if s.is_transposed:
        db = gradient(dy.transpose(-1, -2), left, b.transpose(-1, -2), "float32").transpose(-1, -2)
    else:
        db = gradient(left.transpose(-1, -2), dy, b, "float32")
    return [da, db] if bias is None else [da, db, channel_totals(dy).shrink_to(bias.shape)]


def _stock(_: Settings, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    return a @ b if bias is None else a @ b + bias


_PRODUCT = Operation(_forward, _backward, _stock)


def batched(a: Tensor, b: Tensor, *bias: Tensor, precision: str, rounds_result: bool = True) -> Tensor:
    """`a @ b` for two stacks of matrices. Without `rounds_result`, the caller is to store the result in its order."""
    is_transposed = b.uop.op is Ops.PERMUTE and b.uop.marg[-2] == b.ndim - 1
    axes = max(a.ndim, b.ndim)
    a, b = (x.reshape((1,) * (axes - x.ndim) + sizes(x)) for x in (a, b))
    pairs = zip(a.shape[:-2], b.shape[:-2], strict=True)
    if a.shape[-1] != b.shape[-2] or any(mine != theirs and 1 not in (mine, theirs) for mine, theirs in pairs):
        raise Declined("the shapes do not fit")
    require_whole_rows(a, *bias)
    require_whole_rows(b)
    if sizes(a)[-2] < NARROWEST:  # as in generating text. A copy of `b` would cost more than the multiplication
        return _PRODUCT(Settings("float32", is_transposed, rounds_result, pads=False), a, b, *bias)
    return _PRODUCT(Settings(precision, is_transposed, rounds_result, pads=not is_sharded(a, b)), a, b, *bias)


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, precision: str) -> Tensor:
    """What `Tensor.linear` gives. A weight too narrow for a tensor core, such as most heads, stays in float32."""
    if x.ndim < 2 or weight.ndim < 2:
        raise Declined
    if bias is not None and bias.shape != weight.shape[-1:]:
        y = product(x, weight, precision=precision)
        with as_stock():
            return y + bias
    biases = [] if bias is None else [bias]
    if min(sizes(weight)[-2:]) < TILE:
        precision = "float32"
    if weight.ndim > 2:
        return batched(x, weight, *biases, precision=precision)
    require_whole_rows(x, weight, *biases)
    return batched(x.flatten(0, -2), weight, *biases, precision=precision).reshape(*x.shape[:-1], -1)
