"""Lines of text, in whichever encoding and with whichever line ends an editor or a spreadsheet saved them."""

import codecs
import io
import itertools
import re
from collections.abc import Iterator

from extra.errors import DatasetError

from ..members import Member, damaged

LONGEST_LINE = 1 << 24
_BLOCK = 1 << 13  # characters
_FIRST = 1 << 20  # bytes from which the encoding is told


def is_text(head: bytes) -> bool:
    return head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or not re.search(rb"[\0-\x08\x0e-\x19]", head)


def _blocks_of_lines(member: Member) -> Iterator[list[str]]:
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
            while block := text.read(_BLOCK):
                block += text.readline(LONGEST_LINE)
                found = block.removesuffix("\n").split("\n")
                if len(found[-1]) >= LONGEST_LINE:
                    raise damaged(member, f"it has a line of over {LONGEST_LINE:,} characters")
                if (total := total + len(block)) > member.size:
                    member.check_claim(total)
                is_marked = "\x1a" in block or "\ufeff" in block
                yield [line.rstrip("\x1a").removeprefix("\ufeff") for line in found] if is_marked else found
        except UnicodeError:
            raise DatasetError(
                f"{member} is read as {encoding}, but has text in another encoding. Save all of it as UTF-8."
            ) from None


def lines(member: Member) -> Iterator[str]:
    """Without their ends. A large file is read in the encoding of its first lines."""
    return itertools.chain.from_iterable(_blocks_of_lines(member))
