"""The named recipes, how keywords change one, and how it adapts to a set and to a net.

A change to a released preset is listed in `_REVISED`, so that its checkpoints resume.
"""

import difflib
import math
from collections.abc import Collection
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

from extra.errors import UsageError
from extra.system.options import option
from extra.trainer.recipe import ADAPTABLE, FIELDS, Recipe, with_batch_size, with_given

if TYPE_CHECKING:
    from extra.nets.contract import Trainable

DEFAULT_MODEL = "facebook/dinov2-small"  # of `finetune` and `audit`
FEWEST_STEPS = 150  # in a run
STEPS_PER_EPOCH = 25  # a small set gets a smaller batch rather than fewer than these
SMALLEST_BATCH = 32  # below this BatchNorm's statistics are too noisy

_FULL = Recipe(name="94", half=True, adapt=ADAPTABLE)  # CIFAR-10 itself changes none of the adaptable fields
PRESETS = {
    # A third of the arithmetic for each image, in smaller batches, so that half the epochs are still enough steps.
    "quick": replace(
        _FULL, name="quick", widths=(48, 96, 128), epochs=4, batch_size=500, muon_lr=0.12, whiten_share=1 / 8
    ),
    "94": _FULL,
    # A CPU pays for arithmetic alone, so this takes smaller steps, and the first quarter of them on shrunken images.
    # On held-out images, at a like cost:
    # - Images under 24 pixels, or more steps on shrunken ones, lose more than the epochs that they buy.
    # - Batches of 500 to 1000 do equally well if the rate follows their root, and 1000 needs over 1 GB.
    # - Label smoothing of 0.09 helps only a narrow net, and narrower widths lose more than they save.
    # - On a narrow net SiLU gains nothing, and a hold before the decay, tried with more momentum, is worse.
    # - A higher rate, colour jitter and residual blocks gain nothing.
    # - Nor do averaged weights, leaving out easy images, freezing the first block, or more than six views.
    "94-cpu": replace(
        _FULL, name="94-cpu", epochs=10, batch_size=720, muon_lr=0.17, whiten_share=0.3, scales=(0.75, 1, 1, 1)
    ),
}

# The fields that a preset had other values for before format 3, each with the keywords by which a user sets it.
_REVISED = {
    "94-cpu": {
        "steps": {"steps", "epochs"},
        "batch_size": {"batch_size"},
        "muon_lr": {"muon_lr", "lr"},
        "scales": {"scales"},
    }
}

_DIGITS = Recipe(
    name="quick",
    widths=(32, 64, 64),
    epochs=2,
    batch_size=250,
    muon_lr=0.08,
    flip=False,  # a flipped digit is no digit
    shift=1,
    tta=False,
    adapt=("widths", "epochs", "batch_size", "muon_lr"),
)
MNIST_PRESETS = {
    "quick": _DIGITS,
    "full": replace(_DIGITS, name="full", widths=(32, 64, 128), epochs=6, batch_size=500, muon_lr=0.12, tta=True),
}

_TUNING = Recipe(
    name="full",
    epochs=5,
    batch_size=16,
    adam_lr=2e-3,
    warmup=0.1,
    lr_shape="cosine",
    label_smoothing=0.1,
    crop_scale=0.5,
    shift=0,
    tta=False,
    half=True,
    adapt=("flip",),
)
# For `finetune` in full, by the model's family. A transformer forgets what it knows at rates that a ResNet needs.
FINETUNING = {"resnet": replace(_TUNING, adam_lr=4e-3, body_share=0.5), "vit": replace(_TUNING, body_share=0.005)}
FINETUNING["airbench backbone"] = replace(_TUNING, body_share=0.5, crop_scale=1, shift=2, adapt=("flip", "shift"))
# A body that a run has trained on such pictures needs half as long, and a convolutional one half the rate too.
GOING_ON = {
    family: replace(recipe, epochs=recipe.epochs / 2, adam_lr=recipe.adam_lr / (1 if family == "vit" else 2))
    for family, recipe in FINETUNING.items()
}

