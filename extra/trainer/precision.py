"""Chooses the precision in which a run takes its products."""

from extra.kernels.precision import bfloat16_gain, bfloat16_pays
from extra.nets.contract import Model, contract
from extra.runtime import backend, internals
from extra.system.options import option
from extra.system.progress import note
from extra.system.world import world
from extra.trainer.recipe import Recipe


def _obstacle(precision: str, model: Model, device: str, devices: int) -> str | None:
    if precision == "bfloat16" and not backend.is_cpu(device):
        return f"bfloat16 is for our CPU kernels, and this is {device}"
    if precision == "bfloat16" and devices > 1:
        return "sharded Tensors stay on tinygrad's own kernels"
    if precision == "half" and not contract(model).takes_half:
        return "this model takes only float32 images"
    return backend.why_no_half(device) if precision == "half" else None


def choose_precision(recipe: Recipe, model: Model, device: str, earlier: str | None = None, devices: int = 1) -> str:
    """Under "auto", a resumed run goes on in the precision that it had `earlier`, where this device has that."""
    wanted, on_cpu = recipe.precision, backend.is_cpu(device)
    if wanted == "auto" and earlier:
        wanted = earlier
    elif wanted == "auto" and on_cpu:
        wanted = "bfloat16" if all(world().gather(bfloat16_pays())) else "float32"
    elif wanted == "auto":
        wanted = "half" if recipe.half else "float32"
    if obstacle := next(filter(None, world().gather(_obstacle(wanted, model, device, devices))), None):
        if recipe.precision != "auto":
            note(f"{option('precision', wanted)} has no effect: {obstacle}.")
        elif wanted == "half" and not on_cpu and contract(model).takes_half and internals.has_half(device):
            note(f"This run is in float32 and not in half precision: {obstacle}.")
        return "float32"
    if wanted == "bfloat16" and bfloat16_gain() < 1:
        note(f"This CPU is slower in bfloat16 than with {option('precision', 'float32')}.")
    return wanted
