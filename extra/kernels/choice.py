"""Which backend serves a device, and whether it can take some operands."""

import math
import os
from collections.abc import Sequence

from tinygrad import Tensor, dtypes

from extra.errors import UsageError
from extra.graph import fallbacks, launch, lowering, programs
from extra.graph.backends import Backend, Place
from extra.graph.reroute import Declined
from extra.kernels.cpu.backend import CPU
from extra.kernels.portable.backend import PORTABLE
from extra.kernels.triton import fitness
from extra.kernels.triton.backend import TRITON
from extra.runtime.backend import is_cpu

VARIABLE = "TINYFEED_KERNELS"
# What `auto` stands for. It is to be "triton" once `python -m test.card` has passed with that on a real GPU.
AUTO = "portable"
_WITHOUT_KERNELS = "DISK", "NPY", "PYTHON"


def asked_for() -> str:
    """The backend that GPUs are to have."""
    name = os.environ.get(VARIABLE, "").strip().lower() or "auto"
    if name not in ("auto", TRITON.name, PORTABLE.name):
        raise UsageError(f"{VARIABLE} is {name!r}. Set it to auto, triton or portable.")
    return AUTO if name == "auto" else name


def backend_for(place: Place) -> Backend:
    device = place if isinstance(place, str) else place[0]
    if is_cpu(device):
        return CPU
    if not isinstance(place, str) or device.startswith(_WITHOUT_KERNELS) or asked_for() != TRITON.name:
        return PORTABLE
    return TRITON if fitness.is_fit(device) else PORTABLE


def installed() -> bool:
    """Whether this tinygrad can run our kernels."""
    return programs.available() and lowering.install(backend_for, launch.fused)


def require(*floats: Tensor | None, indices: Sequence[Tensor] = (), others: Sequence[Tensor] = ()) -> Backend:
    """The backend of these operands. It raises `Declined` unless they have fixed shapes, and lie in one place.

    The first must be float32, and the `indices` integers.
    """
    given = [tensor for tensor in floats if tensor is not None]
    operands = [*given, *indices, *others]
    if not all(isinstance(tensor, Tensor) for tensor in operands):  # such as the stand-in of an export
        raise Declined
    places = {tensor.device for tensor in operands if tensor.device is not None}
    if len(places) != 1:
        raise Declined("the operands are on different devices" if places else "its operands are constants")
    backend = backend_for(place := places.pop())
    if not isinstance(place, str) and not backend.takes_shards:
        raise Declined(fallbacks.SHARDED)
    for tensor in operands:
        _check_shape(tensor, backend)
    wrong = [t for t in given if t.dtype != dtypes.float32] + [t for t in indices if t.dtype not in dtypes.ints]
    if wrong:
        raise Declined(f"{fallbacks.OTHER_TYPE} {wrong[0].dtype}")
    if not installed():
        raise Declined(fallbacks.OTHER_TINYGRAD)
    return backend


def _check_shape(tensor: Tensor, backend: Backend) -> None:
    if not all(isinstance(size, int) for size in tensor.shape):
        raise Declined(fallbacks.SYMBOLIC)
    if 0 in tensor.shape:
        raise Declined("an operand is empty")
    if (most := backend.arithmetic) and (tensor.ndim > most.axes or math.prod(tensor.shape) > most.elements):
        raise Declined(f"an operand is too large, or has more than {most.axes} axes")