# These were chosen on the last tenth of tiny Shakespeare's training text. At a like cost:
# - For `quick`, more steps of two blocks beat fewer of three or four.
# - For `full`, a wider net, more dropout or decay, and dropout of the embedding all lose.
# Of a preset for text, `epochs` is the most that a short text is read. More would have the net learn it by heart.
# A longer text bears more, and may have an epoch for each so many of its tokens.
_TOKENS_FOR_AN_EPOCH = 90_000
_GPT = Recipe(
    name="quick",
    widths=(128,) * 2,
    context=128,
    batch_size=16,
    steps=480,
    epochs=4,
    muon_lr=0.03,
    embedding_lr=0.2,
    head_lr=0.008,
    weight_decay=0,
    hold=0.4,
    label_smoothing=0,
    flip=False,
    shift=0,
    tta=False,
    adapt=("epochs", "batch_size"),
)
GPT_PRESETS = {
    "quick": _GPT,
    "full": replace(
        _GPT,
        name="full",
        widths=(128,) * 4,
        context=256,
        batch_size=16,
        steps=2000,
        muon_lr=0.02,
        epochs=5,
        dropout=0.05,
        weight_decay=0.2,
    ),
}


def preset(name: str, presets: dict[str, Recipe] = PRESETS) -> Recipe:
    if name not in presets:
        raise UsageError(f"There is no preset {name!r}. Choose {' or '.join(presets)}.")
    return presets[name]


class UnknownKeywordError(UsageError, TypeError):
    """It is a TypeError too, as for any other Python call."""


def refuse_unknown(keywords: Collection[str], call: str, own: Collection[str]) -> None:
    """`own` has the keywords that `call` takes besides the fields of a recipe."""
    if unknown := [name for name in keywords if name not in (*FIELDS, "lr", *own)]:
        close = difflib.get_close_matches(unknown[0], [*FIELDS, "lr", *own], 1, 0.7)
        hint = f"Did you mean `{close[0]}`?" if close else "It takes its own keywords, `lr`, and the fields of Recipe."
        raise UnknownKeywordError(f"{call}() has no keyword `{unknown[0]}`. {hint}")


def edits(recipe: Recipe) -> tuple[Recipe, dict[str, Any]]:
    """The preset that a recipe was made from, or else `Recipe()`, and the fields in which it differs from that."""
    known = [
        *(each for named in (PRESETS, MNIST_PRESETS, FINETUNING, GOING_ON, GPT_PRESETS) for each in named.values())
    ]
    known.append(Recipe())
    candidates = (
        (base, {name: getattr(recipe, name) for name in FIELDS if getattr(recipe, name) != getattr(base, name)})
        for base in known
        if base.name in (recipe.name, "custom")
    )
    return min(candidates, key=lambda candidate: len(candidate[1]))


class Chosen(NamedTuple):
    recipe: Recipe
    given: frozenset[str]  # the keywords, and the fields in which the user's recipe differs from its preset
    preset: Recipe | None  # the one at whose widths the rates were tuned, unless the recipe is not to adapt


def choose_recipe(recipe: Recipe | str, keywords: dict[str, Any], main_rate: str) -> Chosen:
    """`keywords` are fields of `Recipe`, and `lr`, which stands for the model's `main_rate`."""
    recipe = recipe if isinstance(recipe, Recipe) else preset(str(recipe))
    (base, edited), keywords = edits(recipe), {name: value for name, value in keywords.items() if value is not None}
    given = {*edited, *keywords}
    if (rate := keywords.pop("lr", None)) is not None:
        if not (isinstance(rate, Real) and 0 < float(rate) < math.inf):
            raise UsageError(f"{option('lr')} is {rate!r}. Give a number above 0.")
        if main_rate in keywords:
            raise UsageError(f"{option('lr')} stands for {option(main_rate)} here, and both were given. Give one.")
        keywords[main_rate] = rate
    adapts = "widths" in base.adapt and len(keywords.get("adapt", recipe.adapt)) > 0
    return Chosen(with_given(recipe, **keywords), frozenset(given), base if adapts else None)


