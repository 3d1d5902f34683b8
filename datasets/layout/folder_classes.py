"""Works out which folders below the splits are the classes."""

from collections.abc import Collection
from typing import NamedTuple

from extra.errors import DatasetError
from extra.system.options import option

from ..naming import both_ways, examples, normal, words
from .folder_splits import Branch, folders_at
from .source import File, Source

# Words for a folder that only holds files, as the parts of a download do.
PART_WORDS = {"part", "batch", "shard", "chunk", "images", "imgs", "img", "fold", "folder", "photos", "data", "vol"}
_NUMBERED = {*PART_WORDS, "parts", "set", "subset", "dataset", "archive", "download", "disc", "disk", "cd", "volume"}
_NUMBERED |= {"upload", "export", "patient", "session", "video", "sequence", "seq", "scene"}
# What tells one part from the next, and the suffixes of archives.
_COUNTS = {*"abcdefgh", "one", "two", "three", "four", "five", "i", "ii", "iii", "iv", "v", "of", "zip", "tar", "gz"}


def parts_among(names: Collection[str]) -> list[str]:
    """Those that differ from another only by a number, and are named as parts: `part1`, `HAM_images_002`."""
    series: dict[tuple[str, ...], list[str]] = {}
    for name in sorted(names):
        own = tuple(word for word in words(name) if word not in _COUNTS)
        if _NUMBERED.intersection(own[-1:]):
            series.setdefault(() if PART_WORDS.issuperset(own) else own, []).append(name)
    parts = [name for alike in series.values() if len(alike) > 1 for name in alike]
    return parts if 2 * len(parts) >= len(names) else []


class Classes(NamedTuple):
    classes: dict[File, str]
    notes: list[str]  # which hold only if the classes are indeed taken from the folders
    doubt: DatasetError | None  # likewise


def _unwrapped(branch: Branch, known: set[str]) -> Branch:
    """Goes through folders such as `train/images/`, which hold the class folders and nothing else."""
    while len(folders := folders_at(branch.pictures, branch.depth)) == 1:
        [(name, inside)] = folders.items()
        if normal(name) in known or not folders_at(inside, branch.depth + 1):
            break
        branch = branch._replace(depth=branch.depth + 1)
    return branch


def _at_level(branches: list[Branch], level: int) -> dict[File, str]:
    found: dict[File, str] = {}
    names: dict[str, str] = {}
    for branch in branches:
        for picture in branch.pictures:
            folders = (branch.name,) if branch.name else picture.parts[branch.depth : -1]
            if len(folders) >= abs(level):
                name = folders[level - (level > 0)]
                found[picture] = names.get(name) or names.setdefault(name, normal(name))
    return found


def _repeated(branches: list[Branch], source: Source) -> DatasetError | None:
    """A folder that holds folders named like those beside it is another version of the set, and no class."""
    for branch in branches:
        folders = folders_at(branch.pictures, branch.depth)
        for name, inside in folders.items():
            if len(again := sorted(folders_at(inside, branch.depth + 1).keys() & folders.keys() - {name})) > 1:
                return DatasetError(
                    f"In {source.where}, {name} holds {examples(again)} again, with other pictures. Move it "
                    f"away, give {option('class_level', -1)} to read both as one set, or {option('class_level', 1)} to "
                    "make it a class."
                )
    return None


def find_classes(branches: list[Branch], source: Source) -> Classes:
    known: set[str] = set()
    unwrapped = []
    for branch in sorted(branches, key=lambda branch: branch.split != "train"):
        unwrapped.append(branch if branch.name or branch.split is None else _unwrapped(branch, known))
        known |= set(map(normal, folders_at(branch.pictures, unwrapped[-1].depth)))
    if (level := source.choices.class_level) is not None:
        classes = _at_level(unwrapped, level or 1)
        if not classes:
            raise DatasetError(
                f"{source.where} has no folders at {option('class_level', level)}. Give a level nearer to 1."
            )
        return Classes(classes, [], None)
    classes, notes = _at_level(unwrapped, 1), []
    if parts := parts_among(set(classes.values())):
        below = sorted(set(_at_level(unwrapped, 2).values()))
        remedy = (
            f"{option('class_level', 2)} for {examples(below)}" if below else f"a table of labels as {option('labels')}"
        )
        doubt = DatasetError(
            f"In {source.where}, the folders {examples(parts)} are named as parts of a set, and not as classes. "
            f"Give {remedy}, or {option('class_level', 0 if branches[0].name else 1)} if they are the classes."
        )
        return Classes(classes, [], doubt)
    deepest = max((len(p.parts) - 1 - b.depth for b in unwrapped if not b.name for p in b.pictures), default=0)
    for level in dict.fromkeys((2, deepest)) if deepest > 1 else ():
        if len(others := sorted(set(_at_level(unwrapped, level).values()))) > 1:
            notes.append(f"{both_ways('class_level', level)} would give {len(others)} classes: {examples(others)}")
    if notes:
        notes = [f"the classes are the first level of folders ({examples(sorted(known))}); {'; '.join(notes)}"]
    return Classes(classes, notes, _repeated(unwrapped, source) if deepest > 1 else None)
