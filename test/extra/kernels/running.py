"""Runs the table of cases, by us and by PyTorch in float64. As a script, it does so on the default device's backend:

python -m test.extra.kernels.running PRECISION [PATTERN]      prints a line of JSON for each case whose name matches

With "half Tensors" or "bfloat16 Tensors" as the precision, the inputs have that type, and so must the results.
"""

import json
import re
import sys
import warnings
from unittest import mock

import numpy as np
import torch
from tinygrad import Context, Device, Tensor

from extra.graph import backends, programs
from extra.kernels.choice import backend_for
from extra.nn import for_run
from test.extra.kernels.cases import CASES

TOLERANCES = {"float32": 1e-5, "half": 2e-3, "bfloat16": 1.5e-2}
TOLERANCES |= {f"{name} Tensors": TOLERANCES[name] for name in ("half", "bfloat16")}
AFTER_A_POOL = 25  # times those, in a lower precision: pixels may then tie, or swap their order
# The cases that are also run in lower precisions. Some of the others have values beyond their range.
SOME = "direct convolution [0-3]$|winograd [0-4]$|dilated seq|a wave|wide linear|batched product,|gelu in a"
SOME += "|grouped or dilated [01]|transposed, over|attention [0-3]$|attention 9|layer norm .2|group norm .2, 6"
# Those for such Tensors: each operation that has a kernel of its own, in one layout, and within half precision's range.
TYPED = (
    "^(?!.*(, (plain|reversed axes|a slice)$|far|large mean|10000|no weight|probabilities|widest|more filters"
    "|gelu of .99))"
    ".*(conv|winograd [0-3]$|group|stem|wave|sequences|transposed|pool|product|linear|lstm| of 4|norm|softmax|entropy"
    "|embedding|picks|attention|causal)"
)
_TYPES = {"float32": torch.float32, "half": torch.float16, "bfloat16": torch.bfloat16}


def lying(values, layout, precision="float32"):
    """A Tensor of these values, whose memory has that layout."""

    def stored(array):
        is_typed = precision.endswith("Tensors") and array.dtype == np.float32
        return (Tensor(array).cast(precision.split()[0]) if is_typed else Tensor(array)).realize()

    if layout == "a slice" and values.ndim:
        return stored(np.pad(values, 1))[(slice(1, -1),) * values.ndim]
    order = list(range(values.ndim))
    if layout == "reversed axes":
        order.reverse()
    elif layout == "channels last" and values.ndim > 2:
        order.append(order.pop(1))
    flat = stored(values.transpose(order).reshape(-1).copy())
    return flat.reshape(values.transpose(order).shape).permute(np.argsort(order).tolist())


def arrays_of(case, precision="float32"):
    """The random ones are exact in that precision, so that rounding them cannot change a pool's choice."""
    rng = np.random.default_rng(0)

    def drawn(shape):
        values = torch.tensor(np.float32(case.scale * rng.standard_normal(shape)))
        return values.to(_TYPES[precision.split()[0]]).float().numpy()

    return [given if isinstance(given, np.ndarray) else drawn(given) for given in case.inputs]


def traced(case, precision="float32"):
    """The result and the gradients, not yet computed, and the gradient that they start from."""
    inputs = [lying(array, case.layout, precision) for array in arrays_of(case, precision)]
    with for_run("float32" if precision.endswith("Tensors") else precision), Context(TRAINING=int(case.training)):
        y = case.ours(*inputs)
        dy = np.asarray(np.random.default_rng(1).standard_normal(y.shape), np.float32)
        seed = lying(dy, case.layout, precision)
        results = [y, *y.gradient(*filter(Tensor.is_floating_point, inputs), gradient=seed)]
    assert {result.dtype for result in results} == {seed.dtype}
    return results, dy


def by_pytorch(case, dy, precision="float32"):
    twins = [torch.tensor(array) for array in arrays_of(case, precision)]
    twins = [twin.double().requires_grad_() if twin.is_floating_point() else twin for twin in twins]
    y = case.theirs(*twins)
    grads = torch.autograd.grad(y, [twin for twin in twins if twin.requires_grad], torch.tensor(dy).double())
    return [tensor.detach().numpy() for tensor in (y, *grads)]


def outcome(case, precision):
    """The operations that the backend took, the kernels of ours that ran, and the largest error.

    That is a share of the largest value in float32. In a lower precision, where a pool may tie, it is one of the norm.
    A case of which the backend takes nothing would only test tinygrad, and is not computed.
    """
    taken, usual = set(), backends.Backend.call

    def call(backend, name, *arguments):
        result = usual(backend, name, *arguments)
        taken.add(name)
        return result

    with mock.patch.object(backends.Backend, "call", call):
        results, dy = traced(case, precision)
    if not taken and not ("pointwise" in case.kernels and backend_for(Device.DEFAULT).arithmetic):
        return {"taken": [], "kernels": [], "error": None}
    with for_run("float32"), mock.patch.object(programs, "call", wraps=programs.call) as called:
        Tensor.realize(*(results := [result.float().contiguous() for result in results]))
    size = (lambda x: np.abs(x).max()) if precision == "float32" else np.linalg.norm
    pairs = zip(results, by_pytorch(case, dy, precision), strict=True)
    zero = 1 if "attention" in case.kernels else 1e-25  # where a query sees one key, its gradient cancels to rounding
    errors = [size(result.numpy() - expected) / (size(expected) or zero) for result, expected in pairs]
    kernels = {each.args[0].arg.name for each in called.call_args_list if each.args[0].src}
    return {"taken": sorted(taken), "kernels": sorted(kernels), "error": float(np.max(np.nan_to_num(errors, nan=1e9)))}


def with_few_images(case):
    """The CPU needs many to take Winograd's method, and Triton's interpreter would need minutes for them."""
    first, *others = case.inputs
    return case._replace(inputs=((min(first[0], 3), *first[1:]), *others)) if "winograd" in case.kernels else case


def outcomes(precision, pattern=""):
    warnings.filterwarnings("ignore", "Using padding")
    with Context(NOOPT=1):  # which compiles far sooner
        for name in filter(re.compile(pattern).search, CASES):
            yield name, outcome(with_few_images(CASES[name]), precision)


def wrong(found, precision):
    """The errors of the cases that are beyond their tolerance."""

    def allowed(name):
        pools = precision != "float32" and (getattr(CASES[name].theirs, "pools", False) or "max pool" in name)
        return TOLERANCES[precision] * (AFTER_A_POOL if pools else 1)

    return {name: each["error"] for name, each in found.items() if (each["error"] or 0) > allowed(name)}


if __name__ == "__main__":
    for name, found in outcomes(*sys.argv[1:]):
        print(json.dumps([name, found]), flush=True)
