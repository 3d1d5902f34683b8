"""Works out which folders are splits, from the paths of the pictures.

Only their folders matter, so the planner passes one picture of each folder.
"""

import contextlib
from typing import NamedTuple

from extra.errors import DatasetError
from extra.system.options import option

from ..naming import FILLERS, both_ways, examples, other_words, split_named
from .source import File, Source

Groups = dict[str, list[File]]


class Branch(NamedTuple):
    """Pictures of one split. Their class is `name` if that is known, and else a folder from `depth` on."""

    split: str | None  # None where no folder names one
    pictures: list[File]
    depth: int
    name: str | None = None


def folders_at(pictures: list[File], depth: int) -> Groups:
    """The pictures by their folder at `depth`, without those that lie in none there."""
    found: Groups = {}
    for picture in pictures:
        if len(picture.parts) > depth + 1:
            found.setdefault(picture.parts[depth], []).append(picture)
    return found


def _split_folders(folders: Groups, depth: int) -> dict[str, str]:
    """Those of some folders beside each other that are splits. `train` beside `bus` and `car` is a class."""
    named = {name: split for name in folders if (split := split_named(name))}
    inner = {name: set(folders_at(inside, depth + 1)) for name, inside in folders.items()} if named else {}

    def convincing(name: str) -> bool:
        """In `seg_train` beside `seg_pred` the word names a split, and in `bullet_train` beside `bus` it does not."""
        rest, others = other_words(name) - FILLERS, [other for other in folders if other != name]
        classes = {each for each in inner[name] if other_words(each) or not split_named(each)}
        return not rest or not others or any(rest <= other_words(o) or classes & inner[o] for o in others)

    named = {name: split for name, split in named.items() if convincing(name)}
    only_splits = len(set(named.values())) > 1 and len(folders) - len(named) <= 1 and len(folders) <= 4
    return named if any(inner[name] for name in named) or only_splits or len(folders) == len(named) else {}


def _unwrapped(pictures: list[File], keep_splits: bool) -> tuple[Groups, int]:
    """The first level that is more than one folder around all the rest, as an archive's top folder is."""
    depth, folders = 0, folders_at(pictures, 0)
    while len(folders) == 1:
        [(name, inside)] = folders.items()
        inner = folders_at(inside, depth + 1)
        if not inner or (keep_splits and split_named(name) and not _holds_splits(inner, depth + 1)):
            break
        depth, folders = depth + 1, inner
    return folders, depth


def _holds_splits(folders: Groups, depth: int) -> bool:
    while len(folders) == 1:
        depth += 1
        folders = folders_at(next(iter(folders.values())), depth)
    return len(set(_split_folders(folders, depth).values())) > 1


def _by_split(folders: Groups, named: dict[str, str], depth: int, source: Source) -> list[Branch]:
    first: dict[str, str] = {}
    for name, split in named.items():
        if first.setdefault(split, name) != name and all(
            folders_at(folders[n], depth + 1) for n in (name, first[split])
        ):
            raise DatasetError(f"{source.where} has two {split} splits, {first[split]} and {name}. Move one away.")
    return [Branch(split, folders[name], depth + 1) for name, split in named.items()]


def _splits_below(folders: Groups, depth: int, source: Source) -> list[Branch]:
    """For CLASS/SPLIT/picture, and for a whole set in one folder beside some strays. Empty if neither is the case."""
    inner = {name: folders_at(inside, depth + 1) for name, inside in folders.items()}
    named = {name: _split_folders(found, depth + 1) for name, found in inner.items()}
    named = {name: found for name, found in named.items() if found}
    branches = [b._replace(name=n) for n, found in named.items() for b in _by_split(inner[n], found, depth + 1, source)]
    if len({branch.split for branch in branches}) < 2:
        return []
    below, level = (
        {name for branch in branches for name in folders_at(branch.pictures, depth + 2)},
        source.choices.class_level,
    )
    if level or (level is None and len(below) > 1 and len(named) == 1):
        return [branch._replace(name=None) for branch in branches]
    if level is None and len(below) > 1:
        raise DatasetError(
            f"{source.where} has folders both above and below its splits, and either could be the classes. Give "
            f"{option('class_level', 0)} for {examples(named)}, "
            f"or {option('class_level', 1)} for {examples(sorted(below))}."
        )
    if len(named) < len(folders) / 2:
        return []
    return branches + [Branch("train", inside, depth + 1, n) for n, inside in folders.items() if n not in named]


def _by_folders(pictures: list[File], source: Source) -> tuple[list[Branch], str]:
    top = source.choices.class_level == 0
    folders, depth = _unwrapped(pictures, keep_splits=not top)
    hint = f"; {both_ways('class_level', 0)} would give the classes {examples(sorted(folders))}"
    if not top and (named := _split_folders(folders, depth)):
        return _by_split(folders, named, depth, source), hint * (len(named) < len(folders))
    if branches := _splits_below(folders, depth, source):
        return branches, hint * (not top and branches[0].name is None)
    return [Branch(None, [picture for inside in folders.values() for picture in inside], depth)], ""


def find_branches(pictures: list[File], source: Source) -> tuple[list[Branch], str]:
    """The pictures by split, and a hint for the note on any pictures that are in none of the branches.

    Where a card declares other splits than the folders show, the classes are the pictures' own folders, as on the hub.
    """
    if not any(picture.split for picture in pictures):
        return _by_folders(pictures, source)
    with contextlib.suppress(DatasetError):
        branches, hint = _by_folders(pictures, source)
        shown = {picture: branch.split or "train" for branch in branches for picture in branch.pictures}
        if all(shown.get(picture) == picture.split for picture in pictures):
            return branches, hint
    declared: dict[tuple[str | None, int], list[File]] = {}
    for picture in pictures:
        declared.setdefault((picture.split, max(0, len(picture.parts) - 2)), []).append(picture)
    return [Branch(split, inside, depth) for (split, depth), inside in declared.items()], ""
