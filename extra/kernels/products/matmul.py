"""The matrix product and its gradients."""

from typing import NamedTuple

from tinygrad import Tensor

from extra.kernels.launch import WIDEST_PANEL, launch, round_up, sizes, supported


class Settings(NamedTuple):
    rows: int
    columns: int
    depth: int
    transpose_a: bool
    transpose_b: bool


def _gradient(settings: Settings, dc: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
    ta, tb = settings.transpose_a, settings.transpose_b
    da = matmul(b, dc, transpose_a=tb, transpose_b=True) if ta else matmul(dc, b, transpose_b=not tb)
    db = matmul(dc, a, transpose_a=True, transpose_b=ta) if tb else matmul(a, dc, transpose_a=not ta)
    return [da, db]


def matmul(a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    """The product of two matrices, each perhaps transposed, by stock operations where we have no kernel."""
    left, right = a.T if transpose_a else a, b.T if transpose_b else b
    if not supported(a, b) or left.shape[1] != right.shape[0]:
        return left @ right
    (rows, depth), columns = sizes(left), sizes(right)[1]
    settings = Settings(rows, columns, depth, transpose_a, transpose_b)
    scratch = depth * round_up(columns, WIDEST_PANEL)
    return launch("matmul", [(rows, columns)], [a, b], settings, scratch=scratch, gradient=_gradient)[0]
