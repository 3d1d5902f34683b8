"""The table of cases and the generated programs on the backends for GPUs. test_cases.py has the CPU's."""

import json

import pytest

from test import needs, programs
from test.extra.kernels import running
from test.extra.kernels.cases import CASES
from test.extra.kernels.running import SOME
from test.fake_cuda.running import COMPILED, on_stand_in

pytestmark = pytest.mark.slow
# For a case that names one of the CPU's kernels, the Triton kernels that must run.
ON_TRITON = {
    "winograd_grad": {"convolve", "input_gradient", "weight_gradient"},
    "conv": {"convolve", "input_gradient", "weight_gradient"},
    "matmul": {"matmul"},
    "max_pool": {"max_pool", "max_pool_grad"},
    "cross_entropy": {"cross_entropy", "cross_entropy_grad"},
    "pointwise": {"pointwise"},
}


@needs.triton
@pytest.mark.parametrize(
    ("precision", "pattern", "env"),
    [("float32", "^[a-l]", {}), ("float32", "^[^a-l]", {}), ("half", SOME, COMPILED), ("bfloat16", SOME, {})],
    ids=["float32, a to l", "float32, the rest", "half, compiled", "bfloat16"],
)
def test_the_cases_on_triton(precision, pattern, env):
    done = on_stand_in("-m", "test.extra.kernels.running", precision, pattern, env=env)
    found = dict(map(json.loads, done.stdout.splitlines()))
    assert len(found) > 15 and "portable" not in done.stderr and running.wrong(found, precision) == {}
    for name, outcome in found.items():
        wanted = set().union(*(ON_TRITON.get(kernel, ()) for kernel in CASES[name].kernels.split()))
        if "convolve" in outcome["taken"]:  # which the CPU may have taken as a product
            wanted = ON_TRITON["conv"]
        wanted |= {"normalize", "normalize_sums", "normalize_grad"} if "batch_norm" in outcome["taken"] else set()
        assert {f"triton_{kernel}" for kernel in wanted} <= set(outcome["kernels"]), name


def test_the_cases_on_the_portable_backend(portable):
    """It has tinygrad's own activations, which keep fewer digits far from zero."""
    found = {name: outcome for name, outcome in running.outcomes("half") if not name.endswith("of 10000.0")}
    taken = {operation for outcome in found.values() for operation in outcome["taken"]}
    assert taken == {"convolve", "linear", "attention", "batch_norm", "activate"}
    assert running.wrong(found, "half") == {}


def test_generated_programs_on_the_portable_backend(portable):
    assert [seed for seed in range(24) if programs.difference(seed, programs.stock_results(seed)) > 1] == []
