"""Makes out the splits and classes of an image folder from its paths."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from extra.data.dataset import SPLITS
from extra.errors import DatasetError

from ..members import Member
from .naming import normal, sorted_classes, split_named
from .sink import Sink

Parts = tuple[str, ...]


class Tree(NamedTuple):
    classes: Sequence[str]
    splits: dict[str, list[tuple[Member, int]]]  # each image and its label


def _children(members: list[Member], depth: int) -> dict[str | None, list[Member]]:
    """By their folder at `depth`; under None, those that lie in no folder there."""
    found: dict[str | None, list[Member]] = {}
    for member in members:
        found.setdefault(member.parts[depth] if len(member.parts) > depth + 1 else None, []).append(member)
    return found


def _has_folders(members: list[Member], depth: int) -> bool:
    return any(len(member.parts) > depth + 1 for member in members)


def _unwrap(members: list[Member], depth: int, *, stop_at_split: bool) -> int:
    """The depth below folders that only wrap one other, as an archive's top folder does."""
    while True:
        folders = {name: inside for name, inside in _children(members, depth).items() if name is not None}
        if len(folders) != 1:
            return depth
        [(name, members)] = folders.items()
        if not _has_folders(members, depth + 1) or (stop_at_split and split_named(name)):
            return depth
        depth += 1


def _split_folders(members: list[Member], sink: Sink) -> dict[str, tuple[list[Member], int]]:
    """For each split, its images and the depth of its class folders. `train` beside `bus` and `car` is a class."""
    depth = _unwrap(members, 0, stop_at_split=True)
    children = _children(members, depth)
    named = {name: split for name in children if name and (split := split_named(name))}
    classed = {name: split for name, split in named.items() if _has_folders(children[name], depth + 1)}
    if not classed:
        only_splits = len(set(named.values())) > 1 and len(named) == len(children.keys() - {None})
        return {} if only_splits else {"train": (members, depth)}
    found: dict[str, tuple[list[Member], int]] = {}
    for name, inside in children.items():
        if name is None:
            sink.note(f"left out {len(inside)} images that lie outside the split folders, such as {inside[0].name}")
        elif name not in classed:
            why = "has no class folders" if name in named else "is not named train, val or test"
            sink.note(f"left out the folder {name} ({len(inside)} images), which {why}")
        elif classed[name] in found:
            first = found[classed[name]][0][0].parts[depth]
            raise DatasetError(
                f"{sink.listing.where} has two {classed[name]} splits, {first} and {name}. Move one away."
            )
        else:
            below = depth + 1
            while len(only := _children(inside, below)) == 1 and split_named(next(iter(only)) or "") == classed[name]:
                if not _has_folders(inside, below + 1):
                    break
                below += 1  # train/train/CLASS, as unpacking an archive into a folder of its name gives
            found[classed[name]] = inside, below
    return found


def read_tree(members: list[Member], sink: Sink) -> Tree:
    named: dict[str, dict[str, list[Member]]] = {}
    parents: dict[Parts, set[str | None]] = {}
    for split, (inside, depth) in _split_folders(members, sink).items():
        children = _children([m for m in inside if len(m.parts) > depth], depth)
        loose = [m for m in inside if len(m.parts) <= depth + 1]
        if loose and children.keys() - {None}:
            sink.note(f"left out {len(loose)} images that lie in no class folder, such as {loose[0].name}")
        for name, images in children.items():
            if name is not None:
                named.setdefault(split, {}).setdefault(normal(name), []).extend(images)
                parents[images[0].parts[:depth]] = set(children)
    if not named:
        raise DatasetError(
            f"{sink.listing.where} has images but no class folders. Lay them out as CLASS/image.jpg, "
            "or as train/CLASS/image.jpg and test/CLASS/image.jpg."
        )
    if empty := [f for f in sink.listing.folders if f and f[:-1] in parents and f[-1] not in parents[f[:-1]]]:
        sink.note(f"left out class folders with no images: {', '.join('/'.join(folder) for folder in empty)}")
    classes = sorted_classes(name for found in named.values() for name in found)
    if "train" in named and (untrained := [name for name in classes if name not in named["train"]]):
        sink.note(f"these classes have no training images: {', '.join(untrained)}")
    splits = {
        split: [
            (member, label)
            for label, name in enumerate(classes)
            for member in sorted(named[split].get(name, ()), key=lambda member: normal("/".join(member.parts)))
        ]
        for split in SPLITS
        if split in named
    }
    return Tree(classes, splits)


def note_ignored(images: list[Member], sink: Sink) -> None:
    used = set(images)
    kinds = Counter(
        m.name[m.name.rfind(".") :] if "." in m.name else m.name for m in sink.listing.members if m not in used
    )
    if sink.listing.links:
        kinds["links"] = sink.listing.links
    if kinds:
        listed = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common(5))
        sink.note(f"ignored {kinds.total()} files that are not images ({listed})")
