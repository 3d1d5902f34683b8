"""Plain tinygrad nets under `tinyfeed run`, beside their twins in PyTorch: speed, the first three steps, and memory."""

import contextlib
import os
import subprocess
import sys
import time

from test.processes import CLI, ROOT
from test.speed.harness import KEEP_MEMORY, alternate, parser, say_machine, verdict
from test.speed.throughput import HELD_TO_AVX2

TARGETS = {"mnist": 1.3, "resnet": 2.0, "vit": 1.2, "mobile": 1.5, "vit-s": 1.2}
TWINS = ROOT / "test/speed/twins.py"


@contextlib.contextmanager
def twin(side, net, env, found):
    """Gives a function that has it work for a while. `found` gets the seconds to its third step, and its peak bytes."""
    command, started = [sys.executable, *[CLI, "run"] * (side == "tinygrad"), TWINS, side, net], time.perf_counter()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, env=os.environ | env, **pipes) as process:
        assert process.stdout.readline() == "ready\n"
        found["start"] = time.perf_counter() - started
        yield lambda: print("go", file=process.stdin) or float(process.stdout.readline())
        print("stop", file=process.stdin)
        found["memory"] = os.wait4(process.pid, 0)[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def race(net, rounds, avx2):
    ours, theirs, lean = {}, {}, {}
    env = ({"DEV": "CPU:CLANG:x86_64,haswell"}, HELD_TO_AVX2) if avx2 else ({}, {})
    # The first start fills the caches. PyTorch needs the least memory with the usual allocator.
    for side, variables in zip(("tinygrad", "pytorch"), env, strict=True):
        with twin(side, net, variables, lean):
            pass
    with twin("tinygrad", net, env[0], ours) as first, twin("pytorch", net, env[1] | KEEP_MEMORY, theirs) as second:
        rates = alternate(rounds, ours=first, theirs=second)
    for what, unit, mine, other, target in (
        ("images/s", 1, rates["ours"], rates["theirs"], TARGETS[net]),
        ("s to the third step", 1, ours["start"], min(theirs["start"], lean["start"]), 3),
        ("MB at the peak", 1e6, ours["memory"], lean["memory"], 1),
    ):
        told = f"{net}: ours {mine / unit:,.1f} and PyTorch {other / unit:,.1f} {what}; ratio"
        verdict(told, mine / other, target, at_most=what != "images/s")


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--rounds", type=int, default=5)
    options.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    flags = options.parse_args()
    say_machine()
    for name in flags.parts or TARGETS:
        race(name, flags.rounds, flags.avx2)
