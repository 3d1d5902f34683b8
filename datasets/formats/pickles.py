"""Unpickling that runs none of a file's code. Each allowed name stands for a function of ours that only takes notes."""

import io
import pickle
import pickletools
from collections.abc import Callable, Mapping
from typing import IO, Any

from extra.errors import DatasetError

from ..members import Member, damaged

LARGEST_PICKLE = 1 << 28  # bytes; CIFAR-100's is 155 MB


class _Unpickler(pickle.Unpickler):
    def __init__(self, content: bytes, member: Member, allowed: Mapping[str, Any]) -> None:
        super().__init__(io.BytesIO(content), encoding="bytes")
        self._member, self._allowed = member, allowed

    def find_class(self, module: str, name: str) -> Any:
        if (found := self._allowed.get(f"{module}.{name}")) is None:
            raise DatasetError(
                f"{self._member} asks for {module}.{name}, which this format has no need of and which could run code. "
                "Get the file from a source that you trust, or save its arrays as an .npz."
            )
        return found


class _Recorded:
    """Keeps what is read through it, and asks the stream for no more than the file can hold."""

    def __init__(self, stream: IO[bytes], member: Member) -> None:
        self._stream, self._member, self.blocks = stream, member, list[bytes]()
        self._total = 0

    def read(self, size: int) -> bytes:
        if size > 1 << 12:
            self._member.check_claim(size)
        self._total += size
        if self._total > LARGEST_PICKLE:
            raise DatasetError(
                f"{self._member} is a pickle of over {LARGEST_PICKLE >> 20} MB, which would have to be held in memory. "
                "Save its arrays as an .npz."
            )
        self.blocks.append(self._stream.read(size))
        return self.blocks[-1]

    def readline(self) -> bytes:
        self.blocks.append(self._stream.readline(1 << 24))
        return self.blocks[-1]


def unpickle(
    stream: IO[bytes], member: Member, allowed: Mapping[str, Any], persistent: Callable[[Any], Any] | None = None
) -> Any:
    """The next pickle in `stream`. A first pass checks its lengths and indices, which pickle would allocate unseen."""
    recorded = _Recorded(stream, member)
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(recorded)):  # type: ignore[arg-type]
            if opcode.name.endswith("PUT") and isinstance(argument, int) and argument > count + 1000:
                raise ValueError(f"the memo index {argument} is out of range")
        unpickler = _Unpickler(b"".join(recorded.blocks), member, allowed)
        recorded.blocks.clear()
        if persistent:
            unpickler.persistent_load = persistent  # type: ignore[method-assign]
        return unpickler.load()
    except (pickle.UnpicklingError, ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise damaged(member, f"its pickle is cut short or broken ({str(error)[:80]})") from None
