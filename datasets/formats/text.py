"""Lines of text, in whichever encoding and with whichever line ends an editor or a spreadsheet saved them."""

import codecs
import io
import re
from collections.abc import Iterator

from extra.errors import DatasetError

from ..members import Member, damaged

LONGEST_LINE = 1 << 24
_FIRST = 1 << 20  # bytes from which the encoding is told


def is_text(head: bytes) -> bool:
    return head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or not re.search(rb"[\0-\x08\x0e-\x19]", head)


def lines(member: Member) -> Iterator[str]:
    """Without their ends. A large file is read in the encoding of its first lines."""
    from bs4 import UnicodeDammit

    with member.open() as stream:
        first = stream.read(_FIRST)
    if len(first) == _FIRST:  # whole lines, and whole characters of UTF-16
        first = first[: first.rfind(b"\n") + 1 or None]
        first += b"\0" * (len(first) % 2)
    encoding = UnicodeDammit(first, user_encodings=["utf-8", "windows-1252"]).original_encoding or "utf-8"
    with member.open() as stream:
        text, total = io.TextIOWrapper(stream, encoding), 0
        try:
            while line := text.readline(LONGEST_LINE):
                if len(line) == LONGEST_LINE:
                    raise damaged(member, f"it has a line of over {LONGEST_LINE:,} characters")
                if (total := total + len(line)) > member.size:
                    member.check_claim(total)
                yield line.rstrip("\n\x1a").removeprefix("\ufeff")
        except UnicodeError:
            raise DatasetError(
                f"{member} is read as {encoding}, but has text in another encoding. Save all of it as UTF-8."
            ) from None
