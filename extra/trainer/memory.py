"""Turns a device's ways of running out of memory into one error, which names the batch size to try."""

import contextlib
import errno
import re
from collections.abc import Iterator

from extra.errors import TinyfeedError, TrainingError
from extra.runtime import backend, internals
from extra.system.limits import usable_memory
from extra.system.options import option

_OUT_OF_MEMORY = re.compile(r"out.of.(\w+.)?(memory|resources)|allocation.fail|buffer of size .* too large", re.I)


@contextlib.contextmanager
def memory_errors(device: str, batch_size: int, parts: int = 1) -> Iterator[None]:
    """The system would grant a CPU buffer that cannot fit and kill us later, so one is refused beforehand.

    `parts` is the number of ranks and devices that share a batch.
    """
    try:
        with internals.largest_buffer(usable_memory()) if backend.is_cpu(device) else contextlib.nullcontext():
            yield
    except (MemoryError, OSError, RuntimeError) as error:
        said = isinstance(error, MemoryError) or getattr(error, "errno", 0) == errno.ENOMEM
        if isinstance(error, TinyfeedError) or not (said or _OUT_OF_MEMORY.search(str(error))):
            raise
        half = batch_size // parts // 2 * parts
        remedy = f"Try {option('batch_size', half)}." if half else "Use smaller images, or a smaller model."
        raise TrainingError(f"{device} ran out of memory at a batch of {batch_size} images. {remedy}") from error
