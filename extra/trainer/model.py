"""Gets the model that is to be trained ready: built, checked against the data, and with its first weights."""

import math

import numpy as np
from tinygrad import Tensor
from tinygrad.nn.state import get_parameters

from extra.data.dataset import rows_per_chunk
from extra.errors import TrainingError, UsageError
from extra.nets.contract import Model, contract
from extra.nets.families import FAMILIES, RECIPES_FAMILY
from extra.runtime.randomness import RandomStream
from extra.system.options import option
from extra.trainer.inputs import Inputs
from extra.trainer.recipe import Recipe


def ready_model(model: Model | None, inputs: Inputs, recipe: Recipe, seed: int) -> Model:
    """The recipe's net, unless a model is given. Weights that were loaded or trained stay as they are."""
    shape, classes = inputs.preparation.shape, len(inputs.classes)
    if new := model is None:
        with RandomStream(seed % 2**32).in_use():
            model = FAMILIES[RECIPES_FAMILY](shape[0], recipe.widths, classes)
    elif isinstance(model, type) or not callable(model):
        raise UsageError(f"`model` is {model!r}. Give an instance of your model, which is called as model(images).")
    assert model is not None
    offered = contract(model)
    if made_for := offered.misfit(shape, classes):
        raise UsageError(
            f"{made_for}, but {inputs.name} has {classes} classes of shape {shape}. "
            f"Give NCHW images that fit ({option('size')} resizes them as they are loaded), or another net."
        )
    if new or offered.needs_first_weights:
        spacing = math.ceil(len(inputs.train) / min(5000, rows_per_chunk(inputs.train.x, 1 << 24)))
        images = inputs.preparation.on_host(inputs.train.images(np.arange(0, len(inputs.train), spacing)))
        if not np.isfinite(np.vdot(images, images)):
            raise TrainingError(f"The images of {inputs.name} hold NaN or huge values. Mend or remove those images.")
        offered.initialize(seed, images)
    elif weights := get_parameters(model):
        Tensor.realize(*weights)  # random first weights are drawn now, from the user's stream and not from the run's
    return model
