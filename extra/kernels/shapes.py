"""Small helpers for the shapes of operands."""

from tinygrad import Tensor


def sizes(tensor: Tensor) -> tuple[int, ...]:
    return tuple(map(int, tensor.shape))


def ceil_div(number: int, unit: int) -> int:
    return -(-number // unit)


def round_up(number: int, unit: int) -> int:
    return ceil_div(number, unit) * unit


def channels_last(x: Tensor) -> Tensor:
    """Moves the channels to the last axis. That costs no copy when `x` came from `channels_first`."""
    return x.permute(0, *range(2, x.ndim), 1)


def channels_first(x: Tensor) -> Tensor:
    return x.permute(0, x.ndim - 1, *range(1, x.ndim - 1))
