"""Plain tinygrad nets under `tinyfeed run`, beside their twins in PyTorch: speed, the first three steps, and memory.

With --checkout they run beside that version of tinyfeed instead: speed, and the first three steps with cold caches."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from extra.kernels.cpu.backend import CPU
from test.speed.earlier import in_turns
from test.speed.harness import KEEP_MEMORY, parser, say_machine, verdict
from test.speed.throughput import HELD_TO_AVX2
from test.support.processes import ROOT

TARGETS = {"mnist": 1.3, "resnet": 2.0, "vit": 1.2, "mobile": 1.5, "vit-s": 1.2}
TARGETS |= {"gpt": 1.5, "llama": 1.5, "unet": 1.5, "audio": 1.5, "lstm": 1.2}
OVER_AUTOCAST = 1.2
TWINS = ROOT / "test/speed/twins.py"


def ours(net, *options, root=ROOT):
    return Path(root, "examples/cli.py"), "run", *options, TWINS, "tinygrad", net


@contextlib.contextmanager
def twin(words, env, found):
    """Gives a function that has it work for a while. `found` gets the seconds to its third step, and its peak bytes."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *words], env=os.environ | env, **pipes) as process:
        assert process.stdout.readline() == "ready\n"
        found["start"] = time.perf_counter() - started
        yield lambda: print("go", file=process.stdin) or float(process.stdout.readline())
        print("stop", file=process.stdin)
        found["memory"] = os.wait4(process.pid, 0)[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def started(words, env):
    with twin(words, env, found := {}):
        return found


def speeds(net, other, rounds, first, second, target):
    """The ratio is the median of each round's, since the machine's speed may drift between rounds."""
    pairs = in_turns(rounds, first, second)
    mine, theirs = map(statistics.median, zip(*pairs, strict=True))
    ratio = statistics.median(a / b for a, b in pairs)
    verdict(f"{net}: ours {mine:,.1f} and {other} {theirs:,.1f} rows/s; ratio", ratio, target)


def race(net, flags):
    commands = ours(net, "--precision", flags.precision), (TWINS, "pytorch", net, *["autocast"] * flags.lower)
    env = ({"DEV": "CPU:CLANG:x86_64,haswell"}, HELD_TO_AVX2) if flags.avx2 else ({}, {})
    # The first start fills the caches. PyTorch needs the least memory with the usual allocator.
    (_, lean), mine, theirs = map(started, commands, env), {}, {}
    with twin(commands[0], env[0], mine) as first, twin(commands[1], env[1] | KEEP_MEMORY, theirs) as second:
        speeds(net, "PyTorch", flags.rounds, first, second, OVER_AUTOCAST if flags.lower else TARGETS[net])
    for what, unit, own, other, target in (
        ("s to the third step", 1, mine["start"], min(theirs["start"], lean["start"]), 3),
        ("MB at the peak", 1e6, mine["memory"], lean["memory"], 1),
    ):
        verdict(
            f"{net}: ours {own / unit:,.1f} and PyTorch {other / unit:,.1f} {what}; ratio", own / other, target, True
        )


def beside_earlier(net, flags):
    now, before = {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        cold = [{"XDG_CACHE_HOME": os.path.join(scratch, name)} for name in ("now", "before")]
        with twin(ours(net), cold[0], now) as first, twin(ours(net, root=flags.checkout), cold[1], before) as second:
            speeds(net, "before", flags.rounds, first, second, 1)
    told = f"{net}: {now['start']:.1f} s to the third step with cold caches, and {before['start']:.1f} s before; ratio"
    verdict(told, now["start"] / before["start"], 0.5, at_most=True)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--rounds", type=int, default=7)
    options.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    options.add_argument("--precision", default="float32", choices=("auto", "float32", "bfloat16"))
    options.add_argument("--checkout", help="the path of a checkout of an earlier version")
    flags = options.parse_args()
    flags.lower = CPU.precision(flags.precision, "CPU") == "bfloat16"
    say_machine()
    if flags.precision == "auto" and not flags.lower:
        print("bfloat16 does not pay on this CPU, so both sides stay in float32.")
    for name in flags.parts or TARGETS:
        (beside_earlier if flags.checkout else race)(name, flags)
