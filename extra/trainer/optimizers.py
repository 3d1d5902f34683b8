"""Which optimizer trains which weights, and at what rate."""

from collections.abc import Sequence

from tinygrad import Tensor
from tinygrad.nn.optim import AdamW, Optimizer
from tinygrad.nn.state import get_parameters, get_state_dict

from extra.errors import UsageError
from extra.nets.contract import Group, Model, contract
from extra.trainer.recipe import Recipe


def check_optimizers(optimizers: Sequence[Optimizer], model: Model | None) -> None:
    """A weight of another model would be trained in vain, and one in two optimizers would be stepped twice."""
    names = {tensor: name for name, tensor in get_state_dict(model).items()}
    params = [param for optimizer in optimizers for param in optimizer.params]
    if any(param not in names for param in params):
        raise UsageError(
            "`optimizer` holds weights that are not the model's. "
            "Make it from get_parameters(model), and pass that very model as `model`."
        )
    if len(set(params)) < len(params):
        twice = next(param for at, param in enumerate(params) if param in set(params[:at]))
        raise UsageError(f"{names[twice]} is in two of the optimizers. Give each weight to one of them.")


def own_state(optimizers: Sequence[Optimizer], model: Model) -> dict[str, Tensor]:
    """The optimizers' Tensors, without the model's."""
    weights = set(get_parameters(model))
    return {name: t for name, t in get_state_dict(list(optimizers), "optimizer.").items() if t not in weights}


def make_groups(model: Model, recipe: Recipe, given: Sequence[Optimizer]) -> tuple[list[Group], bool]:
    """The user's optimizers, else the model's, else AdamW. Also says whether their rates are for the summed loss."""
    if given:
        return [Group(optimizer, float(optimizer.lr.item())) for optimizer in given], False
    if groups := contract(model).groups(recipe):
        return groups, contract(model).sums_loss
    params = [tensor for tensor in get_parameters(model) if tensor.is_param and tensor.is_floating_point()]
    if not params:
        raise UsageError("The model has no weights to train. Pass an object that keeps its layers as attributes.")
    return [Group(AdamW(params, recipe.adam_lr, weight_decay=recipe.adam_decay), recipe.adam_lr)], True
