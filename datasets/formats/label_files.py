"""Finds the label files among a source's files, and joins their rows to its pictures."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from extra.errors import DatasetError
from extra.system.options import option

from ..members import Member, list_path
from . import columns
from .label_names import check_single
from .label_table import Table
from .naming import Tally, words
from .picture_index import PictureIndex
from .sink import Sink

_SUFFIX = re.compile(r"\.(csv|tsv|txt|lst|list|jsonl|ndjson)(\.gz)?$", re.IGNORECASE)


@dataclass
class Joined:
    """What the label files say of the pictures."""

    tables: list[Table] = field(default_factory=list)
    labels: dict[Member, str] = field(default_factory=dict)
    splits: dict[Member, str] = field(default_factory=dict)
    no_picture: Tally = field(default_factory=Tally)

    @property
    def says_labels(self) -> bool:
        """Whether the files call their column labels, in its name or in their own."""
        return any(
            table.label_name in columns.LABELS
            or len(table.label) > 1
            or {"label", "labels"} & {*words(table.member.name)}
            for table in self.tables
        )

    def describe(self) -> str:
        return "; ".join(table.describe() for table in self.tables[:4]) + "; and more" * (len(self.tables) > 4)


def _given(path: str, sink: Sink) -> Member:
    """`load` has made the path absolute if there is such a file. Otherwise it may be one inside the source."""
    inside = [m for m in sink.listing.members if m.where == path or f"/{m.path}".endswith(f"/{path}")]
    if Path(path).is_file():
        same = [m for m in sink.listing.members if m.name == Path(path).name and Path(m.where).resolve() == Path(path)]
        inside = same or list_path(Path(path))[0].members
    if len(inside) != 1:
        raise DatasetError(f"The label file {path} does not exist. Check {option('labels')}.")
    return inside[0]


def candidates(index: PictureIndex, sink: Sink) -> list[Member]:
    """A text file that has a picture's name is about that picture. Kaggle's sample submission has made-up labels."""
    if sink.options.labels is not None:
        return [_given(sink.options.labels, sink)]
    return [
        member
        for member in sink.listing.members
        if (suffix := _SUFFIX.search(member.name))
        and member.size
        and member.name[: suffix.start()] not in index
        and not {"submission", "readme", "license", "boxes"} & {*words(member.name)}
    ]


def _add(table: Table, index: PictureIndex, joined: Joined, chosen: bool) -> None:
    beside, origin = () if table.member.is_source else table.member.parts[:-1], table.member
    counts, missing, matched = Counter[str](), Tally(), 0
    for line, name, label, split in table.rows():
        found = index.find(name, beside, split)
        if not found:
            missing.add(name)
            continue
        if len(found) > 1:
            raise DatasetError(
                f"Line {line} of {origin} names {name}, which may be {found[0].path} or {found[1].path}. "
                "Write the pictures' folders in it, or name the file after its split, as in train.csv."
            )
        [picture], matched = found, matched + 1
        for kind, said, value in (("labels", joined.labels, label), ("splits", joined.splits, split)):
            if value is not None and said.setdefault(picture, value).casefold() != value.casefold():
                raise DatasetError(
                    f"{picture} has two {kind}, {said[picture]!r} and, in line {line} of {origin}, {value!r}. "
                    "Keep one row for each picture." + " tinyfeed does not learn multi-label data." * (kind == "labels")
                )
        counts.update([label] if label is not None else [])
    check_single(counts, origin, table.label_name, chosen)
    if matched:
        joined.tables.append(table)
        joined.no_picture.extend(missing)


def join(files: list[Member], index: PictureIndex, sink: Sink) -> Joined:
    joined, options = Joined(), sink.options
    for member in files:
        try:
            table = Table(member, index)
        except DatasetError:
            if options.labels or {"label", "labels", "metadata", "train"} & {*words(member.name)}:
                raise
            continue  # any other text file may lie about
        if table.names_pictures:
            table.choose_label(options.label_column)
            _add(table, index, joined, options.label_column is not None)
    if options.labels and not (joined.labels or joined.splits):
        raise DatasetError(
            f"{options.labels} gives a label to none of the pictures in {sink.listing.where}. "
            "Give it a column of their names or paths, and one of labels."
        )
    return joined
