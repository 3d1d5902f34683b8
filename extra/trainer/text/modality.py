"""What a run on text decides for itself: its model, its recipe, its tokenizer and its validation."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from tinygrad import Context, Tensor

from extra.data.tokenizer import Tokenizer
from extra.data.tokens import Tokens
from extra.data.windows import windows_of
from extra.errors import UsageError
from extra.nets.contract import Model, contract
from extra.nets.gpt import GPT
from extra.runtime.randomness import RandomStream
from extra.system.options import option
from extra.system.progress import note
from extra.trainer import announcing, presets
from extra.trainer.loop import Validation
from extra.trainer.modality import Modality, Scored
from extra.trainer.plan import Solution, Unused
from extra.trainer.recipe import AUGMENTATIONS, Recipe, given_values, with_chosen, with_given
from extra.trainer.run import learnt_by
from extra.trainer.runs.folder import Folder
from extra.trainer.runs.identity import Identity
from extra.trainer.runs.saved_plan import Policy, SavedPlan
from extra.trainer.tasks import task_named
from extra.trainer.tasks.tokens import NextToken
from extra.trainer.text import scoring
from extra.trainer.text.passes import Cover, Passes
from extra.trainer.text.run import TextPreparation
from extra.trainer.text.scoring import TextPlan
from extra.trainer.text.splits import TextSplits, for_tokenizer, split_text, with_tokenizer

VALIDATIONS = 10  # in a run
VALIDATED_TOKENS = 1 << 14  # in each. Only the score at the end reads the whole text
_FOR_IMAGES = (*AUGMENTATIONS, "tta", "half", "mean", "std", "balance", "scales")


def is_text(train: object) -> bool:
    return isinstance(train, Tokens) or windows_of(train) is not None


def _new_gpt(vocab_size: int, widths: Sequence[int], dropout: float) -> GPT:
    if len(set(widths)) > 1:
        raise UsageError(f"{option('widths')} is {widths}, but a GPT's blocks are alike. Give one width for each.")
    return GPT(vocab_size, widths[0], len(widths), dropout)


def _tokenizer_of(model: object) -> Tokenizer | None:
    """The one that an earlier run trained it with."""
    learnt = learnt_by(model)
    return learnt.preparation.tokenizer if learnt else None


def _count_logits(model: Model, context: int) -> int:
    with Context(TRAINING=0), RandomStream(0).in_use():
        x = Tensor(np.zeros((1, context), np.int32))
        return int(NextToken().outputs(model(x), x).shape[-1])


class TextModality(Modality[TextSplits, TextPreparation]):
    def _refuse_what_is_for_images(self) -> None:
        options = self.options
        if options.task is not None and type(task_named(options.task)) is not NextToken:
            raise UsageError(
                f"`task` is {options.task!r}, but of a text the next token is learnt. Leave it out; `loss` may differ."
            )
        for name, given in (("augment", options.hooks.augment), ("classes", options.classes)):
            if given is not None:
                raise UsageError(f"`{name}` is for images, and this is text. Leave it out.")

    def _asked_recipe(self) -> Recipe:
        """The defaults of `Recipe` are for images. So one that is made from no preset for text only changes `quick`."""
        options = self.options
        quick = presets.GPT_PRESETS["quick"]
        if isinstance(options.recipe, Recipe) and options.recipe.preset_family != quick.preset_family:
            options = replace(options, recipe=with_given(quick, **given_values(options.recipe)))
        return options.asked_recipe(presets.GPT_PRESETS)

    def _resumed_splits(self, recipe: Recipe, saved: SavedPlan) -> TextSplits:
        """The run may have begun on the tokens that an earlier reading made of its text."""
        splits = split_text(self.data, self.options, recipe, saved.policy)
        if splits.fingerprint != saved.identity["data"] and isinstance(self.data, Tokens) and self.data.earlier:
            splits = split_text(self.data.earlier(), self.options, recipe, saved.policy)
        if splits.fingerprint != saved.identity["data"]:
            return splits
        return with_tokenizer(splits, TextPreparation.from_json(saved.input).tokenizer)

    def split(self, saved: SavedPlan | None) -> TextSplits:
        """A model that a run has trained keeps its tokenizer, and so does a run that is resumed."""
        self._refuse_what_is_for_images()
        recipe = self._asked_recipe()
        if saved:
            return self._resumed_splits(saved.restore(recipe, self.options), saved)
        known = _tokenizer_of(self.options.model)
        splits = split_text(for_tokenizer(self.data, known), self.options, recipe, Policy())
        return with_tokenizer(splits, known) if known else splits

    def recipe(self, splits: TextSplits) -> Recipe:
        return with_chosen(self._asked_recipe(), context=splits.context)

    def dimensions(self, splits: TextSplits, recipe: Recipe) -> dict[str, Any]:
        return {
            "vocab_size": splits.vocab_size,
            "context": splits.context,
            "widths": recipe.widths,
            "dropout": recipe.dropout,
        }

    def default_model(self) -> Any:
        return _new_gpt

    def adapt(self, recipe: Recipe, splits: TextSplits, model: Model) -> Recipe:
        return presets.adapted_to_text(recipe, len(splits.train))

    def preparation(self, splits: TextSplits, recipe: Recipe, model: Model, saved: SavedPlan | None) -> TextPreparation:
        logits = _count_logits(model, splits.context)
        if logits < splits.vocab_size:
            raise UsageError(
                f"The model gives {logits:,} logits for a token, and the text needs {splits.vocab_size:,}. "
                "Give it so many."
            )
        known = _tokenizer_of(model)
        if known and not saved and known.differs_from(splits.tokenizer):
            raise UsageError("The model was trained with another tokenizer. Pass it as `model` itself, to keep that.")
        if not known or known.size < splits.vocab_size:
            known = Tokenizer(logits)
        return TextPreparation(splits.context, splits.tokenizer or known)

    def ready(self, plan: TextPlan, saved: SavedPlan | None) -> TextPlan:
        if contract(plan.model).needs_first_weights:
            contract(plan.model).initialize(plan.seed, np.empty(0))
        return plan

    def identity(self, plan: TextPlan) -> Identity:
        found: Identity = {"context": plan.splits.context}  # which windows bring, whatever a saved recipe says
        if not plan.hooks.loss:
            return found
        train = plan.splits.train
        y = Cover(train).take(np.arange(plan.recipe.batch_size) % len(train))[:, 1:].clip(0)
        return found | plan.hooks.probes(plan.model, y, y[:2], _count_logits(plan.model, plan.splits.context), y.ndim)

    def unused_fields(self, plan: TextPlan) -> Unused:
        return {"it is for images": _FOR_IMAGES, **announcing.unused_fields(plan)}

    def announce(self, plan: TextPlan) -> None:
        context, tokenizer = plan.preparation
        data = f"{len(plan.splits.train):,} windows of {context:,} tokens from {tokenizer}"
        announcing.say(plan, data, announcing.model_and_length(plan), announcing.settings_of(plan))
        scored = len(Cover(plan.splits.scored))
        if scored > max(5 * plan.steps * plan.recipe.images_per_step, 10_000):
            tokens = f"{scored * context:,} tokens of {plan.splits.scored_on}"
            note(f"Scoring the {tokens} will take longer than this training.")

    def validation(self, plan: TextPlan) -> Validation:
        """A long text may never reach the end of an epoch, but `patience` counts them."""
        passes = Passes(plan.model, plan.preparation.context, plan.preparation.tokenizer.size)

        def score() -> tuple[float, float]:
            losses, tokens = passes.losses(Cover(plan.splits.val), plan.world, VALIDATED_TOKENS)
            loss = float(losses.sum() / tokens.sum())
            return loss, loss

        return Validation(plan.steps_per_epoch if plan.hooks.patience else math.ceil(plan.steps / VALIDATIONS), score)

    def score(self, plan: TextPlan, solution: Solution, folder: Folder) -> Scored:
        return scoring.score(plan, solution, folder)