def choose_text_recipe(recipe: Recipe | str, keywords: dict[str, Any], main_rate: str) -> Chosen:
    """The defaults of `Recipe` are for images. So one that is made from no preset for text only changes `quick`."""
    if not isinstance(recipe, Recipe):
        recipe = preset(str(recipe), GPT_PRESETS)
    base, edited = edits(recipe)
    return choose_recipe(recipe if base in GPT_PRESETS.values() else with_given(_GPT, **edited), keywords, main_rate)


def adapted_to_text(recipe: Recipe, given: Collection[str], rows: int) -> Recipe:
    """Fits the batch and the length to a text of few windows. A power of two can be shared among ranks."""
    if "batch_size" in recipe.adapt and "batch_size" not in given:
        most = max(1, rows // (STEPS_PER_EPOCH * recipe.accumulate))
        recipe = replace(recipe, batch_size=min(recipe.batch_size, 1 << most.bit_length() - 1))
    if "epochs" in given and "steps" not in given:
        recipe = replace(recipe, steps=None)
    elif "epochs" in recipe.adapt and recipe.steps and "steps" not in given:
        longest = replace(recipe, steps=None, epochs=max(recipe.epochs, rows * recipe.context / _TOKENS_FOR_AN_EPOCH))
        recipe = replace(recipe, steps=max(1, min(recipe.steps, longest.total_steps(rows))))
    return replace(recipe, adapt=())


def revised_fields(chosen: Chosen) -> list[str]:
    """Those that a run of an earlier format takes from its checkpoint, since the user left them to the preset."""
    return [name for name, keywords in _REVISED.get(chosen.recipe.name, {}).items() if not keywords & chosen.given]


def widths_for(widths: tuple[int, ...], side: int) -> tuple[int, ...]:
    """As many blocks as bring the map down to 2 or 3 pixels. Those that are added come first, and are narrower."""
    blocks = max(1, (side - 1).bit_length() - 2)
    added = [max(min(16, widths[0]), widths[0] >> halvings) for halvings in range(blocks - len(widths), 0, -1)]
    return (*added, *widths[-blocks:])


def adapted(recipe: Recipe, rows: int, shape: tuple[int, ...], flips: bool, size: int | None = None) -> Recipe:
    """Fits the fields in `recipe.adapt` to a set. `size` is the side at which the model works, if it has its own."""
    _, height, width = shape
    if "widths" in recipe.adapt:
        recipe = replace(recipe, widths=widths_for(recipe.widths, min(height, width)))
    if "batch_size" in recipe.adapt:
        # Memory goes with the pixels in a batch. A multiple of 8 can be shared among devices.
        fits = recipe.batch_size * 32 * 32 // max(height * width, (size or 0) ** 2)
        most = min(max(SMALLEST_BATCH, rows // STEPS_PER_EPOCH), max(8, fits), max(1, rows // recipe.accumulate))
        if most < recipe.batch_size:
            recipe = with_batch_size(recipe, most // 8 * 8 or most)
    if "muon_lr" in recipe.adapt:
        recipe = replace(recipe, muon_lr=recipe.muon_lr * math.sqrt(recipe.accumulate))
    if "epochs" in recipe.adapt and recipe.steps is None and rows >= recipe.images_per_step:
        enough = math.ceil(FEWEST_STEPS / (rows // recipe.images_per_step))
        recipe = replace(recipe, epochs=enough) if recipe.total_steps(rows) < FEWEST_STEPS else recipe
    if "flip" in recipe.adapt:
        recipe = replace(recipe, flip=recipe.flip and flips)
    if "shift" in recipe.adapt:
        recipe = replace(recipe, shift=recipe.shift * min(height, width) // 32)
    return replace(recipe, adapt=())


def with_rates_for(net: "Trainable", recipe: Recipe, chosen: Chosen, side: int) -> Recipe:
    """Suits the rates that were not given to a net that has neither the preset's widths nor those for this side."""
    if not (chosen.preset and net.rate_factors(chosen.preset.widths)):
        return recipe
    factors = net.rate_factors(widths_for(chosen.preset.widths, side))
    rates: Any = {name: getattr(recipe, name) * by for name, by in factors.items() if name not in chosen.given}
    return replace(recipe, **rates)
