"""How the CPU's large buffers are allocated."""

import contextlib
import functools
import mmap
from typing import Any

from extra.runtime import parts, patches

HUGE_PAGES_FROM = 4 << 20  # bytes
EMPTIES_CACHE_FROM = 32 << 20


@functools.cache
@parts.or_else(parts.nothing)
def install() -> None:
    """Large buffers get huge pages, with which the kernels run a tenth faster, and first release the freed ones.

    tinygrad keeps a freed buffer for the next one of the very same size. The working memory of a JIT's first call
    never meets one, and would stay beside that of its second.
    """
    allocator = parts.find("runtime.ops_cpu.CPUAllocator")
    usual, release = allocator._alloc, allocator.free_cache

    def allocate(self: Any, size: int, options: Any) -> Any:
        if size >= EMPTIES_CACHE_FROM and getattr(options, "external_ptr", None) is None:
            release(self)
        buffer = usual(self, size, options)
        if size >= HUGE_PAGES_FROM:
            with contextlib.suppress(AttributeError, OSError):  # they are Linux's, and may be turned off
                buffer.meta.madvise(mmap.MADV_HUGEPAGE)
        return buffer

    patches.put("runtime.ops_cpu.CPUAllocator._alloc", allocate)
