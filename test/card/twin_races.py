"""The stages that race the twins. Each contestant has a process of its own, which prints its rows a second:

python -m test.card.twin_races CONTESTANT NET BATCH SECONDS
"""

import contextlib
import json
import sys
import time

import numpy as np

from test import card
from test.speed import twins
from test.support.processes import run

# For each race: whether it has the large batch, our contestant, the other one, and the ratio that is aimed at.
RACES = {
    "auto": (False, "auto", "autocast", 2.0),
    "auto, large batch": (True, "auto", "autocast", 1.2),
    "float32": (False, "float32", "pytorch", 1.0),
    "float32, large batch": (True, "float32", "pytorch without TF32", 1.2),
}
CONVOLUTIONAL = "mnist", "resnet", "mobile", "unet", "audio"
SECONDS = 2


def _step(contestant, net, batch, stack):
    if contestant == "stock":
        import tinyfeed  # noqa: F401  (for GPU=1)
    elif contestant in ("auto", "float32"):
        from extra.nn import accelerate

        stack.enter_context(accelerate(contestant))
    else:
        import torch

        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = contestant != "pytorch without TF32"
        return twins.new_step("pytorch", net, batch, contestant == "autocast")
    return twins.new_step("tinygrad", net, batch)


def _has_fallen_back():
    fitness = sys.modules.get("extra.kernels.triton.fitness")
    return bool(fitness and fitness._given_up)


def timed(contestant, net, batch, seconds):
    """A net that only predicts gives its logits in place of a loss."""
    with contextlib.ExitStack() as stack:
        step = _step(contestant, net, batch, stack)
        first, *_ = (step() for _ in range(3))
        started, steps = time.perf_counter(), 0
        while not steps or time.perf_counter() - started < seconds:
            last = step()
            steps += 1
        speed = steps * batch / (time.perf_counter() - started)
    is_sound = last < first if isinstance(last, float) else np.isfinite(np.float32(last.tolist())).all()
    return {"rows_per_second": speed, "ok": bool(is_sound) and not _has_fallen_back()}


def _contestant(name, net, setting, is_large=False, env=None):
    batch = twins.LARGE[net] if is_large else twins.SHAPES[net][0]
    words = (f"small-{net}", 2 + is_large, 0) if setting.small else (net, batch, SECONDS)
    return json.loads(run(*card.python(), "-m", __name__, name, *words, env=env).stdout)


def _race(ours, theirs, target):
    found = {"ok": ours["ok"], "ours": ours["rows_per_second"], "target": target}
    if theirs:
        found |= {"theirs": theirs["rows_per_second"], "ratio": ours["rows_per_second"] / theirs["rows_per_second"]}
    return found


def beside_pytorch(net, setting):
    """A ratio under its target fails no stage. A net that does not learn does."""
    from test.card.races import pytorch_device

    found = {}
    for race, (is_large, ours, theirs, target) in RACES.items():
        peer = _contestant(theirs, net, setting, is_large) if pytorch_device(setting) else None
        found[race] = _race(_contestant(ours, net, setting, is_large), peer, target)
    return {"ok": all(race["ok"] for race in found.values()), "races": found}


def beside_stock(net, setting):
    """The portable kernels in float32."""
    ours = _contestant("float32", net, setting, env={"TINYFEED_KERNELS": "portable"})
    return _race(ours, _contestant("stock", net, setting), 3 if net in CONVOLUTIONAL else 1.5)


if __name__ == "__main__":
    contestant, net, batch, seconds = sys.argv[1:]
    print(json.dumps(timed(contestant, net, int(batch), float(seconds))))
