"""Checks that a run can start, and says what it will do."""

import os

from extra.errors import UsageError
from extra.nets.contract import Model, contract
from extra.runtime import backend, selftest
from extra.runtime.nvidia import REMEDY
from extra.system.limits import fast_cores
from extra.system.options import option
from extra.system.progress import note
from extra.trainer.inputs import Inputs
from extra.trainer.recipe import Recipe


def check_batch(recipe: Recipe, inputs: Inputs, parts: int) -> None:
    if recipe.batch_size > len(inputs.train):
        raise UsageError(
            f"A batch of {recipe.batch_size} is larger than the {len(inputs.train)} training images of {inputs.name}. "
            f"Give a smaller {option('batch_size')}."
        )
    if recipe.batch_size % parts:
        raise UsageError(
            f"{parts} ranks or devices cannot share a batch of {recipe.batch_size}. Give a multiple of {parts}, "
            f"such as {option('batch_size', max(1, recipe.batch_size // parts) * parts)}."
        )


def announce(data: str, what: str) -> None:
    """Prints a command's first line. `what` names the preset or the model."""
    device = backend.default_device()
    how = f"{fast_cores()} threads" if backend.is_cpu(device) else f"{selftest.renderer(device)} renderer"
    note(f"data {data}, {what}, backend {device}, device {backend.describe(device)}, {how}")
    if selftest.renderer(device) == "PTX" and "PTX" not in os.environ.get("DEV", ""):
        note(f"NVIDIA's compiler was not found, so tinygrad writes PTX itself, which is not tested here. {REMEDY}")


def describe_data(inputs: Inputs) -> str:
    shape = " x ".join(map(str, inputs.preparation.shape))
    return f"{len(inputs.train):,} images of {shape} in {len(inputs.classes)} classes"


def say_plan(inputs: Inputs, recipe: Recipe, model: Model, own_augment: bool, devices: int, ranks: int) -> None:
    steps = recipe.total_steps(len(inputs.train))
    augmentation = f"shift {recipe.shift}; flips {'on' if recipe.flip else 'off'}"
    note(
        f"{describe_data(inputs)}; {contract(model).describe()}; batch {recipe.batch_size}; {steps} steps "
        f"({steps / (len(inputs.train) // recipe.batch_size):.3g} epochs); "
        + ("your augmentation" if own_augment else augmentation)
        + "; classes balanced" * bool(recipe.balance)
        + f"; {devices} devices" * (devices > 1)
        + f"; {ranks} ranks" * (ranks > 1)
    )
    held = f"{len(inputs.val or ()):,} images, a tenth of each class"
    if inputs.scored_on == "hold-out":
        note(f"There is no test split, so a hold-out is scored: {held}.")
    elif inputs.scored_on == "val":
        note("There is no test split, so the model is scored on val.")
    elif inputs.held_out:
        note(f"{option('patience')} needs a validation split, so one is held out of train: {held}.")
