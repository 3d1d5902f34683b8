"""What the planner is given, and the plan that it gives back."""

import contextlib
import itertools
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from extra.data.dataset import SPLITS, Array
from extra.errors import DatasetError
from extra.system.limits import without_collector
from extra.system.options import option

from ..naming import examples, normal, sorted_classes
from ..tables.fates import Asked
from ..tables.table import Table

Parts = tuple[str, ...]
NO_LABEL = "no label"  # the reason to leave out a picture that needs nothing else to be a row


class File(Protocol):
    """A name in a listing. As a string, it says where the file is."""

    parts: Parts
    size: int
    split: str | None  # as a card declares it

    @property
    def name(self) -> str: ...

    @property
    def path(self) -> str:
        """Relative to the source."""


Folders = dict[Parts, list[File]]


@dataclass(frozen=True, kw_only=True)
class Choices(Asked):
    """The options by which the user settles a doubt."""

    labels: Sequence[File] = ()
    class_level: int | None = None

    @property
    def override(self) -> bool:
        """Whether the user has said where the labels are, so that other files may be passed over."""
        return bool(self.labels) or self.class_level is not None


@dataclass(frozen=True)
class Source:
    where: str
    pictures: Sequence[File]
    others: Sequence[File]
    lines: Callable[[File], Iterator[str]]  # of a text file
    parquet: Callable[[File], Table | None]  # a file as a table, if it is Parquet
    head: Callable[[File], str]  # the start of any file, in which a format's marks are sought
    same: Callable[[File, File], bool]  # whether two files have the same bytes
    folders: Sequence[Parts]
    choices: Choices


@dataclass
class Plan:
    """Each file's fate. A picture is a row unless it is `left_out`, and any other file is `used` or `left_out`.

    A plan with `doubts` must not be carried out. It then holds as much as could be worked out.
    """

    source: Source
    splits: dict[File, str] = field(default_factory=dict)
    labels: dict[File, str] = field(default_factory=dict)
    # For tags and numbers, `labels` only says which pictures have any. These are their rows, and the columns' names.
    targets: dict[File, Array] = field(default_factory=dict)
    names: Sequence[str] = ()
    is_marked: bool = False  # whether each tag had a column of its own
    groups: dict[File, str] = field(default_factory=dict)
    used: set[File] = field(default_factory=set)
    left_out: dict[File, str] = field(default_factory=dict)  # with the reason
    doubts: list[DatasetError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    has_class_folders: bool = False  # whether any labels are from the folders
    # The other places that the labels, the splits and the groups come from.
    label_sources: list[str] = field(default_factory=list)
    split_sources: list[str] = field(default_factory=list)
    group_sources: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)  # for each table that is used, its name and its columns' fates

    @property
    def layout(self) -> dict[str, str]:
        labels = examples(["the class folders"] * self.has_class_folders + self.label_sources, between="; ")
        splits = examples(self.split_sources) or "none: all train"
        found = {"labels": labels, "splits": splits, "groups": examples(self.group_sources)}
        return {what: source for what, source in (found | {"columns": "\n".join(self.columns)}).items() if source}

    def leave_out(self, files: Sequence[File], reason: str) -> None:
        self.left_out.update(dict.fromkeys(files, reason))

    def doubt(self, *lines: str) -> None:
        self.doubts.append(DatasetError(*lines))

    @contextlib.contextmanager
    def doubting(self) -> Iterator[None]:
        """An error in the block becomes a doubt, and the planning goes on."""
        try:
            yield
        except DatasetError as error:
            self.doubts.append(error)

    @property
    def by_manifest(self) -> str:
        """The remedy that settles any doubt."""
        return (
            f"To set each picture's split and label yourself, run tinyfeed info {shlex.quote(self.source.where)} "
            f"--manifest plan.csv, edit that file, and give {option('labels', 'plan.csv')}."
        )

    @without_collector()
    def rows(self) -> tuple[Sequence[str], dict[str, list[tuple[File, int]]]]:
        """The classes, and each split's pictures with their labels, by class and then by name."""
        grouped: dict[tuple[str, str], list[File]] = {}
        for picture in self.source.pictures:
            if picture not in self.left_out:
                grouped.setdefault((self.splits[picture], self.labels[picture]), []).append(picture)
        classes, rows = sorted_classes(label for _, label in grouped), dict[str, list[tuple[File, int]]]()
        for split in SPLITS:
            for number, name in enumerate(classes):
                if pictures := grouped.get((split, name)):
                    pictures.sort(key=lambda picture: normal("/".join(picture.parts)))
                    rows.setdefault(split, []).extend((picture, number) for picture in pictures)
        return self.names or classes, rows


def shared_depth(folders: Iterable[Parts]) -> int:
    """How many folders wrap them all, as an archive's top folder does."""
    return len(list(itertools.takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))))


def with_parents(folders: Iterable[Parts]) -> set[Parts]:
    return {folder[:depth] for folder in set(folders) for depth in range(len(folder) + 1)}


def paths_of(files: Sequence[File], most: int = 5) -> str:
    return examples((file.path for file in files), most)


def by_folder(files: Sequence[File]) -> Folders:
    """Most reasoning is about folders, of which there are far fewer than pictures."""
    folders: Folders = {}
    for file in files:
        folders.setdefault(file.parts[:-1], []).append(file)
    return folders
