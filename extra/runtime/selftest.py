"""Whether a device that opens also compiles a kernel and computes rightly."""

import contextlib
import functools

import numpy as np
from tinygrad import Context, Device, Tensor, dtypes, helpers

from extra.errors import TinyfeedError
from extra.runtime import nvidia

_SIDE = 32  # large enough for tensor cores


def one_line(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return next((line for line in lines if "error:" in line), lines[0]).strip()[:160]


def renderer(device: str) -> str:
    """The name of what writes its kernels, such as "CUDA" or "PTX"."""
    return type(Device[device].renderer).__name__.removesuffix("Renderer")


def remedy(device: str) -> str:
    backend = device.split(":")[0]
    if backend in ("CUDA", "NV") and not any(nvrtc.headers for nvrtc in nvidia.wheels()):
        return nvidia.REMEDY
    if backend == "CPU":
        return "Run `pip install ziglang`, or on macOS `xcode-select --install`."
    return "Update macOS." if backend == "METAL" else "Update the GPU's driver."


def _product(device: str, half: bool) -> bool:
    """Of small whole numbers, so that every precision gives it exactly."""
    a, b = np.random.default_rng(0).integers(-3, 4, (2, _SIDE, _SIDE)).astype(np.float32)
    left, right = (Tensor(m, device).cast(dtypes.half if half else dtypes.float).contiguous() for m in (a, b))
    product = (left[:, None] * right.T).sum(2)  # `@` may be ours, which asks whether half precision works
    return np.array_equal((product.float() + 1).numpy(), a @ b + 1)


@functools.cache
def fault(device: str, half: bool = False) -> str | None:
    """None if a small product comes out right; else the reason, in one line."""
    if device.startswith("NULL") or not hasattr(helpers, "TRAINING"):  # before 0.14, tinygrad only holds our arrays
        return None
    try:
        # While the default device is being chosen, tinygrad must not ask for it.
        chosen = helpers.DEV.device
        with contextlib.nullcontext() if chosen else Context(DEV=device.split(":")[0]), Context(CAPTURING=0, BEAM=0):
            return None if _product(device, half) else "a small product came out wrong"
    except TinyfeedError:
        raise
    except Exception as error:  # each driver and compiler fails in a way of its own
        return one_line(error)
