"""Which optimizer trains which weights, and at what rate."""

from collections.abc import Callable
from typing import NamedTuple

from tinygrad import Tensor
from tinygrad.nn import optim
from tinygrad.nn.state import get_parameters

from extra.errors import UsageError
from extra.nets import Net
from extra.optim import Muon
from extra.trainer.recipe import Recipe

Model = Callable[[Tensor], Tensor]


class Group(NamedTuple):
    """An optimizer whose rate falls from `rate` to zero over a `share` of the run."""

    optimizer: optim.Optimizer
    rate: float
    share: float = 1


def make_groups(model: Model, recipe: Recipe) -> list[Group]:
    if not isinstance(model, Net):
        params = [tensor for tensor in get_parameters(model) if tensor.is_param and tensor.is_floating_point()]
        if not params:
            raise UsageError("The model has no weights to train. Pass an object that keeps its layers as attributes.")
        return [Group(optim.AdamW(params, recipe.adam_lr), recipe.adam_lr)]

    def sgd(params: list[Tensor], rate: float, share: float = 1) -> Group:
        decay = recipe.weight_decay * recipe.batch_size / rate  # so that the pull to zero is the same in each group
        return Group(optim.SGD(params, rate, momentum=0.85, nesterov=True, weight_decay=decay), rate, share)

    body = [tensor for tensor in get_parameters(model.blocks) if tensor.is_param]
    return [
        Group(Muon([p for p in body if p.ndim == 4], recipe.muon_lr), recipe.muon_lr),
        sgd([p for p in body if p.ndim != 4], recipe.bias_lr),
        sgd(get_parameters(model.head), recipe.head_lr),
        sgd([p for p in get_parameters(model.whiten) if p.is_param], recipe.bias_lr, recipe.whiten_share),
    ]
