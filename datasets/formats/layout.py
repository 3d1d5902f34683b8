"""Plans from the whole list of a source's files how its pictures are read: splits, classes, what is left out."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from extra.data.dataset import SPLITS
from extra.errors import DatasetError
from extra.system.options import option

from ..members import Member
from . import label_files
from .folder_classes import ByFolders, find_classes
from .folder_copies import without_copies
from .folder_splits import find_branches
from .label_files import Joined
from .label_names import merged_cases
from .naming import both_ways, examples, normal, sorted_classes, words
from .picture_index import PictureIndex
from .sink import Sink

_PARTS = {"part", "batch", "shard", "chunk", "images", "imgs", "img", "fold", "folder", "photos", "data", "vol"}


class Plan(NamedTuple):
    classes: Sequence[str]
    splits: dict[str, list[tuple[Member, int]]]  # each picture and its label


def _read_label_files(splits: dict[Member, str | None], folders: dict[Member, str], sink: Sink) -> Joined:
    """Where the folders give classes, a table beside them that cannot be read as labels is only noted."""
    options = sink.options
    if options.class_level is not None and options.labels is None:
        return Joined()
    if options.labels is None and all(member in splits for member in sink.listing.members):
        return Joined()
    index = PictureIndex(splits)
    try:
        return label_files.join(label_files.candidates(index, sink), index, sink)
    except DatasetError as error:
        if options.labels or options.label_column is not None or not _are_classes(folders, splits):
            raise
        sink.note(f"the classes are the folders, and a table beside them is not used: {str(error).rstrip('.')}")
        return Joined()


def _are_classes(folders: dict[Member, str], splits: dict[Member, str | None]) -> bool:
    """Whether the training folders could be classes, which `images`, or `part_1` and `part_2`, cannot."""
    names = {name for member, name in folders.items() if splits[member] in ("train", None)} or set(folders.values())
    return len(names) > 1 and not all(_PARTS & {*words(name)} and len({*words(name)} - _PARTS) <= 1 for name in names)


def _choose_labels(
    splits: dict[Member, str | None], folders: ByFolders, joined: Joined, sink: Sink
) -> tuple[dict[Member, str], bool]:
    """Each picture's class, from the folders or the label files, and whether the files had a say."""
    own, said, options = folders.classes, joined.labels, sink.options
    trained = {name for member, name in own.items() if splits[member] in ("train", None)} or set(own.values())
    pairs = Counter((own[member], label) for member, label in said.items() if own.get(member) in trained)
    names, labels = ({pair[side] for pair in pairs} for side in (0, 1))
    # Labels that run across the folders show that these are no classes. Labels that only refine them do not.
    across = len(pairs) > len(labels) and not names & labels and pairs.total() > len(own) / 2 and joined.says_labels
    if said and (options.labels or options.label_column is not None or not _are_classes(own, splits) or across):
        if across and not options.labels and _are_classes(own, splits):
            sink.note(f"the labels are from {joined.describe()}; {both_ways('class_level', 1)} takes the folders")
        sink.describe("labels", joined.describe())
        return said, True
    if folders.doubt:
        raise folders.doubt
    for text in folders.notes:
        sink.note(text)
    agrees = len(pairs) == len(names) == len(labels) and not any(a != b and b in names for a, b in pairs)
    if pairs and not agrees:
        path = joined.tables[0].member.path
        sink.note(f"the classes are the folders, and {path} has other labels; {both_ways('labels', path)} takes those")
    meaning = {label: name for name, label in pairs} if agrees else {}
    added = {member: meaning.get(label, label) for member, label in said.items() if own.get(member) not in trained}
    sink.describe("labels", "the class folders" + f", and {joined.describe()}" * bool(added))
    return own | added, bool(added)


def _drop_strangers(found: dict[str, dict[Member, str]], sink: Sink) -> None:
    """Leaves out a split that shares no class with train, unless the level of the classes was given."""
    trained = set(found.get("train", {}).values())
    for split in [split for split in found if trained and trained.isdisjoint(found[split].values())]:
        names = examples(sorted(set(found[split].values())))
        if sink.options.class_level is None:
            count = len(found.pop(split))
            sink.note(f"left out the {split} split ({count} images), which shares no class with train: it has {names}")
        else:
            sink.note(f"the {split} split shares no class with train, so it cannot be scored: it has {names}")


