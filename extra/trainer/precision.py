"""Chooses the precision in which a run takes its products."""

from extra.nets.contract import Model, contract
from extra.runtime import backend, internals
from extra.system.options import option
from extra.system.progress import note
from extra.trainer.recipe import Recipe


def choose_precision(recipe: Recipe, model: Model, device: str, earlier: str | None = None) -> str:
    """Under "auto", a resumed run goes on in the precision that it had `earlier`, where this device has that."""
    wanted = recipe.precision
    if wanted == "auto":
        wanted = earlier or ("half" if recipe.half else "float32")
    obstacle = None
    if wanted == "half":
        if backend.is_cpu(device) or not internals.has_half(device):
            obstacle = f"half precision is for GPUs that have it, and this is {device}"
        elif not contract(model).takes_half:
            obstacle = "this model takes only float32 images"
    if obstacle and recipe.precision != "auto":
        note(f"{option('precision', wanted)} has no effect: {obstacle}.")
    return "float32" if obstacle else wanted
