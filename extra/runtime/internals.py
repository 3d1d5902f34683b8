"""What we need of tinygrad's private parts for devices and buffers, each with its fallback on public operations.

test/extra/runtime/test_internals.py fails when one of these parts changes.
"""

import contextlib
import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from tinygrad import Context, Device, Tensor, TinyJit, UOp, dtypes

from extra.runtime import forks, parts, patches
from extra.runtime.nodes import reshaped
from extra.runtime.turns import turn

T = TypeVar("T")
ALIGNMENT = 64  # bytes; tinygrad's CPU kernels take a buffer's alignment for granted
_VIEWS: dict[str, Callable[[NDArray[Any], Any], Any]] = {
    "RESHAPE": lambda array, node: array.reshape(node.shape),
    "PERMUTE": lambda array, node: array.transpose(node.marg),
    "EXPAND": lambda array, node: np.broadcast_to(array, node.shape),
    "SHRINK": lambda array, node: array[
        tuple(slice(start, start + size) for (start, _), size in zip(node.marg, node.shape, strict=True))
    ],
    "FLIP": lambda array, node: np.flip(array, tuple(np.flatnonzero(node.marg))),
    "BITCAST": lambda array, node: array.view(node.dtype.fmt),
}
_from_np_dtype = parts.find("dtype._from_np_dtype")


@parts.or_else(parts.nothing)
def choose_device_with(choose: Callable[[], str], *, again: bool) -> None:
    """Has `choose` name the default device when one is first needed, unless `DEV` does.

    `again` forgets a choice that tinygrad has made already.
    """
    kind: Any = type(Device)
    old = isinstance(kind.DEFAULT, functools.cached_property)  # tinygrad 0.12 reads DEV in that property
    name = "DEFAULT" if old else kind._select_device.attrname

    def select(_: object) -> str:
        chosen = (old and os.environ.get("DEV", "").upper()) or choose()
        os.environ.setdefault("DEV", chosen)  # as tinygrad does, for its compile workers, which are new interpreters
        return chosen

    selector = functools.cached_property(select)
    selector.__set_name__(kind, name)
    patches.put(f"device._Device.{name}", selector, kind)
    if again and vars(Device).pop(name, None) and not old:
        os.environ.pop("DEV", None)  # where tinygrad had written that choice


@parts.or_else(parts.nothing)
def number_default_with(own: Callable[[str], str]) -> None:
    """Has `own` turn the default backend's name into that of a device, such as "CUDA:1", however it was chosen."""
    kind: Any = type(Device)
    if isinstance(usual := vars(kind)["DEFAULT"], property):
        patches.put("device._Device.DEFAULT", usual.getter(lambda self: own(usual.__get__(self))), kind)


def before_opening(prepare: Callable[[str], None]) -> None:
    """Calls `prepare` with a backend's name before each use of one of its devices, and now for those that are open."""
    kind: Any = type(Device)
    usual = kind.__getitem__

    def get_device(self: Any, device: str) -> Any:
        prepare(self.canonicalize(device).partition(":")[0])
        return usual(self, device)

    for device in list(forks.opened_devices()):
        prepare(device.partition(":")[0])
    patches.put("device._Device.__getitem__", get_device, kind)


def has_opencl_gpu() -> bool:
    try:
        return _prefer_opencl_gpus()
    except (AttributeError, ImportError):  # the first is how tinygrad reports that there is no OpenCL library
        return False


def _prefer_opencl_gpus() -> bool:
    """Points the CL backend at the first driver that has GPUs, if any has. tinygrad asks the first driver only."""
    from tinygrad.runtime.autogen import opencl as cl

    count = ctypes.c_uint32()
    if cl.clGetPlatformIDs(0, None, count) != 0:
        return False
    platforms = (cl.cl_platform_id * count.value)()
    cl.clGetPlatformIDs(count.value, platforms, None)
    for platform in platforms:
        if cl.clGetDeviceIDs(platform, cl.CL_DEVICE_TYPE_GPU, 0, None, count) == 0 and count.value:
            gpus = (cl.cl_device_id * count.value)()
            cl.clGetDeviceIDs(platform, cl.CL_DEVICE_TYPE_GPU, count.value, gpus, None)
            patches.put("runtime.ops_cl.CLDevice.device_ids", gpus)
            return True
    return False


