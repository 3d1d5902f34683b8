"""What one table says of the pictures: their labels, splits and groups."""

import re
from collections import Counter
from typing import Any

from extra.errors import DatasetError
from extra.system.options import option

from ..naming import Tally, examples, normal, split_named, splits_in, words
from ..tables import names
from ..tables.cells import at, unguarded
from ..tables.classes import check_classes, class_in, class_marked
from ..tables.columns import choose_columns, counts_rows, holds_boxes
from ..tables.fates import Evidence
from ..tables.numbers import number_in
from ..tables.outputs import is_manifest
from ..tables.table import Entry
from .folders import ByFolders
from .picture_index import PictureIndex
from .picture_tables import PictureTable
from .source import File, Parts, Plan

LEFT_OUT = ""  # the split of a picture whose cell is empty
_BOXED = re.compile(r"(\S+)(?: -?[\d.]+){4}(?: |$)")  # a class and its box, as in Kaggle's ImageNet


class Statement:
    """A table that is `given` was named by the user. A fault in its labels leaves its splits usable."""

    def __init__(self, table: PictureTable, index: PictureIndex, folders: ByFolders, plan: Plan, given: bool) -> None:
        self.table = table
        self.file = table.file
        self.given = given
        self._index = index
        self._folders = folders
        self.is_manifest = is_manifest(table) or {"path", "split", "label"} <= set(table.names)
        self.is_joined = table.finder is not index  # by another table's keys
        self._find = table.finder.find if self.is_joined else self._find_by_name
        self._beside = self.file.parts[:-1]
        self._below = self.file.path.rpartition("/")[0]
        self.fates = choose_columns(table, plan.source.choices, self._first_folders)
        self.label = self.fates.labels
        self.rank = self._rank()
        self.has_boxes = any(holds_boxes(table, place) for place in range(table.width))
        self.own_split = self._own_split()

        self.named: dict[File, str | None] = {}  # each picture, with its split if one is stated
        self.labels: dict[File, str] = {}
        self.cells: list[tuple[File, Entry]] = []  # of tags or numbers, for which `labels` only says who has any
        self.groups: dict[File, str] = {}
        self.missing = Tally()
        self.names_left_out = False
        self.label_fault = self.fates.doubt
        self.split_fault: DatasetError | None = None
        self._has_targets = plan.source.choices.has_columns and bool(self.label)
        self._one_hot = [at(table.header, place) or str(number) for number, place in enumerate(self.label)]
        self._tidied: dict[str, str | None] = {}
        self._verbatim = set[str]()  # a manifest's labels that are as we wrote them, and so need no check
        if self.rank > Evidence.CONTEXT or not self.label_fault or self.has_splits or self.fates.group is not None:
            self._read(plan)  # else it may be millions of rows of attributes

    def _rank(self) -> Evidence:
        """The evidence of its columns, and where their names say nothing, of the file's."""
        fates, own = self.fates, words(self.file.name)
        if fates.evidence != Evidence.POSSIBLE:
            return fates.evidence
        is_long = len(self.table.preview) > len(self._folders.real) * self._folders.are_classes  # else a row a class
        counts = is_long and all(counts_rows(self.table, place) for place in fates.labels or fates.rivals)
        if not fates.marked and (counts or any(map(names.CONTEXT.fullmatch, own))):
            return Evidence.CONTEXT
        return Evidence.NAMED if {"label", "labels"} & {*own} else Evidence.POSSIBLE

    @property
    def offers_labels(self) -> bool:
        return bool(self.label or self.label_fault)

    @property
    def promises_labels(self) -> bool:
        """Whether a column is named as labels, though it may be empty."""
        return bool(self.label and self.rank >= Evidence.NAMED) or any(name in names.KINDS for name in self.table.names)

    @property
    def has_splits(self) -> bool:
        return self.own_split is not None or self.fates.split is not None

    @property
    def is_weak(self) -> bool:
        """`trainval` lists training pictures, unless another list says that they are for validation."""
        return self.fates.split is None and splits_in(self.file.name) == {"train", "val"}

    @property
    def is_complete(self) -> bool:
        """Whether it speaks for the whole set, and not for one of its splits."""
        return self.fates.split is not None and not {"train", LEFT_OUT}.isdisjoint(self.named.values())

    def describe(self) -> str:
        return f"{self.file.path}, {self.fates.describe_labels()}" if self.label else self.file.path

    def _first_folders(self) -> list[str | None]:
        if not self._folders.are_classes or self.given:
            return []
        matches = (self._find(at(cells, self.table.key), self._beside, None) for cells in self.table.preview)
        own = (self._folders.classes.get(pictures[0]) if len(pictures) == 1 else None for pictures in matches)
        return [name if name in self._folders.real else None for name in own]

    def _own_split(self) -> str | None:
        """The split of all its rows: by its name, by a card, or by a folder that holds it and no pictures."""
        if named := splits_in(self.file.name):
            return "train" if named == {"train", "val"} else split_named(self.file.name)
        if self.given:
            return None
        has_own_folder = self._beside and not self._index.has_folder(self._beside)
        return self.file.split or (split_named(self._beside[-1]) if has_own_folder else None)

    # One row

    def _exactly(self, cell: str) -> File | None:
        if not self._below or self.is_manifest:  # whose paths start at the source, wherever it lies
            return self._index.at(cell) or (self._index.at(cell, self._below) if self._below else None)
        return self._index.at(cell, self._below) or (self._index.at(cell) if "/" in cell else None)

    def _find_by_name(self, cell: str, beside: Parts, split: str | None) -> list[File]:
        cell = unguarded(cell) if cell[:1] == "'" else cell
        exact = self._exactly(cell) if "." in cell or self.given else None
        if exact and (self.given or not self._index.is_aside(exact)):
            return [exact]
        return self._index.find(cell, beside, split) or ([exact] if exact else [])

    def _settle(self, pictures: list[File], cells: list[Any], line: int, label: str | None) -> File | None:
        """For a row that names no picture, or several. Classes may number their files alike."""
        name = cells[self.table.key]
        if label and self.rank != Evidence.CHOSEN:
            pictures = [picture for picture in pictures if self._folders.classes.get(picture) == label] or pictures
        if len(pictures) > 1:
            raise DatasetError(
                f"Line {line} of {self.file} names {name}, which may be {pictures[0].path} or {pictures[1].path}. "
                "Write the whole path of each picture in it."
            )
        if not pictures and self.table.is_miscut(cells):
            raise DatasetError(
                f"In line {line} of {self.file}, spaces separate the columns and also stand inside a name. "
                "Save it as CSV, or put quotes around the names."
            )
        if not pictures and self.table.is_row(cells):
            self.missing.add(name)
        return pictures[0] if pictures else None

    def _split_in(self, cell: str, line: int) -> str | None:
        if not cell:
            return LEFT_OUT
        if not (split := names.split_in_cell(cell, self.table.names[self.fates.split or 0])):
            self.split_fault = self.split_fault or names.unknown_split(self.file, cell, f"{self.table.unit} {line}")
        return split

    def _tidy(self, cell: str, line: int) -> str | None:
        text = unguarded(cell)
        if self.is_manifest and (name := self._index.folder_read_as(text) or (text != cell and text)):
            self._verbatim.add(name := normal(name))
            return name
        if _BOXED.match(cell) and not _BOXED.sub("", cell):
            self.has_boxes, kinds = True, set(_BOXED.findall(cell))
            if len(kinds) > 1:
                raise self._detection(f"{self.table.unit} {line} has boxes of {examples(sorted(kinds))}")
            cell = kinds.pop()
        return class_in(cell, self.file, f"{self.table.unit} {line}")

    @property
    def _runs_on(self) -> bool:
        """Whether tags end the rows, so that those which were typed with no quotes around them are still whole."""
        return self.fates.asked.task == "tags" and not self.fates.marked and self.label == [self.table.width - 1]

    def _row_of(self, picture: File, cells: list[Any], line: int) -> Entry:
        own = [cells[place] if place < len(cells) else "" for place in self.label]
        if len(cells) > self.table.width:
            own = [(self.table.separator if len(self.table.separator) == 1 else " ").join(cells[self.label[0] :])]
        return Entry(self.file, f"{self.table.unit} {line} ({picture.name})", own)

    def _label_in(self, cells: list[Any], line: int) -> str | None:
        if len(cells) > self.table.width and not self._runs_on:
            advice = "" if self._has_targets else f" If it is multi-label data, give {option('task', 'tags')}."
            raise self.table.too_many_cells(cells, line, advice)
        if self._has_targets:
            return self.fates.asked.task
        if len(self.label) == 1:
            cell = cells[self.label[0]] if self.label[0] < len(cells) else ""
            if isinstance(cell, list | dict):
                return class_in(cell, self.file, f"{self.table.unit} {line}")
            cell = at(cells, self.label[0])
            if cell not in self._tidied:
                self._tidied[cell] = self._tidy(cell, line)
            return self._tidied[cell]
        marks = [at(cells, place) for place in self.label]
        return class_marked(marks, self._one_hot, self.file, f"{self.table.unit} {line}")

    def _detection(self, why: str) -> DatasetError:
        return DatasetError(
            f"{self.file} is for detection: {why}. tinyfeed learns one class for each whole picture, so keep one "
            "row for each, or crop each box into a folder of its class."
        )

    def _two(self, kind: str, picture: File, first: str, second: str, line: int) -> DatasetError:
        if kind == "labels" and self.has_boxes:
            return self._detection(f"{picture.path} has boxes of {first} and of {second}")
        return DatasetError(
            f"{picture} has two {kind}, {first!r} and, in {self.table.unit} {line} of {self.file}, {second!r}. "
            "Keep one row for each picture." + f" If they are tags, give {option('task', 'tags')}." * (kind == "labels")
        )

    # All the rows

    def _read_rows(self, plan: Plan) -> None:
        """There may be millions, so a cell that was met before is only looked up."""
        table, named, labels, aside = self.table, self.named, self.labels, dict[File, tuple[str | None, str]]()
        key, split_place, width, group = table.key, self.fates.split, table.width, self.fates.group
        label_place, splits = self.label[0] if len(self.label) == 1 else width, dict[str, str | None]()
        for line, cells in table.rows():
            split, label = self.own_split, None
            if split_place is not None and not (split := splits.get(cell := at(cells, split_place))):
                split = splits[cell] = self._split_in(cell, line)
            if self.label and split != LEFT_OUT:
                try:
                    label = self._tidied.get(at(cells, label_place)) if len(cells) == width else None
                    label = label or self._label_in(cells, line)
                except DatasetError as error:
                    self.label_fault = self.label_fault or error
            pictures = self._find(cells[key], self._beside, split)
            if (picture := pictures[0] if len(pictures) == 1 else self._settle(pictures, cells, line, label)) is None:
                continue
            if picture in plan.left_out and not self.given:
                self.names_left_out = True
                if (
                    label
                    and self.rank >= Evidence.NAMED
                    and not self._has_targets
                    and "copy" not in plan.left_out[picture]
                ):
                    aside[picture] = split, label
                continue
            if (before := named.setdefault(picture, split)) != split and not self.split_fault:
                self.split_fault = self._two("splits", picture, before or "", split or "", line)
            if label and (first := labels.setdefault(picture, label)) != label and first.casefold() != label.casefold():
                self.label_fault = self.label_fault or self._two("labels", picture, first, label, line)
            if label and self._has_targets:
                self.cells.append((picture, self._row_of(picture, cells, line)))
            if group is not None and (cell := at(cells, group)):
                self.groups[picture] = unguarded(cell)
        for picture, (split, label) in aside.items() if labels else ():  # `7_mask.png`, labelled like the others
            named[picture], labels[picture] = split, label

    def _read(self, plan: Plan) -> None:
        try:
            self._read_rows(plan)
        except DatasetError as error:
            self.label_fault = self.label_fault or (error if self.offers_labels else None)
            self.split_fault = self.split_fault or (error if self.has_splits or not self.offers_labels else None)
        if not self.given and self.named and all(split == LEFT_OUT for split in self.named.values()):
            self.fates.split, self.named = None, {}  # a column that nobody has filled in
            return self._read(plan)
        if self._has_targets:
            return None
        if self.labels and not self.label_fault:
            self._respell()
        if self.labels and not self.label_fault and plan.source.choices.task is None:
            counts = Counter(label for label in self.labels.values() if label not in self._verbatim)
            is_trusted = self.rank == Evidence.CHOSEN or is_manifest(self.table)
            try:
                check_classes(counts, self.file, self.table.title(self.label[0]), is_trusted)
            except DatasetError as error:
                self.label_fault = error
        if len(self.label) > 1 and not self.label_fault:  # one-hot in every row
            self.rank = max(self.rank, Evidence.NAMED)
        return None

    def _respell(self) -> None:
        """A spreadsheet saves the label 007 as 7. The folders, or the cells that it left alone, still have 007."""
        labels = set(self.labels.values()) if self.is_manifest else set[str]()
        numbers = {label: number for label in labels if (number := number_in(label)) is not None}
        if not numbers:
            return
        places = Counter((label, picture.parts[:-1]) for picture, label in self.labels.items() if label in numbers)
        votes: dict[str, Counter[str]] = {label: Counter() for label in numbers}
        for (label, folder), count in places.items():
            equal = (name for name in reversed(folder) if number_in(name) == numbers[label])
            votes[label][label if label in folder else next(equal, label)] += count
        better = {label: counts.most_common(1)[0][0] for label, counts in votes.items()}
        kept = {numbers[name]: name for name in numbers if name in self._verbatim and better[name] == name}
        unchanged = [label for label in numbers if label not in self._verbatim and better[label] == label]
        better |= {label: kept.get(numbers[label], label) for label in unchanged}
        self._verbatim |= {name for label, name in better.items() if name != label}
        self.labels = {picture: better.get(label, label) for picture, label in self.labels.items()}


def as_option(paths: list[str]) -> str:
    return option("labels", paths if len(paths) > 1 else paths[0])


def family_remedy(statements: list[Statement]) -> str | None:
    """Of tables such as train1, test1, train2 and test2, names those that go together."""
    families: dict[tuple[object, str], dict[str | None, str]] = {}
    for each in (each for each in statements if not each.is_weak):
        rest = each.file.name.lower()
        for word in filter(splits_in, words(rest)):
            rest = rest.replace(word, "")
        families.setdefault((each.file.parts[:-1], rest), {}).setdefault(each.own_split, each.file.path)
    if len(families) < 2:
        return None
    return f"Name the files that count, as in {as_option(list(max(families.values(), key=len).values()))}."
