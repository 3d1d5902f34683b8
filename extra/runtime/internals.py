"""What we need of tinygrad's private parts, except the custom kernels, which are in `kernels/program.py`.

test/extra/runtime/test_internals.py fails when one of these parts changes.
"""

import contextlib
import ctypes
import functools
import hashlib
import itertools
import mmap
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from tinygrad import Context, Device, Tensor, TinyJit, UOp, dtypes, helpers
from tinygrad.dtype import DType, _from_np_dtype
from tinygrad.engine import realize
from tinygrad.uop.ops import Ops, shape_to_shape_arg

T = TypeVar("T")
ALIGNMENT = 64  # bytes; tinygrad's CPU kernels take a buffer's alignment for granted
_VIEWS: dict[Ops, Callable[[NDArray[Any], Any], Any]] = {
    Ops.RESHAPE: lambda array, node: array.reshape(node.shape),
    Ops.PERMUTE: lambda array, node: array.transpose(node.marg),
    Ops.EXPAND: lambda array, node: np.broadcast_to(array, node.shape),
    Ops.SHRINK: lambda array, node: array[tuple(slice(start, start + size) for start, size in node.marg)],
    Ops.FLIP: lambda array, node: np.flip(array, tuple(np.flatnonzero(node.marg))),
    Ops.BITCAST: lambda array, node: array.view(node.dtype.fmt),
}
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

    Device.get_class = get_class  # type: ignore[assignment]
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
            CLDevice.device_ids = gpus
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


def _as_numpy(node: UOp) -> NDArray[Any] | None:
    if node.op is Ops.BUFFER:
        buffer: Any = node.buffer
        memory: Any = (ctypes.c_char * buffer.nbytes).from_buffer(
            buffer.ensure_allocated().as_memoryview(force_zero_copy=True)
        )
        memory.owner = node  # so that the memory lasts as long as any view of it
        return np.frombuffer(memory, np.dtype(node.dtype.fmt))
    if node.op not in _VIEWS or (inner := _as_numpy(node.src[0])) is None:
        return None
    view: NDArray[Any] = _VIEWS[node.op](inner, node)
    return view


def host_view(tensor: Tensor) -> NDArray[Any] | None:
    """A view of a disk or CPU Tensor's memory; None where there can be none."""
    if not isinstance(tensor.device, str) or tensor.device.split(":")[0] not in ("DISK", "CPU") or not tensor.dtype.fmt:
        return None
    if not tensor.device.startswith("DISK"):
        tensor.realize()
    return _as_numpy(tensor.uop)


_shape_node = functools.lru_cache(64)(shape_to_shape_arg)  # making it anew would be a third of a batch's cost


def adopt(array: NDArray[Any]) -> Tensor:
    """A realized Tensor on the default device. On the CPU it takes over the array's memory, with no copy."""
    kind = _from_np_dtype(array.dtype)
    if Device.DEFAULT != "CPU" or not array.size or array.ctypes.data % ALIGNMENT:
        return Tensor(array).realize()
    node = UOp.new_buffer("CPU", array.size, kind)
    buffer: Any = node.buffer
    buffer.allocate(external_ptr=array.ctypes.data)._buf.meta = array  # which keeps the array alive
    return Tensor(node if array.ndim == 1 else UOp(Ops.RESHAPE, src=(node, _shape_node(array.shape))))


def random_state() -> dict[str, Tensor]:
    """The Tensors behind `Tensor.rand`, on each device that has drawn any."""
    kinds = {"seed": Tensor._device_seeds, "counter": Tensor._device_rng_counters}
    return {f"{kind}.{device}": tensor for kind, found in kinds.items() for device, tensor in found.items()}


def start_random_state(seed: int, device: str) -> None:
    """`Tensor.manual_seed`, and then makes the state that would otherwise appear with the first draw."""
    Tensor.manual_seed(seed)
    Tensor._device_seeds[device] = Tensor([0, seed], device=device, dtype=dtypes.uint32)
    Tensor._device_rng_counters[device] = Tensor([0, 0], device=device, dtype=dtypes.uint32)


def has_half(device: str) -> bool:
    return dtypes.half in Device[device].renderer.supported_dtypes()


def release_cached_buffers(device: str) -> None:
    """tinygrad keeps a freed buffer for the next one of the very same size."""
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


@functools.cache
def _code_generator() -> str:
    """Changes when tinygrad's files do, as they may in a checkout, or the variables that make its code unsafe."""
    root = Path(helpers.__file__).parent
    files = [path for part in ("codegen", "renderer", "uop") for path in sorted((root / part).rglob("*.py"))]
    return repr([[path.stat().st_mtime_ns for path in files], os.environ.get("ALIGNED"), os.environ.get("THREADS")])


class _Programs(dict[tuple[Any, ...], UOp]):
    """tinygrad's table of lowered kernels, backed by its compile cache."""

    @staticmethod
    def _place(key: tuple[Any, ...]) -> tuple[str, str]:
        return "tinyfeed_programs", hashlib.sha256(repr([key, _code_generator()]).encode()).hexdigest()

    def __contains__(self, key: Any) -> bool:
        if not super().__contains__(key) and (program := helpers.diskcache_get(*self._place(key))) is not None:
            super().__setitem__(key, program)
        return super().__contains__(key)

    def __setitem__(self, key: tuple[Any, ...], program: UOp) -> None:
        super().__setitem__(key, helpers.diskcache_put(*self._place(key), program))


_programs = _Programs()


@contextlib.contextmanager
def keeping_kernels() -> Iterator[None]:
    """tinygrad caches machine code by its source, and spends half of a warm start on writing that source again."""
    usual = realize.to_program_cache
    realize.to_program_cache = _programs if helpers.CCACHE and not helpers.BEAM else usual
    try:
        yield
    finally:
        realize.to_program_cache = usual


def largest_buffer(size: int) -> Context:
    """Inside this, a buffer of more than `size` elements is refused. The JIT's working memory is one, of bytes."""
    return Context(MAX_BUFFER_SIZE=size)
