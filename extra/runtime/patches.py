"""Everything of tinygrad's that tinyfeed replaces, why, and what happens on a version that lacks it.

A patch is made only through `put`, which knows no other paths than these. `tinyfeed doctor` prints the table.
"""

from typing import Any, NamedTuple

from extra.runtime import parts


class Patch(NamedTuple):
    why: str
    without: str


class Swap(NamedTuple):
    """A function whose code `accelerate` swaps while it is in force, for a call of this method of our `Operations`."""

    operation: str
    why: str
    without: str = "it runs on stock kernels"


_NO_KERNELS = "all runs on stock kernels"
_NO_WORKERS = "kernels are compiled in this process"
_OWN_CACHE = "tinygrad's cache is used as it is"
_AS_GENERATED = "the portable backend's kernels are generated as any others are"
_DISK = Patch("to explain that a disk Tensor cannot be computed on", "tinygrad's assertion shows")
PATCHES = {
    "device._Device._select_device": Patch("to obey GPU=1 and its kin", "only DEV chooses the backend"),
    "device._Device.DEFAULT": Patch("to give each rank its own card", "all ranks take the first card"),
    "device._Device.__getitem__": Patch("to find a compiler before a device opens", "tinyfeed cannot be imported"),
    "runtime.ops_cl.CLDevice.device_ids": Patch("to prefer an OpenCL driver with a GPU", "the first driver is used"),
    "runtime.support.compiler_cpu.getenv": Patch("to name the clang that we found", "CC is set instead"),
    "runtime.support.compiler_cpu.ClangCompiler.compile": Patch(
        "to avoid a fault in clang's vectorizer, to round to bfloat16 on any CPU, and to compile again after a signal",
        "clang may misread an index that wraps round, bfloat16 may not link, and a signal to the group ends the run",
    ),
    "runtime.support.compiler_cuda.NVRTCCompiler.__init__": Patch(
        "to take the NVRTC that suits the driver, also from pip", "tinygrad looks for NVRTC itself"
    ),
    "runtime.ops_cuda.CUDAProgram.__init__": Patch(
        "to give a Triton kernel its shared memory", "NVIDIA GPUs get the portable kernels"
    ),
    "runtime.graph.cuda.CUDAGraph.supports_uop": Patch(
        "to keep a slice of a JIT's input out of its graph", "a replay may read an earlier input's slice"
    ),
    "engine.worker._init_worker": Patch("to give compile workers our compiler and cache", _NO_WORKERS),
    "engine.worker._WorkerProcess.terminate": Patch("to end workers that ignore SIGTERM", _NO_WORKERS),
    "engine.worker.worker_pool": Patch("so that a forked child leaves its parent's workers alone", _NO_WORKERS),
    "helpers.PARALLEL.value": Patch("to stop workers that cannot be given our compiler", "there are none to stop"),
    "helpers.CACHEDB": Patch("to keep each compiler's and CPU's code apart", _OWN_CACHE),
    "helpers._db_connection": Patch("to let go of the first cache file", _OWN_CACHE),
    "helpers.db_connection": Patch("to share the cache between threads, and close it for a fork", _OWN_CACHE),
    "helpers.diskcache_get": Patch("to go on if the cache cannot be read", _OWN_CACHE),
    "helpers.diskcache_put": Patch("to go on if the cache cannot be written", _OWN_CACHE),
    "engine.realize.to_program_cache": Patch("to keep generated code on disk", "each run generates it again"),
    "schedule.schedule_cache": Patch("to keep schedules on disk", "each run schedules again"),
    "schedule.pm_schedule": Patch("so that the scheduler sees those schedules", "each run schedules again"),
    "runtime.ops_cpu.mmap": Patch("to give a forked child buffers of its own", "a forked child cannot use the CPU"),
    "runtime.ops_cpu.CPUAllocator._alloc": Patch("for huge pages", "large kernels are a tenth slower"),
    "runtime.ops_cpu.CPUDevice.graph": Patch("to replay a JIT from a list", "each kernel costs 80 microseconds more"),
    "engine.realize.lower_and_compile": Patch(
        "to let tensor cores take the portable backend's convolutions", _AS_GENERATED
    ),
    "engine.realize._compile_kernel": Patch("to give compile workers the next patch", _AS_GENERATED),
    "codegen.opt.heuristic.hand_coded_optimizations": Patch("so that its other kernels' loads coalesce", _AS_GENERATED),
    "engine.realize.track_stats": Patch("to time kernels for the profile", "it times only those that we replay"),
    "tensor.Metadata": Patch("to name the user's line in the profile", "it names only the operation"),
    "tensor.transform_to_call": Patch("to turn our nodes, and the arithmetic between them, into kernels", _NO_KERNELS),
    "tensor.create_linear_with_vars": Patch("to reuse our kernels' buffers outside a JIT", _NO_KERNELS),
    "tensor.Tensor._seed": Patch("to give a run a random stream of its own", "training names the version it needs"),
    "tensor.Tensor._device_seeds": Patch("for the same stream", "training names the version it needs"),
    "tensor.Tensor._device_rng_counters": Patch("for the same stream", "training names the version it needs"),
    "tensor.Tensor.__getitem__": Patch("to pick rows of our disk Tensors", "tinyfeed cannot make disk Tensors"),
    "tensor.Tensor.realize": _DISK,
    "tensor.Tensor.numpy": _DISK,
    "tensor.Tensor.data": _DISK,
}
_ACTIVATION = "it fuses with a norm before it, or with the arithmetic around it"
_NORM = "it takes the statistics and applies them in few passes"
_SCATTER = "its gradient is a scatter, and not a product with a one-hot matrix"
SWAPS = {
    "Tensor.conv2d": Swap("conv2d", "it goes by Winograd's method or by tiles in registers"),
    "Tensor.conv_transpose2d": Swap("conv_transpose2d", "it multiplies no zeros between the pixels"),
    "Tensor.dot": Swap("dot", "it goes by tiles in registers"),
    "Tensor.linear": Swap("linear", "it adds the bias in the product"),
    "Tensor.scaled_dot_product_attention": Swap("attention", "it keeps no scores in memory"),
    "Tensor.max_pool2d": Swap("max_pool2d", "it keeps the channels last"),
    "Tensor.avg_pool2d": Swap("avg_pool2d", "it keeps the channels last"),
    **{
        f"Tensor.{name}": Swap(name, _ACTIVATION) for name in ("relu", "relu6", "gelu", "quick_gelu", "sigmoid", "tanh")
    },
    "Tensor.swish": Swap("silu", _ACTIVATION),
    "Tensor.softmax": Swap("softmax", "it reads each row from memory once"),
    "Tensor.log_softmax": Swap("log_softmax", "it reads each row from memory once"),
    "Tensor.sparse_categorical_crossentropy": Swap("sparse_cross_entropy", "it stores no softmax"),
    "Tensor.cross_entropy": Swap("cross_entropy", "it stores no softmax"),
    "Tensor.layernorm": Swap("layernorm", _NORM),
    "nn.LayerNorm.__call__": Swap("layer_norm_layer", _NORM),
    "nn.RMSNorm.__call__": Swap("rms_norm_layer", _NORM),
    "nn.BatchNorm.__call__": Swap("batch_norm_layer", _NORM),
    "nn.GroupNorm.__call__": Swap("group_norm_layer", _NORM),
    "nn.InstanceNorm.__call__": Swap("instance_norm_layer", _NORM),
    "nn.Embedding.__call__": Swap("embedding_layer", _SCATTER),
    "Tensor.__getitem__": Swap("index", _SCATTER),
    "Tensor.gather": Swap("gather", _SCATTER),
    "Tensor.gradient": Swap(
        "gradient", "it scales the loss where `auto` is half precision", "small gradients are lost"
    ),
    "Tensor.rand": Swap("rand", "it draws the same numbers with no kernel to compile for each size"),
}


def put(path: str, value: Any, owner: Any = None) -> Any:
    """Replaces the part at this path of the table, or in `owner` if that holds it too. Returns the old one."""
    if path not in PATCHES:
        raise KeyError(f"{path} is not in the table of patches")
    place, _, name = path.rpartition(".")
    owner = parts.find(place) if owner is None else owner
    before = getattr(owner, name, None)
    setattr(owner, name, value)
    return before


def is_present(path: str) -> bool:
    """Some parts are set only on an instance, or when they are first needed. Their class stands for them."""
    is_late = path.endswith((".graph", ".device_ids"))
    return parts.is_present(path.rpartition(".")[0] if is_late else path)


def rows() -> list[str]:
    return [
        f"{path}{'' if is_present(path) else ' (ABSENT here)'}: {entry.why}. Without it, {entry.without}."
        for path, entry in (PATCHES | SWAPS).items()
    ]
