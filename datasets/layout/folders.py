"""What the folders alone say of each picture's split and class."""

from dataclasses import dataclass, field

from extra.errors import DatasetError
from extra.system.options import option

from .folder_classes import find_classes
from .folder_splits import Branch, find_branches
from .naming import FILLERS, examples, other_words, split_named, words
from .source import File, Folders, Parts, Plan

_PARTS = {"part", "batch", "shard", "chunk", "images", "imgs", "img", "fold", "folder", "photos", "data", "vol"}


@dataclass
class ByFolders:
    splits: dict[File, str] = field(default_factory=dict)
    classes: dict[File, str] = field(default_factory=dict)
    trained: set[str] = field(default_factory=set)  # the classes of the training folders, or else of all
    real: set[str] = field(default_factory=set)  # those, and the classes of each split that shares some with them
    level: int = 1  # the `class_level` that takes these classes
    hint: str = ""  # for the note on pictures that are in no class
    # These hold only if the classes are indeed taken from the folders.
    notes: list[str] = field(default_factory=list)
    doubts: list[DatasetError] = field(default_factory=list)
    unsure: dict[File, str] = field(default_factory=dict)  # pictures whose folder may be a class, or else this split
    strays: list[File] = field(default_factory=list)  # in no split, but in a folder that is named like a class

    @property
    def are_classes(self) -> bool:
        """Whether the training folders could be classes, which `images`, or `part_1` and `part_2`, cannot."""
        return len(self.trained) > 1 and not all(map(is_container, self.trained))

    @property
    def remedy(self) -> str:
        return f"{option('class_level', self.level)} takes the folders as they are"


def is_container(name: str) -> bool:
    return bool(_PARTS & {*words(name)}) and len({*words(name)} - _PARTS) <= 1


def _unsure(names: set[str]) -> dict[str, str]:
    """`test` beside `cat` and `dog` may hold pictures of both. `train` is a class there, and so is `valid`."""
    named = {name: split for name in names if (split := split_named(name)) and not other_words(name) - FILLERS}
    if "train" in named.values() or len(names) - len(named) < 2:
        return {}
    return {name: split for name, split in named.items() if name.casefold() != "valid" or "invalid" not in str(names)}


def read_folders(folders: Folders, plan: Plan) -> ByFolders:
    """One picture of each folder stands for the rest."""
    alike: dict[tuple[Parts, str | None], list[File]] = {}
    for folder, pictures in folders.items():
        for split in {picture.split for picture in pictures}:
            alike[folder, split] = [picture for picture in pictures if picture.split == split]
    rest, said = {pictures[0]: pictures for pictures in alike.values()}, ByFolders()
    try:
        branches, said.hint = find_branches(list(rest), plan.source)
    except DatasetError as error:
        branches = list[Branch]()
        said.doubts.append(error)
    splits = {first: branch.split for branch in branches for first in branch.pictures if branch.split}
    classes: dict[File, str] = {}
    with plan.doubting():
        classes, said.notes, doubt = find_classes(branches, plan.source) if branches else ({}, [], None)
        said.doubts += [doubt] if doubt else []
    unsure = {} if splits or plan.source.choices.class_level is not None else _unsure(set(classes.values()))
    said.level = 0 if any(branch.name for branch in branches) else 1
    said.trained = {name for first, name in classes.items() if splits.get(first, "train") == "train"} - unsure.keys()
    said.trained = said.trained or set(classes.values())
    sharing = {splits.get(first) for first, name in classes.items() if name in said.trained}
    said.real = {name for first, name in classes.items() if splits.get(first) in sharing} - unsure.keys()
    for first, pictures in rest.items():
        if first in splits:
            said.splits.update(dict.fromkeys(pictures, splits[first]))
        if classes.get(first) in unsure:
            said.unsure.update(dict.fromkeys(pictures, unsure[classes[first]]))
        elif first in classes:
            said.classes.update(dict.fromkeys(pictures, classes[first]))
        elif splits and first not in splits and len(first.parts) > 2 and first.parts[-2] in said.trained:
            said.strays += pictures
    if said.unsure:
        said.hint = f"; {option('class_level', 1)} would make a class of {examples(unsure)}"
    return said
