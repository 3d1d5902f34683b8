"""Which columns of a table hold its labels and its groups, and how sure that is."""

import enum
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from extra.errors import DatasetError

from . import columns
from .naming import words
from .table import Table, at

_NUMBERS = re.compile(r"[-\d.\s]*")
_SMALL = re.compile(r"-?[12]?\d(\.\d*)?")  # a grade or a class's number, and no size in pixels


class Rank(enum.IntEnum):
    CONTEXT = 0  # the column counts the rows, or is named as something else, such as a photographer
    POSSIBLE = 1
    NAMED = 2  # the column or the file is named as labels
    CHOSEN = 3


def meaning_of(pairs: Iterable[tuple[str, str]]) -> dict[str, str] | None:
    """From pairs of a class and a label, each label's class. None unless both divide the pictures alike."""
    folded = {(name, label.casefold()) for name, label in pairs}
    names, meaning = {name.casefold() for name, _ in folded}, {label: name for name, label in folded}
    crossed = any(label in names and label != name.casefold() for name, label in folded)
    return meaning if len(folded) == len(meaning) == len({name for name, _ in folded}) and not crossed else None


def commonest_pairs(pairs: Counter[tuple[str, str]]) -> Counter[tuple[str, str]]:
    """From counts of pairs of a folder and a label, those of each folder's commonest label."""
    best = {pair[0]: pair for pair, _ in reversed(pairs.most_common())}
    return Counter({pair: pairs[pair] for pair in best.values()})


def _alike(places: list[int], rows: Iterable[list[Any]]) -> bool:
    """Whether the columns say the same thing, as a class's number and its name do."""
    distinct = {own for cells in rows if any(own := tuple(at(cells, place).casefold() for place in places))}
    return all(len(set(column)) == len(distinct) for column in zip(*distinct, strict=True))


class LabelColumns:
    """`places` is one column, or several that are one-hot. It is empty for a mere list, and where there is a `fault`.

    There are so many `classes` among the folders, and `folders` gives that of each of the first rows' pictures.
    """

    def __init__(
        self, table: Table, given: str | int | None, classes: int, folders: Callable[[], list[str | None]]
    ) -> None:
        self._table, self._folders, self.places = table, folders, list[int]()
        self.fault: DatasetError | None = None
        if given is not None and str(given).isdecimal() and int(given) > table.width:
            table.separate_all_words()
        chosen = None if given is None else columns.place_of(given, table.header, table.width)
        self.group = next((p for p in table.others if table.names[p] == columns.GROUP and p != chosen), None)
        self.boxes = list(filter(self._holds_boxes, table.others))
        if chosen is not None and chosen not in (table.key, table.split):
            self.rank, self.places = Rank.CHOSEN, [chosen]
            return
        named = [place for place in table.others if table.names[place] in columns.LABELS]
        places = list(filter(self._could_be_labels, table.others))
        places = named or [place for place in places if place != self.group] or places
        self.rank = Rank.NAMED if named else self._rank_of(places, classes)
        is_binary = all(set(table.column(place)) <= {"0", "1", "0.0", "1.0"} for place in places)
        self.places = places if len(places) <= 1 or (is_binary and not named) else self._one_of(places)
        if places and not self.places:
            self.fault = columns.which_column(table.file, list(map(table.title, places)))

    def _holds_boxes(self, place: int) -> bool:
        return bool(columns.BOXES.fullmatch(self._table.names[place])) or "'bbox'" in "".join(self._table.column(place))

    def _could_be_labels(self, place: int) -> bool:
        name = self._table.names[place]
        return not (name in columns.CAPTIONS or columns.TECHNICAL.fullmatch(name) or place in self.boxes)

    def _rank_of(self, places: list[int], classes: int) -> Rank:
        table, own = self._table, words(self._table.file.name)
        counting = [p for p in places if table.counts_rows(p) and len(table.preview) > classes]  # else one row a class
        idle = (columns.CONTEXT.fullmatch(table.names[p]) or p == self.group or p in counting for p in places)
        if all(idle) or any(map(columns.CONTEXT.fullmatch, own)):
            return Rank.CONTEXT
        return Rank.NAMED if {"label", "labels"} & {*own} else Rank.POSSIBLE

    def _one_of(self, places: list[int]) -> list[int]:
        values, rows = {place: self._table.column(place) for place in places}, len(self._table.preview)
        spelt = [place for place in places if not _NUMBERS.fullmatch("".join(values[place]))]
        seem_alike = len(set(zip(*values.values(), strict=True))) < rows and _alike(places, self._table.preview)
        # The first rows of a sorted table may all be of one class, and then any two columns seem alike.
        if seem_alike and _alike(places, (cells for _, cells in self._table.rows())):
            return (spelt or places)[:1]
        own = self._folders()
        pairs = {p: {(a, b) for a, b in zip(own, values[p], strict=False) if a} for p in places}
        same = [place for place in places if pairs[place] and all(a == b for a, b in pairs[place])]
        if agreeing := same or [place for place in places if pairs[place] and meaning_of(pairs[place])]:
            return agreeing[:1]
        numbers = [values[place] for place in places if place not in spelt]
        has_rival = any(1 < len(set(column)) < rows and all(map(_SMALL.fullmatch, column)) for column in numbers)
        is_box = len(numbers) == 4
        return spelt if len(spelt) == 1 and not self._table.header and (is_box or not has_rival) else []
