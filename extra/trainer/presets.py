"""The named recipes. A released one never changes, so that its checkpoints resume."""

from dataclasses import replace

from extra.errors import UsageError
from extra.trainer.recipe import ADAPTABLE, Recipe

_FULL = Recipe(name="94", half=True, adapt=ADAPTABLE)  # CIFAR-10 itself changes none of the adaptable fields
PRESETS = {
    # A third of the arithmetic for each image, in smaller batches, so that half the epochs are still enough steps.
    "quick": replace(
        _FULL, name="quick", widths=(48, 96, 128), epochs=4, batch_size=500, muon_lr=0.12, whiten_share=1 / 8
    ),
    "94": _FULL,
    # A CPU pays for arithmetic alone, so this takes many small steps, and two thirds of them on shrunken images.
    "94-cpu": replace(
        _FULL, name="94-cpu", epochs=10, batch_size=500, muon_lr=0.18, whiten_share=0.3, scales=(0.625, 0.75, 1)
    ),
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


def preset(name: str, presets: dict[str, Recipe] = PRESETS) -> Recipe:
    if name not in presets:
        raise UsageError(f"There is no preset {name!r}. Choose {' or '.join(presets)}.")
    return presets[name]
