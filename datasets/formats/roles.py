"""For sets that lie in a few files of arrays: which files go together."""

import hashlib
from collections.abc import Callable, Iterable
from typing import TypeVar

from extra.data.dataset import SPLITS
from extra.errors import DatasetError

from ..layout.file_splits import split_of
from ..members import Member
from .sink import Sink

K = TypeVar("K")


def _content(member: Member) -> bytes:
    digest = hashlib.sha256()
    for block in member.blocks():
        digest.update(block)
    return digest.digest()


def by_role(members: Iterable[Member], role: Callable[[Member], K]) -> dict[K, Member]:
    """One file for each role. Two for one role are fine if they have the same content, as a file and its .gz do."""
    chosen: dict[K, Member] = {}
    for member in members:
        other = chosen.setdefault(role(member), member)
        if other is not member and _content(other) != _content(member):
            raise DatasetError(
                f"{other} and {member} differ, but stand for the same part of a set. "
                "Give the path of one set alone, with train, val or test in its files' names."
            )
    return chosen


def pairs(
    members: Iterable[Member], is_labels: Callable[[Member], bool], sink: Sink
) -> dict[str, tuple[Member, Member]]:
    """For each split, its file of images and its file of labels."""
    files = by_role(members, lambda member: (split_of(member), is_labels(member)))
    for (split, labels), member in files.items():
        if (split, not labels) not in files:
            raise DatasetError(
                f"{member} holds the {split} {'labels' if labels else 'images'}, but "
                f"{sink.listing.where} has no {'images' if labels else 'labels'} for them. "
                "Give a folder or an archive that has both."
            )
    return {split: (files[split, False], files[split, True]) for split in SPLITS if (split, False) in files}
