"""Chooses among NVIDIA's compilers: the system's, and those of its pip packages, where tinygrad would not look."""

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from extra.runtime import parts, patches

REMEDY = 'Run pip install ".[cuda]" in tinyfeed\'s folder.'
# The folders of the library and of the headers. CUDA 12 comes first, since it serves older cards and drivers too.
_LAYOUTS = ("cuda_nvrtc/lib", "cuda_runtime/include"), ("cu13/lib", "cu13/include")
_SYSTEM_HEADERS = "/usr/local/cuda/include", "/usr/include", "/opt/cuda/include"  # where tinygrad looks
Version = tuple[int, int]


class Nvrtc(NamedTuple):
    library: Path
    headers: Path | None  # without them there is no half precision
    builtins: tuple[Path, ...] = ()
    version: Version = (0, 0)  # this and the next are known once it is loaded
    architectures: tuple[int, ...] = ()


def _with_half(folders: Sequence[Path]) -> Path | None:
    return next((folder for folder in folders if (folder / "cuda_fp16.h").is_file()), None)


@functools.cache
def wheels() -> list[Nvrtc]:
    """Those that pip has installed. They do not count if the user has named a library."""
    roots = [Path(entry, "nvidia") for entry in sys.path]
    return [
        Nvrtc(
            library, _with_half([root / headers for root in roots]), (*library.parent.glob("libnvrtc-builtins.so.*"),)
        )
        for libraries, headers in _LAYOUTS * ("NVRTC_PATH" not in os.environ)
        for root in roots
        for library in (root / libraries).glob("libnvrtc.so.*")
    ]


def _of_system() -> list[Nvrtc]:
    library, root = vars(parts.find("runtime.autogen.nvrtc").dll).get("_name"), os.environ.get("CUDA_PATH")
    headers = _with_half([Path(root, "include")] if root else [*map(Path, _SYSTEM_HEADERS)])
    return [Nvrtc(Path(library), headers)] if library else []


def _loaded(nvrtc: Nvrtc) -> Nvrtc:
    """One that does not load knows no architecture."""
    major, minor, count = (ctypes.c_int() for _ in range(3))
    with contextlib.suppress(OSError, AttributeError):
        library = ctypes.CDLL(str(nvrtc.library))
        library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
        library.nvrtcGetNumSupportedArchs(ctypes.byref(count))
        library.nvrtcGetSupportedArchs(known := (ctypes.c_int * count.value)())
        return nvrtc._replace(version=(major.value, minor.value), architectures=tuple(known))
    return nvrtc


def driver_version() -> Version | None:
    """The newest CUDA that the driver is made for, or None if there is no driver. Asking opens no card."""
    number = ctypes.c_int()
    with contextlib.suppress(AttributeError):
        parts.find("runtime.autogen.cuda").cuDriverGetVersion(ctypes.byref(number))
    return (number.value // 1000, number.value % 1000 // 10) if number.value else None


def best(choices: Sequence[Nvrtc], driver: Version | None, architecture: str) -> Nvrtc:
    """Of those that can serve this card and driver, and best in half precision too, the nearest to the driver."""

    def faults(nvrtc: Nvrtc) -> tuple[object, ...]:
        major, minor = (ours - theirs for ours, theirs in zip(nvrtc.version, driver or nvrtc.version, strict=True))
        knows_card = architecture.rstrip("af") in (f"sm_{number}" for number in nvrtc.architectures)
        return (
            major > 0,
            not knows_card,
            nvrtc.headers is None,
            -major,
            (minor > 0, abs(minor)) if not major else -minor,
        )

    return min(choices, key=faults)


_chosen: list[Nvrtc] = []


def _choose(architecture: str) -> Nvrtc:
    """tinygrad can use only one in a process, so the first card decides."""
    if not _chosen:
        nvrtc = best([*map(_loaded, wheels() + _of_system())], driver_version(), architecture)
        for path in nvrtc.builtins:  # NVRTC opens these by name alone, and so finds them only if they are loaded
            ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
        parts.find("runtime.autogen.nvrtc").dll.__init__("nvrtc", str(nvrtc.library))
        _chosen.append(nvrtc)
    return _chosen[0]


@functools.cache
@parts.or_else(parts.nothing)
def install() -> None:
    """The libraries are loaded only when a kernel is first compiled for NVIDIA."""
    if not wheels():
        return
    compiler = parts.find("runtime.support.compiler_cuda.NVRTCCompiler")
    usual = compiler.compile and compiler.__init__

    def start(self: Any, arch: str, ptx: bool = True, cache_key: str = "cuda") -> None:
        # Machine code, since a driver refuses the PTX of an NVRTC that is newer than itself.
        nvrtc = _choose(arch)
        usual(self, arch, False, "_".join(map(str, (cache_key, *nvrtc.version))))
        if nvrtc.headers:
            self.compile_options.insert(1, f"-I{nvrtc.headers}")

    patches.put("runtime.support.compiler_cuda.NVRTCCompiler.__init__", start)
