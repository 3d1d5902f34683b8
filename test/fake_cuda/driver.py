"""The driver's functions that tinygrad and tinyfeed call, on the host's memory.

While a program has a stream besides the default one, no work runs until the host waits for it, or for later work that
is ordered after it. So where a wait is missing, a copy or a kernel sees its memory too early or too late.
"""

import collections
import ctypes
import os
import random
import struct
from dataclasses import dataclass, field

import numpy as np

os.environ["THREADS"] = "0"  # so that a stock kernel is one call of a C function

from tinygrad import Device
from tinygrad.device import TinyELF
from tinygrad.runtime import ops_cuda
from tinygrad.runtime.autogen import cuda

from extra.kernels.triton import compiling, fitness, jobs, tiles
from extra.runtime import backend  # noqa: F401  (finds the compiler of the stock kernels)
from extra.runtime import cuda as runtime
from test.fake_cuda import cubin, interpreter
from test.fake_cuda.interpreter import FaultError

ARCHITECTURE = int(os.environ.get("FAKE_CUDA_ARCH", 90))
COMPILES = os.environ.get("FAKE_CUDA_COMPILE") != "0"
MEMORY, USUAL_SHARED = 16 << 30, 48 << 10
launches = {"triton": 0, "other": 0}
names = []  # of the Triton kernels, as they were launched
order = random.Random()

_blocks = {}  # of memory, by their addresses
_handles = [None]
_jobs = {}  # each with what was compiled for it, by that machine code
_signatures = {}  # of tinygrad's own kernels, likewise
_api = {}


@dataclass
class Function:
    name: str
    code: bytes
    shared_limit: int = USUAL_SHARED
    native: object = None


@dataclass
class Node:
    run: object
    needs: set = field(default_factory=set)


@dataclass(eq=False)
class Stream:
    queue: collections.deque = field(default_factory=collections.deque)
    done: int = 0
    is_blocking: bool = False  # then it takes turns with the default stream

    def mark(self):
        """A function that runs all that has been queued so far, and no more."""
        end = self.done + len(self.queue)

        def reach():
            while self.done < end:
                self.done += 1
                self.queue.popleft()()

        return reach


@dataclass
class Event:
    reach: object = lambda: None  # as it was last recorded


_default = Stream()
_streams = []  # the others


def require(condition, fault):
    if not condition:
        raise FaultError(fault)


def api(function):
    _api[function.__name__] = lambda *arguments: function(*arguments) or 0
    return function


def _number(value):
    if isinstance(value, int):
        return value
    return value.value if hasattr(value, "value") else ctypes.cast(value, ctypes.c_void_p).value


def _new(reference, thing):
    _handles.append(thing)
    ctypes.cast(reference, ctypes.POINTER(ctypes.c_uint64))[0] = len(_handles) - 1


def _thing(handle):
    return _handles[_number(handle)]


def _nothing(*_):
    return 0


for _name in ("Init", "DeviceGet", "CtxCreate_v2", "CtxSetCurrent", "ModuleUnload", "GraphDestroy"):
    _api[f"cu{_name}"] = _nothing
for _name in ("GraphExecDestroy", "EventDestroy_v2"):
    _api[f"cu{_name}"] = _nothing


def _answers(*values):
    def answer(*references):
        for reference, value in zip(references, values, strict=False):
            reference._obj.value = value
        return 0

    return answer


_api["cuDeviceComputeCapability"] = _answers(*divmod(ARCHITECTURE, 10))
_api["cuDeviceGetCount"], _api["cuDeviceTotalMem_v2"] = _answers(1), _answers(MEMORY)
_api["cuDriverGetVersion"], _api["cuEventElapsedTime"] = _answers(13000), _answers(1.0)


@api
def cuDeviceGetName(name, *_):
    name.value = b"A stand-in"


def _stream(handle):
    return _thing(handle) if handle else _default


def _submit(handle, work):
    stream = _stream(handle)
    if stream is _default:
        stream.queue.extend(other.mark() for other in _streams if other.is_blocking)
    elif stream.is_blocking:
        stream.queue.append(_default.mark())
    stream.queue.append(work)
    if not _streams:
        _default.mark()()


