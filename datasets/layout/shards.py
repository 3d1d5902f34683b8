"""Plans a set that lies in shards: which split each holds, and which of a tar's files make a sample."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from extra.data.dataset import SPLITS
from extra.errors import DatasetError
from extra.system.options import option

from .companions import PICTURE_WORDS, kind_named
from .naming import examples, has_picture_suffix, other_words, split_named, words
from .source import File, Parts, paths_of

F = TypeVar("F", bound=File)
T = TypeVar("T")
_NUMBERED = re.compile(r"(\d+)-of-(\d+)")


def _in_order(file: File) -> list[str]:
    """shard-2 comes before shard-10."""
    return [part.zfill(12) if part.isdecimal() else part for part in re.split(r"(\d+)", "/".join(file.parts))]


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


class _Series(NamedTuple):
    split: str | None
    folder: Parts  # without those that name a split
    name: str  # the words that its shards' names share


def _series(file: File) -> _Series:
    if file.split:
        return _Series(file.split, (), "")
    first, *later = re.sub(r"-\d+-of-\d+[^.]*", "", file.name).split(".")
    folder = tuple(part for part in file.parts[:-1] if not split_named(part, hub=True))
    for at, piece in enumerate(later):
        split = split_named(piece, hub=True)  # as in pets.train.parquet
        if split and not (other_words(piece) and split_named(first, hub=True)):
            return _Series(split, folder, " ".join(words(".".join([first, *later[: at + 1]]))))
    naming = next((name for name in (first, *reversed(file.parts[:-1])) if split_named(name, hub=True)), "")
    return _Series(split_named(naming, hub=True), folder, " ".join(words(naming or first)))


def _check_one_subset(groups: Iterable[_Series], where: str) -> None:
    for split in SPLITS:
        if len(folders := sorted({series.folder for series in groups if series.split == split})) > 1:
            own = [name for folder in folders for name in folder if not all(name in other for other in folders)]
            raise DatasetError(
                f"{where} holds several configurations: {examples('/'.join(folder) or '.' for folder in folders)}. "
                f"Choose one, as in {option('config', (own or folders[-1])[-1])}."
            )


def by_split(files: Sequence[F], where: str, note: Callable[[str], None], whole: bool) -> dict[str, list[F]]:
    """Files that name no split are for training, unless others do name that. With `whole`, none may be missing."""
    groups: dict[_Series, list[F]] = {}
    for file in sorted(files, key=_in_order):
        groups.setdefault(_series(file), []).append(file)
    _check_one_subset(groups, where)
    splits, taken = dict[str, list[F]](), dict[str | None, set[str]]()  # with the other words in each one's name
    for series in sorted(groups, key=lambda series: (series.split is None, len(other_words(series.name)))):
        split, own, shards = series.split, other_words(series.name), groups[series]
        if split and taken.get(split) and own - taken[split]:
            raise DatasetError(
                f"{where} has {splits[split][0].path} and {shards[0].path}, which may be two subsets or parts of one. "
                f"Choose one, as in {option('config', min(own - taken[split]))}, or name them alike and number them."
            )
        if (split or "train") in taken:
            note(f"left out {paths_of(shards)}, since {series.name!r} is no further split")
            continue
        taken[split] = own
        splits.setdefault(split or "train", []).extend(shards)
        check_whole(shards, shards if whole and not shards[0].split else [])
    return {split: splits[split] for split in SPLITS if split in splits}


def _runs(files: Iterable[tuple[str, T]], is_label: Callable[[str], bool]) -> Iterator[tuple[str, dict[str, T]]]:
    """Cuts a tar's files wherever no sample can go on. Each run comes with its names' part before the first dot."""
    run, start, key, last = dict[str, T](), "", "", ""
    for name, content in files:
        is_whole = key and last.startswith(key) and not name.startswith(key)
        is_whole = is_whole and any(each.startswith(key) and has_picture_suffix(each) for each in run)
        if run and (is_whole or name in run or not name.startswith(start)):
            yield start[:-1], run
            run, key = {}, ""
        if not run:
            start = name[: (name + ".").index(".", name.rfind("/") + 1)] + "."
        run[last := name] = content
        if is_label(name) and not (key and name.startswith(key) and name.rpartition(".")[2] == "json"):
            key = name[: name.rfind(".") + 1]
    yield from [(start[:-1], run)] if run else []


def samples(files: Iterable[tuple[str, T]], is_label: Callable[[str], bool]) -> Iterator[tuple[str, dict[str, T]]]:
    """Each sample's key, and its files by what follows the key.

    WebDataset ends a key at its first dot. Here it is all of a label's stem, if a picture's name begins with that.
    """
    for short, run in _runs(files, is_label):
        plain = {name[len(short) + 1 :]: content for name, content in run.items()}
        if "." not in "".join(plain):
            yield short, plain
            continue
        pictures = [name for name in run if has_picture_suffix(name)]
        stems = {name.rpartition(".")[0] for name in run if is_label(name)}
        keys = sorted((key for key in stems if any(name.startswith(key + ".") for name in pictures)), key=len)
        by_key: dict[str, dict[str, T]] = {}
        for name, content in run.items():
            own = name.rpartition(".")[0] if keys and short not in stems else short
            key = next((key for key in reversed(keys) if name.startswith(key + ".")), own or short)
            by_key.setdefault(key, {})[name[len(key) + 1 :]] = content
        yield from by_key.items()


@functools.lru_cache(256)
def main_picture(endings: tuple[str, ...]) -> tuple[str | None, list[str]]:
    """Of a sample's files, the picture to train on, and its other pictures. A mask is never the one."""
    pictures = [ending for ending in endings if has_picture_suffix("." + ending)]
    middles = {ending: ending.rpartition(".")[0] for ending in pictures}
    plain = [ending for ending, middle in middles.items() if not kind_named(middle)]
    plain.sort(key=lambda ending: (bool(set(words(middles[ending])) - PICTURE_WORDS), ending.lower().endswith("png")))
    return next(iter(plain), None), [ending for ending in pictures if ending not in plain[:1]]
