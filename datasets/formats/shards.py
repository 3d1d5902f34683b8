"""What Parquet files and WebDataset's tar files share: a split in many files, with labels that are met on the way."""

from collections.abc import Sequence

import numpy as np

from extra.data.dataset import Array

from ..layout import shards
from ..layout.label_names import check_classes
from ..layout.naming import sorted_classes
from ..layout.spelling import merged_cases
from ..members import Member
from .sink import Sink


def by_split(members: list[Member], sink: Sink) -> dict[str, list[Member]]:
    return shards.by_split(members, sink.listing.where, sink.note, whole=not members[0].is_source)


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
            tally = np.zeros(len(met), int) + sum(np.bincount(each, minlength=len(met)) for each in found.values())
            counts = dict(zip(met, tally.tolist(), strict=True))
            if sink.options.task is None:
                check_classes(counts, sink.listing.where, column, sink.options.label_column is not None)
            spelling = merged_cases(counts, sink.note)
            classes = sorted_classes(spelling.values())
            places = {name: place for place, name in enumerate(classes)}
            table = np.array([places[spelling[label]] for label in met])
        for split, numbers in found.items():
            sink.add_labels(split, table[numbers], sink.listing.where)
        return classes
