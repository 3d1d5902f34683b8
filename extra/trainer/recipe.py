"""Everything that decides how a net is trained."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import InitVar, dataclass, fields, replace
from numbers import Real
from typing import Any, Self, TypedDict

import numpy as np

from extra.errors import UsageError
from extra.system.options import in_command, option

ADAPTABLE = ("widths", "epochs", "batch_size", "muon_lr", "flip", "shift")
AUGMENTATIONS = ("flip", "shift", "crop_scale", "color_jitter", "cutout", "mixup", "cutmix")
LR_SHAPES = ("linear", "cosine", "constant")
PRECISIONS = ("auto", "float32", "bfloat16", "half")
# A script shows these with the preset's own values, for the user to edit. They count as given once they differ.
_SHOWN_IN_SCRIPTS = ("widths", "epochs", "steps", "batch_size", "context")
_ITSELF = property(lambda recipe: recipe)  # as a field, it has `replace` hand on the recipe that it copies


class _KnowsWhatWasGiven:
    """A dataclass's `__init__` cannot tell a default from the same value as a keyword, but `__new__` can.

    `dataclasses.replace` passes its caller's keywords first, and then all the other fields, which begin with `_source`.
    """

    given: frozenset[str]  # the fields that the user set
    preset: "Recipe | None"  # the one that it was made from
    preset_family: str  # which tells presets of one name apart, or ""

    def __new__(cls, **values: Any) -> Self:
        named = set(itertools.takewhile(lambda name: name != "_source", values))
        known: dict[str, Any] = {"given": frozenset(named), "preset": None, "preset_family": ""}
        source = values.get("_source")
        if source is not None:
            shown = _SHOWN_IN_SCRIPTS if source.preset else ()
            unedited = {name for name in shown if _plain(values[name]) == getattr(source, name)}
            given = source.given | (named - unedited)
            known = {"given": given, "preset": source.preset, "preset_family": source.preset_family}
        recipe = super().__new__(cls)
        vars(recipe).update(known)
        return recipe


@dataclass(frozen=True, kw_only=True)
class Recipe(_KnowsWhatWasGiven):
    """How to train: the length, the rates and the augmentation. The defaults are the 94% recipe of airbench.

        fit(data, recipe=Recipe(widths=(32, 64), epochs=2, batch_size=250))
        fit(data, epochs=2)  # changes one field of the preset, whose other fields still adapt to the data

    A field that you give is obeyed, also at its default value. docs/recipe.md says which fields apply to which models.
    """

    _source: InitVar[Any] = _ITSELF
    name: str = "custom"
    widths: tuple[int, ...] = (64, 256, 256)  # one block each
    epochs: float = 8
    steps: int | None = None  # the length of the whole schedule, in place of `epochs`
    batch_size: int = 2000
    muon_lr: float = 0.24  # the filters of a `Net`. Orthogonalised steps let them learn in few steps
    bias_lr: float = 0.053  # its biases, by Nesterov SGD on the summed loss, so that the rate suits any batch size
    head_lr: float = 0.67  # its linear layer, likewise
    whiten_share: float = 3 / 8  # the part of the run in which the whitening bias trains, since it settles early
    adam_lr: float = 3e-3  # all the weights of any other model, by AdamW
    weight_decay: float = 2e-6  # of a `Net`'s biases and head, for each image in a batch
    label_smoothing: float = 0.2
    flip: bool = True  # each image is flipped in every other epoch, which repeats less than a coin would
    shift: int = 2  # pixels
    tta: bool = True  # score an unsure image by the mean of several views: itself, two shifts, and their flips
    half: bool = False  # under precision "auto", take half precision on a GPU that has it, if the model suits that
    adapt: tuple[str, ...] = ()  # which of `ADAPTABLE` may be changed to suit the data
    mean: tuple[float, ...] | None = None  # on the 0..1 scale for uint8. None takes the model's, or else the data's
    std: tuple[float, ...] | None = None
    warmup: float = 0  # the share of the run over which the rates rise to their peak
    lr_shape: str = "linear"  # how they go on from there: "linear" and "cosine" fall to zero, and "constant" stays
    adam_decay: float = 0.01  # AdamW's weight decay
    body_share: float = 0.1  # the rate of a pretrained model's body, as a share of its head's
    balance: bool = False  # draw equally many images of each class in an epoch
    crop_scale: float = 1  # below 1, random resized crops that keep at least this share of the area
    color_jitter: float = 0  # how far brightness, contrast and saturation are scaled, either way
    cutout: int = 0  # the side, in pixels, of a random square that is set to the mean
    mixup: bool = False
    cutmix: bool = False
    precision: str = "auto"  # one of `PRECISIONS`. Weights, statistics and optimizers are always float32
    # The run is cut into equal parts, and each trains on images that are shrunk to this share of their sides.
    scales: tuple[float, ...] = (1,)
    accumulate: int = 1  # batches whose gradients make one step
    clip_norm: float | None = None  # the most that the norm of all the gradients of a step's mean loss may be
    average: float | None = None  # the decay of a moving average of the weights, which the run validates and keeps
    hold: float = 0  # the share of the rest of the run, after the warm-up, for which the rates stay at their peak
    context: int = 64  # tokens in a window of text
    dropout: float = 0  # of the recipe's `GPT`
    embedding_lr: float = 0.1  # of a `GPT`'s embedding, by Adam

    def __post_init__(self, _source: Any) -> None:
        for field in fields(self):
            value = _plain(getattr(self, field.name))
            holds, wanted = _RULES[field.name]
            if field.name in ("mean", "std") and _number(value):
                value = (value,)
            if not holds(value):
                name = option(field.name) if in_command() else f"The recipe's {field.name}"
                raise UsageError(f"{name} is {value!r}. Give {wanted}.")
            object.__setattr__(self, field.name, value)

    @property
    def images_per_step(self) -> int:
        return self.batch_size * self.accumulate

    def total_steps(self, rows: int) -> int:
        """How many steps a run on so many images has. An epoch leaves out the rows that do not fill a step."""
        return self.steps or math.ceil(round(self.epochs * (rows // self.images_per_step), 6))


FIELDS = tuple(field.name for field in fields(Recipe))


class RecipeKeywords(TypedDict, total=False):
    """The fields as keywords of `fit`, for type checkers and editors. None leaves a field as the recipe has it."""

    lr: float | None
    name: str | None
    widths: Sequence[int] | None
    epochs: float | None
    steps: int | None
    batch_size: int | None
    muon_lr: float | None
    bias_lr: float | None
    head_lr: float | None
    whiten_share: float | None
    adam_lr: float | None
    weight_decay: float | None
    label_smoothing: float | None
    flip: bool | None
    shift: int | None
    tta: bool | None
    half: bool | None
    adapt: Sequence[str] | None
    mean: float | Sequence[float] | None
    std: float | Sequence[float] | None
    warmup: float | None
    lr_shape: str | None
    adam_decay: float | None
    body_share: float | None
    balance: bool | None
    crop_scale: float | None
    color_jitter: float | None
    cutout: int | None
    mixup: bool | None
    cutmix: bool | None
    precision: str | None
    scales: Sequence[float] | None
    accumulate: int | None
    clip_norm: float | None
    average: float | None
    hold: float | None
    context: int | None
    dropout: float | None
    embedding_lr: float | None


def _plain(value: Any) -> Any:
    """Turns numpy's numbers into Python's, and any sequence into a tuple, so that JSON can hold the value."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    return tuple(map(_plain, value)) if isinstance(value, Iterable) and not isinstance(value, str) else value


