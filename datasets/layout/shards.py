"""Plans a set that lies in shards: which split each holds, and which of a tar's files make a sample."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from extra.data.dataset import SPLITS
from extra.errors import DatasetError
from extra.system.options import option

from .companions import PICTURE_WORDS, kind_named
from .naming import examples, has_picture_suffix, other_words, split_named, words
from .source import File

F = TypeVar("F", bound=File)
T = TypeVar("T")
_NUMBERED = re.compile(r"(\d+)-of-(\d+)")


def _in_order(file: File) -> list[str]:
    """shard-2 comes before shard-10."""
    return [part.zfill(12) if part.isdecimal() else part for part in re.split(r"(\d+)", "/".join(file.parts))]


def check_whole(files: Sequence[File], among: Sequence[File]) -> None:
    """Refuses `files` if a numbered series that they are part of has gaps."""
    series: dict[object, list[tuple[File, int]]] = {}
    for file in among:
        if "-of-" in file.name and (match := _NUMBERED.search(file.name)) and not has_picture_suffix(file.name):
            series.setdefault((file.parts[:-1], file.name[: match.start()], file.name.rpartition(".")[2]), []).append(
                (file, int(match[2]))
            )
    for shards in series.values():
        totals = {total for _, total in shards}
        if totals != {len(shards)} and not {file for file, _ in shards}.isdisjoint(files):
            raise DatasetError(
                f"{shards[0][0]} is one of {min(totals)} shards, but {len(shards)} are there. "
                "Download the missing ones, or remove those of another version."
            )


def _series(file: File) -> tuple[str | None, tuple[str, ...], str]:
    """A shard's split, its folders that name no split, and the words by which it belongs with others."""
    first, *later = re.sub(r"-\d+-of-\d+[^.]*", "", file.name).split(".")
    after_dot = next(
        (at for at, piece in enumerate(later, 1) if split_named(piece, True) and not other_words(piece)), 0
    )
    stem = ".".join([first, *later[:after_dot]])
    names = (
        *later[after_dot - 1 : after_dot],
        first,
        *(piece for piece in later if split_named(piece)),
        *reversed(file.parts[:-1]),
    )
    naming = next((name for name in names if split_named(name, hub=True)), "")
    folder = tuple(part for part in file.parts[:-1] if not split_named(part, hub=True))
    return split_named(naming, hub=True), folder, " ".join(words(stem if after_dot or not naming else naming))


def by_split(files: Sequence[F], where: str, note: Callable[[str], None], whole: bool) -> dict[str, list[F]]:
    """Files that name no split are for training, unless others do name that. With `whole`, none may be missing."""
    groups: dict[tuple[str | None, tuple[str, ...], str], list[F]] = {}
    for file in sorted(files, key=_in_order):
        groups.setdefault((file.split, (), "") if file.split else _series(file), []).append(file)
    if len(folders := sorted({folder for split, folder, _ in groups if split == "train"})) > 1:
        own = (
            next(name for name in reversed(folders[-1]) if name not in folders[0])
            if set(folders[-1]) - set(folders[0])
            else folders[-1][-1]
        )
        raise DatasetError(
            f"{where} holds several configurations: {examples('/'.join(folder) or '.' for folder in folders)}. "
            f"Choose one, as in {option('config', own)}."
        )
    splits: dict[str, list[F]] = {}
    names: dict[str, str] = {}
    for (split, _, name), series in sorted(groups.items(), key=lambda g: (g[0][0] is None, len(other_words(g[0][2])))):
        if (
            split in names
            and (differing := other_words(name) - other_words(names[split]))
            and other_words(names[split])
        ):
            raise DatasetError(
                f"{where} has {splits[split][0].path} and {series[0].path}, which may be two subsets or parts of one. "
                f"Choose one, as in {option('config', min(differing))}, or name them alike and number them."
            )
        if (split or "train") in splits and (split or any(key[0] == "train" for key in groups)):
            note(f"left out {examples(file.path for file in series)}, since {name!r} is no further split")
            continue
        names |= {split: name} if split else {}
        splits.setdefault(split or "train", []).extend(series)
        check_whole(series, series if whole and not series[0].split else [])
    return {split: splits[split] for split in SPLITS if split in splits}


def _runs(files: Iterable[tuple[str, T]], is_label: Callable[[str], bool]) -> Iterator[dict[str, T]]:
    """Cuts a tar's files wherever no sample can go on. Keys may hold dots, so one run may have several."""
    run, start, key, last = dict[str, T](), "", "", ""
    for name, content in files:
        is_whole = key and last.startswith(key) and not name.startswith(key)
        is_whole = is_whole and any(each.startswith(key) and has_picture_suffix(each) for each in run)
        if run and (is_whole or name in run or not name.startswith(start)):
            yield run
            run, key = {}, ""
        if not run:
            start = name[: (name + ".").index(".", name.rfind("/") + 1) + 1]
        run[last := name] = content
        if is_label(name) and not (key and name.startswith(key) and name.rpartition(".")[2] == "json"):
            key = name[: name.rfind(".") + 1]
    yield from [run] if run else []


def samples(files: Iterable[tuple[str, T]], is_label: Callable[[str], bool]) -> Iterator[tuple[str, dict[str, T]]]:
    """Each sample's key, and its files by what follows the key.

    WebDataset ends a key at its first dot. Here it is all of a label's stem, if a picture's name begins with that.
    """
    for run in _runs(files, is_label):
        first = next(iter(run))
        short = first[: (first + ".").index(".", first.rfind("/") + 1)]
        pictures = [name for name in run if has_picture_suffix(name)]
        stems = {name.rpartition(".")[0] for name in run if is_label(name)}
        keys = sorted((key for key in stems if any(name.startswith(key + ".") for name in pictures)), key=len)
        by_key: dict[str, dict[str, T]] = {}
        for name, content in run.items():
            own = name.rpartition(".")[0] if keys and short not in stems else short
            key = next((key for key in reversed(keys) if name.startswith(key + ".")), own or short)
            by_key.setdefault(key, {})[name[len(key) + 1 :]] = content
        yield from by_key.items()


def main_picture(endings: Iterable[str]) -> tuple[str | None, list[str]]:
    """Of a sample's files, the picture to train on, and its other pictures. A mask is never the one."""
    pictures = [ending for ending in endings if has_picture_suffix("." + ending)]
    if len(pictures) == 1 and "." not in pictures[0]:
        return pictures[0], []
    middles = {ending: ending.rpartition(".")[0] for ending in pictures}
    plain = [ending for ending, middle in middles.items() if not kind_named(middle)]
    plain.sort(key=lambda ending: (bool(set(words(middles[ending])) - PICTURE_WORDS), ending.lower().endswith("png")))
    return next(iter(plain), None), [ending for ending in pictures if ending not in plain[:1]]
