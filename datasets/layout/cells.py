"""From the lines of a text file to rows of cells, and from a name to a cell that a spreadsheet leaves alone."""

import csv
import io
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from extra.data.images import SUFFIXES
from extra.errors import DatasetError, printable

from .columns import is_split_word
from .naming import has_picture_suffix, split_named

PREVIEW = 1000  # rows by which a table's layout is judged
KEY, VALUE = "key", "value"  # the columns of JSON that has no names for them
Row = tuple[int, list[Any]]  # with its line's number
_PATH_FIRST = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, SUFFIXES))}))(?:\s+(.*))?", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_GUARD = "'"
_END = "\0"  # a last line, which an open quote swallows
# What a spreadsheet would run, or would save as something else: formulas, truth values, dates, and numbers that it
# writes in another way.
_CHANGED = re.compile(
    r"[=+@'].*|-(?!\d+$).*|true|false|0\d+|\d{12,}|[$€£(]?-?[\d.,]*\d[-/:.,eE%)][-+\d/:.,%) ]*|\.\d+"
    r"|(\d+[- ])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[- ]?\d+|\d+[- ]?(jan|feb|mar|apr|may|jun|jul"
    r"|aug|sep|oct|nov|dec|am|pm)",
    re.IGNORECASE,
)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_plain(names: str) -> bool:
    """Whether each name in a path comes back from a table as it went in."""
    return names.isprintable() and not re.search(r"\\|^ | $|/ | /", names)


def as_read(name: str) -> str:
    """What a name has become once it is written as a cell and read back."""
    text = re.sub("[\udc80-\udcff]+", lambda raw: os.fsencode(raw[0]).decode(errors="backslashreplace"), name)
    return printable(text).encode(errors="backslashreplace").decode().strip()


def as_cell(name: str) -> str:
    """A leading apostrophe is how spreadsheets mark text."""
    text = name if name.isprintable() and name == name.strip() else as_read(name)
    return _GUARD + text if _CHANGED.fullmatch(text) else text


def as_csv(header: Sequence[str], rows: Iterable[Sequence[str]]) -> bytes:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(itertools.chain([header], rows))
    content = text.getvalue()
    return content.encode("ascii" if content.isascii() else "utf-8-sig")  # Excel needs the mark to read UTF-8


def unguarded(cell: str) -> str:
    return cell[1:] if cell[:1] == _GUARD and _CHANGED.fullmatch(cell, 1) else cell


def _words(line: str) -> list[str]:
    if '"' not in line or len(line) > csv.field_size_limit():
        return line.split()
    return next(csv.reader([line.replace("\t", " ")], delimiter=" ", skipinitialspace=True), [])


def _path_first(line: str) -> list[str]:
    if '"' in line:
        return _words(line)
    words = line.split()
    match = len(words) > 1 and "." in line and _PATH_FIRST.fullmatch(line)  # slow, and there may be millions of lines
    return [match[1], *(match[2] or "").split()] if match else words


def _path_second(line: str) -> list[str]:
    cells = line.split(None, 1)
    return [cells[0], *_path_first(cells[1])] if len(cells) > 1 else cells


# The ways in which spaces separate. A path may hold spaces, so each is tried, and the earlier wins a tie.
SPACED: dict[str, Callable[[str], list[str]]] = {
    "aligned": lambda line: re.split(r"\s{2,}", line),
    "path first": _path_first,
    "path second": _path_second,
    "words": _words,
    "label last": lambda line: line.rsplit(maxsplit=1),
}
SEPARATORS = [*"\t,;|", *SPACED]


def separated(lines: Iterable[str], separator: str, origin: object, whole: bool) -> Iterator[Row]:
    """The rows that are not blank, without empty cells at their ends.

    Lines that are not `whole` may end anywhere.
    """
    if split := SPACED.get(separator):
        for number, line in enumerate(map(str.strip, lines), 1):
            if line and not (line[0] == "#" and not _PATH_FIRST.fullmatch(line)):
                yield number, split(line)
        return
    reader = csv.reader(
        (line + "\n" for line in itertools.chain(lines, [_END])), delimiter=separator, skipinitialspace=True
    )
    last = 0
    try:
        for raw in reader:
            cells = list(map(str.strip, raw))
            if cells and cells[-1].endswith(_END):
                if whole and cells != [_END]:
                    raise csv.Error
                return
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield (last := reader.line_num), cells
    except csv.Error:
        if whole:
            raise DatasetError(f"{origin} has a quote that is never closed, after line {last}. Mend it.") from None


