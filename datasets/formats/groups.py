"""From the names of the rows' groups to their numbers."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from extra.data.dataset import Array

from ..layout.picture_index import key_of
from ..naming import examples
from .sink import Sink


def add_groups(groups: Mapping[str, Sequence[str]], labels: Mapping[str, Array], sink: Sink) -> None:
    """Both are by split. A row with an empty name is a group of its own."""
    keys = {name: key_of(name) for own in groups.values() for name in dict.fromkeys(own)}
    numbers: dict[object, int] = {}
    numbered = {
        split: np.array([numbers.setdefault(keys[name] or object(), len(numbers)) for name in own], np.int64)
        for split, own in groups.items()
    }
    if not sink.options.has_columns and not sink.options.group_column:
        pairs = {
            pair for split in groups for pair in zip(numbered[split].tolist(), labels[split].tolist(), strict=True)
        }
        if len(pairs) == len(numbers) == len({label for _, label in pairs}) < sum(map(len, groups.values())):
            sink.note("each group is one whole class, which no hold-out could keep together, so no groups are used")
            del sink.layout["groups"]
            return
    for split, own in numbered.items():
        sink.add_groups(split, own)
    splits = Counter(key for own in groups.values() for key in {keys[name] for name in own} if key)
    spellings = {keys[name]: name for name in sorted(keys, reverse=True) if splits[keys[name]] > 1}
    if spellings:
        sink.note(
            f"{len(spellings):,} groups have pictures in more than one split, so the scores may be too high: "
            f"{examples(sorted(spellings.values()))}"
        )
