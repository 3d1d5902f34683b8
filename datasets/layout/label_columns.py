"""Which columns of a table hold its labels and its groups, and how sure that is."""

import enum
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from extra.errors import DatasetError
from extra.system.options import option

from . import columns
from .cells import unguarded
from .naming import words
from .number_cells import are_numbers
from .source import Choices
from .table import Table, at
from .tag_cells import are_marks
from .target_columns import TargetColumns, target_columns

_KINDS = ("tags", are_marks), ("numbers", are_numbers)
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
    For tags and numbers, `targets` says how the columns are read.
    """

    def __init__(self, table: Table, choices: Choices, classes: int, folders: Callable[[], list[str | None]]) -> None:
        self._table, self._folders, self.places = table, folders, list[int]()
        self.fault: DatasetError | None = None
        self.targets = TargetColumns(choices.task or "", [], [])
        if any(str(given).isdecimal() and int(given) > table.width for given in choices.label_columns):
            table.separate_all_words()
        asked = [columns.place_of(given, table.header, table.width) for given in choices.label_columns]
        self.group = next((p for p in table.others if table.names[p] == columns.GROUP and p not in asked), None)
        self.boxes = list(filter(self._holds_boxes, table.others))
        chosen = [place for place in asked if place is not None and place not in (table.key, table.split)]
        chosen = chosen if len(chosen) == len(asked) else []
        if choices.has_columns:
            self._choose_targets(chosen, classes)
            return
        if chosen:
            self.rank, self.places = Rank.CHOSEN, chosen
            return
        named = [place for place in table.others if table.names[place] in columns.LABELS]
        places = list(filter(self._could_be_labels, table.others))
        places = named or [place for place in places if place != self.group] or places
        self.rank = Rank.NAMED if named else self._rank_of(places, classes)
        is_binary = all(set(table.column(place)) <= {"0", "1", "0.0", "1.0"} for place in places)
        self.places = places if len(places) <= 1 or (is_binary and not named) else self._one_of(places)
        if places and not self.places:
            fits = (task for task, holds in _KINDS if all(holds(table.column(place)) for place in places))
            advice = [f"Or give {option('task', task)} to learn them all." for task in fits][:1]
            self.fault = DatasetError(*columns.which_column(table.file, [*map(table.title, places)]).args, *advice)

    def _choose_targets(self, chosen: list[int], classes: int) -> None:
        table = self._table
        unfilled = [p for p, name in enumerate(table.names) if name and p not in (table.key, table.split)]
        titles = {place: unguarded(str(table.title(place))) for place in sorted({*table.others, *unfilled, *chosen})}
        cells = {place: [row[place] if place < len(row) else "" for row in table.preview] for place in titles}
        try:
            self.targets = target_columns(self.targets.task, titles, cells, chosen, table.file)
        except DatasetError as error:
            self.fault = error
        self.places = self.targets.places
        rank = Rank.NAMED if self.targets.is_named else self._rank_of(self.places or [*titles], classes)
        self.rank = Rank.CHOSEN if chosen else rank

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
