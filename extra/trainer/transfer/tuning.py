"""The recipe of `finetune` in full, suited to the set and to the card."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from tinygrad.nn.state import get_parameters

from extra.nets.backbone import Backbone
from extra.runtime import backend, cards
from extra.system.progress import note
from extra.system.world import world
from extra.trainer.inputs import Inputs
from extra.trainer.presets import FINETUNING, GOING_ON, STEPS_PER_EPOCH
from extra.trainer.recipe import Recipe
from extra.trainer.runs.identity import as_it_began

SMALLEST_BATCH, LARGEST_BATCH = 4, 256
COPIES = 4  # of the weights in a step: themselves, their gradients, and AdamW's two means


def _on_card(recipe: Recipe, net: Backbone, inputs: Inputs, given: Collection[str], devices: int) -> Recipe:
    """The batch is a power of two that fills up to half of the card, and grows only while an epoch keeps its steps.

    AdamW's rate follows the root of the batch (Malladi and others, arXiv 2205.10287).
    """
    device, ranks, needed = backend.default_device(), world(), net.training_bytes(*inputs.shape[1:])
    memory = min(ranks.gather(0 if backend.is_cpu(device) else cards.memory(device) or 0))
    if not (memory and needed):
        return recipe
    free = memory - COPIES * sum(tensor.nbytes() for tensor in get_parameters(net))
    fits = max(SMALLEST_BATCH, free // 2 // needed) * devices * ranks.size
    most = min(fits, LARGEST_BATCH, max(recipe.batch_size, len(inputs.train) // STEPS_PER_EPOCH))
    size = 1 << most.bit_length() - 1
    if recipe.batch_size in (most, size):
        return recipe
    follows = not {"lr", "adam_lr"} & set(given)
    rate = recipe.adam_lr * math.sqrt(size / recipe.batch_size) if follows else recipe.adam_lr
    note(f"{device} has {memory / 2**30:.3g} GiB, so the batch is {size}{f' and the rate {rate:.3g}' * follows}.")
    return replace(recipe, batch_size=size, adam_lr=rate)


def tuning_recipe(
    net: Backbone, inputs: Inputs, given: Collection[str], devices: int, began: dict[str, Any] | None
) -> Recipe:
    """`given` names the user's keywords. A run that `began` on another card keeps its batch and its rate."""
    goes_on = net.earlier and net.earlier.tuned and net.earlier.task.name == inputs.task.name
    recipe = (GOING_ON if goes_on else FINETUNING)[net.family or ""]
    rows = len(inputs.train if inputs.scored_on == "hold-out" or inputs.task.calibrates else inputs.whole)
    recipe = replace(recipe, batch_size=min(recipe.batch_size, rows * 3 // 4 // 2 * 2 or 1))
    if "batch_size" in given:
        return recipe
    if began:
        return as_it_began(recipe, began, ("batch_size", "adam_lr"))
    return _on_card(recipe, net, inputs, given, devices)
