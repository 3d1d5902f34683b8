"""Tags or numbers for a reader that meets each picture's cells as it goes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from extra.data.dataset import Array
from extra.errors import DatasetError
from extra.system.options import option

from ..layout import columns
from ..layout.naming import examples
from ..layout.tag_cells import Row
from ..layout.target_columns import target_columns
from .sink import Sink


class Targets:
    """Keeps the cells of each row, and reads them together at the end, since one cell may not show its format."""

    def __init__(self, first: Mapping[str, Sequence[Any]], titles: Sequence[str], origin: object, sink: Sink) -> None:
        """`first` has the first cells of each column that might hold them, and `titles` names all the columns."""
        task, self._sink, self.rows = sink.options.task or "", sink, list[Row]()
        chosen = [columns.chosen_column(given, titles, len(titles), origin) for given in sink.options.label_columns]
        own = {place: title for place, title in enumerate(titles) if title in first}
        if odd := [titles[place] for place in chosen if place not in own]:
            raise DatasetError(f"Column {odd[0]} of {origin} holds no {task}. Give another {option('label_column')}.")
        self._columns = target_columns(task, own, {p: first[title] for p, title in own.items()}, chosen, origin)
        self.titles = self._columns.names
        if not self.titles:
            raise DatasetError(
                f"{origin} has no column of {task}; it has {examples(titles, 8)}. "
                f"Name one with {option('label_column')}."
            )

    def number(self, origin: object, where: str, cells: Sequence[Any]) -> int:
        self.rows.append(Row(origin, where, cells))
        return len(self.rows) - 1

    def add(self, kept: Mapping[str, Array], by_semicolons: bool = False) -> Sequence[str]:
        """Gives the sink the rows of these numbers, and returns the names."""
        rows = [self.rows[number] for numbers in kept.values() for number in numbers.tolist()]
        if not rows:
            return ()
        names, y = self._columns.read(rows, self._sink.note, by_semicolons)
        for split, own in zip(kept, np.split(y, np.cumsum([*map(len, kept.values())])), strict=False):
            self._sink.add_labels(split, own, self._sink.listing.where)
        self._sink.describe("labels", f"the {self._columns.describe()}")
        return names
