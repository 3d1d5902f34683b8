"""Where a step of the 94 net spends its time on the CPU, against the cores' peak. Prints a Markdown table."""

import ctypes
import itertools
import math
import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from datasets import load
from extra.kernels import sources
from extra.kernels.convolution import winograd
from extra.runtime import program
from extra.system.limits import usable_cores
from test.speed import contestants
from test.speed.harness import parser, run_parts, seconds

STEPS, TURNS = 15, 30_000_000
# Twelve independent chains of multiply-adds keep the units full.
PEAK = """
WIDE void peak(float *flops, long turns) {
  vec sum[12], factor = splat(*flops);
  UNROLLED(i, 12) sum[i] = splat(i);
  PLAIN_LOOP for (long n = 0; n < turns; n++) UNROLLED(i, 12) sum[i] = sum[i] * factor + factor;
  UNROLLED(i, 11) sum[11] += sum[i];
  UNROLLED(i, LANES) flops[1] += sum[11][i];
  *flops = 2.f * 12 * LANES * turns;
}
"""


def peak_meter():
    """A function that measures the GFLOP/s of all cores together."""
    function = program.load_function("peak", (sources.FOLDER / "vector.h").read_text() + PEAK)

    def measure():
        counts = [(ctypes.c_float * 2)(0.5) for _ in range(usable_cores())]
        with ThreadPoolExecutor(len(counts)) as pool:
            taken = seconds(lambda: list(pool.map(lambda count: function(count, ctypes.c_long(TURNS)), counts)))
        return sum(count[0] for count in counts) / taken / 1e9

    return measure


def time_kernels():
    """Returns a list to which each replayed kernel adds its name and seconds, and the convolutions' settings."""
    log, plans, build, plan = [], [], program._Replay.__init__, winograd.plan

    def timed(name, function):
        return lambda *arguments: log.append((name, seconds(lambda: function(*arguments))))

    def build_timed(self, *arguments, **options):
        build(self, *arguments, **options)
        names = [call[1].arg.name for call in self.calls]
        self._launches = [(timed(name, f), given) for name, (f, given) in zip(names, self._launches, strict=True)]

    program._Replay.__init__ = build_timed
    winograd.plan = lambda *a, **k: plans.append(plan(*a, **k)) or plans[-1]
    return log, plans


def table(flags):
    peak, (log, plans), steps, peaks = peak_meter(), time_kernels(), [], []
    _, work, _ = contestants.ours("94", "train", load(flags.cifar), "float32")
    for _ in range(STEPS + 2):
        log.clear()
        started = time.perf_counter()
        work()
        steps.append([*log, ("Python", time.perf_counter() - started - sum(taken for _, taken in log))])
        peaks.append(peak())
    times = [(same[0][0], statistics.median(t for _, t in same)) for same in zip(*steps[2:], strict=True)]
    top, total = statistics.median(peaks), sum(taken for _, taken in times)
    print(f"Peak {top:.0f} GFLOP/s; a step {1000 * total:.0f} ms\n")
    print("| Layer | Forward, ms | Of peak | Backward, ms | Of peak | As direct GFLOP/s |\n" + "|---" * 6 + "|")
    forward, backward = ([t for name, t in times if name == kind] for kind in ("winograd", "winograd_grad"))
    for s, there, back in zip(filter(None, plans), forward, reversed(backward), strict=True):
        w = s.window
        points = math.prod(math.ceil(a.outputs / s.m) * (s.m + 2) - (a.outputs % s.m > 0) for a in (w.y, w.x))
        done, direct = (2e-9 * n * w.images * w.channels * s.filters for n in (points, 9 * w.y.outputs * w.x.outputs))
        name = f"3x3, {w.channels} to {s.filters}, {w.y.inputs} x {w.x.inputs}{', pool' * s.pool}"
        cells = f"{1000 * there:.1f} | {done / there / top:.0%} | {1000 * back:.1f} | {2 * done / back / top:.0%}"
        print(f"| {name} | {cells} | {3 * direct / (there + back):.0f} |")
    kinds = {"matmul": "Muon's and the head's products", "conv": "the whitening convolution", "pointwise": "arithmetic"}
    kinds |= dict.fromkeys(("moments", "normalize", "normalize_grad"), "BatchNorm with GELU")
    kinds |= {"max_pool": "pools on their own", "Python": "Python and loading"}
    rest = Counter()
    for name, taken in itertools.filterfalse(lambda pair: pair[0].startswith("winograd"), times):
        rest[kinds.get(name, "tinygrad's own kernels")] += taken
    print("\nThe rest, in ms:", "; ".join(f"{name} {1000 * taken:.1f}" for name, taken in rest.most_common()))


if __name__ == "__main__":
    run_parts(parser(__doc__, "cifar"), table)