def _one_kind(values: list[str]) -> bool:
    return all(map(is_number, values)) or all(map(is_split_word, values))


def name_span(rests: list[list[str]]) -> tuple[int, int] | None:
    """Of the words that follow each picture in a list, how many at either end are columns of their own.

    Those between are one name, as in `3 golden retriever train`. None means that every word is a column.
    """
    if all(is_number(word) for rest in rests for word in rest):
        return None
    rests, left, right = [rest for rest in rests if rest], 0, 0
    shortest = min(map(len, rests))
    while left + 1 < shortest and _one_kind([rest[left] for rest in rests]):
        left += 1
    while left + right + 1 < shortest and _one_kind([rest[-1 - right] for rest in rests]):
        right += 1
    if (left, right) == (0, 1) and all(rest[-1].isdecimal() for rest in rests):
        names, numbers = {tuple(rest[:-1]) for rest in rests}, {int(rest[-1]) for rest in rests}
        whole = len({tuple(rest) for rest in rests})
        if whole == len(numbers) < len(rests) and (whole == 1 or len(names) < whole or min(numbers) > 2 * whole + 50):
            return 0, 0  # `stage 2` and `Boeing 737`
    return left, right


def _records(value: Any, context: dict[str, Any], is_picture: Callable[[str], bool]) -> Iterator[dict[str, Any]]:
    """JSON as rows. It may be keyed by picture, or list objects, pairs or names under a split or a class."""
    if isinstance(value, list):
        for item in value:
            if isinstance(item, list):
                item = {KEY if not at else f"{VALUE} {at}": cell for at, cell in enumerate(item)}
            yield context | (item if isinstance(item, dict) else {KEY: item})
        return
    for key, item in value.items():
        is_list = isinstance(item, list)
        if split_named(key, hub=True) and isinstance(item, list | dict) and not has_picture_suffix(key):
            yield from _records(item, context | {"split": key}, is_picture)
        elif is_list and item and isinstance(item[0], str) and is_picture(item[0]):
            yield from _records(item, context | ({VALUE: key} if len(value) > 1 else {}), is_picture)
        elif is_picture(key) or not isinstance(item, list | dict):
            yield context | {KEY: key} | (item if isinstance(item, dict) else {VALUE: item})
        else:
            yield from _records(item, context, is_picture)


def _object_lines(lines: Iterable[str], origin: object) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                yield number, dict(json.loads(line).items())
            except (ValueError, AttributeError, RecursionError):
                raise DatasetError(f"Line {number} of {origin} is no JSON object. Write one on each line.") from None


def is_json_lines(first: list[str], name: str) -> bool:
    """`first` has a file's first lines that are not blank."""
    return first[0].strip()[0] + first[0].strip()[-1] == "{}" and (len(first) > 1 or not name.lower().endswith(".json"))


def of_json(lines: Iterable[str], by_line: bool, is_picture: Callable[[str], bool], origin: object) -> Iterator[Row]:
    """The keys come first, as a header."""
    if by_line:
        records = _object_lines(lines, origin)
    else:
        try:
            records = iter(list(enumerate(_records(json.loads("\n".join(lines)), {}, is_picture), 1)))
        except (ValueError, AttributeError, RecursionError) as error:
            raise DatasetError(f"{origin} cannot be read as JSON ({error}). Mend it.") from None
    first = list(itertools.islice(records, PREVIEW))
    keys = list(dict.fromkeys(key for _, record in first for key in record))
    yield 0, keys
    for number, record in itertools.chain(first, records):
        values = (record.get(key) for key in keys)
        yield number, [value if isinstance(value, list) else "" if value is None else str(value) for value in values]
