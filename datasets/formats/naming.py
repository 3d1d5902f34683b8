"""What names say: which split a file belongs to, which files go together, and the order of classes."""

import functools
import hashlib
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from extra.data.dataset import SPLITS
from extra.errors import DatasetError
from extra.system.options import named_as_flags, option

from ..members import Member
from .sink import Sink

K = TypeVar("K")
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "tune"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}
_HUB_WORDS = {"dev": "val", "eval": "test", "evaluation": "test"}  # which count only for a whole folder or shard
_JOINED = re.compile(r"^(train|training|val|valid|validation|test|testing)(set|sets|data|images|imgs|labels)$")


def words(name: str) -> list[str]:
    found = re.findall(r"t10k|[a-z]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower())
    return [part for word in found for part in _JOINED.sub(r"\1 \2", word).split()]


def other_words(name: str) -> set[str]:
    """The words of a name that speak of no split, without an archive's suffix."""
    return set(words(name)) - {*_SPLIT_WORDS, *_HUB_WORDS, "zip", "tar", "gz", "tgz", "xz", "bz"}


@functools.lru_cache(4096)
def split_named(name: str, hub: bool = False) -> str | None:
    """The one split that a name speaks of, as `Train`, `mnist_test.csv` and `t10k-images` do."""
    found = {_SPLIT_WORDS[word] for word in words(name) if word in _SPLIT_WORDS}
    found = found or {_HUB_WORDS[word] for word in words(name) if hub and word in _HUB_WORDS}
    return found.pop() if len(found) == 1 else None


def split_of(member: Member) -> str:
    """Takes a file's split from its name, or its nearest folder's. A file that names none is for training."""
    return next(filter(None, map(split_named, reversed(member.parts))), "train")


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


def examples(names: Iterable[str], most: int = 5, between: str = ", ") -> str:
    first = list(itertools.islice(names, most + 1))
    return between.join(first[:most]) + " and others" * (len(first) > most)


class Tally:
    """Counts any number of things, and keeps the names of the first few."""

    def __init__(self, most: int = 5, between: str = ", ") -> None:
        self.count, self._names, self._most, self._between = 0, list[str](), most, between

    def add(self, name: str) -> None:
        self.count += 1
        self._names += [name] * (len(self._names) <= self._most)

    def extend(self, other: "Tally") -> None:
        self.count, self._names = self.count + other.count, (self._names + other._names)[: self._most + 1]

    def __str__(self) -> str:
        return examples(self._names, self._most, self._between)


def both_ways(keyword: str, value: object) -> str:
    """Names an option as a keyword and as a flag, for a note that is kept and then said to both kinds of user."""
    with named_as_flags():
        return f"{keyword}={value!r} ({option(keyword, value)})"


def normal(name: str) -> str:
    """macOS spells an accented letter as two code points, and other systems as one."""
    return unicodedata.normalize("NFC", name)


def sorted_classes(names: Iterable[str]) -> Sequence[str]:
    """Sorts class names as numbers if every name is one, and else as text."""
    found = sorted(set(names))
    return sorted(found, key=float) if all(re.fullmatch(r"-?\d+(\.\d+)?", name) for name in found) else found
