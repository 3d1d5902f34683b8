"""What tinygrad's CUDA runtime needs to launch and replay machine code that another compiler made."""

import ctypes
import functools
import hashlib
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from tinygrad import Device, UOp, dtypes

from extra.runtime import nvidia, parts, patches
from extra.runtime.nodes import has_only_whole_inputs


class Cubin(bytes):
    """A kernel's machine code, with the bytes of `shared` memory that its launch must give it."""

    shared: int

    def __new__(cls, code: bytes, shared: int) -> Self:
        cubin = super().__new__(cls, code)
        cubin.shared = shared
        return cubin

    def __repr__(self) -> str:
        """tinygrad hashes a node by this text."""
        return f"Cubin({hashlib.sha256(self).hexdigest()}, {self.shared})"

    def __reduce__(self) -> Any:
        return _loaded, (bytes(self), self.shared)


def _loaded(code: bytes, shared: int) -> Cubin:
    """A process that loads a pickled JIT may have opened its GPU before it imported tinyfeed."""
    install()
    return Cubin(code, shared)


@functools.cache
def install() -> bool:
    """Returns whether this tinygrad allows it."""
    if not all(map(parts.is_present, ("runtime.ops_cuda.CUDAProgram", "runtime.graph.cuda.CUDAGraph.supports_uop"))):
        return False
    start = parts.find("runtime.ops_cuda.CUDAProgram").__init__
    supports = parts.find("runtime.graph.cuda.CUDAGraph").supports_uop

    def start_with_shared_memory(self: Any, device: Any, code: Any, *others: Any, **options: Any) -> None:
        needs = {"smem": code.lib.shared} if isinstance(getattr(code, "lib", None), Cubin) else {}
        start(self, device, code, *others, **options | needs)

    def can_replay(devices: list[Any], call: UOp) -> bool:
        return bool(supports(devices, call)) and has_only_whole_inputs(call)

    patches.put("runtime.ops_cuda.CUDAProgram.__init__", start_with_shared_memory)
    patches.put("runtime.graph.cuda.CUDAGraph.supports_uop", staticmethod(can_replay))
    return True


def architecture(device: str) -> int | None:
    """Such as 90, for a device that takes CUDA's machine code. NULL does where it stands for an NVIDIA GPU."""
    if device.split(":")[0] not in ("CUDA", "NULL"):
        return None
    name = str(Device[device].arch or Device[device].renderer.target.arch)
    return int(name.removeprefix("sm_").rstrip("af")) if name.startswith("sm_") else None


def kind_of(device: str) -> str:
    """The GPU's name and its driver's version, which decide what a kernel does there."""
    name, opened = ctypes.create_string_buffer(256), Device[device]
    parts.find("runtime.autogen.cuda").cuDeviceGetName(name, len(name), vars(opened)["cu_device"])
    return f"{name.value.decode()}, {opened.arch}, CUDA {nvidia.driver_version()}"


def run_once(program: UOp, device: str, arrays: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    """Launches a program on copies of these arrays, outside any JIT. Gives them as they are afterwards."""
    opened: Any = Device[device]
    buffers = [parts.find("device.Buffer")(device, array.nbytes, dtypes.uint8).allocate() for array in arrays]
    for buffer, array in zip(buffers, arrays, strict=True):
        opened.allocator._copyin(buffer._buf, array.view(np.uint8).data)
    kernel, info = opened.runtime(program.to_elf()), program.arg
    kernel(*(buffer._buf for buffer in buffers), global_size=info.global_size, local_size=info.local_size)
    return [
        np.frombuffer(buffer.as_memoryview(), array.dtype) if number in info.outs else array
        for number, (buffer, array) in enumerate(zip(buffers, arrays, strict=True))
    ]
