"""tinygrad's BatchNorm and GroupNorm layers on our kernels."""

from tinygrad import Tensor, nn

from extra.kernels.launch import Declined, channels_first, channels_last, require, sizes
from extra.kernels.norms import norm
from extra.runtime import deferred


def _check(x: Tensor, *state: Tensor | None) -> None:
    require(x, *state)
    if x.ndim < 2 or any(tensor is not None and tensor.shape != x.shape[1:2] for tensor in state):
        raise Declined("the shapes do not fit")


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> list[Tensor]:
    given = (weight, 1.0), (bias, 0.0)
    return [Tensor.const(value, x.dtype).expand(x.shape[-1]) if t is None else t for t, value in given]


def batch_norm(layer: nn.BatchNorm, x: Tensor) -> Tensor:
    """The layer's result. Its running statistics are updated."""
    running = [layer.running_mean, layer.running_var] if layer.track_running_stats else []
    _check(x, layer.weight, layer.bias, *running)
    x, of_batch = channels_last(x), deferred.training() or not running
    settings = norm.plan(x, 1, 1, norm.OF_BATCH if of_batch else norm.GIVEN, layer.eps)
    mean, variance = norm.moments(settings, x) if of_batch else running
    if running and of_batch:
        keep, count = 1 - layer.momentum, settings.rows
        layer.running_mean.assign(keep * layer.running_mean + layer.momentum * mean)
        layer.running_var.assign(keep * layer.running_var + layer.momentum * count / max(1, count - 1) * variance)
        layer.num_batches_tracked += 1
    return channels_first(norm.normalize(settings, x, mean, variance, *_affine(x, layer.weight, layer.bias)))


def group_norm(x: Tensor, groups: int, eps: float, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """As in tinygrad, the weight and the bias count only if there are both."""
    _check(x, weight, bias)
    if x.ndim == 2 or sizes(x)[1] % groups:
        raise Declined  # tinygrad then calls `layernorm`
    x = channels_last(x)
    settings = norm.plan(x, sizes(x)[0], sizes(x)[-1] // groups, norm.OF_GROUPS, eps)
    affine = _affine(x, None, None) if weight is None or bias is None else [weight, bias]
    return channels_first(norm.normalize(settings, x, *norm.moments(settings, x), *affine))
