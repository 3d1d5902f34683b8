"""The named recipes, and how one adapts to a set and to a net."""

import math
from collections.abc import Mapping
from dataclasses import replace

from extra.errors import UsageError
from extra.trainer.recipe import ADAPTABLE, Recipe, as_presets, with_batch_size, with_chosen

DEFAULT_MODEL = "facebook/dinov2-small"  # of `finetune` and `audit`
FEWEST_STEPS = 150  # in a run
STEPS_PER_EPOCH = 25  # a small set gets a smaller batch rather than fewer than these
SMALLEST_BATCH = 32  # below this BatchNorm's statistics are too noisy

_FULL = Recipe(name="94", half=True, adapt=ADAPTABLE)  # CIFAR-10 itself changes none of the adaptable fields
_CIFAR = {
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
PRESETS = as_presets("cifar", _CIFAR)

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
_MORE_DIGITS = replace(_DIGITS, name="full", widths=(32, 64, 128), epochs=6, batch_size=500, muon_lr=0.12, tta=True)
MNIST_PRESETS = as_presets("mnist", {"quick": _DIGITS, "full": _MORE_DIGITS})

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
_BY_FAMILY = {
    "resnet": replace(_TUNING, adam_lr=4e-3, body_share=0.5),
    "vit": replace(_TUNING, body_share=0.005),
    "airbench backbone": replace(_TUNING, body_share=0.5, crop_scale=1, shift=2, adapt=("flip", "shift")),
}
FINETUNING = as_presets("finetuning", _BY_FAMILY)
# A body that a run has trained on such pictures needs half as long, and a convolutional one half the rate too.
_SHORTER = {
    family: replace(recipe, epochs=recipe.epochs / 2, adam_lr=recipe.adam_lr / (1 if family == "vit" else 2))
    for family, recipe in _BY_FAMILY.items()
}
CONTINUING = as_presets("continuing", _SHORTER)

# These were chosen on the last tenth of tiny Shakespeare's training text. At a like cost:
# - For `quick`, more steps of two blocks beat fewer of three or four.
# - For `full`, a wider net, more dropout or decay, and dropout of the embedding all lose.
# Of a preset for text, `epochs` is the most that a short text is read. More would overfit it.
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
_LARGER_GPT = replace(
    _GPT,
    name="full",
    widths=(128,) * 4,
    context=256,
    steps=2000,
    muon_lr=0.02,
    epochs=5,
    dropout=0.05,
    weight_decay=0.2,
)
GPT_PRESETS = as_presets("gpt", {"quick": _GPT, "full": _LARGER_GPT})


def preset(name: str, presets: Mapping[str, Recipe] = PRESETS) -> Recipe:
    if name not in presets:
        raise UsageError(f"There is no preset {name!r}. Choose {' or '.join(presets)}.")
    return presets[name]


def adapted_to_text(recipe: Recipe, rows: int) -> Recipe:
    """Fits the batch and the length to a text of few windows. A power of two can be shared among ranks."""
    if "batch_size" in recipe.adapt and "batch_size" not in recipe.given:
        most = max(1, rows // (STEPS_PER_EPOCH * recipe.accumulate))
        recipe = with_chosen(recipe, batch_size=min(recipe.batch_size, 1 << most.bit_length() - 1))
    if "epochs" in recipe.adapt and recipe.steps and "steps" not in recipe.given:
        epochs = max(recipe.epochs, rows * recipe.context / _TOKENS_FOR_AN_EPOCH)
        longest = replace(recipe, steps=None, epochs=epochs).total_steps(rows)
        recipe = with_chosen(recipe, steps=max(1, min(recipe.steps, longest)))
    return with_chosen(recipe, adapt=())


def widths_for(widths: tuple[int, ...], side: int) -> tuple[int, ...]:
    """As many blocks as bring the map down to 2 or 3 pixels. Those that are added come first, and are narrower."""
    blocks = max(1, (side - 1).bit_length() - 2)
    added = [max(min(16, widths[0]), widths[0] >> halvings) for halvings in range(blocks - len(widths), 0, -1)]
    return (*added, *widths[-blocks:])


def adapted_to_images(recipe: Recipe, rows: int, shape: tuple[int, ...], size: int | None = None) -> Recipe:
    """Fits the batch, the length and the shift to a set. `size` is the side at which the model works, if it has one."""
    _, height, width = shape
    if "batch_size" in recipe.adapt:
        # Memory goes with the pixels in a batch. A multiple of 8 can be shared among devices.
        fits = recipe.batch_size * 32 * 32 // max(height * width, (size or 0) ** 2)
        most = min(max(SMALLEST_BATCH, rows // STEPS_PER_EPOCH), max(8, fits), max(1, rows // recipe.accumulate))
        if most < recipe.batch_size:
            recipe = with_batch_size(recipe, most // 8 * 8 or most)
    if "muon_lr" in recipe.adapt:
        recipe = with_chosen(recipe, muon_lr=recipe.muon_lr * math.sqrt(recipe.accumulate))
    steps_per_epoch = rows // recipe.images_per_step
    is_short = recipe.steps is None and recipe.total_steps(rows) < FEWEST_STEPS
    if "epochs" in recipe.adapt and is_short and steps_per_epoch:
        recipe = with_chosen(recipe, epochs=math.ceil(FEWEST_STEPS / steps_per_epoch))
    if "shift" in recipe.adapt:
        recipe = with_chosen(recipe, shift=recipe.shift * min(height, width) // 32)
    return with_chosen(recipe, adapt=())
