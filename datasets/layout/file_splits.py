"""Which split each file of a set holds, where a file has many rows: arrays, shards, tables and texts alike."""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from extra.data.dataset import SPLITS
from extra.errors import DatasetError
from extra.system.options import option

from ..naming import examples, has_picture_suffix, other_words, split_named, words
from .source import File, Parts

F = TypeVar("F", bound=File)
_NUMBER = re.compile(r"\d+(?![\dkK])")  # but not that in t10k
_NUMBERED = re.compile(r"(\d+)-of-(\d+)")


class Series(NamedTuple):
    """The files that differ only by their numbers."""

    split: str | None
    folder: Parts  # without those that name a split
    name: str  # the words of the name that gives the split, or else of the file's


class BySplit(NamedTuple, Generic[F]):
    splits: dict[str, list[F]]
    spare: list[F]  # those that name no split beside others that name train, or that name a split for the second time


def series_of(file: File, by_name: bool = True) -> Series:
    """A card decides, or else the file's name, or else its nearest folder that names a split."""
    if file.split:
        return Series(file.split, (), "")
    return _series_named(file.parts[:-1], _NUMBER.sub("0", file.name) if by_name else "")


@functools.lru_cache(4096)
def _series_named(folders: Parts, name: str) -> Series:
    first, *later = re.sub(r"-\d+-of-\d+[^.]*", "", name).split(".")
    folder = tuple(part for part in folders if not split_named(part))
    for place, piece in enumerate(later):
        split = split_named(piece)  # as in pets.train.parquet
        if split and not (other_words(piece) and split_named(first)):
            return Series(split, folder, " ".join(words(".".join([first, *later[: place + 1]]))))
    naming = next((own for own in (first, *reversed(folders)) if split_named(own)), "")
    return Series(split_named(naming), folder, " ".join(words(naming or first)))


def split_of(file: File) -> str:
    """A file that names none is for training."""
    return series_of(file).split or "train"


def check_whole(files: Sequence[File], among: Sequence[File]) -> None:
    """Refuses `files` if a numbered series that they are part of has gaps."""
    series: dict[object, dict[File, int]] = {}  # each shard, with the total in its name
    for file in among:
        if "-of-" in file.name and (match := _NUMBERED.search(file.name)) and not has_picture_suffix(file.name):
            key = file.parts[:-1], file.name[: match.start()], file.name.rpartition(".")[2]
            series.setdefault(key, {})[file] = int(match[2])
    for shards in series.values():
        if set(shards.values()) != {len(shards)} and not shards.keys().isdisjoint(files):
            raise DatasetError(
                f"{next(iter(shards))} is one of {min(shards.values())} shards, but {len(shards)} are there. "
                "Download the missing ones, or remove those of another version."
            )


def _check_one_subset(groups: Iterable[Series], where: str) -> None:
    for split in SPLITS:
        folders = sorted({series.folder for series in groups if series.split == split})
        if len(folders) > 1:
            own = [name for folder in folders for name in folder if not all(name in other for other in folders)]
            raise DatasetError(
                f"{where} holds several configurations: {examples('/'.join(folder) or '.' for folder in folders)}. "
                f"Choose one, as in {option('config', (own or folders[-1])[-1])}."
            )


def by_split(files: Sequence[F], where: str, series: Callable[[F], Series] = series_of) -> BySplit[F]:
    """Files that name no split are for training, unless others do name that."""
    groups: dict[Series, list[F]] = {}
    for file in files:
        groups.setdefault(series(file), []).append(file)
    _check_one_subset(groups, where)
    splits: dict[str, list[F]] = {}
    spare: list[F] = []
    taken: dict[str | None, set[str]] = {}  # with the other words in each one's name
    for each in sorted(groups, key=lambda each: (each.split is None, len(other_words(each.name)))):
        split = each.split
        own = other_words(each.name)
        if split and taken.get(split) and own - taken[split]:
            choice = option("config", min(own - taken[split]))
            raise DatasetError(
                f"{where} has {splits[split][0].path} and {groups[each][0].path}, which may be two subsets or parts of "
                f"one. Choose one, as in {choice}, or name them alike and number them."
            )
        if (split or "train") in taken:
            spare += groups[each]
        else:
            taken[split] = own
            splits.setdefault(split or "train", []).extend(groups[each])
    return BySplit({split: splits[split] for split in SPLITS if split in splits}, spare)