@api
def cuStreamCreate(reference, flags):
    _streams.append(Stream(is_blocking=not flags & cuda.CU_STREAM_NON_BLOCKING))
    _new(reference, _streams[-1])


@api
def cuStreamDestroy_v2(stream):
    _default.mark()()  # first, since memory may have been freed under one of the stream's copies
    _thing(stream).mark()()
    _streams.remove(_thing(stream))


@api
def cuStreamSynchronize(stream):
    _stream(stream).mark()()


@api
def cuCtxSynchronize():
    for stream in (_default, *_streams):
        stream.mark()()


@api
def cuEventCreate(reference, _):
    _new(reference, Event())


@api
def cuEventRecord(event, stream):
    _thing(event).reach = _stream(stream).mark()


@api
def cuEventSynchronize(event):
    _thing(event).reach()


@api
def cuStreamWaitEvent(stream, event, _):
    _submit(stream, _thing(event).reach)


def _require_allocated(address, size):
    is_there = any(start <= address <= start + length - size for start, (_, length) in _blocks.items())
    require(is_there, "A buffer is not allocated.")


@api
def cuMemAlloc_v2(reference, size, *_):
    block = np.full(size + 256, 255, np.uint8)  # which is NaN in every type of float
    reference._obj.value = address = block.ctypes.data + -block.ctypes.data % 256
    _blocks[address] = block, size


@api
def cuMemFree_v2(address):
    start = _number(address)
    _submit(None, lambda: _blocks.pop(start))


@api
def cuMemcpyDtoH_v2(target, source, size):
    _default.mark()()
    ctypes.memmove(_number(target), _number(source), size)


@api
def cuMemcpyHtoDAsync_v2(target, source, size, stream):
    addresses = _number(target), _number(source)

    def copy():
        for address in addresses:
            _require_allocated(address, size)
        ctypes.memmove(*addresses, size)

    _submit(stream, copy)


_api["cuMemHostAlloc"], _api["cuMemFreeHost"] = _api["cuMemAlloc_v2"], _api["cuMemFree_v2"]
_api["cuMemcpyDtoDAsync_v2"] = _api["cuMemcpyHtoDAsync_v2"]


@api
def cuModuleLoadData(reference, code):
    _new(reference, bytes(code))


@api
def cuModuleGetFunction(reference, module, name):
    function = Function(name.decode(), _thing(module))
    if function.code not in _jobs:
        cpu = Device["CPU"]
        function.native = cpu.runtime(TinyELF(function.code, function.name, cpu.renderer.target, ()))
    _new(reference, function)


@api
def cuFuncSetAttribute(function, _, shared):
    require(shared <= tiles.gpu(ARCHITECTURE).shared, f"This GPU has no {shared} bytes of shared memory.")
    _thing(function).shared_limit = shared


def _stock_launch(function, parameters):
    kinds = "".join("Q" if shape else dtype.fmt for _, _, dtype, shape in _signatures[function.code])
    arguments = [ctypes.c_int64(value) for value in struct.unpack(kinds, parameters)]

    def run():
        launches["other"] += 1
        function.native.fxn(*arguments)

    return run


def _triton_launch(function, grid, threads, shared, parameters):
    job, compiled = _jobs[function.code]
    if COMPILES:
        needs = cubin.needs(function.code, function.name)
        require(len(parameters) == needs.parameter_bytes, f"It takes {needs.parameter_bytes} bytes of parameters.")
        require(threads == needs.threads, f"It needs {needs.threads} threads.")
        require(compiled.cubin.shared <= shared <= function.shared_limit, "It lacks its shared memory.")
    buffers = []
    for slot, (address,) in zip(job.slots, struct.iter_unpack("Q", parameters), strict=False):
        require(not (slot.is_aligned and address % 16), "A pointer is not aligned as it was promised to be.")
        buffers.append((address, slot.bytes, jobs.TYPES[slot.dtype], slot.is_written))

    def run():
        for address, size, *_ in buffers:
            _require_allocated(address, size)
        launches["triton"] += 1
        names.append(job.name)
        interpreter.run(compiled.source, function.name, grid, buffers)

    return run


