"""Each kernel under AddressSanitizer, with the buffers that Python gives it, each allocated at its exact size."""

import random
import shutil
import struct
import subprocess
import sys

import pytest
from tinygrad import Context, Tensor

from extra import nn
from extra.kernels.cpu import program, sources
from extra.kernels.cpu.convolution import winograd
from extra.kernels.cpu.products.linear_int16 import linear_int16
from extra.runtime import compiler
from test.extra.kernels import test_int16, test_winograd
from test.extra.kernels.cases import CASES
from test.extra.kernels.running import traced

needs_asan = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="needs gcc's libasan")
pytestmark = [needs_asan, pytest.mark.slow]

# Reads launches: the number of buffers, their sizes in bytes, and the settings. One thread runs all the tasks.
DRIVER = """
#include <stdio.h>
#include <stdlib.h>
void KERNEL();
int main(void) {
  long n, pool[14] = {0, 3};
  while (fread(&n, 8, 1, stdin)) {
    long sizes[13];
    void *at[13];
    fread(sizes, 8, n, stdin);
    for (long i = 0; i < n; i++) at[i] = calloc(sizes[i], 1);
    fread(at[0], 1, sizes[0], stdin);
    *(long **)at[0] = pool;
    KERNEL(at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7], at[8], at[9], at[10], at[11], at[12]);
    for (long i = 0; i < n; i++) free(at[i]);
  }
}
"""


def odd_launches(monkeypatch, precision):
    """By kernel. Nothing is realized, so many shapes cost little."""
    found, call, rng = {}, program.call, random.Random(0)

    def record(name, source, settings, written, read, in_place):
        sizes = [buffer.nbytes() for buffer in (settings, *written, *read)]
        found.setdefault((name, source), []).append((sizes, bytes(settings.buffer.as_memoryview())))
        return call(name, source, settings, written, read, in_place)

    def lower(y, *inputs):
        y.callify(*y.sum().gradient(*inputs))

    monkeypatch.setattr(program, "call", record)
    with Context(DEV="CPU", TRAINING=1), nn.accelerate(precision):
        for turn in range(60):
            channels, filters = rng.choice([1, 3, 8, 9, 15, 17, 31, 65]), rng.choice([1, 7, 16, 17, 47, 66])
            x = Tensor.empty(rng.randint(2, 27), channels, rng.randint(11, 14), rng.randint(11, 14))
            taps, stride = (3, 1) if turn % 3 else (rng.randint(1, 5), rng.randint(1, 2))
            conv = rng.choice([nn.Conv2d, nn.Conv2dMaxPool])(channels, filters, taps, stride, rng.randint(0, 2))
            conv.weight, conv.bias = Tensor.empty(*conv.weight.shape), Tensor.empty(filters)
            y = nn.gelu(nn.max_pool2d(nn.BatchNormGELU(filters)(conv(x)), 3, rng.randint(1, 2), 1, 1)).flatten(1)
            lower(
                y.linear(weight := Tensor.empty(y.shape[1], rng.randint(1, 70))),
                x,
                weight,
                *[conv.weight] * (turn % 5 > 0),
            )
            if turn % 2:
                own = Tensor.empty(channels * rng.randint(1, 2), 1, rng.randint(1, 5), rng.randint(1, 4))
                lower(x.conv2d(own, None, channels, rng.randint(1, 3), rng.randint(1, 2), rng.randint(0, 3)), x, own)
                q, k = (Tensor.empty(2, rng.randint(1, 90), 3, filters) for _ in range(2))
                heads = [tensor.layernorm().transpose(1, 2) for tensor in (q, k, k[..., :channels])]
                mask = Tensor.empty(k.shape[1]) if turn % 4 == 1 else None
                lower(Tensor.scaled_dot_product_attention(*heads, mask, turn % 3 / 4).softmax().square(), q, k)
        for m in winograd.LARGE_TILES:
            test_winograd.force(monkeypatch, m)
            for shape, filters, padding, pool in test_winograd.layers(m):
                inputs = Tensor.empty(*shape), Tensor.empty(filters, shape[1], 3, 3), Tensor.empty(filters)
                lower(test_winograd.coarse(*inputs, padding, pool), *inputs)
        for rows, depth, columns in test_int16.SHAPES:
            Tensor.callify(linear_int16(Tensor.empty(rows, depth), Tensor.empty(depth, columns), Tensor.empty(columns)))
        for case in CASES.values():
            Tensor.callify(*traced(case, precision)[0])
    return found


def sanitized(name, source, lanes, vectors):
    flags = "-c", "-O1", "-fsanitize=address", "-fno-math-errno", "-fPIC", f"-DLANES={lanes}", f"-DVECTORS={vectors}"
    # Calls in place of inline checks, and a runtime of any version.
    options = "-asan-instrumentation-with-call-threshold=0", "-asan-guard-against-version-mismatch=0", "-asan-globals=0"
    command = [compiler.prepare(), *flags, *(word for option in options for word in ("-mllvm", option))]
    subprocess.run([*command, "-w", "-x", "c", "-", "-o", "kernel.o"], input=source.encode(), check=True)
    link = "gcc", "-w", "-std=gnu11", "-fsanitize=address", f"-DKERNEL={name}", "kernel.o", "-x", "c", "-", "-o", name
    subprocess.run(link, input=DRIVER.encode(), check=True)

    def run(launches):
        script = b"".join(struct.pack(f"{1 + len(sizes)}q", len(sizes), *sizes) + packed for sizes, packed in launches)
        return subprocess.run(f"./{name}", input=script, capture_output=True, env={"ASAN_OPTIONS": "detect_leaks=0"})

    return run


@pytest.mark.parametrize(
    ("lanes", "vectors", "precision"), [(16, 4, "float32"), (8, 2, "float32"), (16, 4, "bfloat16")]
)
def test_no_kernel_leaves_its_buffers(lanes, vectors, precision, monkeypatch):
    launches, names = odd_launches(monkeypatch, precision), {path.stem for path in sources.FOLDER.rglob("*.c")}
    if precision == "bfloat16":
        launches = {key: listed for key, listed in launches.items() if key[1].startswith("#define BFLOAT16")}
        names = sources.WITH_BFLOAT16
    assert {name for name, _ in launches} == names - {"worker", "spread", "take_scaled", "peak"}
    for (name, source), listed in launches.items():
        run = sanitized(name, source, lanes, vectors)
        assert (done := run(listed)).returncode == 0, f"{name}: {done.stderr.decode()[:3000]}"
        (settings, first, *others), packed = max(listed, key=lambda launch: launch[0][1])
        assert b"ERROR: AddressSanitizer" in run([([settings, first - 4, *others], packed)]).stderr, (
            "the check must be able to fail"
        )
