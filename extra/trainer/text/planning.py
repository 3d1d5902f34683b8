"""The plan of a run on text: its model, its recipe and its validation."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from tinygrad import Context, Tensor

from extra.data.tokenizer import Tokenizer
from extra.errors import UsageError
from extra.nets import families
from extra.nets.contract import Model, contract
from extra.runtime.randomness import RandomStream
from extra.system.options import option
from extra.system.progress import note
from extra.system.world import world
from extra.trainer import announcing, presets
from extra.trainer.hooks import Hooks
from extra.trainer.plan import Plan, check_batch, check_model, choose_devices, choose_precision, first_weights_of
from extra.trainer.recipe import AUGMENTATIONS, Recipe
from extra.trainer.runs.identity import identity_of
from extra.trainer.tasks.tokens import NextToken
from extra.trainer.text.passes import Cover, Passes
from extra.trainer.text.run import TextPreparation
from extra.trainer.text.splits import Text, TextInputs, choose_context, cut_into_windows

VALIDATIONS, VALIDATED_TOKENS = 10, 1 << 14  # in a run, and in each. Only the score at the end reads the whole text
_FOR_IMAGES = *AUGMENTATIONS, "tta", "half", "mean", "std", "balance", "scales"


@dataclass(frozen=True, kw_only=True)
class TextPlan(Plan):
    inputs: TextInputs
    preparation: TextPreparation

    @property
    def validates_every(self) -> int:
        """A long text may never reach the end of an epoch, but `patience` counts them."""
        return self.steps_per_epoch if self.hooks.patience else math.ceil(self.steps / VALIDATIONS)

    def validation(self) -> Callable[[], tuple[float, float]]:
        passes = Passes(self.model, self.preparation.context, self.preparation.tokenizer.size)

        def validate() -> tuple[float, float]:
            loss, count = passes.loss(Cover(self.inputs.val), self.world, VALIDATED_TOKENS)
            return loss / count, loss / count

        return validate


def _ready_model(model: Model | None, recipe: Recipe, size: int, seed: int) -> tuple[Model, int]:
    """The model, with its first weights, and its number of outputs."""
    if model is None:
        if len(set(recipe.widths)) > 1:
            raise UsageError(
                f"{option('widths')} is {recipe.widths}, but a GPT's blocks are alike. Give one width for each."
            )
        shape = {"vocab_size": size, "width": recipe.widths[0], "depth": len(recipe.widths), "dropout": recipe.dropout}
        model = families.build(families.TEXT_FAMILY, shape)
    if contract(model).needs_first_weights:
        contract(model).initialize(seed, np.empty(0))
    with Context(TRAINING=0), RandomStream(0).in_use():
        x = Tensor(np.zeros((1, recipe.context), np.int32))
        outputs = int(NextToken().outputs(model(x), x).shape[-1])
    if outputs < size:
        raise UsageError(
            f"The model gives {outputs:,} logits for a token, and the text needs {size:,}. Give it so many."
        )
    return model, outputs


def _say(plan: TextPlan, given: frozenset[str], own_model: bool) -> None:
    others = (True, _FOR_IMAGES, "it is for images"), (own_model, ["dropout"], "a model was given")
    unused, (context, tokenizer) = announcing.unused_fields(plan, own_model, others), plan.preparation
    data = f"{len(plan.inputs.train):,} windows of {context:,} tokens from {tokenizer}"
    announcing.say(plan, data, announcing.model_and_length(plan), announcing.settings_of(plan, unused))
    announcing.say_unused(plan.recipe, given, unused)
    scored, trained = len(Cover(plan.inputs.scored)), plan.steps * plan.recipe.images_per_step
    if scored > max(5 * trained, 10_000):
        note(f"Scoring the {scored * context:,} tokens of {plan.inputs.scored_on} will take longer than this training.")


def plan_text(
    text: Text,
    recipe: Recipe | str,
    keywords: dict[str, Any],
    model: Model | None,
    hooks: Hooks,
    seed: int,
    devices: int,
    earlier: dict[str, Any],
) -> TextPlan:
    """One that is resumed keeps the precision that it began with, which `earlier` holds."""
    check_model(model, hooks, "tokens")
    main_rate = contract(model).main_rate if model else families.TEXT_RATE
    chosen = presets.choose_text_recipe(recipe, keywords, main_rate)
    length = choose_context(text, chosen)
    inputs, tokenizer, size = cut_into_windows(text, length)
    recipe = presets.adapted_to_text(replace(chosen.recipe, context=length), chosen.given, len(inputs.train))
    check_batch(recipe, inputs, world().size * devices)
    used, first_weights = choose_devices(devices), first_weights_of(model, earlier)
    net, outputs = _ready_model(model, recipe, size, seed)
    y = Cover(inputs.train).take(np.arange(recipe.batch_size) % len(inputs.train))[:, 1:].clip(0)
    plan = TextPlan(
        inputs=inputs,
        preparation=TextPreparation(length, tokenizer or Tokenizer(outputs)),
        model=net,
        recipe=recipe,
        hooks=hooks,
        seed=seed,
        devices=used,
        precision=choose_precision(recipe, net, used[0], earlier.get("precision"), devices),
        identity=identity_of(inputs, recipe, net, seed, hooks, hooks.probes(net, y, y[:2], outputs, y.ndim)),
        first_weights=first_weights,
    )
    _say(plan, chosen.given, model is not None)
    return plan
