"""The table of cases on the Triton backend. test_cases.py has the CPU's, and portable/ the portable backend's."""

import json

import pytest

from test.extra.kernels import running
from test.extra.kernels.cases import CASES
from test.extra.kernels.running import SOME
from test.fake_cuda.running import COMPILED, on_stand_in
from test.support import needs

pytestmark = pytest.mark.slow
# For a case that names one of the CPU's kernels, the Triton kernels that must run.
ON_TRITON = {
    "winograd_grad": {"convolve", "input_gradient", "weight_gradient"},
    "conv": {"convolve", "input_gradient", "weight_gradient"},
    "matmul": {"matmul"},
    "max_pool": {"max_pool", "max_pool_grad"},
    "cross_entropy": {"cross_entropy", "cross_entropy_grad"},
    "pointwise": {"pointwise"},
    "unfold": {"convolve", "input_gradient", "weight_gradient"},
    "depthwise": {"depthwise"},
    "depthwise_weight_grad": {"depthwise_weight_gradient"},
    "normalize_grad": {"normalize", "normalize_sums", "normalize_grad"},
    "layer_norm": {"layer_norm", "layer_norm_grad"},
    "softmax": {"softmax", "softmax_grad"},
    "take": {"take", "sort", "search", "scatter"},
    "attention": {"attention", "query_gradient", "key_gradient"},
}
TOO_LONG_A_ROW = "layer norm of two axes (700, 70)"  # which goes to the portable backend


def wanted_on_triton(name, taken):
    """Triton has one way for all convolutions but the depthwise ones, where the CPU has several."""
    case = CASES[name]
    if "convolve" not in taken or "depthwise" in case.kernels:
        return set().union(*(ON_TRITON.get(kernel, ()) for kernel in case.kernels.split() if name != TOO_LONG_A_ROW))
    x, weight, *_ = case.inputs
    is_depthwise = weight[1] == 1 < x[1] and "transposed" not in name
    return {"depthwise", "depthwise_weight_gradient"} if is_depthwise else ON_TRITON["conv"]


@needs.triton
@pytest.mark.parametrize(
    ("precision", "pattern", "env"),
    [
        ("float32", "^[a-l]", {}),
        ("float32", "^[^a-l]", {}),
        ("half", SOME, COMPILED),
        ("bfloat16", SOME, {}),
        ("half Tensors", SOME, {}),
        ("bfloat16 Tensors", SOME, {}),
    ],
    ids=["float32, a to l", "float32, the rest", "half, compiled", "bfloat16", "half Tensors", "bfloat16 Tensors"],
)
def test_the_cases_on_triton(precision, pattern, env):
    done = on_stand_in("-m", "test.extra.kernels.running", precision, pattern, env=env)
    found = dict(map(json.loads, done.stdout.splitlines()))
    assert len(found) > 15 and "portable" not in done.stderr and running.wrong(found, precision) == {}
    for name, outcome in found.items():
        wanted = set(wanted_on_triton(name, outcome["taken"]))
        wanted |= {"normalize", "normalize_sums", "normalize_grad"} if "batch_norm" in outcome["taken"] else set()
        assert {f"triton_{kernel}" for kernel in wanted} <= set(outcome["kernels"]), name
