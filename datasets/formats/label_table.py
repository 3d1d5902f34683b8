"""Reads one label file: a CSV or TSV, a plain list or JSON Lines, with a row for each picture."""

import csv
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from extra.data.images import SUFFIXES
from extra.data.labels import multi_label
from extra.errors import DatasetError

from ..members import Member
from . import columns
from .label_names import tidy
from .naming import examples, split_named
from .picture_index import PictureIndex, has_picture_suffix
from .text import is_text, lines

_FILES = re.compile(r"(image|img|file|picture|photo)?(file|name|path|id|filename|filepath)?s?")
_CAPTIONS = ("text", "caption", "captions", "prompt", "description")
_PATH_FIRST = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, SUFFIXES))}))\s+(.*)", re.IGNORECASE)
_NUMBERS = re.compile(r"[-\d.\s]+")
_PREVIEW = 1000  # rows by which the layout is judged
_JSON, _SPACES = "json", " "
Cells = tuple[int, list[Any]]  # with their line's number


class Row(NamedTuple):
    line: int
    name: str  # of the picture
    label: str | None
    split: str | None


def _words(line: str) -> list[str]:
    """A plain list's cells. A path may hold spaces, and so may the name of a class."""
    if '"' in line:
        return next(csv.reader([line.strip()], delimiter=" ", skipinitialspace=True), [])
    if not (found := _PATH_FIRST.fullmatch(line.strip())) or re.match(r"\d+\s", line):
        return (
            [line.strip()]
            if has_picture_suffix(line.strip()) and not re.match(r"\S+\s+\S+/|\d+\s", line)
            else line.split()
        )
    rest = found[2].split()
    several = _NUMBERS.fullmatch(" ".join(rest[1:])) or (len(rest) == 2 and split_named(rest[1]) and rest[0].isdigit())
    return [found[1], *(rest if several and (len(rest) > 2 or rest[0].isdigit()) else [found[2]])]


def _records(member: Member) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(lines(member), 1):
        if line.strip():
            try:
                record = dict(json.loads(line).items())
            except (ValueError, AttributeError, RecursionError):
                raise DatasetError(f"Line {number} of {member} is no JSON object. Write one on each line.") from None
            yield number, record


def _cells(member: Member, delimiter: str) -> Iterator[Cells]:
    """The rows that are not blank, without empty cells at their ends. JSON's keys come first, as a header."""
    if delimiter == _JSON:
        keys = list(dict.fromkeys(key for _, row in itertools.islice(_records(member), _PREVIEW) for key in row))
        yield 0, keys
        for number, record in _records(member):
            values = (record.get(key) for key in keys)
            yield (
                number,
                [value if isinstance(value, list) else "" if value is None else str(value) for value in values],
            )
        return
    reader = csv.reader(lines(member), delimiter=delimiter, skipinitialspace=True)
    rows = enumerate(map(_words, lines(member)), 1) if delimiter == _SPACES else ((reader.line_num, r) for r in reader)
    try:
        for number, cells in rows:
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield number, cells
    except csv.Error:
        raise DatasetError(
            f"{member} has a quote that is never closed, before line {reader.line_num}. Mend it."
        ) from None


def _at(cells: list[Any], place: int) -> str:
    return cells[place] if place < len(cells) and isinstance(cells[place], str) else ""


