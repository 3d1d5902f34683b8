"""What names say of splits and classes, and how a message lists them."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence

from extra.data.images import SUFFIXES
from extra.system.options import named_as_flags, option

# Words that say nothing of what a folder holds, as in `train_images` and `test_set`.
FILLERS = {"set", "sets", "data", "dataset", "images", "image", "imgs", "img", "split", "photos", "pictures", "files"}
SAYS_LABELS = re.compile("label|annot|truth|solution|answer|target|^gt|^classes", re.IGNORECASE)  # in a file's name
_ENDINGS = {suffix[1:] for suffix in SUFFIXES}
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "tune"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}
_WEAK_WORDS = {"dev": "val", "eval": "test", "evaluation": "test"}  # which count only where none of those stands
_JOINED = re.compile(r"^({0})({0}|sets?|data|images|imgs|labels|list|ids|files|split)$".format("|".join(_SPLIT_WORDS)))


def words(name: str) -> list[str]:
    """Those that are joined to a split's word are parted, as in `trainval` and `testlist01`."""
    found = re.findall(r"t10k|[a-z]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower())
    return [part for word in found for part in _JOINED.sub(r"\1 \2", word).split()]


def other_words(name: str) -> set[str]:
    """The words of a name that speak of no split, without an archive's suffix."""
    return set(words(name)) - {*_SPLIT_WORDS, *_WEAK_WORDS, "zip", "tar", "gz", "tgz", "xz", "bz"}


@functools.lru_cache(4096)
def splits_in(name: str) -> frozenset[str]:
    """Every split that a name speaks of."""
    own = words(name)
    strong = frozenset(_SPLIT_WORDS[word] for word in own if word in _SPLIT_WORDS)
    return strong or frozenset(_WEAK_WORDS[word] for word in own if word in _WEAK_WORDS)


def split_named(name: str) -> str | None:
    """The one split that a name speaks of, as `Train`, `mnist_test.csv` and `t10k-images` do."""
    splits = splits_in(name)
    return min(splits) if len(splits) == 1 else None


def has_picture_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def stem_of(name: str) -> str:
    """A name without a picture's suffix."""
    stem, dot, suffix = name.rpartition(".")
    return stem if dot and suffix.lower() in _ENDINGS else name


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
