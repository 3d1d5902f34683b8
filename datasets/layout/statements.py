"""What one table says of the pictures: their labels, splits and groups."""

import enum
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from extra.data.labels import multi_label
from extra.errors import DatasetError
from extra.system.options import option

from . import columns
from .cells import is_number, unguarded
from .folders import ByFolders
from .label_names import check_classes, tidy
from .naming import Tally, examples, normal, split_named, splits_in, words
from .picture_index import PictureIndex
from .source import File, Plan
from .table import Table, at

_NUMBERS = re.compile(r"[-\d.\s]*")
_BOXED = re.compile(r"(\S+)(?: -?[\d.]+){4}(?: |$)")  # a class and its box, as in Kaggle's ImageNet
LEFT_OUT = ""  # the split of a picture whose cell is empty


class Rank(enum.IntEnum):
    """How surely a table's column holds labels."""

    CONTEXT = 0  # it counts the rows, or is named as something else, such as a photographer
    POSSIBLE = 1
    NAMED = 2  # the column or the file is named as labels
    CHOSEN = 3


def meaning_of(pairs: Iterable[tuple[str, str]]) -> dict[str, str] | None:
    """From pairs of a class and a label, each label's class. None unless both divide the pictures alike."""
    folded = {(name, label.casefold()) for name, label in pairs}
    names, meaning = {name.casefold() for name, _ in folded}, {label: name for name, label in folded}
    crossed = any(label in names and label != name.casefold() for name, label in folded)
    return meaning if len(folded) == len(meaning) == len({name for name, _ in folded}) and not crossed else None