def _note_left_out(left: list[Member], taken: list[Member], why: str, sink: Sink) -> None:
    """Names a folder that is left out whole, and of other pictures a few."""
    used = {folder[:depth] for folder in {m.parts[:-1] for m in taken} for depth in range(len(folder) + 1)}
    whole, loose = Counter[tuple[str, ...]](), []
    for member in left:
        unused = (member.parts[:depth] for depth in range(len(member.parts)) if member.parts[:depth] not in used)
        if folder := next(unused, None):
            whole[folder] += 1
        else:
            loose.append(member.path)
    told = [f"the folder {folder[-1]} ({count} images)" for folder, count in whole.items()]
    told += [f"{len(loose)} images ({examples(loose)})"] * bool(loose)
    if told:
        sink.note(f"left out {examples(told, 8)}, {why}")


def _note_other_files(pictures: list[Member], taken: list[Member], joined: Joined, sink: Sink) -> None:
    used = {*pictures, *(table.member for table in joined.tables)}
    others = (member.name for member in sink.listing.members if member not in used)
    kinds = Counter(name[name.rfind(".") :] if "." in name else name for name in others)
    if sink.listing.links:
        kinds["links"] = sink.listing.links
    if kinds:
        listed = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common(5))
        sink.note(f"ignored {kinds.total()} files that are not images ({listed})")
    filled = {folder[:depth] for folder in {m.parts[:-1] for m in pictures} for depth in range(len(folder) + 1)}
    parents = {member.parts[:-2] for member in taken if len(member.parts) > 1}
    if not joined.labels and (empty := [f for f in sink.listing.folders if f[:-1] in parents and f not in filled]):
        sink.note(f"left out folders with no images: {examples('/'.join(folder) for folder in empty)}")


def plan(pictures: list[Member], sink: Sink) -> Plan:
    members = without_copies(pictures, sink)
    branches, hint = find_branches(members, sink)
    splits: dict[Member, str | None] = dict.fromkeys(members)
    splits |= {member: branch.split for branch in branches for member in branch.members}
    folders = find_classes(branches, sink)
    joined = _read_label_files(splits, folders.classes, sink)
    labels, from_files = _choose_labels(splits, folders, joined, sink)
    if not labels:
        raise DatasetError(
            f"{sink.listing.where} has images but no class folders. Lay them out as CLASS/image.jpg or "
            f"train/CLASS/image.jpg, or give a file of their names and labels as {option('labels')}."
        )
    listed = bool(joined.splits) and (from_files or not any(splits.values()))  # folders of splits win over mere lists
    found: dict[str, dict[Member, str]] = {}
    for member, label in labels.items():
        split = (listed and joined.splits.get(member)) or splits[member] or "train"
        found.setdefault(split, {})[member] = label
    if from_files or all(len({n.casefold() for n in set(s.values())}) == len(set(s.values())) for s in found.values()):
        spelling = merged_cases(Counter(labels.values()), sink)
        found = {split: {member: spelling[label] for member, label in rows.items()} for split, rows in found.items()}
    sink.describe(
        "splits", "the label files" if listed else "the folders" if any(splits.values()) else "none: all train"
    )

    taken = list(labels)
    why = "with no row or no label in the label files" if from_files else "with no class folder in a split" + hint
    _note_left_out([member for member in members if member not in labels], taken, why, sink)
    if (from_files or listed) and joined.no_picture.count:
        sink.note(f"{joined.no_picture.count:,} rows of the label files have no picture: {joined.no_picture}")
    if listed and not from_files and (unlisted := [member.path for member in taken if member not in joined.splits]):
        sink.note(f"{len(unlisted):,} images are in no list of a split, and are taken for train: {examples(unlisted)}")
    _drop_strangers(found, sink)
    _note_other_files(pictures, taken, joined, sink)
    classes = sorted_classes(label for rows in found.values() for label in rows.values())
    trained = set(found.get("train", {}).values())
    if trained and (untrained := [name for name in classes if name not in trained]):
        sink.note(f"these classes have no training images: {examples(untrained, 20)}")
    numbers = {name: number for number, name in enumerate(classes)}
    rows = {split: [(m, numbers[label]) for m, label in found[split].items()] for split in SPLITS if split in found}
    for listing in rows.values():
        listing.sort(key=lambda row: (row[1], normal("/".join(row[0].parts))))
    return Plan(classes, rows)