def hardware_name(device: str) -> str | None:
    """The device's own name, on the backends that keep one."""
    opened = Device[device]
    return getattr(opened, "device_name", None) or (
        getattr(opened, "arch", None) if device.split(":")[0] != "CPU" else None
    )


def _as_numpy(node: UOp) -> NDArray[Any] | None:
    if node.op.name == "BUFFER":
        buffer: Any = node.buffer
        memory: Any = (ctypes.c_char * buffer.nbytes).from_buffer(
            buffer.ensure_allocated().as_memoryview(force_zero_copy=True)
        )
        memory.owner = node  # so that the memory lasts as long as any view of it
        return np.frombuffer(memory, np.dtype(node.dtype.fmt))
    if node.op.name not in _VIEWS or (inner := _as_numpy(node.src[0])) is None:
        return None
    view: NDArray[Any] = _VIEWS[node.op.name](inner, node)
    return view


@turn(on_device=False)
@parts.or_else(parts.nothing)
def host_view(tensor: Tensor) -> NDArray[Any] | None:
    """A view of a disk or CPU Tensor's memory; None where there can be none."""
    if not isinstance(tensor.device, str) or tensor.device.split(":")[0] not in ("DISK", "CPU") or not tensor.dtype.fmt:
        return None
    if not tensor.device.startswith("DISK"):
        tensor.realize()
    return _as_numpy(tensor.uop)


@turn()
@parts.or_else(lambda array: Tensor(array).realize())
def adopt(array: NDArray[Any]) -> Tensor:
    """A realized Tensor on the default device. On the CPU it takes over the array's memory, with no copy."""
    kind = _from_np_dtype(array.dtype)
    if Device.DEFAULT != "CPU" or not array.size or array.ctypes.data % ALIGNMENT:
        return Tensor(array).realize()
    return Tensor(reshaped(buffer_over(array, "CPU", kind), array.shape))


def send(array: NDArray[Any], device: str) -> Tensor:
    """A copy on the device, with none on the host. tinygrad only reads the array, but asks for a writable one."""
    array = np.ascontiguousarray(array)
    memory: Any = (ctypes.c_char * array.nbytes).from_address(array.ctypes.data)
    memory.owner = array  # so that it lasts as long as the copying
    return Tensor(np.frombuffer(memory, array.dtype).reshape(array.shape), device).realize()


def buffer_over(array: NDArray[Any], device: str, dtype: Any) -> UOp:
    """A flat buffer of a CPU device in the array's own memory."""
    node = UOp.new_buffer(device, array.size, dtype)
    buffer: Any = node.buffer
    buffer.allocate(external_ptr=array.ctypes.data).array = array  # which keeps the array alive
    return node


@parts.or_else(lambda _: False)
def has_half(device: str) -> bool:
    return dtypes.half in Device[device].renderer.supported_dtypes()


@parts.or_else(lambda device: device.partition(":")[0] not in ("METAL", "WEBGPU"))
def has_float64(device: str) -> bool:
    return dtypes.float64 in Device[device].renderer.supported_dtypes()


@parts.or_else(parts.nothing)
def release_cached_buffers(device: str) -> None:
    """Releases the freed buffers that tinygrad keeps for later ones of the same size."""
    allocator: Any = Device[device].allocator
    if hasattr(allocator, "free_cache"):
        allocator.free_cache()


def jit_at_once(function: Callable[..., T]) -> Callable[..., T]:
    """TinyJit that captures on its first call, for a function that makes no state of its own when first run.

    The plain call that TinyJit begins with traces the function once more, and holds all its buffers at one time.
    """
    jit = TinyJit(function)
    jit.cnt = 1
    return jit


def largest_buffer(size: int) -> contextlib.AbstractContextManager[None]:
    """Inside this, a buffer of more than `size` elements is refused. The JIT's working memory is one, of bytes."""
    return Context(MAX_BUFFER_SIZE=size) if parts.has("helpers.MAX_BUFFER_SIZE") else contextlib.nullcontext()
