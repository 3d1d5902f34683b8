"""Where a step of the 94 net spends its time on the CPU, against the cores' peak. Prints a Markdown table."""

import ctypes
import itertools
import re
import statistics
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from datasets import load
from extra.kernels.cpu import program, sources
from extra.kernels.cpu.convolution import winograd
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


def transforms_work(s):
    """GFLOP, if each transform were two plain products with its matrix. The kernels skip its zeros and its signs."""
    side, channels = s.m + 2, s.window.channels
    of_input, of_output, of_filter = (2 * side * n * (side + n) for n in (side, s.m, 3))
    return 1e-9 * (
        s.tiles * (3 * channels * of_input + 2 * s.filters * of_output) + 3 * channels * s.filters * of_filter
    )


def without_products(name, source):
    """A Winograd kernel that only transforms."""
    source, found = re.subn(r"(INLINE void multiply_panel\(.*\{)", r'\1 __asm__ volatile(""); return;', source)
    assert found == 1
    return program.load_function(name, source)


class Timer:
    """Each replayed kernel adds its name and seconds to `log`. Under `apart`, only Winograd's transforms are timed."""

    def __init__(self):
        self.log, self.plans, self.apart = [], [], False
        build, plan = program._Replay.__init__, winograd.plan

        def build_timed(replay, *arguments, **options):
            build(replay, *arguments, **options)
            launches = zip(replay.calls, replay._launches, strict=True)
            replay._launches = [(self._timed(call[1], function), given) for call, (function, given) in launches]

        program._Replay.__init__ = build_timed
        winograd.plan = lambda *a, **k: self.plans.append(plan(*a, **k)) or self.plans[-1]

    def _timed(self, kernel, function):
        name = kernel.arg.name
        transforms = without_products(name, kernel.src[2].arg) if name.startswith("winograd") else None

        def call(*arguments):
            timed = transforms if self.apart and transforms else function
            self.log.append((name, seconds(lambda: timed(*arguments))))
            if timed is not function:
                function(*arguments)

        return call

    def step(self, work, apart):
        self.log, self.apart = [], apart
        taken = seconds(work)
        return [*self.log, ("Python", taken - sum(each for _, each in self.log))]


def medians(steps):
    return [(same[0][0], statistics.median(taken for _, taken in same)) for same in zip(*steps[2:], strict=True)]


def by_layer(times):
    """Forward and backward together."""
    forward, backward = ([t for name, t in times if name == kind] for kind in ("winograd", "winograd_grad"))
    return [there + back for there, back in zip(forward, reversed(backward), strict=True)]


def table(flags):
    peak, timer = peak_meter(), Timer()
    _, work, _ = contestants.ours("94", "train", load(flags.cifar), "float32")
    whole, apart, peaks = zip(
        *((timer.step(work, False), timer.step(work, True), peak()) for _ in range(STEPS + 2)), strict=True
    )
    times, top = medians(whole), statistics.median(peaks)
    print(f"Peak {top:.0f} GFLOP/s; a step {1000 * sum(taken for _, taken in times):.0f} ms\n")
    print(
        "| Layer | Tile | Transforms, ms | Of peak | Products, ms | Of peak | As direct GFLOP/s |\n" + "|---" * 7 + "|"
    )
    for s, total, transforms in zip(filter(None, timer.plans), by_layer(times), by_layer(medians(apart)), strict=True):
        w, rest = s.window, total - transforms
        products, direct = (
            6e-9 * n * w.channels * s.filters for n in (s.products, 9 * w.images * w.y.outputs * w.x.outputs)
        )
        name = f"{w.channels} to {s.filters}, {w.y.inputs} x {w.x.inputs}{', pool' * s.pool}"
        stages = (transforms, transforms_work(s)), (rest, products)
        cells = " | ".join(f"{1000 * taken:.1f} | {work / taken / top:.0%}" for taken, work in stages)
        print(f"| {name} | {s.m} | {cells} | {direct / total:.0f} |")
    kinds = {"matmul": "Muon's and the head's products", "conv": "the whitening convolution", "pointwise": "arithmetic"}
    kinds |= dict.fromkeys(("moments", "normalize", "normalize_grad"), "BatchNorm with GELU")
    kinds |= {"max_pool": "pools on their own", "Python": "Python and loading"}
    rest = Counter()
    for name, taken in itertools.filterfalse(lambda pair: pair[0].startswith("winograd"), times):
        rest[kinds.get(name, "tinygrad's own kernels")] += taken
    print("\nThe rest, in ms:", "; ".join(f"{name} {1000 * taken:.1f}" for name, taken in rest.most_common()))


if __name__ == "__main__":
    run_parts(parser(__doc__, "cifar"), table)
