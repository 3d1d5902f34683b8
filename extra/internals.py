"""What we need of tinygrad's private parts, except the custom kernels, which are in `kernels/program.py`.

test/extra/test_internals.py fails when one of these parts changes.
"""

import ctypes
import functools
import itertools
import mmap
import os
from collections.abc import Callable
from typing import Any, TypeVar

from tinygrad import Context, Device, Tensor, TinyJit, helpers
from tinygrad.dtype import DType

T = TypeVar("T")
_disk_names = itertools.count()


def choose_device_with(choose: Callable[[], str], *, again: bool) -> None:
    """Has `choose` name the default device when one is first needed, unless `DEV` does.

    `again` forgets a choice that tinygrad has made already.
    """

    def select(_: object) -> str:
        name = choose()
        if again or not os.environ.get("DEV"):
            os.environ["DEV"] = name  # for tinygrad's compile workers, which are new interpreters
        return name

    selector = functools.cached_property(select)
    selector.__set_name__(type(Device), "_select_device")
    type(Device)._select_device = selector  # type: ignore[method-assign, assignment]
    if again:
        vars(Device).pop("_select_device", None)


def before_opening(prepare: Callable[[str], None]) -> None:
    """Calls `prepare` with a backend's name before any of its devices opens, and now for those that are open."""
    find_class = Device.get_class

    def get_class(device: str) -> Any:
        prepare(device.split(":")[0])
        return find_class(device)

    Device.get_class = get_class  # type: ignore[method-assign, assignment]
    for device in list(Device._opened_devices):
        prepare(device.split(":")[0])


def compile_cache() -> str:
    return helpers.CACHEDB


def set_compile_cache(path: str) -> None:
    os.environ["CACHEDB"] = helpers.CACHEDB = path
    helpers._db_connection = None
    helpers._db_tables.clear()


def set_compiler(path: str) -> None:
    os.environ["CC"] = path
    helpers.getenv.cache_clear()  # type: ignore[attr-defined]


def prefer_opencl_gpus() -> bool:
    """Points the CL backend at the first driver that has GPUs, if any has. tinygrad asks the first driver only."""
    from tinygrad.runtime.autogen import opencl as cl
    from tinygrad.runtime.ops_cl import CLDevice

    count = ctypes.c_uint32()
    if cl.clGetPlatformIDs(0, None, count) != 0:
        return False
    platforms = (cl.cl_platform_id * count.value)()
    cl.clGetPlatformIDs(count.value, platforms, None)
    for platform in platforms:
        if cl.clGetDeviceIDs(platform, cl.CL_DEVICE_TYPE_GPU, 0, None, count) == 0 and count.value:
            gpus = (cl.cl_device_id * count.value)()
            cl.clGetDeviceIDs(platform, cl.CL_DEVICE_TYPE_GPU, count.value, gpus, None)
            CLDevice.device_ids = gpus  # type: ignore[assignment]
            return True
    return False


def hardware_name(device: str) -> str | None:
    """The device's own name, on the backends that keep one."""
    opened = Device[device]
    return getattr(opened, "device_name", None) or (opened.arch if device.split(":")[0] != "CPU" else None)


def private_disk_tensor(descriptor: int, shape: tuple[int, ...], dtype: DType) -> Tensor:
    """A disk Tensor over a copy-on-write map of an open file, which may be read-only or have no name.

    tinygrad's own disk Tensors write through to the file, and all those of one path share a device. Here each has a
    device to itself, which unmaps the file when the last view of the Tensor goes.
    """
    name = f"DISK:{os.devnull}/{next(_disk_names)}"  # no file can be opened or made under this name
    device: Any = Device[name]
    device.mem = mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY)
    device.size = len(device.mem)
    tensor = Tensor.empty(*shape, dtype=dtype, device=name)
    tensor.uop.buffer.ensure_allocated()  # type: ignore[union-attr]
    return tensor


def jit_at_once(function: Callable[..., T]) -> Callable[..., T]:
    """TinyJit that captures on its first call, for a function that makes no state of its own when first run.

    The plain call that TinyJit begins with traces the function once more, and holds all its buffers at one time.
    """
    jit = TinyJit(function)
    jit.cnt = 1
    return jit


def largest_buffer(size: int) -> Context:
    """Inside this, a buffer of more than `size` elements is refused. The JIT's working memory is one, of bytes."""
    return Context(MAX_BUFFER_SIZE=size)
