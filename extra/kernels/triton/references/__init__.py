"""What each kernel should give, in numpy and float64, for a sample of its results that has the first and the last.

Each takes a kernel's sizes, its arrays as they were `given`, and the same as they were `found` afterwards.
"""

from collections.abc import Callable, Iterator
from typing import Any

from extra.kernels.triton import formula
from extra.kernels.triton.references import convolution, loss, matmul, norm, picking, pointwise
from extra.kernels.triton.references.common import Array, Arrays, Comparison

_FILES: dict[str, list[Callable[[Any, Arrays, Arrays], Iterator[Comparison]]]] = {
    "attention": [matmul.attention, matmul.query_gradient, matmul.key_gradient],
    "convolution": [convolution.convolve, convolution.weight_gradient],
    "depthwise": [convolution.depthwise, convolution.depthwise_weight_gradient],
    "images": [picking.images],
    "layer_norm": [norm.layer_norm, norm.layer_norm_grad],
    "loss": [loss.softmax, loss.softmax_grad, loss.cross_entropy, loss.cross_entropy_grad],
    "matmul": [matmul.matmul],
    "norm": [norm.tile_moments, norm.moments, norm.normalize, norm.normalize_sums, norm.normalize_grad],
    "pooling": [convolution.max_pool, convolution.max_pool_grad],
    "take": [picking.take, picking.sort, picking.search, picking.scatter],
}
KERNELS = {f"{file}.{each.__name__}": each for file, functions in _FILES.items() for each in functions}
KERNELS["pointwise"] = pointwise.pointwise


def inputs(pointer: str, s: Any) -> tuple[int, int] | Array | None:
    """For an input that cannot take just any random numbers: their bounds, or the numbers themselves."""
    if isinstance(s, formula.Formula):
        return (1, 4) if any(type(step) is tuple and step[0] == "SQRT" for step in s.steps) else None
    if pointer == "labels":
        return 0, min(s.classes, 256)
    if pointer == "numbers":
        return -2, min(s.set_images, 9)
    if pointer in ("indices", "order", "ordered", "starts"):
        return picking.sorted_picks(s)[pointer]
    return {"routes": (0, 4), "variance": (1, 2), "sums": (1, 2)}.get(pointer)
