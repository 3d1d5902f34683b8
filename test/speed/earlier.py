"""The import, a warm load and an epoch of CIFAR-10, beside an earlier version. The two take turns."""

import os
import statistics
import subprocess
import sys
from functools import partial

from test.speed.harness import parser, run_parts, verdict
from test.support.processes import ROOT

WORKER = """
import sys, time
checkout, archive, folder, mnist = sys.argv[1:]
sys.path.insert(0, checkout)
def epoch(loader):
    for x, y in loader:
        x.realize(y)
for line in sys.stdin:
    started = time.perf_counter()
    exec(line)
    print(1000 * (time.perf_counter() - started), flush=True)
"""
SETUP = (
    "import datasets; from datasets import batches, load, loaders; assert datasets.__file__.startswith(checkout)",
    "raw = batches(load(archive).train, 500, shuffle=True); load(folder); load(mnist)",
    "scaled = loaders(archive, batch_size=500, val_size=0, normalize=True).train; epoch(raw); epoch(scaled)",
)
WORK = {  # with its number of turns
    "a warm load of the archive": ("load(archive)", 30),
    "a warm load of the folder": ("load(folder)", 2),
    "a warm fetch_mnist": ("datasets.fetch_mnist(source=mnist)", 10),
    "an epoch of uint8": ("epoch(raw)", 14),
    "an epoch of float32": ("epoch(scaled)", 14),
}


def start(checkout, flags):
    env = os.environ | {"TINYFEED_CACHE": flags.scratch}
    command = [sys.executable, "-c", WORKER, checkout, flags.archive, flags.folder, flags.mnist]
    return subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)


def milliseconds(process, code):
    print(code, file=process.stdin)
    return float(process.stdout.readline())


def in_turns(turns, ours, theirs):
    """Whichever goes first is a little slower, so they swap."""
    return [(ours(), theirs()) if turn % 2 else (theirs(), ours())[::-1] for turn in range(turns)]


def beside(flags):
    def importing(checkout):
        with start(checkout, flags) as process:
            return milliseconds(process, "import datasets")

    pairs = {what: [] for what in WORK}
    for _ in range(flags.rounds):  # since one process may be a few percent slower than the next for all its life
        with start(ROOT, flags) as ours, start(flags.checkout, flags) as theirs:
            for code in SETUP:
                milliseconds(ours, code), milliseconds(theirs, code)
            for what, (code, turns) in WORK.items():
                pairs[what] += in_turns(turns, partial(milliseconds, ours, code), partial(milliseconds, theirs, code))
    pairs["import datasets"] = in_turns(30, partial(importing, ROOT), partial(importing, flags.checkout))
    for what, times in pairs.items():
        now, before = map(statistics.median, zip(*times, strict=True))
        ratio = statistics.median(ours / theirs for ours, theirs in times)
        verdict(f"{what}: {now:.4g} ms, and {before:.4g} ms before; median ratio", ratio, 1, at_most=True)


if __name__ == "__main__":
    options = parser(__doc__, "mnist")
    options.add_argument("--checkout", required=True, help="the absolute path of a checkout of the earlier version")
    options.add_argument("--archive", required=True, help="the path of cifar-10-python.tar.gz")
    options.add_argument("--folder", required=True, help="CIFAR-10 as SPLIT/CLASS/picture")
    options.add_argument("--rounds", type=int, default=8, help="pairs of processes")
    run_parts(options, beside)
