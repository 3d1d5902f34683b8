"""Text and its lines, in whichever encoding and with whichever line ends an editor or a spreadsheet saved them."""

import codecs
import contextlib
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


@contextlib.contextmanager
def _decoded(member: Member) -> Iterator[io.TextIOWrapper]:
    from bs4 import UnicodeDammit

    with member.open() as stream:
        first = stream.read(_FIRST)
    if len(first) == _FIRST:  # whole lines or else whole characters, also of UTF-16
        first = first[: first.rfind(b"\n") + 1] or first.rstrip(bytes(range(0x80, 0xC0)))[:-1]
        first += b"\0" * (len(first) % 2)
    encoding = UnicodeDammit(first, user_encodings=["utf-8", "windows-1252"]).original_encoding or "utf-8"
    with member.open() as stream:
        try:
            yield io.TextIOWrapper(stream, encoding)
        except UnicodeError:
            raise DatasetError(
                f"{member} is read as {encoding}, but has text in another encoding. Save all of it as UTF-8."
            ) from None


def blocks(member: Member) -> Iterator[str]:
    """Its text in pieces, with every line's end as one newline, and without the mark of its encoding."""
    with _decoded(member) as text:
        total = 0
        while block := text.read(_BLOCK):
            yield block if total else block.removeprefix("\ufeff")
            if (total := total + len(block)) > member.size:
                member.check_claim(total)


def _blocks_of_lines(member: Member) -> Iterator[list[str]]:
    with _decoded(member) as text:
        total = 0
        while block := text.read(_BLOCK):
            block += text.readline(LONGEST_LINE)
            found = block.removesuffix("\n").split("\n")
            if len(found[-1]) >= LONGEST_LINE:
                raise damaged(member, f"it has a line of over {LONGEST_LINE:,} characters")
            if (total := total + len(block)) > member.size:
                member.check_claim(total)
            is_marked = "\x1a" in block or "\ufeff" in block
            yield [line.rstrip("\x1a").removeprefix("\ufeff") for line in found] if is_marked else found


def lines(member: Member) -> Iterator[str]:
    """Without their ends. A large file is read in the encoding of its first lines."""
    return itertools.chain.from_iterable(_blocks_of_lines(member))
