"""CSV, TSV and lists with spaces between their columns: which separator a file has, and which row is its header."""

import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from extra.data.images import SUFFIXES
from extra.errors import DatasetError

from .cells import at
from .numbers import is_number
from .table import PREVIEW, Cells, Row, Table, first_of

Lines = Callable[[], Iterator[str]]  # reads a file from its start
LONGEST_LINE = 1 << 26  # characters
DELIMITERS = "\t,;|"
_PATH_FIRST = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, SUFFIXES))}))(?:\s+(.*))?", re.IGNORECASE)
_END = "\0"  # a last line, which an open quote swallows
_ABOVE = 30  # rows among which the header is sought

csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))  # a cell may be a whole document


def _words(line: str) -> list[str]:
    if '"' not in line:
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


# The ways in which spaces separate. A path may hold spaces, so each is tried.
SPACED: dict[str, Callable[[str], list[str]]] = {
    "aligned": lambda line: re.split(r"\s{2,}", line),
    "path first": _path_first,
    "path second": _path_second,
    "words": _words,
    "label last": lambda line: line.rsplit(maxsplit=1),
}


def _reads_as_names(cells: Cells, later: list[Cells], key: int | None) -> bool:
    """Whether a row may be the header of the `later` ones, though none of its names is known."""
    if not later or any(cell == at(row, place) for row in later for place, cell in enumerate(cells) if cell):
        return False
    width = min(map(len, later[-8:]))
    over_numbers = width > 2 and all(map(is_number, later[-1][1:])) and not is_number(cells[-1])
    is_wide = len(cells) >= max(2, width - over_numbers) or len(cells) > max(8, width / 2)
    return is_wide and (over_numbers or key is None or not re.search(r"\d", at(cells, key)))


class Delimited(Table):
    """One way to cut a file, of which `start` has the first lines. It has no header before `find_header`.

    `verbatim` cells keep the spaces at their ends, and may have no quote out of place.
    """

    def __init__(self, origin: object, lines: Lines, separator: str, start: list[str], verbatim: bool) -> None:
        super().__init__(origin)
        self.lines = lines
        self.separator = separator
        self.has_quotes = any('"' in line for line in start)
        self._verbatim = verbatim
        self._first = list(itertools.islice(self._cut(start, whole=False), PREVIEW))
        self._names_row: Cells = []
        self.first_line = 0  # of the data
        self.header = []
        self.preview = [cells for _, cells in self._first]

    def _cut(self, lines: Iterable[str], whole: bool) -> Iterator[Row]:
        """The rows that are not blank, without empty cells at their ends. Lines that are not `whole` end anywhere."""
        if split := SPACED.get(self.separator):
            for number, line in enumerate(map(str.strip, lines), 1):
                if line and (line[0] != "#" or _PATH_FIRST.fullmatch(line)):
                    yield number, split(line)
            return
        ended = (line + "\n" for line in itertools.chain(lines, [_END]))
        reader = csv.reader(ended, delimiter=self.separator, skipinitialspace=True, strict=self._verbatim)
        last = 0
        try:
            for raw in reader:
                cells = raw if self._verbatim else list(map(str.strip, raw))
                if cells and cells[-1].endswith(_END):
                    if whole and cells != [_END]:
                        raise csv.Error
                    return
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    last = reader.line_num
                    yield last, cells
        except csv.Error:
            if whole:
                raise DatasetError(
                    f"{self.origin} has a quote that is out of place or never closed, after line {last}. Mend it."
                ) from None

    def find_header(
        self, is_data: Callable[[Cells], bool], is_header: Callable[[Cells], bool], key: int | None = None
    ) -> None:
        """It is the row that `is_header`, or else the last above the data that reads as names. Titles lie above it.

        A row with a digit in its `key` column is data whose picture is missing.
        """
        found = None
        for place, (_, cells) in enumerate(self._first[:_ABOVE]):
            if is_data(cells):
                break
            if is_header(cells):
                found = place
                break
            if _reads_as_names(cells, [row for _, row in self._first[place + 1 :] if row != cells], key):
                found = place
        if found is None:
            return
        line, self._names_row = self._first[found]
        self.first_line = line + 1
        self.preview = [cells for _, cells in self._first[found + 1 :] if cells != self._names_row]
        self.header = self._names_row
        # R and CelebA give their first column no name.
        if {len(cells) for cells in self.preview} == {len(self.header) + 1} and not is_header(self.header):
            self.header = ["", *self.header]

    def skip_to(self, cells: Cells) -> None:
        """For a table with no header, whose data begins with this row of the preview."""
        place = next(place for place, row in enumerate(self._first) if row[1] is cells)
        self.first_line = self._first[place - 1][0] + 1 if place else 0
        self.preview = self.preview[place:]

    def rows(self) -> Iterator[Row]:
        """Files that were joined end to end repeat their header."""
        if not self.first_line:
            return self._cut(self.lines(), whole=True)
        first_line = self.first_line
        names = self._names_row
        return (row for row in self._cut(self.lines(), whole=True) if row[0] >= first_line and row[1] != names)


def sniff(
    origin: object,
    lines: Lines,
    weigh: Callable[[Delimited], Any],
    separators: Sequence[str] = DELIMITERS,
    *,
    most: int = 2 * PREVIEW,
    verbatim: bool = False,
) -> Delimited:
    """The file as that separator cuts its `most` first lines whose rows `weigh` the most. The earlier wins a tie."""
    start = first_of(lines(), len, most)
    absent = [each for each in separators if each not in SPACED and not any(each in line for line in start)]
    readings: list[Delimited] = []
    for separator in (each for each in separators if each not in absent[1:]):
        reading = Delimited(origin, lines, separator, start, verbatim)
        if all(reading.preview != other.preview for other in readings):
            readings.append(reading)
    return max(readings, key=weigh)
