"""Copies the next batch to an NVIDIA GPU while the GPU computes on this one.

tinygrad copies on the stream of its kernels, so the two take turns, and it holds a block of pinned memory for every
copy until the host next waits. Here two slots are used in turn. Each has pinned memory and buffers on the GPU, and a
stream of our own copies from the one to the other. Three waits keep a batch whole:

- The host writes a slot's pinned memory only after the slot's last copy.
- A copy begins only after the kernels that read the slot's last batch.
- The kernels of a batch begin only after its copy.
"""

import contextlib
import ctypes
import itertools
from collections.abc import Generator, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tinygrad import Device, Tensor, UOp

from extra.runtime import parts
from extra.runtime.nodes import reshaped

Batch = Sequence[NDArray[Any]]
_RUNTIME = "runtime.ops_cuda"
_KERNEL_STREAM = None  # CUDA's default stream, on which tinygrad launches
_NON_BLOCKING = 1  # any other stream would take turns with the default one
_SLEEPING_AND_UNTIMED = 1 | 2  # a host that waits for such an event leaves its core to the loader's threads


def can_overlap(device: str) -> bool:
    needed = "check", "cuda.cuStreamCreate", "CUDAAllocator._copyin"
    return device.partition(":")[0] == "CUDA" and parts.has(*(f"{_RUNTIME}.{part}" for part in needed))


class _Driver(contextlib.ExitStack):
    """CUDA's driver, for one GPU. What it makes is destroyed when the block ends."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self.device = device
        self._context = vars(Device[device])["context"]
        self._runtime = parts.find(_RUNTIME)

    def call(self, function: str, *arguments: Any) -> None:
        self._runtime.check(self._runtime.cuda.cuCtxSetCurrent(self._context))
        self._runtime.check(getattr(self._runtime.cuda, function)(*arguments))

    def _make(self, handle: Any, create: str, destroy: str, *arguments: int) -> Any:
        self.call(create, ctypes.byref(handle), *arguments)
        self.callback(self.call, destroy, handle)
        return handle

    def stream(self) -> Any:
        return self._make(self._runtime.cuda.CUstream(), "cuStreamCreate", "cuStreamDestroy_v2", _NON_BLOCKING)

    def event(self) -> Any:
        return self._make(self._runtime.cuda.CUevent(), "cuEventCreate", "cuEventDestroy_v2", _SLEEPING_AND_UNTIMED)

    def pinned_like(self, array: NDArray[Any]) -> NDArray[Any]:
        address = self._make(ctypes.c_void_p(), "cuMemHostAlloc", "cuMemFreeHost", array.nbytes, 0)
        memory: Any = (ctypes.c_char * array.nbytes).from_address(address.value)
        return np.ndarray(array.shape, array.dtype, memory)


class _Slot:
    """Room for one batch, in pinned memory and on the GPU."""

    def __init__(self, driver: _Driver, copy_stream: Any, like: Batch) -> None:
        self._driver = driver
        self._copy_stream = copy_stream
        self._pinned = [driver.pinned_like(column) for column in like]
        to_dtype = parts.find("dtype._from_np_dtype")
        self._nodes: list[Any] = [UOp.new_buffer(driver.device, column.size, to_dtype(column.dtype)) for column in like]
        for node in self._nodes:
            node.buffer.allocate()
        self._copied = driver.event()
        self._released = driver.event()
        self.release()  # tinygrad reuses a freed buffer at once, though kernels that use it may still be queued

    def fill(self, batch: Batch) -> None:
        """Returns as soon as the copy is queued."""
        self._driver.call("cuEventSynchronize", self._copied)
        self._driver.call("cuStreamWaitEvent", self._copy_stream, self._released, 0)
        for column, pinned, node in zip(batch, self._pinned, self._nodes, strict=True):
            np.copyto(pinned, column, casting="equiv")
            source = ctypes.c_void_p(pinned.ctypes.data)
            self._driver.call("cuMemcpyHtoDAsync_v2", node.buffer._buf, source, pinned.nbytes, self._copy_stream)
        self._driver.call("cuEventRecord", self._copied, self._copy_stream)

    def take(self) -> tuple[Tensor, ...]:
        """The batch, for the kernels that are launched from now until `release`."""
        self._driver.call("cuStreamWaitEvent", _KERNEL_STREAM, self._copied, 0)
        columns = zip(self._nodes, self._pinned, strict=True)
        return tuple(Tensor(reshaped(node, pinned.shape)) for node, pinned in columns)

    def release(self) -> None:
        self._driver.call("cuEventRecord", self._released, _KERNEL_STREAM)


def overlapped(batches: Iterable[Batch], device: str) -> Generator[tuple[Tensor, ...], None, None]:
    """Gives each of one or more batches as Tensors, which keep their values until the next batch is asked for.

    All the batches have the shapes and types of the first.
    """
    remaining = iter(batches)
    first = next(remaining)
    with _Driver(device) as driver:
        copy_stream = driver.stream()
        slots = [_Slot(driver, copy_stream, first) for _ in range(2)]
        driver.callback(driver.call, "cuStreamSynchronize", copy_stream)  # before any memory is freed
        slots[0].fill(first)
        for current, following in itertools.pairwise(itertools.cycle(slots)):
            batch = next(remaining, None)
            if batch is not None:
                following.fill(batch)
            yield current.take()
            current.release()
            if batch is None:
                return
