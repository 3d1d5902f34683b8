"""Fits a recipe to a set's size, shape and kind. Only the fields in `Recipe.adapt` change."""

import math
from dataclasses import replace

from extra.trainer.inputs import Inputs
from extra.trainer.recipe import Recipe, with_batch_size

FEWEST_STEPS = 150  # in a run
STEPS_PER_EPOCH = 25  # a small set gets a smaller batch rather than fewer than these
SMALLEST_BATCH = 32  # below this BatchNorm's statistics are too noisy


def _widths(widths: tuple[int, ...], side: int) -> tuple[int, ...]:
    """As many blocks as bring the map down to 2 or 3 pixels. Those that are added come first, and are narrower."""
    blocks = max(1, (side - 1).bit_length() - 2)
    added = [max(min(16, widths[0]), widths[0] >> halvings) for halvings in range(blocks - len(widths), 0, -1)]
    return (*added, *widths[-blocks:])


def adapted(recipe: Recipe, inputs: Inputs, size: int | None = None) -> Recipe:
    """`size` is the side at which the model works, if it has one of its own."""
    rows, (_, height, width) = len(inputs.train), inputs.preparation.shape
    if "widths" in recipe.adapt:
        recipe = replace(recipe, widths=_widths(recipe.widths, min(height, width)))
    if "batch_size" in recipe.adapt:
        # Memory goes with the pixels in a batch. A multiple of 8 can be shared among devices.
        fits = recipe.batch_size * 32 * 32 // max(height * width, (size or 0) ** 2)
        most = min(max(SMALLEST_BATCH, rows // STEPS_PER_EPOCH), max(8, fits), rows)
        if most < recipe.batch_size:
            recipe = with_batch_size(recipe, most // 8 * 8 or most)
    if "epochs" in recipe.adapt and recipe.steps is None and rows >= recipe.batch_size:
        enough = math.ceil(FEWEST_STEPS / (rows // recipe.batch_size))
        recipe = replace(recipe, epochs=enough) if recipe.total_steps(rows) < FEWEST_STEPS else recipe
    if "flip" in recipe.adapt:
        recipe = replace(recipe, flip=recipe.flip and inputs.mirror)
    if "shift" in recipe.adapt:
        recipe = replace(recipe, shift=recipe.shift * min(height, width) // 32)
    return replace(recipe, adapt=())
