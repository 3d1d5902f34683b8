"""The labels, splits and groups of a set whose rows hold their own pictures: Parquet, WebDataset and CSV of pixels."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from extra.data.dataset import Array
from extra.errors import DatasetError
from extra.system.options import option

from ..layout.file_splits import by_split, check_whole
from ..layout.source import paths_of
from ..members import Member
from ..naming import examples, sorted_classes
from ..tables.cells import ABSENT, as_text
from ..tables.classes import check_classes, class_in, class_marked
from ..tables.columns import choose_columns
from ..tables.fates import Asked, Evidence, Fates, unmet_option
from ..tables.names import split_in_cell, unknown_split
from ..tables.spelling import merged_cases
from ..tables.table import Entry, Table
from ..tables.targets import read_targets
from .groups import add_groups
from .sink import Sink


def _in_order(member: Member) -> list[str]:
    """shard-2 comes before shard-10."""
    return [part.zfill(12) if part.isdecimal() else part for part in re.split(r"(\d+)", "/".join(member.parts))]


def shards_by_split(members: list[Member], sink: Sink) -> dict[str, list[Member]]:
    splits, spare = by_split(sorted(members, key=_in_order), sink.listing.where)
    if spare:
        sink.note(f"left out {paths_of(spare)}, which is no further train, val or test")
    for shards in splits.values():
        if not (shards[0].is_source or shards[0].split):
            check_whole(shards, shards)
    return splits


def split_in_row(cell: Any, fates: Fates, origin: object, where: str) -> str | None:
    """None for an object that lacks the key."""
    split = split_in_cell(as_text(cell), fates.table.names[fates.split or 0])
    if split is None and cell is not ABSENT:
        raise unknown_split(origin, as_text(cell), where)
    return split


class LabelledRows:
    """Gives each row a number that stands for its cells, and makes `y` of the numbers once all rows are read.

    The first of the `tables` that has labels leads. `by_column` says whether a column of splits counts.
    """

    def __init__(self, tables: Sequence[Table], sink: Sink, by_column: bool, asked: Asked | None = None) -> None:
        self._sink = sink
        self._asked = asked or sink.options.asked
        self._by_column = by_column
        self._by_header: dict[object, Fates] = {}
        self._numbers: dict[tuple[str, str], int] = {}  # of each class with its group
        self._rows: list[Entry] = []  # of tags or numbers
        self._groups: list[str] = []  # by number
        chosen = (self._chosen(table) for table in tables)
        self.leader = next((own for own in chosen if self._has_labels(own) or own.doubt), self._chosen(tables[0]))
        leader = self.leader
        if error := unmet_option([leader]) or leader.doubt:
            raise error
        if leader.split is not None and not by_column:
            sink.note(
                f"the splits are from the files' names, and the column {leader.table.title(leader.split)} is not used"
            )
            self.leader = leader = replace(leader, split=None)
        sink.describe("labels", f"the {leader.describe_labels()}")
        sink.describe("splits", "the files' names" if leader.split is None else "a column")

    def _chosen(self, table: Table) -> Fates:
        key = tuple(table.header) or table
        if key not in self._by_header:
            self._by_header[key] = choose_columns(table, self._asked)
        return self._by_header[key]

    def _has_labels(self, fates: Fates) -> bool:
        return bool(fates.labels) and (self._asked.has_columns or fates.evidence > Evidence.CONTEXT)

    def check_labelled(self) -> None:
        leader = self.leader
        if not self._has_labels(leader):
            table = leader.table
            choices = leader.choices(leader.labels or leader.spare) or option("label_column")
            raise DatasetError(
                f"{table.origin} has no column of {self._asked.task or 'classes'}; it has {examples(table.header, 8)}. "
                f"Name one with {choices}, or give {option('task')} for other labels."
            )

    def fates_of(self, table: Table) -> Fates:
        """A table has the leader's labels, or classes under another conventional name, or else none."""
        own = self._chosen(table)
        places = [table.place_of(title) for title in self.leader.titles] if table.header else []
        labels = [place for place in places if place is not None]
        if not labels or len(labels) < len(places):
            is_named = own.evidence >= Evidence.NAMED and not self._asked.columns and not self._asked.has_columns
            labels = own.labels if is_named or not table.header else []
        return replace(own, table=table, labels=labels, split=own.split if self._by_column else None)

    def split_of(self, cells: Sequence[Any], fates: Fates, origin: object, where: str) -> str | None:
        """`cells` are a row's in the columns `fates.wanted`."""
        return None if fates.split is None else split_in_row(cells[len(fates.labels)], fates, origin, where)

    def number_of(self, cells: Sequence[Any], fates: Fates, origin: object, where: str) -> int | None:
        """None for a row that has no class, as Hugging Face marks by -1."""
        labels = cells[: len(fates.labels)]
        if self._asked.has_columns:
            self._rows.append(Entry(origin, where, labels))
            self._groups.append("" if fates.group is None else as_text(cells[-1]))
            return len(self._rows) - 1
        if len(labels) > 1:
            label = class_marked([*map(as_text, labels)], fates.titles, origin, where)
        else:
            label = class_in(labels[0], origin, where)
        return None if label in (None, "-1") else self.number_of_class(str(label), cells, fates)

    def number_of_class(self, label: str, cells: Sequence[Any], fates: Fates) -> int:
        group = "" if fates.group is None else as_text(cells[-1])
        number = self._numbers.setdefault((label, group), len(self._groups))
        if number == len(self._groups):
            self._groups.append(group)
        return number

    def _classes(self, kept: Array, names: Sequence[str] | None) -> tuple[Sequence[str] | None, Array]:
        """Whole numbers stay as they are, and then `names` are the classes."""
        met = [label for label, _ in self._numbers]
        if all(label.isdecimal() for label in met):
            return names, np.array([float(label) for label in met])[kept]
        counts = Counter[str]()
        for label, count in zip(met, np.bincount(kept, minlength=len(met)).tolist(), strict=True):
            counts[label] += count
        if self._asked.task is None:
            check_classes(counts, self._sink.listing.where, self.leader.titles[0], bool(self._asked.columns))
        spelling = merged_cases(counts, self._sink.note)
        classes = sorted_classes(spelling.values())
        places = {name: place for place, name in enumerate(classes)}
        return classes, np.array([places[spelling[label]] for label in met])[kept]

    def finish(self, kept: Mapping[str, Array], names: Sequence[str] | None = None) -> Sequence[str] | None:
        """Gives the sink the labels and the groups of the rows that were `kept` in each split. Returns the classes."""
        if not kept:
            return names
        numbers = np.concatenate([*kept.values()])
        if self._asked.has_columns:
            names, y = read_targets(self.leader, [self._rows[number] for number in numbers.tolist()], self._sink.note)
        else:
            names, y = self._classes(numbers, names)
        labels = dict(zip(kept, np.split(y, np.cumsum([*map(len, kept.values())])), strict=False))
        for split, own in labels.items():
            self._sink.add_labels(split, own, self._sink.listing.where)
        classes = [label for label, _ in self._numbers] or [""] * len(self._groups)
        pairs = ((self._groups[number], classes[number]) for number in numbers.tolist())
        if any(self._groups) and self.leader.keeps_groups(pairs, self._sink.note):
            add_groups({split: [self._groups[n] for n in own.tolist()] for split, own in kept.items()}, self._sink)
        self._sink.describe("columns", self.leader.describe())
        return names
