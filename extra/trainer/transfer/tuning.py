"""The recipe of `finetune` in full. It suits the model and the set, and is the same on every device."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from extra.nets.backbone import Backbone
from extra.trainer.inputs import Inputs
from extra.trainer.presets import FINETUNING, GOING_ON
from extra.trainer.recipe import Recipe
from extra.trainer.runs.identity import as_it_began


def tuning_recipe(net: Backbone, inputs: Inputs, given: Collection[str], began: dict[str, Any] | None) -> Recipe:
    """`given` names the user's keywords. A resumed run keeps the batch and the learning rate that it `began` with."""
    goes_on = net.earlier and net.earlier.tuned and net.earlier.task.name == inputs.task.name
    recipe = (GOING_ON if goes_on else FINETUNING)[net.family or ""]
    if began and "batch_size" not in given:
        return as_it_began(recipe, began, ("batch_size", "adam_lr"))
    rows = len(inputs.train if inputs.scored_on == "hold-out" or inputs.task.calibrates else inputs.whole)
    return replace(recipe, batch_size=min(recipe.batch_size, rows * 3 // 4 // 2 * 2 or 1))
