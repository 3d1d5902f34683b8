"""A process that compiles jobs, with no GPU, driver, C compiler or PyTorch. It ends at the first one that fails."""

import linecache
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import types
import zlib
from typing import Any

MOST_REGISTERS = 255


def load(source: str, name: str) -> Any:
    """The function of that name. Triton reads a function's source, which it finds in `linecache`."""
    module = types.ModuleType(f"tinyfeed_job_{zlib.crc32(source.encode())}")
    file = f"<{module.__name__}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), vars(module))
    return vars(module)[name]


def _spills(code: bytes) -> bool:
    import triton

    with tempfile.NamedTemporaryFile() as file:
        file.write(code)
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name])
    return b"STACK:0 " not in usage


def build(
    source: str, name: str, pointers: list[tuple[str, bool]], architecture: int, warps: int, stages: int, shared: int
) -> tuple[bytes, int, int]:
    """The machine code, its bytes of shared memory, and its number of pointers.

    Each of `pointers` is a type, and whether it is aligned. It takes as many of the `stages` as fit `shared`.
    """
    import triton
    from triton.backends.compiler import GPUTarget

    function = load(source, name)
    signature = {parameter: f"*{kind}" for parameter, (kind, _) in zip(function.arg_names, pointers, strict=True)}
    hints = {(number,): [["tt.divisibility", 16]] for number, (_, is_aligned) in enumerate(pointers) if is_aligned}
    code, target = triton.compiler.ASTSource(function, signature, {}, hints), GPUTarget("cuda", architecture, 32)
    for tried in range(stages, 0, -1):
        options = {"num_warps": warps, "num_stages": tried, "enable_fp_fusion": True}
        kernel = triton.compile(code, target, options)
        if _spills(kernel.asm["cubin"]):  # ptxas would rather spill a little than fit fewer programs
            kernel = triton.compile(code, target, options | {"maxnreg": MOST_REGISTERS})
        if kernel.metadata.global_scratch_size or kernel.metadata.profile_scratch_size:
            raise RuntimeError("it needs scratch memory")
        if kernel.metadata.shared <= shared:
            parameters = re.findall(rf"\.param .* {name}_param_\d+", kernel.asm["ptx"])
            return kernel.asm["cubin"], kernel.metadata.shared, len(parameters)
    raise RuntimeError(f"it needs {kernel.metadata.shared} bytes of shared memory")


def serve() -> None:
    """Answers the requests on stdin. Triton prints its own messages on stdout, so the answers go by a copy of that."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with tempfile.TemporaryDirectory() as folder:  # we keep the code ourselves, by a key that has the sizes too
        os.environ.pop("TRITON_INTERPRET", None)
        os.environ.update(TRITON_CACHE_DIR=folder, TRITON_ALWAYS_COMPILE="1", TRITON_DISABLE_LINE_INFO="1")
        while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
            pickle.dump(build(**pickle.load(sys.stdin.buffer)), answers)
            answers.flush()