class Statement:
    """A fault in its labels leaves its splits usable, and the other way round."""

    def __init__(self, table: Table, index: PictureIndex, folders: ByFolders, plan: Plan, given: bool) -> None:
        self.table, self.file, self.given, self._index, self._folders = table, table.file, given, index, folders
        self.named: dict[File, str | None] = {}  # each picture, with its split if one is stated
        self.labels: dict[File, str] = {}
        self.groups: dict[File, str] = {}
        self.missing, self.names_left_out = Tally(), False
        self.label_fault: DatasetError | None = None
        self.split_fault: DatasetError | None = None
        self.rank, self.label = Rank.POSSIBLE, list[int]()  # one column, or several that are one-hot
        self.is_manifest = {"path", "split", "label"} <= set(table.names)
        self._verbatim, self._tidied = set[str](), dict[str, str | None]()
        boxes = [
            p
            for p in table.others
            if columns.BOXES.fullmatch(table.names[p]) or "'bbox'" in "".join(table.column(p)[:9])
        ]
        self.has_boxes = bool(boxes)
        self._group = next((place for place in table.others if table.names[place] == columns.GROUP), None)
        try:
            self._choose_label(plan.source.choices.label_column, boxes)
        except DatasetError as error:
            self.label_fault = error
        self.own_split = self._own_split()
        if self.rank > Rank.CONTEXT or not self.label_fault or self.own_split or table.split or self._group:
            self._read(plan)

    @property
    def offers_labels(self) -> bool:
        return bool(self.label or self.label_fault)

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
        if len(self.label) != 1:
            return self.file.path + ", one-hot" * bool(self.label)
        return f"{self.file.path}, column {self.table.title(self.label[0])}"

    # Which column holds the labels

    def _choose_label(self, given: str | int | None, boxes: list[int]) -> None:
        """Leaves `label` empty for a file that only lists pictures."""
        table = self.table
        if given is not None and str(given).isdecimal() and int(given) > table.width:
            table.separate_all_words()
        chosen = None if given is None else columns.place_of(given, table.header, table.width)
        if chosen is not None and chosen not in (table.key, table.split):
            self.rank, self.label, self._group = Rank.CHOSEN, [chosen], None if chosen == self._group else self._group
            return
        names, own = table.names, words(self.file.name)
        named = [place for place in table.others if names[place] in columns.LABELS]
        places = [place for place in table.others if names[place] not in columns.CAPTIONS and place not in boxes]
        places = [place for place in places if not columns.TECHNICAL.fullmatch(names[place])]
        places = named or [place for place in places if place != self._group] or places
        idle = [columns.CONTEXT.fullmatch(names[p]) or p == self._group or table.counts_rows(p) for p in places]
        if named and (table.header or not all(idle)):
            self.rank = Rank.NAMED
        elif all(idle) or any(map(columns.CONTEXT.fullmatch, own)):
            self.rank = Rank.CONTEXT
        elif {"label", "labels"} & {*own}:
            self.rank = Rank.NAMED
        binary = [place for place in places if set(table.column(place)) <= {"0", "1", "0.0", "1.0"}]
        spelled = [place for place in places if not _NUMBERS.fullmatch("".join(table.column(place)))]
        if len(places) <= 1 or (len(binary) == len(places) and not named):
            self.label = places
        elif self._alike(places):
            self.label = (spelled or places)[:1]
        elif agreeing := self._like_folders(places):
            self.label = agreeing[:1]
        elif (not table.header and len(spelled) == 1 and len(places) >= 5) or (
            not table.header
            and len(spelled) == 1
            and all(self._only_numbers_rows(p) for p in places if p != spelled[0])
        ):  # a class and its box
            self.label = spelled
        else:
            raise columns.which_column(self.file, list(map(table.title, places)))

    def _only_numbers_rows(self, place: int) -> bool:
        return len(set(self.table.column(place))) == len(self.table.preview)

    def _alike(self, places: list[int]) -> bool:
        """Whether the columns say the same thing, as a class's number and its name do."""
        columns_ = list(map(self.table.column, places))
        together = len(set(zip(*columns_, strict=True)))
        return all(len(set(column)) == together for column in columns_) and together < len(self.table.preview)

    def _like_folders(self, places: list[int]) -> list[int]:
        """The columns that agree with the class folders, first those that have their very names."""
        folders, table = self._folders, self.table
        if not folders.are_classes or self.given:
            return []
        pictures = [self._find(at(cells, table.key), None) for cells in table.preview]
        own = [folders.classes.get(found[0]) if len(found) == 1 else None for found in pictures]
        pairs = {
            p: {(a, b) for a, b in zip(own, table.column(p), strict=True) if a in folders.real and a} for p in places
        }
        same = [place for place in places if pairs[place] and all(a == b for a, b in pairs[place])]
        return same or [place for place in places if pairs[place] and meaning_of(pairs[place])]

    # Its rows

    def _own_split(self) -> str | None:
        """The split of all its rows: from its name, or from a folder that holds it and no pictures."""
        named = splits_in(self.file.name)
        if named == {"train", "val"} or (len(named) == 1 and not split_named(self.file.name)):
            return min(named)
        folder = self.file.parts[:-1]
        by_folder = split_named(folder[-1], hub=True) if folder and not self._index.has_folder(folder) else None
        if len(named) > 1 or (self.given and not split_named(self.file.name, hub=True)):
            return None
        return split_named(self.file.name, hub=True) or self.file.split or by_folder

    def _find(self, cell: str, split: str | None) -> list[File]:
        cell, below = unguarded(cell), self.file.path.rpartition("/")[0]
        if self.table.finder is self._index:
            from_source = self._index.at(cell) if self.is_manifest or not below or "/" in cell else None
            exact = from_source if not below or (from_source and self.is_manifest) else self._index.at(cell, below)
            if (exact := exact or from_source) and (self.given or not self._index.is_aside(exact)):
                return [exact]
            return self._index.find(cell, self.file.parts[:-1], split) or ([exact] if exact else [])
        return self.table.finder.find(cell)

    def _split_in(self, cells: list[Any], line: int) -> str | None:
        if self.table.split is None:
            return self.own_split
        cell = at(cells, self.table.split)
        if cell and not (split := columns.split_in_cell(cell, self.table.split_name)):
            self.split_fault = self.split_fault or columns.unknown_split(self.file, cell, line)
            return None
        return split if cell else LEFT_OUT

    def _tidy(self, cell: str, line: int) -> str | None:
        if self.is_manifest and (
            name := self._index.folder_read_as(text := unguarded(cell)) or (text != cell and text)
        ):
            self._verbatim.add(name := normal(name))
            return name
        if _BOXED.match(cell) and not _BOXED.sub("", cell):
            self.has_boxes, kinds = True, set(_BOXED.findall(cell))
            if len(kinds) > 1:
                raise self._detection(f"line {line} has boxes of {examples(sorted(kinds))}")
            cell = kinds.pop()
        return tidy(cell, self.file, f"line {line}")

    def _label_in(self, cells: list[Any], line: int) -> str | None:
        if len(cells) > self.table.width:
            raise DatasetError(
                f"{self.file} has {len(cells)} values in line {line}, not {self.table.width}. Put quotes around a "
                "value that holds a separator. If it is multi-label data, keep one label for each picture."
            )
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
            "Keep one row for each picture." + " tinyfeed does not learn multi-label data." * (kind == "labels")
        )

    def _read(self, plan: Plan) -> None:
        try:
            self._read_rows(plan)
        except DatasetError as error:
            self.label_fault = self.label_fault or (error if self.offers_labels else None)
            self.split_fault = self.split_fault or (error if self.has_splits or not self.offers_labels else None)
        if not self.given and all(split == LEFT_OUT for split in self.named.values()) and self.named:
            self.table.split, self.named = (
                None,
                dict.fromkeys(self.named, self.own_split),
            )  # a column with nothing in it
        if self.labels and not self.label_fault:
            self._respell()
            counts = Counter(label for label in self.labels.values() if label not in self._verbatim)
            trusted = self.rank == Rank.CHOSEN or (self.is_manifest and "reason" in self.table.names)
            try:
                check_classes(counts, self.file, self.table.title(self.label[0]), trusted)
            except DatasetError as error:
                self.label_fault = error
        if len(self.label) > 1 and not self.label_fault and self.rank == Rank.POSSIBLE:
            self.rank = Rank.NAMED

    def _read_rows(self, plan: Plan) -> None:
        key, aside = self.table.key, dict[File, tuple[str | None, str]]()
        for line, cells in self.table.rows():
            split, label = self._split_in(cells, line), None
            try:
                label = self._label_in(cells, line) if self.label and split != LEFT_OUT else None
            except DatasetError as error:
                self.label_fault = self.label_fault or error
            pictures = self._find(cells[key], split or None)
            if len(pictures) > 1 and self.rank != Rank.CHOSEN:  # classes may number their files alike
                pictures = [picture for picture in pictures if self._folders.classes.get(picture) == label] * bool(
                    label
                ) or pictures
            if len(pictures) > 1:
                raise DatasetError(
                    f"Line {line} of {self.file} names {cells[key]}, which may be {pictures[0].path} or "
                    f"{pictures[1].path}. Write the whole path of each picture in it."
                )
            if not pictures and self.table.is_miscut(cells):
                raise DatasetError(
                    f"In line {line} of {self.file}, spaces separate the columns and also stand inside a name. "
                    "Save it as CSV, or put quotes around the names."
                )
            if not pictures:
                self.missing.add(cells[key])
                continue
            [picture] = pictures
            if not self.given and self._index.is_aside(picture):
                self.names_left_out = True
                if label and self.rank >= Rank.NAMED and "copy" not in plan.left_out[picture]:
                    aside[picture] = split, label
                continue
            if (before := self.named.setdefault(picture, split)) != split and not self.split_fault:
                self.split_fault = self._two("splits", picture, before or "", split or "", line)
            if label is not None and (first := self.labels.setdefault(picture, label)).casefold() != label.casefold():
                self.label_fault = self.label_fault or self._two("labels", picture, first, label, line)
            if self._group is not None and (group := at(cells, self._group)):
                self.groups[picture] = group
        for picture, (split, label) in aside.items() if self.labels else ():  # `7_mask.png`, labelled like the others
            self.named[picture], self.labels[picture] = split, label

    def _respell(self) -> None:
        """A spreadsheet saves the label 007 as 7. The folders, or the cells that it left alone, still have 007."""
        if not self.is_manifest or not (numbers := {label for label in set(self.labels.values()) if is_number(label)}):
            return
        votes = Counter((label, picture.parts[:-1]) for picture, label in self.labels.items() if label in numbers)
        spellings: dict[str, Counter[str]] = {label: Counter() for label in numbers}
        for (label, folder), count in votes.items():
            equal = (name for name in reversed(folder) if is_number(name) and float(name) == float(label))
            spellings[label][label if label in folder else next(equal, label)] += count
        better = {label: counts.most_common(1)[0][0] for label, counts in spellings.items()}
        kept: Mapping[float, str] = {float(name): name for name in self._verbatim & numbers if better[name] == name}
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
