"""Folders of pictures: CLASS/image, or SPLIT/CLASS/image."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from extra.data import images
from extra.data.decoders import decode, decode_groups
from extra.errors import DatasetError
from extra.system.limits import usable_cores
from extra.system.progress import progress

from ..members import Member
from .image_tree import Tree, note_ignored, read_tree
from .sink import Sink

NAME = "image folders"
LARGEST_KEPT, DEFAULT_SIZE = 128, (64, 64)
GROUP_FILES, GROUP_BYTES = 256, 1 << 22  # what a worker is given at a time
WORKER_FILES, WORKER_BYTES = 2000, 1 << 23  # enough work to pay for starting one

Group = tuple[str, list[tuple[Member, int]]]


def claims(member: Member) -> bool:
    """For a picture that lacks its extension; the others are known by theirs."""
    return images.looks_like_image(member.head)


def has_classes(members: list[Member]) -> bool:
    return len({member.parts[:-1] for member in members}) > 1


def _groups(tree: Tree, shape: images.Shape) -> Iterator[Group]:
    for split, rows in tree.splits.items():
        start = size = 0
        for end, (member, _) in enumerate(rows, 1):
            size += max(member.size, shape[0] * shape[1] * shape[2])
            if end - start == GROUP_FILES or size >= GROUP_BYTES or end == len(rows):
                yield split, rows[start:end]
                start, size = end, 0


def _content(member: Member, failures: dict[Member, str]) -> bytes:
    try:
        with member.opener() as file:
            return file.read()
    except Exception as error:  # of the file system or of an archive: it is one more unreadable image
        failures[member] = getattr(error, "strerror", None) or str(error)
        return b""


def _shape_for(seen: set[images.Shape], size: tuple[int, int] | None) -> images.Shape:
    sides = {shape[1:] for shape in seen}
    kept = len(sides) == 1 and max(max(sides)) <= LARGEST_KEPT
    return max(shape[0] for shape in seen), *(size or (min(sides) if kept else DEFAULT_SIZE))


def _decode_all(tree: Tree, shape: images.Shape, seen: set[images.Shape], sink: Sink) -> dict[Member, str] | None:
    """Returns the unreadable files, or None as soon as the images `seen` call for another shape."""
    groups, failures = list(_groups(tree, shape)), dict[Member, str]()
    members = [member for rows in tree.splits.values() for member, _ in rows]
    worth = max(len(members) // WORKER_FILES, sum(member.size for member in members) // WORKER_BYTES)
    workers = min(usable_cores(), worth)
    contents = ([_content(member, failures) for member, _ in rows] for _, rows in groups)
    with (
        contextlib.closing(decode_groups(contents, shape, sink.rule, workers if workers > 1 else 0)) as results,  # type: ignore[type-var]
        progress("decoding", len(members), "images", delay=1) as bar,
    ):
        for (split, rows), decoded in zip(groups, results, strict=True):
            seen |= decoded.natural
            if seen and _shape_for(seen, sink.options.size) != shape:
                return None
            for position, reason in decoded.unreadable.items():
                failures.setdefault(rows[position][0], reason)
            labels = [label for position, (_, label) in enumerate(rows) if position not in decoded.unreadable]
            sink.add_pictures(split, decoded.pixels, sink.listing.where)
            sink.add_paths(split, [m.path for at, (m, _) in enumerate(rows) if at not in decoded.unreadable])
            sink.add_labels(split, np.array(labels, np.int64), sink.listing.where)
            bar.update(len(rows))
    return failures


def read(members: list[Member], sink: Sink) -> Sequence[str]:
    """The shape is guessed from a few images, and in the rare case that a later one proves it wrong, we start again."""
    tree, size = read_tree(members, sink), sink.options.size
    note_ignored(members, sink)
    few = [member for rows in tree.splits.values() for member, _ in rows[:: len(rows) // 4 + 1]]
    seen = set().union(*(decode([_content(member, {})], (1, 1, 1), sink.rule).natural for member in few))
    while (failures := _decode_all(tree, shape := _shape_for(seen or {(1, 1, 1)}, size), seen, sink)) is None:
        sink.reset()
    listed = "; ".join(f"{member} ({reason})" for member, reason in failures.items())
    if failures and not sink.options.skip_unreadable:
        raise DatasetError(
            f"Cannot read {len(failures)} of the images: {listed}.\n"
            "Mend or remove them, or leave them out with --skip-unreadable (in Python, skip_unreadable=True)."
        )
    if failures:
        sink.note(f"skipped {len(failures)} unreadable images: {listed}")
    if size is None and {found[1:] for found in seen} != {shape[1:]}:
        why = "differ in size" if len({found[1:] for found in seen}) > 1 else f"have a side over {LARGEST_KEPT} pixels"
        sink.note(f"the images {why}, so they were resized and centre-cropped to 64 x 64; --size (size=) sets another")
    return tree.classes
