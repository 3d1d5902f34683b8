"""Works out which folders are splits, from the paths of all the pictures."""

from typing import NamedTuple

from extra.errors import DatasetError
from extra.system.options import option

from ..members import Member
from .naming import both_ways, examples, other_words, split_named
from .sink import Sink

Groups = dict[str, list[Member]]
_FILLERS = {"set", "sets", "data", "dataset", "images", "image", "imgs", "img", "split", "photos", "pictures", "files"}


class Branch(NamedTuple):
    """Pictures of one split. Their class is `name` if that is known, and else a folder from `depth` on."""

    split: str | None  # None where no folder names one
    members: list[Member]
    depth: int
    name: str | None = None


def folders_at(members: list[Member], depth: int) -> Groups:
    """The pictures by their folder at `depth`, without those that lie in none there."""
    found: Groups = {}
    for member in members:
        if len(member.parts) > depth + 1:
            found.setdefault(member.parts[depth], []).append(member)
    return found


def _split_folders(folders: Groups, depth: int) -> dict[str, str]:
    """Those of some folders beside each other that are splits. `train` beside `bus` and `car` is a class."""
    named = {name: split for name in folders if (split := split_named(name))}
    named |= {n: split for n in folders if (split := split_named(n, hub=True)) and split not in named.values()}
    inner = {name: set(folders_at(inside, depth + 1)) for name, inside in folders.items()} if named else {}

    def convincing(name: str) -> bool:
        """In `seg_train` beside `seg_pred` the word names a split, and in `bullet_train` beside `bus` it does not."""
        rest, others = other_words(name) - _FILLERS, [other for other in folders if other != name]
        return not rest or not others or any(rest <= other_words(o) or inner[name] & inner[o] for o in others)

    named = {name: split for name, split in named.items() if convincing(name)}
    only_splits = len(set(named.values())) > 1 and len(folders) - len(named) <= 1 and len(folders) <= 4
    return named if any(inner[name] for name in named) or only_splits or len(folders) == len(named) else {}


def _unwrapped(members: list[Member], keep_splits: bool) -> tuple[Groups, int]:
    """The first level that is more than one folder around all the rest, as an archive's top folder is."""
    depth, folders = 0, folders_at(members, 0)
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


def _by_split(folders: Groups, named: dict[str, str], depth: int, sink: Sink) -> list[Branch]:
    first: dict[str, str] = {}
    for name, split in named.items():
        if first.setdefault(split, name) != name and all(
            folders_at(folders[n], depth + 1) for n in (name, first[split])
        ):
            raise DatasetError(
                f"{sink.listing.where} has two {split} splits, {first[split]} and {name}. Move one away."
            )
    return [Branch(split, folders[name], depth + 1) for name, split in named.items()]


def _splits_below(folders: Groups, depth: int, sink: Sink) -> list[Branch]:
    """For CLASS/SPLIT/picture, and for a whole set in one folder beside some strays. Empty if neither is the case."""
    inner = {name: folders_at(inside, depth + 1) for name, inside in folders.items()}
    named = {name: _split_folders(found, depth + 1) for name, found in inner.items()}
    named = {name: found for name, found in named.items() if found}
    branches = [b._replace(name=n) for n, found in named.items() for b in _by_split(inner[n], found, depth + 1, sink)]
    if len({branch.split for branch in branches}) < 2:
        return []
    below, level = (
        {name for branch in branches for name in folders_at(branch.members, depth + 2)},
        sink.options.class_level,
    )
    if level or (level is None and len(below) > 1 and len(named) == 1):
        return [branch._replace(name=None) for branch in branches]
    if level is None and len(below) > 1:
        raise DatasetError(
            f"{sink.listing.where} has folders both above and below its splits, and either could be the classes. Give "
            f"{option('class_level', 0)} for {examples(named)}, "
            f"or {option('class_level', 1)} for {examples(sorted(below))}."
        )
    if len(named) < len(folders) / 2:
        return []
    return branches + [Branch("train", inside, depth + 1, n) for n, inside in folders.items() if n not in named]


def find_branches(members: list[Member], sink: Sink) -> tuple[list[Branch], str]:
    """The pictures by split, and a hint for the note on any pictures that are in none of the branches."""
    top = sink.options.class_level == 0
    folders, depth = _unwrapped(members, keep_splits=not top)
    hint = f"; {both_ways('class_level', 0)} would give the classes {examples(sorted(folders))}"
    if not top and (named := _split_folders(folders, depth)):
        return _by_split(folders, named, depth, sink), hint * (len(named) < len(folders))
    if branches := _splits_below(folders, depth, sink):
        return branches, hint * (not top and branches[0].name is None)
    return [Branch(None, [member for inside in folders.values() for member in inside], depth)], ""
