"""Runs one stage, and prints one line of JSON: python -m test.card.stages NAME SCRATCH DATA [small]."""

import json
import pkgutil
import sys
from pathlib import Path

from extra.kernels import choice
from extra.kernels.triton import fitness
from extra.runtime import backend, selftest
from test.card import Setting, twin_races

STAGES = {
    "backend": "stages.open_backend",
    **{name: f"values.{name}" for name in ("values", "sanitizer", "cases", "resume")},
    **{name: f"timing.{name}" for name in ("profile", "convolutions")},
    "94": "races.preset_94",
    **{name: f"races.{name}" for name in ("eager", "compiled", "gpt")},
    "gpt-command": "races.gpt_command",
}
OF_TWINS = {"twin": twin_races.beside_pytorch, "portable": twin_races.beside_stock}  # as in "twin:resnet"


def open_backend(_):
    device = backend.default_device()
    found = {"backend": device, "hardware": backend.describe(device), "renderer": selftest.renderer(device)}
    return {"ok": True, **found, "kernels": choice.backend_for(device).name}


def run(name, setting):
    """A stage fails if it was to run on the Triton kernels, and fell back on others."""
    kind, _, net = name.partition(":")
    found = OF_TWINS[kind](net, setting) if net else pkgutil.resolve_name(f"test.card.{STAGES[name]}")(setting)
    device = backend.default_device()
    if choice.asked_for() == "triton" and not backend.is_cpu(device) and (obstacle := fitness.obstacle(device)):
        return found | {"ok": False, "error": f"The Triton kernels did not run, since {obstacle}"}
    return found


if __name__ == "__main__":
    name, scratch, data, *small = sys.argv[1:]
    print(json.dumps(run(name, Setting(Path(scratch), data, bool(small)))))
