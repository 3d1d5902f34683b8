"""What a step does to a raw batch before the model sees it, and the loss that it takes afterwards."""

import numpy as np
from tinygrad import Tensor, dtypes

from extra import augment
from extra.errors import UsageError
from extra.runtime.randomness import RandomStream
from extra.trainer.hooks import Augment, Hooks, Loss
from extra.trainer.inputs import Inputs
from extra.trainer.preparation import for_device
from extra.trainer.recipe import Recipe


def _users(function: Augment, x: Tensor, draws: augment.Draws) -> Tensor:
    found = function(x, draws)
    if not isinstance(found, Tensor) or found.ndim != 4 or found.shape[0] != x.shape[0]:
        raise UsageError(
            f"`augment` gives {getattr(found, 'shape', type(found).__name__)} for a batch of {x.shape}. "
            "Have it return the batch as one NCHW Tensor."
        )
    return found


def check_augment(function: Augment, inputs: Inputs) -> None:
    """An augmentation that normalises would have its images normalised twice, and would train badly in silence."""
    images = for_device(inputs.train.images(np.arange(min(8, len(inputs.train)))))
    with RandomStream(0).in_use():
        draws = augment.Draws(Tensor(np.arange(len(images), dtype=np.int32)), Tensor([0], dtype=dtypes.int32))
        found = _users(function, Tensor(images), draws).numpy()
    if images.dtype == np.uint8 and found.dtype.kind == "f" and 0 < found.std() < images.std() / 20:
        raise UsageError(
            f"`augment` gives values from {found.min():.3g} to {found.max():.3g} for pixels of 0..255. `fit` "
            "normalises afterwards, so keep their scale, and give any other statistics as `mean` and `std`."
        )


def training_batch(
    x: Tensor, y: Tensor, draws: augment.Draws, epoch: Tensor, recipe: Recipe, inputs: Inputs, hooks: Hooks
) -> tuple[Tensor, Tensor]:
    """Augmented and normalised images, and their targets: the labels, or each class's share where images are mixed."""
    if hooks.augment:
        return inputs.preparation.normalize(_users(hooks.augment, x, draws)), y
    if recipe.crop_scale < 1:
        x = augment.random_resized_crop(x, draws, recipe.crop_scale)
    if recipe.flip:
        x = augment.alternating_flip(x, draws, epoch)
    if recipe.shift:
        x = augment.random_shift(x, draws, recipe.shift)
    if recipe.color_jitter:
        x = augment.color_jitter(x, draws, *[recipe.color_jitter] * 3)
    x = inputs.preparation.normalize(x)
    if recipe.cutout:
        x = augment.cutout(x, draws, recipe.cutout)
    for wanted, mix in ((recipe.cutmix, augment.cutmix), (recipe.mixup, augment.mixup)):
        if wanted and not hooks.loss:
            x, y = mix(x, y, draws, len(inputs.classes))
    return x, y


def summed_loss(logits: Tensor, targets: Tensor, smoothing: float, own: Loss | None) -> Tensor:
    if own:
        found = own(logits, targets)
        if not isinstance(found, Tensor) or found.numel() != 1:
            raise UsageError(
                f"`loss` gives {getattr(found, 'shape', type(found).__name__)} for logits of {logits.shape}. "
                "Have it return the batch's mean, as a Tensor of one number."
            )
        return found.float().reshape(()) * int(logits.shape[0])
    if targets.ndim == 2:
        return logits.cross_entropy(targets, reduction="sum", label_smoothing=smoothing)
    return logits.sparse_categorical_crossentropy(targets, label_smoothing=smoothing, reduction="sum")
