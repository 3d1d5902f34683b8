"""From a file's bytes to its text and its lines. chardet tells the encoding, unless the user gives it."""

import codecs
import contextlib
import io
import itertools
import re
from collections.abc import Iterable, Iterator

from extra.errors import DatasetError
from extra.system.options import option

from ..members import Member
from ..naming import both_ways, examples
from ..tables.delimited import LONGEST_LINE

BLOCK = 1 << 13  # characters
_FIRST = 1 << 20  # bytes from which the encoding is told
# A label file of a few rows is too short to tell the code pages apart, so only prose may be in the later ones.
_OF_TABLES = "utf-8", "utf-8-sig", "utf-16", "cp1252"
_OF_PROSE = *_OF_TABLES, "cp1251", "koi8-r", "gb18030", "big5", "cp932", "euc-jp", "cp949"


def is_text(member: Member) -> bool:
    if member.encoding and member.name.lower().endswith((".txt", ".csv", ".tsv")):
        return True
    head = member.head
    return head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or not re.search(rb"[\0-\x08\x0e-\x19]", head)


def _encoding_of(first: bytes, prose: bool) -> str:
    if first.isascii():  # which says nothing of what follows
        return "utf-8"
    import chardet

    found = chardet.detect(first, max_bytes=_FIRST, include_encodings=_OF_PROSE if prose else _OF_TABLES)
    return found["encoding"] or "utf-8"


@contextlib.contextmanager
def _decoded(member: Member, prose: bool) -> Iterator[io.TextIOWrapper]:
    with member.open() as stream:
        if member.read_as is None:
            member.read_as = member.encoding or _encoding_of(stream.read(_FIRST), prose)
            stream.seek(0)
        try:
            yield io.TextIOWrapper(stream, member.read_as)
        except UnicodeError:
            raise DatasetError(
                f"{member} is read as {member.read_as}, but is cut short in a character or has text in another "
                f"encoding. Save all of it as UTF-8, or name its own with {option('encoding')}."
            ) from None


def blocks(member: Member) -> Iterator[str]:
    """Prose in pieces, with every line's end as one newline, and without the mark of its encoding."""
    with _decoded(member, prose=True) as text:
        total = 0
        while block := text.read(BLOCK):
            yield block if total else block.removeprefix("\ufeff")
            total += len(block)
            if total > member.size:
                member.check_claim(total)


def _blocks_of_lines(member: Member, prose: bool) -> Iterator[list[str]]:
    with _decoded(member, prose) as text:
        total = 0
        while block := text.read(BLOCK):
            block += text.readline(LONGEST_LINE)
            total += len(block)
            if total > member.size:
                member.check_claim(total)
            is_marked = "\x1a" in block or "\ufeff" in block
            found = block.split("\n")
            if block.endswith("\n"):
                found.pop()
            del block  # which may be one long line
            if len(found[-1]) >= LONGEST_LINE:
                raise DatasetError(
                    f"{member} has a line of over {LONGEST_LINE:,} characters, which is the limit. Split it into "
                    "several rows, as JSON Lines has them."
                )
            yield [line.rstrip("\x1a").removeprefix("\ufeff") for line in found] if is_marked else found


def lines(member: Member, prose: bool = False) -> Iterator[str]:
    """Without their ends."""
    return itertools.chain.from_iterable(_blocks_of_lines(member, prose))


def notes_on_encodings(members: Iterable[Member]) -> Iterator[str]:
    """Names each encoding that was guessed and is not Unicode, with a word that shows whether it is right."""
    guessed: dict[str, list[Member]] = {}
    for member in members:
        if member.read_as and not member.encoding and not member.read_as.lower().startswith("utf"):
            guessed.setdefault(member.read_as, []).append(member)
    for encoding, own in guessed.items():
        words = (word for block in blocks(own[0]) for word in re.findall(r"[^\0- ,;\"]{1,30}", block))
        word = next((word for word in words if not word.isascii()), "")
        paths = examples(member.path for member in own)
        yield f"read {paths} as {encoding}, as in {word!r}; if that is wrong, give {both_ways('encoding', 'NAME')}"
