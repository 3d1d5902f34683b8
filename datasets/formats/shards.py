"""What Parquet files and WebDataset's tar files share: a split in many files, with labels that are met on the way."""

import re
from collections.abc import Sequence

import numpy as np

from extra.data.dataset import SPLITS, Array
from extra.errors import DatasetError

from ..members import Member
from .label_names import check_single, merged_cases
from .naming import examples, other_words, sorted_classes, split_named, words
from .sink import Sink

_NUMBERED = re.compile(r"(\d+)-of-(\d+)")


def _in_order(member: Member) -> list[str]:
    """shard-2 comes before shard-10."""
    return [part.zfill(12) if part.isdecimal() else part for part in re.split(r"(\d+)", "/".join(member.parts))]


def _check_whole(members: list[Member]) -> None:
    numbers = [found for member in members if (found := _NUMBERED.search(member.name))]
    if len(totals := {int(found[2]) for found in numbers}) > 1 or (numbers and len(numbers) != min(totals)):
        raise DatasetError(
            f"{members[0]} is one of {min(totals)} shards, but {len(numbers)} are there. "
            "Download the missing ones, or remove those of another version."
        )


def by_split(members: list[Member], sink: Sink) -> dict[str, list[Member]]:
    """Files that name no split are for training, unless others do name that."""
    groups: dict[tuple[str | None, tuple[str, ...], str], list[Member]] = {}
    for member in sorted(members, key=_in_order):
        stem = re.sub(r"-\d+-of-\d+.*|\..*", "", member.name)
        naming = next((part for part in (stem, *reversed(member.parts[:-1])) if split_named(part, hub=True)), "")
        folder = tuple(part for part in member.parts[:-1] if not split_named(part, hub=True))
        groups.setdefault((split_named(naming, hub=True), folder, " ".join(words(naming or stem))), []).append(member)
    if len(folders := sorted({"/".join(folder) or "." for split, folder, _ in groups if split == "train"})) > 1:
        raise DatasetError(
            f"{sink.listing.where} holds several configurations: {examples(folders)}. "
            f"Give the path of one, such as {sink.listing.where}/{folders[-1]}."
        )
    found: dict[str, list[Member]] = {}
    for (split, _, name), files in sorted(groups.items(), key=lambda g: (g[0][0] is None, len(other_words(g[0][2])))):
        if (split or "train") in found and (split or any(key[0] == "train" for key in groups)):
            sink.note(f"left out {examples(file.path for file in files)}, since {name!r} is no further split")
        else:
            found.setdefault(split or "train", []).extend(files)
            _check_whole([] if files[0].is_source else files)
    return {split: found[split] for split in SPLITS if split in found}


class Labels:
    """Numbers each label as it is first met, and puts the classes in order at the end."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def number(self, label: str) -> int:
        return self._numbers.setdefault(label, len(self._numbers))

    def add(
        self, found: dict[str, Array], names: Sequence[str] | None, column: str, sink: Sink
    ) -> Sequence[str] | None:
        """Gives the sink each split's labels. Whole numbers stay as they are, and then `names` are the classes."""
        met, classes = list(self._numbers), names
        if all(label.isdecimal() for label in met):
            table = np.array([float(label) for label in met])
        else:
            tally = sum(np.bincount(numbers, minlength=len(met)) for numbers in found.values()) + np.zeros(
                len(met), int
            )
            counts = dict(zip(met, tally.tolist(), strict=True))
            check_single(counts, sink.listing.where, column, sink.options.label_column is not None)
            spelling = merged_cases(counts, sink)
            classes = sorted_classes(spelling.values())
            places = {name: place for place, name in enumerate(classes)}
            table = np.array([places[spelling[label]] for label in met])
        for split, numbers in found.items():
            sink.add_labels(split, table[numbers], sink.listing.where)
        return classes
