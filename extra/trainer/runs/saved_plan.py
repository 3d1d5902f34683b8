"""The resolved plan that a checkpoint and a model store. A resumed run follows it, whatever a new run would choose."""

from dataclasses import asdict, dataclass
from typing import Any

from extra.data.tokens import MOST_HELD_OUT
from extra.trainer.options import FitOptions
from extra.trainer.recipe import FIELDS, Recipe, with_chosen
from extra.trainer.splits import Splits

_TIED = ({"epochs", "steps"}, {"lr", "muon_lr", "adam_lr"})  # one of which may stand for another


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The choices of a run that are no fields of its recipe. The defaults are those of a new run."""

    groups_copies: bool = True  # whether exact copies stay on one side of a hold-out
    most_held_out_tokens: int | None = MOST_HELD_OUT
    reads_at_models_size: bool = True  # whether thumbnails are read again for a pretrained model
    follows_new_units: bool = True  # whether numbers may get other units than the parent run had
    views_only_if_unsure: bool = True
    calibrates_without_val: bool = True


@dataclass(frozen=True, kw_only=True)
class SavedPlan:
    recipe: Recipe  # with every field as the run has it
    asked: dict[str, Any]  # as `FitOptions.asked` gave it
    preset_family: str | None  # None if it is not known
    policy: Policy
    input: dict[str, Any]  # the preparation
    precision: str | None
    first_weights: str | None  # a digest of them, where they were given
    identity: dict[str, Any]
    unrecorded: tuple[str, ...] = ()  # keys of an identity that this one says nothing of

    def to_json(self) -> dict[str, Any]:
        """The fields of a file's metadata."""
        plan = asdict(self)
        return {"input": plan.pop("input"), "plan": plan}

    @classmethod
    def from_json(cls, about: dict[str, Any]) -> "SavedPlan":
        plan = about["plan"]
        parts = {"recipe": Recipe(**plan["recipe"]), "policy": Policy(**plan["policy"]), "input": about["input"]}
        return cls(**plan | parts)

    def input_for(self, splits: Splits) -> dict[str, Any]:
        return self.input

    def restore(self, recipe: Recipe, options: FitOptions) -> Recipe:
        """Gives each field its saved value, unless the user asks for it otherwise than at the start.

        Such a field stays as it is, so that the identity shows whether it differs. So do all of another preset.
        """
        if self.preset_family not in (None, recipe.preset_family):
            return recipe
        asked = options.asked()
        changed = {name for name in asked.keys() | self.asked.keys() if asked.get(name) != self.asked.get(name)}
        for names in _TIED:
            if changed & names:
                changed |= names
        kept = [name for name in FIELDS if name not in changed and name != "name"]
        return with_chosen(recipe, **{name: getattr(self.recipe, name) for name in kept})
