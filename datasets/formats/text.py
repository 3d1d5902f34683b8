"""Lines of text, in whichever encoding and with whichever line ends an editor or a spreadsheet saved them."""

import codecs
import io
from collections.abc import Iterator

from ..members import Member, damaged

LONGEST_LINE = 1 << 24


def _as_windows_text(error: UnicodeError) -> tuple[str, int]:
    """Bytes that are not UTF-8 are taken as Windows wrote them."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("tinyfeed-cp1252", _as_windows_text)


def encoding(head: bytes) -> str:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if len(head) >= 8 and all(head[0:8:2]) != all(head[1:8:2]) and head[:8].count(0) == 4:
        return "utf-16-le" if head[0] else "utf-16-be"
    return "utf-8-sig"


def is_text(head: bytes) -> bool:
    return not any(c < " " and c not in "\t\r\n\x0c\x1a" for c in head.decode(encoding(head), "ignore"))


def lines(member: Member) -> Iterator[str]:
    """Without their ends."""
    kind = encoding(member.head)
    with member.open() as stream:
        text, total = io.TextIOWrapper(stream, kind, "tinyfeed-cp1252"), 0
        while line := text.readline(LONGEST_LINE):
            if len(line) == LONGEST_LINE:
                raise damaged(member, f"it has a line of over {LONGEST_LINE:,} characters")
            if (total := total + len(line)) > member.size:
                member.check_claim(total)
            yield line.rstrip("\n\x1a")
