"""Finds a clang for tinygrad's CPU backend, and keeps what it compiles apart from other machines' code."""

import contextlib
import functools
import hashlib
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from extra.errors import BackendError
from extra.runtime import compile_cache, compiling
from extra.system.files import can_write, local_folder, replacing
from extra.system.progress import note


def _digest(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()[:16]


def _run(compiler: str, *flags: str) -> bytes:
    """What the compiler makes of a one-line program for this CPU; nothing if it fails."""
    machine = {"amd64": "x86_64", "aarch64": "arm64"}.get(platform.machine().lower(), platform.machine().lower())
    target = [f"--target={machine}-none-unknown-elf", "-mcpu=native" if machine == "arm64" else "-march=native"]
    command = [compiler, *flags, *target, "-ffreestanding", "-x", "c", "-", "-o", "-"]
    try:
        return subprocess.run(command, input=b"void f(void) {}", capture_output=True, check=True, timeout=60).stdout
    except (OSError, subprocess.SubprocessError):
        return b""


def _zig_as_clang(zig: Path, folder: Path) -> str:
    """tinygrad runs `CC` as one executable, and zig's clang is a subcommand, so a script stands between them."""
    text = f'#!/bin/sh\nexec {shlex.quote(str(zig))} clang "$@"\n'.encode()
    script = folder / f"zig-clang-{_digest(text)}"
    if not script.exists():
        with replacing(script) as file:
            file.write(text)
            os.fchmod(file.fileno(), 0o755)
    return str(script)


def _candidates(folder: Path) -> Iterator[str]:
    yield from filter(None, (shutil.which(name) for name in (os.environ.get("CC", ""), "clang")))
    if (package := importlib.util.find_spec("ziglang")) and package.origin:
        zig = Path(package.origin).with_name("zig")
        with contextlib.suppress(OSError):
            yield _zig_as_clang(zig, folder)
        try:
            yield _zig_as_clang(zig, local_folder())  # the cache may be full, or mounted noexec
        except OSError as error:
            raise BackendError(
                f"The compiler needs one small file, and neither {folder} nor the temp folder takes it "
                f"({error.strerror}).",
                "Make room there, or set XDG_CACHE_HOME to a folder on another disk.",
            ) from None


@functools.cache
def prepare() -> str | None:
    """Sets tinygrad's compiler and compile cache, once. Returns the compiler, or None if none works."""
    usual = Path(compile_cache.path()).absolute()
    folder = usual.parent
    with contextlib.suppress(OSError):  # where the temp folder is full too, nothing is cached
        folder = folder if can_write(folder) else local_folder()
    compiler = next((found for found in _candidates(folder) if _run(found, "-c").startswith(b"\x7fELF")), None)
    identity = (platform.machine() + compiling.CAUTION + compiling.TO_BFLOAT16).encode()
    if compiler:
        # The predefined macros name the compiler's version and each CPU feature that it will use here.
        identity += os.fsencode(os.path.realpath(compiler)) + _run(compiler, "-E", "-dM")
    cache = folder / f"{usual.stem}-{_digest(identity)}.db"
    if cache.exists() and not os.access(cache, os.W_OK):
        cache = local_folder() / cache.name
    compiling.use(compiler, str(cache), note)
    return compiler
