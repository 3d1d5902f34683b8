"""The two modes of `finetune`, each a run on images with a model from elsewhere."""

from typing import Any

from extra.errors import UsageError
from extra.nets.contract import Model, contract
from extra.system.options import option
from extra.system.progress import note
from extra.trainer.images.modality import ImageModality, say_plan
from extra.trainer.images.plan import ImagePlan
from extra.trainer.images.splits import ImageSplits, split_images
from extra.trainer.options import FitOptions
from extra.trainer.plan import Solution, Unused
from extra.trainer.precision import frozen_precision
from extra.trainer.presets import CONTINUING, FINETUNING, PRESETS
from extra.trainer.recipe import FIELDS, Recipe, with_chosen, with_defaults, with_given
from extra.trainer.runs.folder import Folder
from extra.trainer.runs.identity import Identity
from extra.trainer.runs.saved_plan import SavedPlan
from extra.trainer.tasks import DEFAULT_TASK, task_named
from extra.trainer.tasks.labelled import Labelled
from extra.trainer.transfer.head import solve_head
from extra.trainer.transfer.objectives import objective_for
from extra.trainer.transfer.pretrained import Pretrained

_HEAD = with_chosen(Recipe(), name="head", steps=1, batch_size=1, half=True, tta=False)
_FOR_HEAD = "test val classes task hold_out seed out resume overwrite callbacks tensorboard mean std precision balance"


class FullTuning(ImageModality):
    """Trains every weight. The recipe suits the model and the set, and is the same on every device."""

    needs_hold_out = True

    def __init__(self, data: Any, options: FitOptions, pretrained: Pretrained) -> None:
        super().__init__(data, options)
        self._pretrained = pretrained

    @staticmethod
    def options_of(keywords: dict[str, Any]) -> FitOptions:
        return FitOptions.of(keywords)

    def split(self, saved: SavedPlan | None) -> ImageSplits:
        pretrained = self._pretrained
        options = self.options
        data = self.data
        if options.test is None and options.val is None and (not saved or saved.policy.reads_at_models_size):
            data = pretrained.at_its_size(data)
        splits = split_images(data, options, saved, parent=pretrained.parent, needs_hold_out=self.needs_hold_out)
        pretrained.suit(splits.shape)
        kept = pretrained.give_head(splits.task)
        if kept and not pretrained.parent and self.needs_hold_out:
            note(f"The head keeps its weights for {kept} of the {len(splits.task.names)} {splits.task.noun}.")
        return splits

    def asked_recipe(self, splits: ImageSplits) -> Recipe:
        parent = splits.parent
        is_tuned = parent and parent.tuned and parent.task.name == splits.task.name
        usual = (CONTINUING if is_tuned else FINETUNING)[self._pretrained.net.family or ""]
        recipe = self.options.asked_recipe(PRESETS, usual)
        if self.options.recipe:
            return recipe
        rows = len(splits.train if splits.scored_on == "hold-out" or splits.task.calibrates else splits.whole)
        return with_defaults(recipe, batch_size=min(recipe.batch_size, rows * 3 // 4 // 2 * 2 or 1))

    def default_model(self) -> Any:
        return self._pretrained.net


class HeadTuning(FullTuning):
    """Fits a linear probe on the frozen model's features. With nothing else to score, it cross-validates."""

    needs_hold_out = False

    @staticmethod
    def options_of(keywords: dict[str, Any]) -> FitOptions:
        if keywords.get("task") is not None and not isinstance(task_named(keywords["task"]), Labelled):
            raise UsageError(f"A head cannot be solved for a task of your own. Give {option('mode', 'full')}.")
        given = {
            name: value for name, value in keywords.items() if value is not None and (name, value) != ("devices", 1)
        }
        if idle := [option(name) for name in given if name not in _FOR_HEAD.split()]:
            note(f"{' and '.join(idle)}: no effect on a head, but only with {option('mode', 'full')}.")
        return FitOptions.of({name: value for name, value in given.items() if name in _FOR_HEAD.split()})

    def recipe(self, splits: ImageSplits) -> Recipe:
        """After a parent run the classes count equally, or the new photos would outweigh a few old ones."""
        evenly = bool(splits.parent) and splits.task.name == DEFAULT_TASK
        return with_defaults(with_given(_HEAD, **self.options.fields), balance=evenly)

    def default_model(self) -> Any:
        """As a builder, since a run that trains none of the body needs no digest of its first weights."""
        return lambda: self._pretrained.net

    def adapt(self, recipe: Recipe, splits: ImageSplits, model: Model) -> Recipe:
        return recipe

    def precision(self, recipe: Recipe, model: Model, devices: tuple[str, ...], saved: SavedPlan | None) -> str:
        return frozen_precision(recipe, self._pretrained.net, devices[0])

    def identity(self, plan: ImagePlan) -> Identity:
        val = None if plan.splits.dataset else plan.splits.val  # which chooses the penalty
        return super().identity(plan) | {"size": contract(plan.model).size, "val": val and val.digest()}

    def unused_fields(self, plan: ImagePlan) -> Unused:
        return {"a head is solved for": [name for name in FIELDS if name not in _FOR_HEAD.split()]}

    def announce(self, plan: ImagePlan) -> None:
        settings = ["a penalty that is chosen on held-out images"]
        if plan.recipe.balance:
            settings.append("balance True")
        head = objective_for(plan.splits.task).name
        say_plan(plan, f"a {head} head on the features of {contract(plan.model).describe()}", settings)

    def solve(self, plan: ImagePlan, folder: Folder) -> Solution:
        return solve_head(plan, folder)


MODES = {"head": HeadTuning, "full": FullTuning}


def mode_named(mode: str) -> type[FullTuning]:
    if mode not in MODES:
        raise UsageError(f"{option('mode')} is {mode!r}. Give head or full.")
    return MODES[mode]