def _launch(handle, grid, threads, shared, extra):
    """A function that runs it, with the parameters as they are now."""
    function = _thing(handle)
    parameters = ctypes.string_at(extra[1], ctypes.c_size_t.from_address(extra[3]).value)
    if function.native:
        return _stock_launch(function, parameters)
    return _triton_launch(function, grid, threads, shared, parameters)


@api
def cuLaunchKernel(function, *given):
    _submit(given[7], _launch(function, given[:3], given[3:6], given[6], given[9]))


def _launch_of_node(reference):
    p = reference._obj
    grid, threads = (p.gridDimX, p.gridDimY, p.gridDimZ), (p.blockDimX, p.blockDimY, p.blockDimZ)
    return _launch(p.func, grid, threads, p.sharedMemBytes, p.extra)


def _copy_of_node(reference):
    p = reference._obj
    arguments = _number(p.dstDevice), _number(p.srcDevice), p.WidthInBytes
    return lambda: ctypes.memmove(*arguments)


def _add(reference, graph, earlier, count, run):
    _new(reference, Node(run, {_number(earlier[number]) for number in range(count)}))
    _thing(graph).append(len(_handles) - 1)


@api
def cuGraphCreate(reference, _):
    _new(reference, [])


@api
def cuGraphAddKernelNode(reference, graph, earlier, count, parameters):
    _add(reference, graph, earlier, count, _launch_of_node(parameters))


@api
def cuGraphAddMemcpyNode(reference, graph, earlier, count, parameters, _):
    _add(reference, graph, earlier, count, _copy_of_node(parameters))


@api
def cuGraphInstantiate_v2(reference, graph, *_):
    _new(reference, _thing(graph))


@api
def cuGraphExecKernelNodeSetParams(_, node, parameters):
    _thing(node).run = _launch_of_node(parameters)


@api
def cuGraphExecMemcpyNodeSetParams(_, node, parameters, __):
    _thing(node).run = _copy_of_node(parameters)


@api
def cuGraphLaunch(graph, stream):
    left = set(_thing(graph))
    while left:
        node = order.choice(sorted(node for node in left if left.isdisjoint(_handles[node].needs)))
        left.remove(node)
        _submit(stream, _handles[node].run)


def _uncompiled(wanted, _):
    sources = map(jobs.source, wanted)
    return [
        compiling.Compiled(source, runtime.Cubin(repr(job).encode(), 0), len(job.slots))
        for job, source in zip(wanted, sources, strict=True)
    ]


def _noting(compile_all):
    def noted(wanted, device):
        compiled = compile_all(wanted, device)
        # Two jobs may have the same machine code, and differ in their buffers' sizes.
        compiled = [each._replace(cubin=_marked(each.cubin, job)) for job, each in zip(wanted, compiled, strict=True)]
        _jobs.update({bytes(each.cubin): (job, each) for job, each in zip(wanted, compiled, strict=True)})
        return compiled

    return noted


def _marked(code, job):
    return runtime.Cubin(code + repr(job).encode(), code.shared)


def install():
    os.environ.setdefault("TINYFEED_KERNELS", "triton")
    os.environ["FAKE_CUDA"] = "1"  # for a script that starts others
    for name, function in _api.items():
        setattr(cuda, name, function)
    ops_cuda.CUDADevice.renderer = property(lambda _: Device["CPU"].renderer)
    start = ops_cuda.CUDAProgram.__init__

    def start_noting(self, device, code, **options):
        _signatures[bytes(code.lib)] = code.signature
        start(self, device, code, **options)

    ops_cuda.CUDAProgram.__init__ = start_noting
    compiling.compile_all = _noting(compiling.compile_all if COMPILES else _uncompiled)
    verdicts = {}  # what the interpreter gets right says nothing of a GPU, so they end with this process
    fitness.verdict = lambda _, what: verdicts.get(what)
    fitness.keep_verdict = lambda _, what, fault: verdicts.update({what: fault})