def setting(value: Any) -> str:
    """A field's value, in brief."""
    if value is None:
        return "none"
    if isinstance(value, list | tuple):
        return ", ".join(map(setting, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _number(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _whole(least: int) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, int) and value >= least


def _each(holds: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda values: isinstance(values, tuple) and len(values) > 0 and all(map(holds, values))


def _above_zero(value: Any) -> bool:
    return _number(value) and value > 0


def _share(value: Any) -> bool:
    return _number(value) and 0 <= value < 1


_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    name: rule
    for names, rule in {
        "name": (lambda v: isinstance(v, str), "a string"),
        "widths": (_each(_whole(1)), "one or more widths above 0"),
        "scales": (_each(lambda v: _above_zero(v) and v <= 1), "one or more shares above 0, up to 1"),
        "epochs muon_lr bias_lr head_lr adam_lr embedding_lr": (_above_zero, "a number above 0"),
        "steps": (lambda v: v is None or _whole(1)(v), "a whole number, 1 or more"),
        "batch_size accumulate context": (_whole(1), "a whole number, 1 or more"),
        "clip_norm": (lambda v: v is None or (_number(v) and v >= 0), "a number above 0, or None"),
        "average": (lambda v: v is None or (_number(v) and 0 <= v < 1), "a decay below 1, such as 0.99, or None"),
        "whiten_share body_share crop_scale": (lambda v: _above_zero(v) and v <= 1, "a share above 0, up to 1"),
        "weight_decay adam_decay": (lambda v: _number(v) and v >= 0, "0 or more"),
        "label_smoothing warmup hold color_jitter dropout": (_share, "a share of 0 or more, below 1"),
        "shift cutout": (_whole(0), "0 or more whole pixels"),
        "flip tta half balance mixup cutmix": (lambda v: v in (True, False, None), "True or False"),
        "adapt": (lambda v: isinstance(v, tuple) and set(v) <= set(ADAPTABLE), f"some of {', '.join(ADAPTABLE)}"),
        "mean": (lambda v: v is None or _each(_number)(v), "a number for each channel"),
        "std": (lambda v: v is None or _each(_above_zero)(v), "a number above 0 for each channel"),
        "lr_shape": (lambda v: v in LR_SHAPES, f"one of {', '.join(LR_SHAPES)}"),
        "precision": (lambda v: v in PRECISIONS, f"one of {', '.join(PRECISIONS)}"),
    }.items()
    for name in names.split()
}


def _changed(recipe: Recipe, values: dict[str, Any], given: frozenset[str]) -> Recipe:
    changed = replace(recipe, **values)
    vars(changed).update(given=given)
    return changed


def as_presets(family: str, recipes: dict[str, Recipe]) -> dict[str, Recipe]:
    """Makes them presets, of which no field counts as given."""
    for recipe in recipes.values():
        vars(recipe).update(given=frozenset(), preset=recipe, preset_family=family)
    return recipes


def with_chosen(recipe: Recipe, **values: Any) -> Recipe:
    """The recipe with values that tinyfeed has chosen, which do not count as given."""
    return _changed(recipe, values, recipe.given)


def with_defaults(recipe: Recipe, **values: Any) -> Recipe:
    """Likewise, but a field that was given stays as it is."""
    return with_chosen(recipe, **{name: value for name, value in values.items() if name not in recipe.given})


def with_given(recipe: Recipe, **values: Any) -> Recipe:
    """The recipe with values of the user's, none of which is then adapted."""
    if "adapt" in values:
        recipe = with_chosen(recipe, adapt=values["adapt"])
    if "epochs" in values:
        recipe = with_chosen(recipe, steps=None)
    if "batch_size" in values:
        recipe = with_batch_size(recipe, values["batch_size"])
    recipe = with_chosen(recipe, adapt=[name for name in recipe.adapt if name not in values])
    return _changed(recipe, values, recipe.given.union(values))


def given_values(recipe: Recipe) -> dict[str, Any]:
    return {name: getattr(recipe, name) for name in FIELDS if name in recipe.given}


def with_batch_size(recipe: Recipe, batch_size: int) -> Recipe:
    """A Muon step has the same length for any batch, so its learning rate follows the root of the batch size."""
    changed = with_chosen(recipe, batch_size=batch_size)
    if "muon_lr" not in recipe.adapt:
        return changed
    return with_chosen(changed, muon_lr=recipe.muon_lr * math.sqrt(batch_size / recipe.batch_size))
