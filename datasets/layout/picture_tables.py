"""A table as one of pictures: which of its columns names them, and which of its rows are theirs."""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from ..naming import has_picture_suffix, words
from ..tables import names
from ..tables.cells import at, unguarded
from ..tables.delimited import DELIMITERS, SPACED, Delimited, sniff
from ..tables.numbers import is_number
from ..tables.records import is_json, json_table
from ..tables.table import Cells, Row, Table, plain
from .picture_index import Finder
from .source import File, Source

_STEPS = {"epoch", "step", "iter", "iteration", "fold", "run", "seed"}
_PROBES = 30  # rows whose folders are compared with the pictures' too
_WIDEST = 100  # columns among which the pictures' is sought


class _Fit(NamedTuple):
    """How well a column does as the one that names the pictures. The earlier fields weigh more."""

    matches_with_suffixes: bool = False
    matches_under_title: bool = False
    matches: int = 0
    has_right_folders: bool = False
    is_titled: bool = False
    has_suffixes: bool = False
    has_other_columns: bool = False


def _fit(table: Table, place: int, finder: Finder) -> _Fit:
    """Row numbers may match pictures' names too."""
    rows = [table.header, *table.preview] if table.header else table.preview
    keys = [unguarded(at(cells, place)) for cells in rows]
    matched = [key for key in dict.fromkeys(keys) if key in finder]
    suffixes = sum(map(has_picture_suffix, keys)) > len(keys) / 3
    titles = (plain(at(cells, place)) for cells in rows[:20] if len(cells) > 1)
    titled = any(title and names.FILES.fullmatch(title) for title in titles)
    probes = matched[:: len(matched) // _PROBES + 1]
    wide = sum(len(cells) > 1 for cells in rows)
    if table.separator == "aligned" and (wide < 0.9 * len(rows) or re.search(r"[ ']-?\d+ -\d", str(rows[-30:]))):
        return _Fit()  # two spaces in a few rows are a slip of the hand, or stand for a missing minus
    if not (suffixes or titled) and all(map(is_number, matched)):  # any log has small numbers
        is_inside = table.separator in SPACED and place and any(len(cells) > 2 for cells in rows)
        matched = [] if is_inside or not _STEPS.isdisjoint(map(plain, keys[:3])) else matched
    return _Fit(
        matches_with_suffixes=suffixes and bool(matched),
        matches_under_title=titled and bool(matched),
        matches=len(matched),
        has_right_folders=bool(matched) and 2 * sum(map(finder.fits, probes)) > len(probes),
        is_titled=titled and wide > 1,
        has_suffixes=suffixes,
        has_other_columns=wide >= max(1, len(matched)) / 2,
    )


def _best_column(table: Table, finder: Finder) -> tuple[_Fit, int]:
    """Spaces may cut prose into any number of columns, so there only the first few are tried."""
    width = max(map(len, [table.header, *table.preview]))
    places = range(min(width, 12 if table.separator in SPACED else _WIDEST))
    return max(((_fit(table, place, finder), place) for place in places), key=lambda own: own[0], default=(_Fit(), 0))


def _is_one_kind(values: list[str]) -> bool:
    return all(map(is_number, values)) or all(map(names.is_split_word, values))


def _name_span(rests: list[list[str]]) -> tuple[int, int] | None:
    """Of the words that follow each picture in a list, how many at either end are columns of their own.

    Those between are one name, as in `3 golden retriever train`. None means that every word is a column.
    """
    if all(is_number(word) for rest in rests for word in rest):
        return None
    rests = [rest for rest in rests if rest]
    shortest = min(map(len, rests))
    left = right = 0
    while left + 1 < shortest and _is_one_kind([rest[left] for rest in rests]):
        left += 1
    while left + right + 1 < shortest and _is_one_kind([rest[-1 - right] for rest in rests]):
        right += 1
    if (left, right) == (0, 1) and all(rest[-1].isdecimal() for rest in rests):
        numbers = {int(rest[-1]) for rest in rests}
        whole = len({tuple(rest) for rest in rests})
        shares_words = whole == 1 or len({tuple(rest[:-1]) for rest in rests}) < whole
        if whole == len(numbers) < len(rests) and (shares_words or min(numbers) > 2 * whole + 50):
            return 0, 0  # `stage 2` and `Boeing 737`
    return left, right


def _name_by_file(file: File, name: str, values: set[str]) -> str:
    """The name of a table's one column beside the pictures, where the file's own name says what that holds."""
    own = words(file.name.partition(".")[0])
    if values <= {"0", "1", "2"} and {"eval", "partition"} <= {*own} and name in ("", "partition"):
        return names.NUMBERED_SPLITS
    if name:
        return name
    if values <= {"0", "1"} and own[:1] == ["is"] and "".join(own) in names.SPLIT_CODES:
        return "".join(own)
    if values <= {"0", "1"} and {"train", "test", "split"} <= {word.removesuffix("s") for word in own}:
        return "istrain"  # as CUB-200 has it
    if own in (["split"], ["splits"], ["partition"]):
        return "split"
    first = "".join(own[:1]).removesuffix("s")
    return first if names.GROUPS.fullmatch(first) and not {"label", "labels"} & {*own} else ""


class PictureTable(Table):
    """`names_pictures` says whether it looks like a label file at all, and `matches` whether it names any of these.

    Its preview has the pictures' rows alone, and `all_rows` the titles and comments among them too.
    """

    def __init__(self, file: File, source: Source, finder: Finder) -> None:
        super().__init__(file)
        self.file = file
        self.finder = finder
        best = functools.cache(lambda table: _best_column(table, finder))
        lines = functools.partial(source.lines, file)
        table = source.parquet(file)
        if table is None and (".json" in file.name.lower() or is_json(lines)):
            table = json_table(file, lines, self._is_picture)
        self._table = table or sniff(file, lines, lambda table: best(table)[0], [*DELIMITERS, *SPACED])
        fit, self.key = best(self._table)
        self.pictures = [self.key]
        self.has_suffixes = fit.has_suffixes
        self.is_titled = fit.is_titled
        self.matches = bool(fit.matches)
        self.names_pictures = self.matches or fit.is_titled or fit.has_suffixes
        if isinstance(self._table, Delimited):
            self._table.find_header(self._is_data, self._is_header, self.key)
        self.header = self._table.header
        self.separator = self._table.separator
        self.unit = self._table.unit
        self.all_rows = self._table.preview
        self.preview = [cells for cells in self.all_rows if self._names_picture(cells)]
        self.preview = self.preview or [cells for cells in self.all_rows if self.is_row(cells)]
        self._span = self._find_span(source)
        self.preview = [self._joined(cells) for cells in self.preview]
        if self.width == 2 and self.key < 2:
            other = 1 - self.key
            self.names[other] = _name_by_file(file, self.names[other], set(self.column(other)))

    def _is_picture(self, cell: str) -> bool:
        return has_picture_suffix(cell) or cell in self.finder

    def _names_picture(self, cells: Cells) -> bool:
        """A lone number above names that have suffixes counts the rows, though a picture may have that name."""
        key = at(cells, self.key)
        return self._is_picture(key) and not (self.has_suffixes and len(cells) == 1 and key.isdecimal())

    def _is_data(self, cells: Cells) -> bool:
        key = at(cells, self.key)
        return self._names_picture(cells) and (has_picture_suffix(key) or bool(self.finder.find(key)))

    def _is_header(self, cells: Cells) -> bool:
        key = plain(at(cells, self.key))
        is_wide = len(cells) > 1 or all(len(row) == 1 for row in self._table.preview[1:])
        return bool(key and names.FILES.fullmatch(key)) and is_wide

    def _find_span(self, source: Source) -> tuple[int, int] | None:
        """No words are joined for a user who names a column that would then not exist."""
        if self.separator not in ("words", "path first", "path second") or getattr(self._table, "has_quotes", False):
            return None
        if all(len(cells) == len(self.header) for cells in self.preview):
            return None
        span = _name_span([cells[self.key + 1 :] for cells in self.preview])
        last = max((int(given) for given in source.choices.columns if str(given).isdecimal()), default=0)
        return span if span and last <= self.key + 2 + sum(span) else None

    def _joined(self, cells: Cells) -> Cells:
        """Joins the words of a class's name again."""
        if self._span is None:
            return cells
        start = self.key + 1 + self._span[0]
        stop = len(cells) - self._span[1]
        return [*cells[:start], " ".join(cells[start:stop]), *cells[stop:]] if stop > start + 1 else cells

    def is_row(self, cells: Cells) -> bool:
        """A title or a comment is none."""
        return bool(at(cells, self.key)) and (len(cells) > 1 or self._names_picture(cells))

    def is_miscut(self, cells: Cells) -> bool:
        """Whether spaces have cut a row so that a picture's path lies in another column than the others' do."""
        others = cells[: self.key] + cells[self.key + 1 :]
        return self.separator in SPACED and any("/" in cell and cell in self.finder for cell in others)

    def rows(self) -> Iterator[Row]:
        """The picture's cell is a string. In a list of names alone, titles are among the rows."""
        key = self.key
        is_list = self.width == 1
        span = self._span
        is_typed = not self.separator
        for row in self._table.rows():
            cells = row[1]
            if is_typed:
                cells[key] = at(cells, key)
            if len(cells) > key and cells[key] and (len(cells) > 1 or is_list or self.is_row(cells)):
                yield (row[0], self._joined(cells)) if span else row
