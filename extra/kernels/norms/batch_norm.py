"""tinygrad's BatchNorm layer on our kernels, and its fusion with the activation that follows it."""

import math
from collections.abc import Sequence

from tinygrad import Tensor, nn

from extra.kernels.launch import Launch, channels_first, channels_last, fusion, launch, made_by, sizes, supported
from extra.kernels.norms import norm
from extra.runtime import deferred


def batch_norm(layer: nn.BatchNorm, x: Tensor, activation: int) -> Tensor | None:
    """The layer's result, activated, and its running statistics updated. None where we have no kernel."""
    running = [layer.running_mean, layer.running_var] if layer.track_running_stats else []
    state = [tensor for tensor in (layer.weight, layer.bias, *running) if tensor is not None]
    if x.ndim < 2 or not supported(x, *state) or any(tensor.shape != x.shape[1:2] for tensor in state):
        return None
    x, of_batch = channels_last(x), deferred.training() or not running
    mean, variance = norm.moments(x) if of_batch else running
    if running and of_batch:
        keep, count = 1 - layer.momentum, math.prod(sizes(x)[:-1])
        layer.running_mean.assign(keep * layer.running_mean + layer.momentum * mean)
        layer.running_var.assign(keep * layer.running_var + layer.momentum * count / max(1, count - 1) * variance)
        layer.num_batches_tracked += 1
    weight = mean.ones_like() if layer.weight is None else layer.weight
    bias = mean.zeros_like() if layer.bias is None else layer.bias
    options = {"eps": layer.eps, "activation": activation, "batch_statistics": of_batch}
    return channels_first(norm.normalize(x, mean, variance, weight, bias, **options))


def _plain_norm(tensor: Tensor) -> Launch | None:
    found = made_by(tensor, "normalize")
    return found if found and not found.settings.activation else None


@fusion("activate")
def _forward(this: Launch) -> Sequence[Tensor] | None:
    if this.settings.backward or this.settings.adds or not (before := _plain_norm(this.inputs[0])):
        return None
    settings = before.settings._replace(activation=this.settings.kind)
    return launch("normalize", before.shapes, before.inputs, settings, scratch=settings.scratch(4, 0))


@fusion("normalize_grad")
def _backward(this: Launch) -> Sequence[Tensor] | None:
    """With both fusions, the layer's result before its activation is never stored."""
    after = made_by(this.inputs[-1], "activate")
    if this.settings.activation or not (after and after.settings.backward and (layer := _plain_norm(after.inputs[0]))):
        return None
    if layer.settings != this.settings or not deferred.same(layer.inputs, this.inputs[:-1]):
        return None
    settings, inputs = this.settings._replace(activation=after.settings.kind), [*layer.inputs, after.inputs[1]]
    return launch("normalize_grad", this.shapes, inputs, settings, scratch=settings.scratch(4, 2))
