"""From the names of the rows' groups to their numbers."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from ..layout.picture_index import key_of
from ..naming import examples
from .sink import Sink


def add_groups(groups: Mapping[str, Sequence[str]], sink: Sink) -> None:
    """`groups` are by split. A row with an empty name is a group of its own."""
    keys = {name: key_of(name) for own in groups.values() for name in dict.fromkeys(own)}
    numbers: dict[object, int] = {}
    for split, own in groups.items():
        sink.add_groups(split, np.array([numbers.setdefault(keys[name] or object(), len(numbers)) for name in own]))
    splits = Counter(key for own in groups.values() for key in {keys[name] for name in own} if key)
    spellings = {keys[name]: name for name in sorted(keys, reverse=True) if splits[keys[name]] > 1}
    if spellings:
        sink.note(
            f"{len(spellings):,} groups have pictures in more than one split, so the scores may be too high: "
            f"{examples(sorted(spellings.values()))}"
        )
