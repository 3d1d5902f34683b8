"""The kinds of activation, as each backend's kernels number them."""

from tinygrad import Tensor

NONE, GELU, EXACT_GELU, RELU, SILU, QUICK_GELU, RELU6, SIGMOID, TANH = range(9)


def stock_activation(x: Tensor, kind: int) -> Tensor:
    return (lambda: x, x.gelu, lambda: x.gelu("none"), x.relu, x.silu, x.quick_gelu, x.relu6, x.sigmoid, x.tanh)[kind]()