class Table:
    """Works out from its first rows how a file is laid out. `names_pictures` says whether it is a label file at all."""

    def __init__(self, member: Member, index: PictureIndex) -> None:
        self.member, self._index = member, index
        if not is_text(member.head):
            raise DatasetError(f"{member} is not text. Save it as CSV, in UTF-8.")
        opening = next((line for line in itertools.islice(lines(member), 100) if line.strip()), "")
        options: list[tuple[tuple[float, ...], str, int, list[Cells]]] = [((0,), ",", 0, [])]
        for delimiter in [_JSON] if opening.lstrip().startswith("{") else [*"\t,;|", _SPACES]:
            rows = list(itertools.islice(_cells(member, delimiter), _PREVIEW))
            for place in range(min(12, max((len(cells) for _, cells in rows), default=0))):
                options.append((self._evidence(rows, place), delimiter, place, rows))
        evidence, self._delimiter, self._key, rows = max(options, key=lambda o: o[0])
        self.names_pictures = any(evidence[:4])
        start = self._header_place(rows)
        self.header: list[str] = [] if start is None else rows[start][1]
        self._after = -1 if start is None else rows[start][0]
        self._rows = [cells for number, cells in rows if number > self._after and self._is_row(cells)]
        self._width = max(map(len, self._rows), default=0) if start is None else len(self.header)
        self._names = [columns.plain(_at(self.header, place)) for place in range(self._width)]
        others = [place for place in range(self._width) if place != self._key]
        splits = [place for place in others if columns.holds_splits(self._names[place], self._column(place))]
        self._split = splits[0] if splits else None
        self._others = [p for p in others if p != self._split and (self._names[p] in columns.LABELS or self._filled(p))]
        self.label: list[int] = []  # one column, or several that are one-hot

    def _column(self, place: int) -> list[str]:
        return [_at(cells, place) for cells in self._rows]

    def _filled(self, place: int) -> bool:
        values = self._column(place)
        counts = values in ([str(n + first) for n in range(len(values))] for first in (0, 1))
        numbers_rows = place == 0 and counts and self._width > 2 and self._names[0] in columns.ROW_NUMBERS
        return any(cells[place : place + 1] not in ([], [""]) for cells in self._rows) and not numbers_rows

    def _is_row(self, cells: list[Any]) -> bool:
        """A title or a comment is none."""
        key = _at(cells, self._key)
        return bool(key) and (len(cells) > 1 or has_picture_suffix(key) or bool(self._index.find(key)))

    def _evidence(self, rows: list[Cells], place: int) -> tuple[float, ...]:
        """How well a column does as the one that names the pictures. Row numbers may match pictures' names too."""
        keys = [_at(cells, place) for _, cells in rows]
        matched = {key for key in keys if key.replace("\\", "/").rpartition("/")[2] in self._index}
        suffixes = sum(map(has_picture_suffix, keys)) > len(keys) / 3
        titled = any(len(c) > 1 and (n := columns.plain(_at(c, place))) and _FILES.fullmatch(n) for _, c in rows[:20])
        width = sum(len(cells) > 1 for _, cells in rows)
        return suffixes and bool(matched), titled and bool(matched), len(matched), titled and width > 1, suffixes, width

    def _header_place(self, rows: list[Cells]) -> int | None:
        """The last row above the first picture's that reads as names of columns."""
        if self._delimiter == _JSON:
            return 0
        found = None
        for place, (_, cells) in enumerate(rows[:30]):
            key = _at(cells, self._key)
            if has_picture_suffix(key) or self._index.find(key):
                break
            recurs = any(
                cell == _at(later, at)
                for _, later in rows[place + 1 :]
                if later != cells
                for at, cell in enumerate(cells)
                if cell
            )
            wide = len(cells) >= max(2, min((len(later) for _, later in rows[place + 1 : place + 9]), default=0))
            if _FILES.fullmatch(columns.plain(key)) and len(cells) > 1 and key:
                return place
            if wide and not recurs and not re.search(r"\d", key):
                found = place
        return found

    def _alike(self, places: list[int]) -> bool:
        """Whether the columns say the same thing, as a class's number and its name do."""
        together = len(set(zip(*map(self._column, places), strict=True)))
        return all(len(set(self._column(place))) == together for place in places) and together < len(self._rows)

    def choose_label(self, given: str | int | None) -> None:
        """Leaves `label` empty for a file that only lists pictures."""
        if given is not None:
            self.label = [columns.chosen_column(given, self.header, self._width, self.member)]
            return
        named = [place for place in self._others if self._names[place] in columns.LABELS]
        places = named or [place for place in self._others if self._names[place] not in _CAPTIONS]
        binary = [place for place in places if set(self._column(place)) <= {"0", "1", "0.0", "1.0"}]
        words = [place for place in places if not _NUMBERS.fullmatch("".join(self._column(place)) or "0")]
        if len(places) <= 1 or (len(binary) == len(places) and not named):
            self.label = places
        elif self._alike(places) or (not self.header and len(words) == 1):
            self.label = (words or places)[:1]
        else:
            raise columns.which_column(self.member, [_at(self.header, place) or place + 1 for place in places])

    @property
    def label_name(self) -> str:
        return self._names[self.label[0]] if len(self.label) == 1 else ""

    def describe(self) -> str:
        if len(self.label) != 1:
            return self.member.path + ", one-hot" * bool(self.label)
        return f"{self.member.path}, column {_at(self.header, self.label[0]) or self.label[0] + 1}"

    def _label_in(self, cells: list[Any], line: int) -> str | None:
        if len(self.label) == 1:
            return tidy(cells[self.label[0]] if self.label[0] < len(cells) else None, self.member, f"line {line}")
        marked = [place for place in self.label if _at(cells, place) not in ("0", "0.0")]
        if odd := [_at(cells, place) for place in marked if _at(cells, place) not in ("1", "1.0")]:
            raise DatasetError(f"{self.member} is one-hot, but has {odd[0]!r} in line {line}. Write 0 or 1 there.")
        names = [_at(self.header, place) or str(self.label.index(place)) for place in marked]
        if len(names) > 1:
            raise DatasetError(multi_label(self.member, f"line {line}", f"the labels {examples(names)}"))
        return names[0] if names and names[0].casefold() != "unlabeled" else None

    def rows(self) -> Iterator[Row]:
        """A row's split is from its own column, else from the file's name."""
        own = split_named(self.member.name, hub=True)
        for line, cells in _cells(self.member, self._delimiter):
            if line <= self._after or cells == self.header or not self._is_row(cells):
                continue
            if len(cells) > self._width:
                raise DatasetError(
                    f"{self.member} has {len(cells)} values in line {line}, not {self._width}. Put quotes around a "
                    "value that holds a separator. If it is multi-label data, keep one label for each picture."
                )
            split = own
            if self._split is not None:
                cell = _at(cells, self._split)
                if not (split := columns.split_in_cell(cell, self._names[self._split])):
                    raise columns.unknown_split(self.member, cell, line)
            yield Row(line, _at(cells, self._key), self._label_in(cells, line), split)
