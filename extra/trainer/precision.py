"""The precision in which a run multiplies."""

from extra.graph.backends import AUTO_TRIES
from extra.kernels.choice import backend_for
from extra.nets.backbone import Backbone
from extra.nets.contract import Model, contract
from extra.runtime import internals
from extra.system.options import option
from extra.system.progress import note
from extra.system.world import world
from extra.trainer.recipe import Recipe


def _obstacle(precision: str, device: str, devices: int) -> str | None:
    if precision == "float32":
        return None
    kernels = backend_for(device if devices == 1 else (device,) * devices)
    if devices > 1 and not kernels.takes_shards:
        return "sharded Tensors stay on tinygrad's own kernels"
    if precision not in kernels.precisions:
        return f"{device} runs on our {kernels.name} kernels, which have no {precision}"
    return kernels.precisions[precision].obstacle(device)


def _agreed_to_pay(precision: str, device: str) -> bool:
    """The ranks may have unlike processors."""
    found = backend_for(device).precisions.get(precision)
    return all(world().gather(found is not None and found.pays(device)))


def choose_precision(recipe: Recipe, model: Model, device: str, saved: str | None = None, devices: int = 1) -> str:
    """Under "auto", a resumed run keeps its `saved` precision, where this device has that."""
    wanted = recipe.precision
    offered = backend_for(device).precisions
    if wanted == "auto" and saved:
        wanted = saved
    elif wanted == "auto" and "half" in offered and recipe.half and contract(model).takes_half:
        wanted = "half"
    elif wanted == "auto":
        wanted = next((name for name in AUTO_TRIES if _agreed_to_pay(name, device)), "float32")
    if obstacle := next(filter(None, world().gather(_obstacle(wanted, device, devices))), None):
        if recipe.precision != "auto":
            note(f"{option('precision', wanted)} has no effect: {obstacle}.")
        elif wanted == "half" and "half" in offered and internals.has_half(device):
            note(f"This run is in float32 and not in half precision: {obstacle}.")
        return "float32"
    if wanted in offered and offered[wanted].is_slower():
        note(f"This CPU is slower in {wanted} than with {option('precision', 'float32')}.")
    return wanted


def frozen_precision(recipe: Recipe, net: Backbone, device: str) -> str:
    """For a pass that only takes features. Where bfloat16 does not pay, "auto" may still round to integers."""
    chosen = choose_precision(recipe, net, device)
    may_round = (recipe.precision, chosen) == ("auto", "float32") and net.has_wide_layers
    return "int16" if may_round and _agreed_to_pay("int16", device) else chosen
