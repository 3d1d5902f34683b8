"""The types of index that our kernels read."""

from tinygrad import Tensor, dtypes


def readable(indices: Tensor) -> Tensor:
    """Kernels tell its type by the size of an item."""
    return indices if indices.dtype in (dtypes.uint8, dtypes.int32, dtypes.int64) else indices.cast(dtypes.int64)
