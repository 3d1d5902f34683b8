"""What the folders alone say of each picture's split and class."""

from dataclasses import dataclass, field

from extra.errors import DatasetError
from extra.system.options import option

from ..naming import FILLERS, both_ways, examples, other_words, split_named, words
from .folder_classes import PART_WORDS, find_classes, parts_among
from .folder_splits import Branch, find_branches
from .source import File, Folders, Plan, shared_depth


@dataclass
class ByFolders:
    splits: dict[File, str] = field(default_factory=dict)
    classes: dict[File, str] = field(default_factory=dict)
    trained: set[str] = field(default_factory=set)  # the classes of the training folders, or else of all
    real: set[str] = field(default_factory=set)  # those, and the classes of each split that shares some with them
    level: int = 1  # the `class_level` that takes these classes
    hint: str = ""  # for the note on pictures that are in no class
    split_doubt: DatasetError | None = None
    unexplained: dict[File, str] = field(default_factory=dict)  # a folder of theirs that is named as another split
    # These hold only if the classes are indeed taken from the folders.
    notes: list[str] = field(default_factory=list)
    doubt: DatasetError | None = None
    unsure: dict[File, str] = field(default_factory=dict)  # pictures whose folder may be a class, or else this split
    strays: list[File] = field(default_factory=list)  # in no split, but in a folder that is named like a class

    @property
    def are_classes(self) -> bool:
        """Whether the training folders could be classes, which `images`, or `part_1` and `part_2`, cannot."""
        return len(self.trained) > 1 and not all(map(is_container, self.trained)) and not parts_among(self.trained)

    @property
    def remedy(self) -> str:
        return f"{option('class_level', self.level)} takes the folders as they are"


def is_container(name: str) -> bool:
    return bool(PART_WORDS & {*words(name)}) and len({*words(name)} - PART_WORDS) <= 1


def _split_alone(name: str) -> str | None:
    """The split that a folder's name says, if it says nothing else."""
    return None if other_words(name) - FILLERS else split_named(name)


def _unsure(names: set[str]) -> dict[str, str]:
    """`test` beside `cat` and `dog` may hold pictures of both. `train` is a class there, and so is `valid`."""
    named = {name: split for name in names if (split := _split_alone(name))}
    others = names - named.keys()
    if set(named.values()) == {"train"} or not (len(others) > 1 or any(map(is_container, others))):
        return {}
    return {} if "invalid" in map(str.lower, others) else named


def read_folders(folders: Folders, plan: Plan) -> ByFolders:
    """One picture of each folder stands for the rest."""
    alike: dict[File, list[File]] = {}
    for pictures in folders.values():
        for split in (declared := {picture.split for picture in pictures}):
            same = [picture for picture in pictures if picture.split == split] if len(declared) > 1 else pictures
            alike[same[0]] = same
    said, branches, classes = ByFolders(), list[Branch](), dict[File, str]()
    try:
        branches, said.hint = find_branches(list(alike), plan.source)
    except DatasetError as error:
        said.split_doubt = error
    with plan.doubting():
        classes, said.notes, said.doubt = find_classes(branches, plan.source) if branches else ({}, [], None)
    splits = {first: branch.split for branch in branches for first in branch.pictures if branch.split}
    unsure = {} if splits or plan.source.choices.class_level is not None else _unsure(set(classes.values()))
    said.level = 0 if any(branch.name for branch in branches) else 1
    said.trained = {name for first, name in classes.items() if splits.get(first, "train") == "train"} - unsure.keys()
    said.trained = said.trained or set(classes.values())
    sharing = {splits.get(first) for first, name in classes.items() if name in said.trained}
    said.real = {name for first, name in classes.items() if splits.get(first) in sharing} - unsure.keys()
    said.hint = f"; {both_ways('class_level', 1)} makes a class of {examples(unsure)}" if unsure else said.hint
    top = shared_depth(folders)
    for first, pictures in alike.items():
        if first in splits:
            said.splits.update(dict.fromkeys(pictures, splits[first]))
        if classes.get(first) in unsure:
            said.unsure.update(dict.fromkeys(pictures, unsure[classes[first]]))
        elif first in classes:
            said.classes.update(dict.fromkeys(pictures, classes[first]))
        elif splits and first not in splits and len(first.parts) > 2 and first.parts[-2] in said.trained:
            said.strays += pictures
        inner = next((name for name in reversed(first.parts[top:-1]) if _split_alone(name)), None)
        if inner and not first.split and classes.get(first) not in unsure and _split_alone(inner) != splits.get(first):
            said.unexplained.update(dict.fromkeys(pictures, inner))
    return said
