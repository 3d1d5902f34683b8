"""Hands tinygrad NVIDIA's compiler and headers from their pip packages, where it would not look for them."""

import ctypes
import functools
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

from extra.runtime import parts, patches

REMEDY = 'Run pip install ".[cuda]" in tinyfeed\'s folder.'
# The folders of the library and of the headers. CUDA 12 comes first, since it serves older cards and drivers too.
_LAYOUTS = ("cuda_nvrtc/lib", "cuda_runtime/include"), ("cu13/lib", "cu13/include")


class Wheels(NamedTuple):
    library: Path
    builtins: tuple[Path, ...]
    headers: Path | None


@functools.cache
def wheels() -> Wheels | None:
    """None if they are not installed, or if the user has named a library."""
    roots, found = [Path(entry, "nvidia") for entry in sys.path], []
    for libraries, headers in _LAYOUTS * ("NVRTC_PATH" not in os.environ):
        folder = next((root / headers for root in roots if (root / headers / "cuda_fp16.h").is_file()), None)
        for library in (path for root in roots for path in (root / libraries).glob("libnvrtc.so.*")):
            found.append(Wheels(library, tuple(library.parent.glob("libnvrtc-builtins.so.*")), folder))
    return min(found, key=lambda each: each.headers is None, default=None)


@functools.cache
def _load(found: Wheels) -> None:
    for path in found.builtins:  # NVRTC opens these by name alone, and so finds them only if they are loaded
        ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
    parts.find("runtime.autogen.nvrtc").dll.__init__("nvrtc", str(found.library))


@functools.cache
@parts.or_else(parts.nothing)
def install() -> None:
    """The packages are loaded only when a kernel is first compiled for NVIDIA."""
    if not (found := wheels()):
        return
    compiler = parts.find("runtime.support.compiler_cuda.NVRTCCompiler")
    usual = compiler.compile and compiler.__init__

    def start(self: Any, arch: str, ptx: bool = True, cache_key: str = "cuda") -> None:
        # Machine code, since a driver refuses the PTX of an NVRTC that is newer than itself.
        _load(found)
        usual(self, arch, False, f"{cache_key}_{found.library.suffix[1:]}")
        if found.headers:
            self.compile_options.insert(1, f"-I{found.headers}")

    patches.put("runtime.support.compiler_cuda.NVRTCCompiler.__init__", start)
