"""What one table says of the pictures: their labels, splits and groups."""

import re
from collections import Counter
from typing import Any

from extra.data.labels import multi_label
from extra.errors import DatasetError
from extra.system.options import option

from . import columns
from .cells import is_number, unguarded
from .folders import ByFolders
from .label_columns import LabelColumns, Rank
from .label_names import check_classes, tidy
from .naming import Tally, examples, normal, split_named, splits_in, words
from .picture_index import PictureIndex
from .source import File, Parts, Plan
from .table import Table, at
from .tag_cells import Row

LEFT_OUT = ""  # the split of a picture whose cell is empty
_BOXED = re.compile(r"(\S+)(?: -?[\d.]+){4}(?: |$)")  # a class and its box, as in Kaggle's ImageNet


class Statement:
    """A table that is `given` was named by the user. A fault in its labels leaves its splits usable."""

    def __init__(self, table: Table, index: PictureIndex, folders: ByFolders, plan: Plan, given: bool) -> None:
        self.table, self.file, self.given, self._index, self._folders = table, table.file, given, index, folders
        self.is_manifest = {"path", "split", "label"} <= set(table.names)
        self.is_joined = table.finder is not index  # by another table's keys
        self._find = table.finder.find if self.is_joined else self._find_by_name
        self._beside, self._below = self.file.parts[:-1], self.file.path.rpartition("/")[0]
        chosen = LabelColumns(table, plan.source.choices, len(folders.real) * folders.are_classes, self._first_folders)
        self.targets = chosen.targets
        self.label, self.rank, self._group, self.has_boxes = (
            chosen.places,
            chosen.rank,
            chosen.group,
            bool(chosen.boxes),
        )
        self.own_split = self._own_split()

        self.named: dict[File, str | None] = {}  # each picture, with its split if one is stated
        self.labels: dict[File, str] = {}
        self.cells: list[tuple[File, Row]] = []  # of tags or numbers, for which `labels` only says who has any
        self.groups: dict[File, str] = {}
        self.missing, self.names_left_out = Tally(), False
        self.label_fault: DatasetError | None = chosen.fault
        self.split_fault: DatasetError | None = None
        self._tidied: dict[str, str | None] = {}
        self._verbatim = set[str]()  # a manifest's labels that are as we wrote them, and so need no check
        if self.rank > Rank.CONTEXT or not self.label_fault or self.has_splits or self._group is not None:
            self._read(plan)  # else it may be millions of rows of attributes

    @property
    def offers_labels(self) -> bool:
        return bool(self.label or self.label_fault)

    @property
    def promises_labels(self) -> bool:
        """Whether a column is named as labels, though it may be empty."""
        return bool(self.label and self.rank >= Rank.NAMED) or any(name in columns.KINDS for name in self.table.names)

    @property
    def has_splits(self) -> bool:
        return self.own_split is not None or self.table.split is not None

    @property
    def is_weak(self) -> bool:
        """`trainval` lists training pictures, unless another list says that they are for validation."""
        return self.table.split is None and splits_in(self.file.name) == {"train", "val"}

    @property
    def is_complete(self) -> bool:
        """Whether it speaks for the whole set, and not for one of its splits."""
        return self.table.split is not None and not {"train", LEFT_OUT}.isdisjoint(self.named.values())

    def describe(self) -> str:
        if self.targets.places:
            return f"{self.file.path}, {self.targets.describe()}"
        if len(self.label) != 1:
            return self.file.path + ", one-hot" * bool(self.label)
        return f"{self.file.path}, column {self.table.title(self.label[0])}"

    def _first_folders(self) -> list[str | None]:
        if not self._folders.are_classes or self.given:
            return []
        matches = (self._find(at(cells, self.table.key), self._beside, None) for cells in self.table.preview)
        own = (self._folders.classes.get(pictures[0]) if len(pictures) == 1 else None for pictures in matches)
        return [name if name in self._folders.real else None for name in own]

    def _own_split(self) -> str | None:
        """The split of all its rows: by its name, by a card, or by a folder that holds it and no pictures."""
        if named := splits_in(self.file.name):
            return min(named) if len(named) == 1 or named == {"train", "val"} else None
        has_own_folder = self._beside and not self.given and not self._index.has_folder(self._beside)
        by_folder = split_named(self._beside[-1], hub=True) if has_own_folder else None
        return split_named(self.file.name, hub=True) or (None if self.given else self.file.split) or by_folder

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
        if label and self.rank != Rank.CHOSEN:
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
        if not (split := columns.split_in_cell(cell, self.table.split_name)):
            self.split_fault = self.split_fault or columns.unknown_split(self.file, cell, f"line {line}")
        return split

    def _tidy(self, cell: str, line: int) -> str | None:
        text = unguarded(cell)
        if self.is_manifest and (name := self._index.folder_read_as(text) or (text != cell and text)):
            self._verbatim.add(name := normal(name))
            return name
        if _BOXED.match(cell) and not _BOXED.sub("", cell):
            self.has_boxes, kinds = True, set(_BOXED.findall(cell))
            if len(kinds) > 1:
                raise self._detection(f"line {line} has boxes of {examples(sorted(kinds))}")
            cell = kinds.pop()
        return tidy(cell, self.file, f"line {line}")

    @property
    def _runs_on(self) -> bool:
        """Whether tags end the rows, so that those which were typed with no quotes around them are still whole."""
        return self.targets.task == "tags" and not self.targets.marked and self.label == [self.table.width - 1]

    def _row_of(self, picture: File, cells: list[Any], line: int) -> Row:
        own = [cells[place] if place < len(cells) else "" for place in self.label]
        if len(cells) > self.table.width:
            own = [(self.table.separator if len(self.table.separator) == 1 else " ").join(cells[self.label[0] :])]
        return Row(self.file, f"line {line} ({picture.name})", own)

    def _label_in(self, cells: list[Any], line: int) -> str | None:
        if len(cells) > self.table.width and not self._runs_on:
            raise DatasetError(
                f"{self.file} has {len(cells)} values in line {line}, not {self.table.width}. Put quotes around a "
                "value that holds a separator."
                + f" If it is multi-label data, give {option('task', 'tags')}."
                * (not self.targets.places)
            )
        if self.targets.places:
            return self.targets.task
        if len(self.label) == 1:
            cell = cells[self.label[0]] if self.label[0] < len(cells) else ""
            if not isinstance(cell, str):
                return tidy(cell, self.file, f"line {line}")
            if cell not in self._tidied:
                self._tidied[cell] = self._tidy(cell, line)
            return self._tidied[cell]
        marked = [place for place in self.label if at(cells, place) not in ("0", "0.0")]
        if odd := [at(cells, place) for place in marked if at(cells, place) not in ("1", "1.0")]:
            raise DatasetError(f"{self.file} is one-hot, but has {odd[0]!r} in line {line}. Write 0 or 1 there.")
        names = [at(self.table.header, place) or str(self.label.index(place)) for place in marked]
        if len(names) > 1:
            raise DatasetError(multi_label(self.file, f"line {line}", f"the labels {examples(names)}"))
        return names[0] if names and names[0].casefold() != "unlabeled" else None

    def _detection(self, why: str) -> DatasetError:
        return DatasetError(
            f"{self.file} is for detection: {why}. tinyfeed learns one class for each whole picture, so keep one "
            "row for each, or crop each box into a folder of its class."
        )

    def _two(self, kind: str, picture: File, first: str, second: str, line: int) -> DatasetError:
        if kind == "labels" and self.has_boxes:
            return self._detection(f"{picture.path} has boxes of {first} and of {second}")
        return DatasetError(
            f"{picture} has two {kind}, {first!r} and, in line {line} of {self.file}, {second!r}. "
            "Keep one row for each picture." + f" If they are tags, give {option('task', 'tags')}." * (kind == "labels")
        )

    # All the rows

    def _read_rows(self, plan: Plan) -> None:
        """There may be millions, so a cell that was met before is only looked up."""
        table, named, labels, aside = self.table, self.named, self.labels, dict[File, tuple[str | None, str]]()
        key, split_place, width, group = table.key, table.split, table.width, self._group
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
                    and self.rank >= Rank.NAMED
                    and not self.targets.places
                    and "copy" not in plan.left_out[picture]
                ):
                    aside[picture] = split, label
                continue
            if (before := named.setdefault(picture, split)) != split and not self.split_fault:
                self.split_fault = self._two("splits", picture, before or "", split or "", line)
            if label and (first := labels.setdefault(picture, label)) != label and first.casefold() != label.casefold():
                self.label_fault = self.label_fault or self._two("labels", picture, first, label, line)
            if label and self.targets.places:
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
            self.table.split, self.named = None, {}  # a column that nobody has filled in
            return self._read(plan)
        if self.targets.places:
            return None
        if self.labels and not self.label_fault:
            self._respell()
        if self.labels and not self.label_fault and plan.source.choices.task is None:
            counts = Counter(label for label in self.labels.values() if label not in self._verbatim)
            is_trusted = self.rank == Rank.CHOSEN or (self.is_manifest and "reason" in self.table.names)
            try:
                check_classes(counts, self.file, self.table.title(self.label[0]), is_trusted)
            except DatasetError as error:
                self.label_fault = error
        if len(self.label) > 1 and not self.label_fault:  # one-hot in every row
            self.rank = max(self.rank, Rank.NAMED)
        return None

    def _respell(self) -> None:
        """A spreadsheet saves the label 007 as 7. The folders, or the cells that it left alone, still have 007."""
        if not self.is_manifest or not (numbers := set(filter(is_number, set(self.labels.values())))):
            return
        places = Counter((label, picture.parts[:-1]) for picture, label in self.labels.items() if label in numbers)
        votes: dict[str, Counter[str]] = {label: Counter() for label in numbers}
        for (label, folder), count in places.items():
            equal = (name for name in reversed(folder) if is_number(name) and float(name) == float(label))
            votes[label][label if label in folder else next(equal, label)] += count
        better = {label: counts.most_common(1)[0][0] for label, counts in votes.items()}
        kept = {float(name): name for name in self._verbatim & numbers if better[name] == name}
        better |= {label: kept.get(float(label), label) for label in numbers - self._verbatim if better[label] == label}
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
