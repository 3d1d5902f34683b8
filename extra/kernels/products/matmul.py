"""The matrix product and its gradients."""

import math

import numpy as np
from tinygrad import Tensor

from extra.kernels.launch import differentiable, launch, sizes, supported
from extra.kernels.products.batch import BATCH_AXES, Result, batch_sizes, layout, moving, order_like, transposed
from extra.runtime.views import Shape, Strided, strided

NO_SUMS, SUM_A, SUM_B = range(3)  # as in matmul.c


def _slices(rows: int, columns: int, depth: int) -> int:
    """Into how many parts to cut a long sum, so that a small result still gives many threads work."""
    wanted = min(depth // 1024, 32, (1 << 20) // (rows * columns))
    return 1 << max(0, wanted.bit_length() - 1)


def _multiply(
    a: Strided, b: Strided, result: Result, stored: Shape, bias: Tensor | None = None, sums: int = NO_SUMS
) -> list[Tensor]:
    """The memory of `result`, shaped as `stored`, and the sums."""
    batch, (rows, depth), columns = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2:], b.shape[-1]
    slices, summed = 1 if moving(batch) else _slices(rows, columns, depth), (1, rows, columns)[sums]
    layouts = layout(a, batch), layout(b, batch), result.layout
    settings = batch_sizes(batch), rows, columns, depth, layouts, bias is not None, sums, slices
    inputs = [a.memory, b.memory, a.memory if bias is None else bias]
    scratch = max(1, (slices - 1) * (rows * columns + summed))
    return launch("matmul", [stored, (summed,)], inputs, settings, scratch=scratch)


def _product_like(like: Strided, a: Strided, b: Strided, sums: int = NO_SUMS) -> tuple[Tensor, Tensor]:
    """`a @ b`, lying in memory as `like` does, and the sums."""
    if like.strides[-2] == 1 and like.strides[-1] > 1:
        product, summed = _product_like(transposed(like), transposed(b), transposed(a), sums and SUM_A + SUM_B - sums)
        return product.transpose(-1, -2), summed
    shape = *np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]
    result = Result(shape, order_like(like, shape))
    written, summed = _multiply(a, b, result, result.stored, sums=sums)
    return result.view(written), summed


def _rows(x: Tensor) -> Strided:
    return strided(x, (math.prod(sizes(x)[:-1]), sizes(x)[-1]))


def _one_product(a: Strided, b: Strided, shape: Shape, bias: Tensor | None = None) -> Tensor:
    return _multiply(a, b, Result((a.shape[0], b.shape[1]), (0, 1)), shape, bias)[0]


def _gradient(_: None, dc: Tensor, a: Tensor, b: Tensor, bias: Tensor | None = None) -> list[Tensor]:
    right = strided(b)
    if b.ndim > 2:
        left, grad = strided(a), strided(dc)
        da, db = _product_like(left, grad, transposed(right))[0], _product_like(right, transposed(left), grad)[0]
        return [_sum_to(da, sizes(a)), _sum_to(db, sizes(b))]
    left, grad = _rows(a), _rows(dc)
    if a.ndim == 2:
        da = _product_like(left, grad, transposed(right))[0]
    else:
        da = _one_product(grad, transposed(right), sizes(a))
    db, dbias = _product_like(right, transposed(left), grad, NO_SUMS if bias is None else SUM_B)
    return [da, db] if bias is None else [da, db, dbias]


def _sum_to(grad: Tensor, shape: Shape) -> Tensor:
    """Undoes broadcasting."""
    padded = (1,) * (grad.ndim - len(shape)) + shape
    axes = [axis for axis, size in enumerate(padded) if size != grad.shape[axis]]
    return (grad.sum(axes) if axes else grad).reshape(shape)


def _stock(_: None, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    product = (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2)
    return product if bias is None else product + bias


def product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor | None:
    """`a @ b + bias`, or None where the shapes do not fit or there is no kernel. Views are read where they lie."""
    if not supported(a, b, bias) or not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        return None
    if b.ndim == 1 or (a.ndim == 1 and b.ndim > 2):
        return None
    if bias is not None and (b.ndim > 2 or bias.shape != b.shape[-1:]):
        return None if (c := product(a, b)) is None else c + bias
    if b.ndim == 2:
        c = _one_product(_rows(a), strided(b), (*sizes(a)[:-1], sizes(b)[1]), bias)
    else:
        pairs = list(zip(sizes(a)[-3::-1], sizes(b)[-3::-1], strict=False))
        if any(1 != left != right != 1 for left, right in pairs):
            return None
        if len(moving(np.broadcast_shapes(sizes(a)[:-2], sizes(b)[:-2]))) > BATCH_AXES:
            return None
        right = strided(b)
        shape = *np.broadcast_shapes(sizes(a)[:-2], sizes(b)[:-2]), sizes(a)[-2], sizes(b)[-1]
        result = Result(shape, order_like(right, shape))
        c = result.view(_multiply(strided(a), right, result, result.stored)[0])
    return differentiable(c, [a, b] if bias is None else [a, b, bias], _gradient, _stock)


def matmul(
    a: Tensor, b: Tensor, bias: Tensor | None = None, *, transpose_a: bool = False, transpose_b: bool = False
) -> Tensor:
    """`a @ b + bias`, each matrix perhaps transposed, by stock operations where we have no kernel."""
    a, b = a.transpose(-1, -2) if transpose_a else a, b.transpose(-1, -2) if transpose_b else b
    if (c := product(a, b, bias)) is not None:
        return c
    return a @ b if bias is None else a @ b + bias
