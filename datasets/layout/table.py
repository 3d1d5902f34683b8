"""Works out from its first rows how one text file is laid out: its separator, its header, and each column's part."""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

from extra.errors import DatasetError

from . import cells as text
from . import columns
from .cells import PREVIEW, Row
from .naming import has_picture_suffix, words
from .picture_index import Finder
from .source import File

_FILES = re.compile(r"(image|img|file|picture|photo)?(file|name|path|id|filename|filepath)?s?")
_STEPS = {"epoch", "step", "iter", "iteration", "fold", "run", "seed"}
_KNOWN = {*columns.LABELS, *columns.KINDS, columns.GROUP}  # columns that count even if their first rows are empty
_JSON = "json"
_PROBES = 30  # rows whose folders are compared with the pictures' too
LARGEST_JSON = 1 << 26  # bytes of one document, which is parsed whole


def at(cells: list[Any], place: int) -> str:
    return cells[place] if place < len(cells) and isinstance(cells[place], str) else ""


class Table:
    """`names_pictures` says whether it looks like a label file at all, and `matches` whether it names any of these."""

    def __init__(self, file: File, lines: Callable[[File], Iterator[str]], finder: Finder) -> None:
        self.file, self.finder, self._lines = file, finder, lines
        self._span: tuple[int, int] | None = None
        self._by_line = False
        evidence, self.separator, self.key, rows = max(self._readings(), key=lambda reading: reading[0])
        self.has_suffixes, self.matches = bool(evidence[5]), bool(evidence[2])
        self.names_pictures = self.matches or bool(evidence[4] or evidence[5])
        start = self._header_place(rows)
        self.header: list[str] = [] if start is None else rows[start][1]
        self._after = -1 if start is None else rows[start][0]
        self.all_rows = [cells for number, cells in rows if number > self._after and cells != self.header]
        self.preview = [cells for cells in self.all_rows if self._is_picture(at(cells, self.key))]
        self.preview = self.preview or [cells for cells in self.all_rows if self.is_row(cells)]
        if self.separator in ("words", "path first", "path second") and not any('"' in line for line in self._first):
            if not all(len(cells) == len(self.header) for cells in self.preview):
                self._span = text.name_span([cells[self.key + 1 :] for cells in self.preview])
            self.preview = [self._joined(cells) for cells in self.preview]
        self._name_columns()

    def _readings(self) -> Iterator[tuple[tuple[float, ...], str, int, list[Row]]]:
        """Each separator and each column that might name the pictures, with the evidence for it."""
        self._first = list(itertools.islice(self._lines(self.file), 2 * PREVIEW))
        yield (-1,) + (0,) * 6, ",", 0, []
        filled = [line for line in self._first if line.strip()]
        is_json = bool(filled) and bool(re.match(r'\s*(\{|\[\s*([\[{"]|$))', filled[0]))
        self._by_line = is_json and text.is_json_lines(filled, self.file.name)
        if is_json and not self._by_line and self.file.size > LARGEST_JSON:
            raise DatasetError(f"{self.file} is JSON of over {LARGEST_JSON >> 20} MB. Save it as JSON Lines or CSV.")
        tried: list[list[Row]] = []
        for separator in [_JSON] if is_json else text.SEPARATORS:
            rows = list(itertools.islice(self._cells(separator, None if is_json else self._first), PREVIEW))
            if rows not in tried:
                tried.append(rows)
                for place in range(min(12, max((len(cells) for _, cells in rows), default=0))):
                    yield self._evidence(rows, place, separator), separator, place, rows

    def _is_picture(self, cell: str) -> bool:
        return has_picture_suffix(cell) or cell in self.finder

    def _cells(self, separator: str, lines: list[str] | None = None) -> Iterator[Row]:
        source = self._lines(self.file) if lines is None else lines
        if separator == _JSON:
            return text.of_json(source, self._by_line, self._is_picture, self.file)
        return text.separated(source, separator, self.file, whole=lines is None)

    def _evidence(self, rows: list[Row], place: int, separator: str) -> tuple[float, ...]:
        """How well a column does as the one that names the pictures. Row numbers may match pictures' names too."""
        keys = [text.unguarded(at(cells, place)) for _, cells in rows]
        matched = [key for key in dict.fromkeys(keys) if key in self.finder]
        suffixes = sum(map(has_picture_suffix, keys)) > len(keys) / 3
        titles = (columns.plain(at(cells, place)) for _, cells in rows[:20] if len(cells) > 1)
        titled = any(title and _FILES.fullmatch(title) for title in titles)
        probes = matched[:: len(matched) // _PROBES + 1]
        width = sum(len(cells) > 1 for _, cells in rows)
        if separator == "aligned" and width < 0.9 * len(rows):  # two spaces in a few rows are a slip of the hand
            return (0,) * 7
        if not (suffixes or titled) and all(map(text.is_number, matched)):  # any log has small numbers
            inside = separator in text.SPACED and place and any(len(cells) > 2 for _, cells in rows)
            matched = [] if inside or not _STEPS.isdisjoint(map(columns.plain, keys[:3])) else matched
        fitting = bool(matched) and 2 * sum(map(self.finder.fits, probes)) > len(probes)
        is_table = width >= max(1, len(matched)) / 2
        sure = suffixes and bool(matched), titled and bool(matched)
        return *sure, len(matched), fitting, titled and width > 1, suffixes, is_table

    def _header_place(self, rows: list[Row]) -> int | None:
        """The last row above the first picture's that reads as names of columns."""
        if self.separator == _JSON:
            return 0 if rows else None
        header = None
        for place, (_, cells) in enumerate(rows[:30]):
            key = at(cells, self.key)
            if has_picture_suffix(key) or (key in self.finder and self.finder.find(key)):
                break
            later = [row for _, row in rows[place + 1 :] if row != cells]
            recurs = any(cell == at(row, column) for row in later for column, cell in enumerate(cells) if cell)
            wide = len(cells) >= max(2, min(map(len, later[:8]), default=0))
            is_list = all(len(row) == 1 for row in later)
            if key and _FILES.fullmatch(columns.plain(key)) and (len(cells) > 1 or is_list):
                return place
            if wide and not recurs and not re.search(r"\d", key):
                header = place
        return header

    def _joined(self, cells: list[Any]) -> list[Any]:
        """Joins the words of a class's name again."""
        if self._span is None:
            return cells
        start, stop = self.key + 1 + self._span[0], len(cells) - self._span[1]
        return [*cells[:start], " ".join(cells[start:stop]), *cells[stop:]] if stop > start + 1 else cells

    def separate_all_words(self) -> None:
        """For a user who names a column that exists only if no words are joined."""
        if self._span is not None:
            self._span, self.preview = None, [cells for cells in self.all_rows if self.is_row(cells)]
            self._name_columns()

    def _name_columns(self) -> None:
        self.width = len(self.header) or max(map(len, self.preview), default=0)
        self.names = [columns.plain(at(self.header, place)) for place in range(self.width)]
        others = [place for place in range(self.width) if place != self.key]
        self.split, self.split_name = self._split_column(others)
        self.others = [p for p in others if p != self.split and (self.names[p] in _KNOWN or self._filled(p))]

    def _split_column(self, others: list[int]) -> tuple[int | None, str]:
        """Its place, and the name by which `split_in_cell` reads it. It may hold words that are no splits."""
        values = {place: set(self.column(place)) for place in others}
        one_hot = sum(cells <= {"0", "1"} for cells in values.values()) > 1
        has_labels = any(name in columns.LABELS for name in self.names)
        for place in sorted(others, key=lambda place: self.names[place] not in columns.SPLIT_COLUMNS):
            name = self.names[place]
            is_class = one_hot and not has_labels and name in ("train", "test")
            if not is_class and columns.holds_splits(name, [*values[place]]):
                return place, name
        if len(others) == 1 and not self.header and (kind := self._split_file(values[others[0]])):
            return others[0], kind
        for place in (place for place in others if self.names[place] not in (*columns.LABELS, *columns.KINDS)):
            is_few = has_labels and 1 < len(values[place]) < 5
            has_train = is_few and "train" in map(columns.plain, values[place])
            if self.names[place] in ("split", "partition", *("set", "subset") * is_few) or has_train:
                return place, "split"
        return None, ""

    def _split_file(self, values: set[str]) -> str | None:
        """For a table with no header, whose own name may say what its column holds."""
        own = words(self.file.name.partition(".")[0])
        if values <= {"0", "1"} and own[:1] == ["is"] and "".join(own) in columns.FLAGS:
            return "".join(own)
        if not {"split", "splits", "partition"} & {*own}:
            return None
        if values <= {"0", "1"} and {"train", "test"} <= {*own}:
            return "istrain"  # as CUB-200 has it
        if values <= {"0", "1", "2"} and {"eval", "partition"} <= {*own}:
            return columns.NUMBERED  # as CelebA has it
        return "split" if len(own) == 1 else None

    def column(self, place: int) -> list[str]:
        return [at(cells, place) for cells in self.preview]

    def counts_rows(self, place: int) -> bool:
        values, rows = set(self.column(place)), len(self.preview)
        return rows > 1 and values in ({str(n + first) for n in range(rows)} for first in (0, 1))

    def _filled(self, place: int) -> bool:
        numbers_rows = place == 0 and self.width > 2 and self.names[0] in columns.ROW_NUMBERS
        if numbers_rows and (self.header or self.counts_rows(0)) and len(set(self.column(0))) == len(self.preview):
            return False
        return any(cells[place : place + 1] not in ([], [""]) for cells in self.preview)

    def is_row(self, cells: list[Any]) -> bool:
        """A title or a comment is none."""
        key = at(cells, self.key)
        return bool(key) and (len(cells) > 1 or self._is_picture(key))

    def is_miscut(self, cells: list[Any]) -> bool:
        """Whether spaces have cut a row so that a picture's path lies in another column than the others' do."""
        return self.separator in text.SPACED and any(
            "/" in cell and cell in self.finder for cell in cells[: self.key] + cells[self.key + 1 :]
        )

    def title(self, place: int) -> str | int:
        """What `label_column` calls a column."""
        return at(self.header, place) or place + 1

    def rows(self) -> Iterator[Row]:
        """In a list of names alone, titles are among them."""
        key, after, header, is_list = self.key, self._after, self.header, self.width == 1
        for line, cells in self._cells(self.separator):
            is_named = len(cells) > key and cells[key] and isinstance(cells[key], str)
            if is_named and line > after and cells != header and (len(cells) > 1 or is_list or self.is_row(cells)):
                yield line, self._joined(cells) if self._span else cells
