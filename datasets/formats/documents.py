"""The documents in a file of text, of JSON lines or of Parquet."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from extra.errors import DatasetError
from extra.system.options import option

from ..archives import is_archive
from ..layout.naming import examples
from ..members import Member, damaged
from . import parquet, text

_ROWS = 256  # that are read at a time from Parquet, and from which the columns of JSON lines are told
_USUAL_COLUMNS = "text", "content", "document", "body", "story"
_ABOUT_THE_SET = re.compile(r"(readme|licen[cs]e|copying|notice)(\.\w+)?", re.IGNORECASE)


def _suffix(member: Member) -> str:
    return member.name.lower().removesuffix(".gz").rpartition(".")[2]


def _is_readable(member: Member) -> bool:
    is_other = is_archive(member) or member.head.startswith(b"%PDF")
    return parquet.claims(member) or (text.is_text(member.head) and not is_other)


def choose(members: Sequence[Member], where: str) -> list[Member]:
    """The files that hold the text. A README, a licence or a .json counts only where there is no other."""
    if not (readable := [member for member in members if _is_readable(member)]):
        has = f"only binary or packed files: {examples(member.name for member in members)}" if members else "no file"
        raise DatasetError(
            f"{where} holds no text, but {has}. Give text, JSON lines, Parquet or token files, unpacked."
        )
    texts = [member for member in readable if not _ABOUT_THE_SET.fullmatch(member.name)] or readable
    return [member for member in texts if _suffix(member) != "json"] or texts


def _text_column(strings: Sequence[str], given: str | None, member: Member) -> str:
    """`strings` are the columns that hold strings."""
    plain = {name.strip().lower(): name for name in strings}
    wanted = _USUAL_COLUMNS if given is None else [given.strip().lower()]
    if chosen := [given] * (given in strings) or [plain[name] for name in wanted if name in plain]:
        return str(chosen[0])
    if given is None and len(strings) == 1:
        return strings[0]
    has = f"Its columns of strings are {examples(map(repr, strings), 10)}" if strings else "No column holds strings"
    raise DatasetError(
        f"{member} has no column {given or 'text'!r}. {has}. Name the one with the text by {option('text_column')}."
    )


def _rows(member: Member) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(text.lines(member), 1):
        if line.strip():
            try:
                row = json.loads(line, strict=False)
            except (ValueError, RecursionError):
                row = None
            if not isinstance(row, dict | str):
                raise DatasetError(
                    f"Line {number} of {member} is not a whole JSON object, so the file is cut short or is not JSON "
                    'lines. Write one object such as {"text": "..."} on each line.'
                )
            yield number, row if isinstance(row, dict) else {"text": row}


def _from_json_lines(member: Member, given: str | None) -> Iterator[str | None]:
    first = list(itertools.islice(rows := _rows(member), _ROWS))
    strings = {name: None for _, row in first for name, value in row.items() if isinstance(value, str)}
    column = _text_column(list(strings), given, member) if first else ""
    for number, row in itertools.chain(first, rows):
        if not isinstance(value := row.get(column, 0), str | None):
            raise DatasetError(f"Line {number} of {member} has no string under {column!r}. Mend or remove that line.")
        # JSON can spell half of a surrogate pair, which is no character.
        yield value and value.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def _from_parquet(member: Member, given: str | None) -> Iterator[str | None]:
    if member.is_gzipped:
        raise damaged(member, "it is Parquet inside gzip, which cannot be read in parts")
    with parquet.opened(member, member.where) as file:
        strings = [field.name for field in file.schema_arrow if re.search(r"^(\w+<values=)?\w*string", str(field.type))]
        column = _text_column(strings, given, member)
        for batch in file.iter_batches(_ROWS, columns=[column], use_threads=False):
            yield from batch.column(0).to_pylist()


def is_table(member: Member) -> bool:
    return parquet.claims(member) or _suffix(member) in ("jsonl", "ndjson", "json")


def documents(member: Member, column: str | None) -> Iterator[Iterable[str]]:
    """Each document as blocks of its text. A text file is one document, and so is each row of a table."""
    if not is_table(member):
        yield text.blocks(member)
    else:
        read = _from_parquet if parquet.claims(member) else _from_json_lines
        yield from ([cell] for cell in read(member, column) if cell)
