"""Hands tinygrad our compiler and compile cache, here and in its compile workers, with no change to the environment.

A signal to the whole process group, as Slurm and Ctrl-C send it, is this process's to act on. So the workers ignore it,
and a compiler that it ends is run again.
"""

import copy
import functools
import multiprocessing.process
import os
import re
import signal
import subprocess
from collections.abc import Callable
from typing import Any

from extra.runtime import compile_cache, nvidia, parts, patches

_COMPILER = "runtime.support.compiler_cpu"
# clang 22's loop vectorizer can read `a[i % 4]` as `a[i]` (as in LLVM's bug 191382).
# This finds such an index in a kernel.
_WRAPPING_INDEX = re.compile(r"(int alu\d+ =|data\d\w*\+)[^;]*[&%]\d")
CAUTION = "-fno-vectorize"
# On a CPU with no bfloat16 instructions, clang calls this for a padded or masked load. libgcc has it only from 13 on.
TO_BFLOAT16 = """
__bf16 __truncsfbf2(float x) {
  unsigned bits = __builtin_bit_cast(unsigned, x);
  unsigned short nearest = x != x ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  return __builtin_bit_cast(__bf16, nearest);
}
"""
_STOPS = signal.SIGINT, signal.SIGTERM
_inherited: list[object] = []  # a parent's pool of workers, which would give a warning if it were collected


def _careful(compile_source: Callable[[Any, str], bytes]) -> Callable[[Any, str], bytes]:
    def compiled(self: Any, source: str) -> bytes:
        try:
            return compile_source(self, source)
        except subprocess.CalledProcessError as error:
            if -error.returncode not in _STOPS:
                raise
        return compile_source(self, source)

    @functools.wraps(compile_source)
    def compile_carefully(self: Any, source: str) -> bytes:
        if _WRAPPING_INDEX.search(source) and hasattr(self, "args"):
            self = copy.copy(self)
            self.args = [*self.args, CAUTION]
        code = compiled(self, source)
        if b"__truncsfbf2" in code:  # linked here, since the loader would take the call for one to a library
            code = parts.find("runtime.support.elf.jit_loader")(compiled(self, source + TO_BFLOAT16))
        return code

    return compile_carefully


@parts.or_else(lambda compiler: os.environ.setdefault("CC", compiler))
def _use_compiler(compiler: str) -> None:
    module = parts.find(_COMPILER)
    usual = module.getenv
    patches.put(f"{_COMPILER}.getenv", lambda name, *default: compiler if name == "CC" else usual(name, *default))
    if clang := getattr(module, "ClangCompiler", None):
        patches.put(f"{_COMPILER}.ClangCompiler.compile", _careful(clang.compile))


def _start_worker(compiler: str | None, cache: str) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a worker that dies leaves its pool's queue locked for ever
    parts.find("engine.worker._init_worker")()
    compile_cache.use(cache, parts.nothing)
    nvidia.install()
    if compiler:
        _use_compiler(compiler)


def _disown_workers(module: Any) -> None:
    """A forked child starts workers of its own if it needs any, and must not end its parent's when it exits."""
    _inherited.append(patches.put("engine.worker.worker_pool", None))
    children = multiprocessing.process._children  # type: ignore[attr-defined]
    children -= {child for child in children if isinstance(child, module._WorkerProcess)}


@parts.or_else(lambda *_: patches.put("helpers.PARALLEL.value", 0))
def _use_in_workers(compiler: str | None, cache: str) -> None:
    if not (module := parts.find("engine.worker")):  # before 0.14, tinygrad compiles in this process
        return
    process, _, _ = module._WorkerProcess, module._init_worker, module.worker_pool
    module.terminate_worker_pool()
    patches.put("engine.worker._init_worker", functools.partial(_start_worker, compiler, cache))
    patches.put("engine.worker._WorkerProcess.terminate", process.kill)
    os.register_at_fork(after_in_child=lambda: _disown_workers(module))


def use(compiler: str | None, cache: str, note: Callable[[str], None]) -> None:
    """To be called once. Without a `compiler`, tinygrad keeps its own."""
    compile_cache.use(cache, note)
    if compiler:
        _use_compiler(compiler)
    _use_in_workers(compiler, cache)
