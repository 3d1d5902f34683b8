"""Has a convolution or a matrix multiplication take an activation, or its gradient, while its tile is in registers."""

from collections.abc import Sequence

from tinygrad import Tensor

from extra.graph import deferred
from extra.graph.launch import Launch, made_by
from extra.kernels.activation import under_last_view
from extra.kernels.triton import convolution, matmul

_ACTIVATED = {"convolution": convolution.activated, "matmul": matmul.activated}


def into_layer(this: Launch) -> Sequence[Tensor] | None:
    """The activation's gradient reads that same launch."""
    (x, *dy), (kind, is_backward) = this.inputs, this.settings
    layer = made_by(deferred.base(x), *_ACTIVATED)
    if not layer or layer.settings.activation or layer.readers > 1 + deferred.training():
        return None
    if layer.name == "convolution" and layer.settings.pool:
        return None
    if not deferred.same([x], [deferred.base(x)]):
        return under_last_view(this)
    before, after = _ACTIVATED[layer.name](layer, kind)
    if not is_backward:
        return [after]
    sloped = matmul.back_through(dy[0], before, kind)
    return [deferred.step(("SLOPE", kind), [before, *dy]) if sloped is None else sloped]
