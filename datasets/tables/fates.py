"""What the user asks of a table's columns, and the fate that each of them gets."""

import enum
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from extra.errors import DatasetError, printable
from extra.system.options import option

from ..naming import examples
from .table import Table

TEXT = "text"  # stands in place of a task


@dataclass(frozen=True, kw_only=True)
class Asked:
    """A column is given by its name, or by its number from 1."""

    task: str | None = None
    columns: Sequence[str | int] = ()  # of the labels, or of the text
    group: str | int | Literal[False] | None = None

    @property
    def has_columns(self) -> bool:
        """Whether the labels are tags or numbers."""
        return self.task in ("tags", "numbers")

    @property
    def keyword(self) -> str:
        """The option that names `columns`."""
        return "text_column" if self.task == TEXT else "label_column"


class Evidence(enum.IntEnum):
    """Why some columns are taken for the labels or the text."""

    CONTEXT = 0  # they are the only ones, but count the rows or are named as something else, such as a photographer
    POSSIBLE = 1  # nothing else could be meant
    NAMED = 2
    CHOSEN = 3


@dataclass(eq=False)
class Fates:
    """A column that is in none of these, and holds no picture, is unused."""

    table: Table
    asked: Asked
    labels: list[int] = field(default_factory=list)  # or the text. Several columns of classes are one-hot
    split: int | None = None
    group: int | None = None
    evidence: Evidence = Evidence.CONTEXT
    marked: bool = False  # whether each column is a tag, and says yes or no
    rivals: list[int] = field(default_factory=list)  # the candidates, where there are several and so no `labels`
    spare: list[int] = field(default_factory=list)  # those that only an option makes the labels
    doubt: DatasetError | None = None  # why there are no labels, though some columns may hold them

    @property
    def titles(self) -> list[str]:
        return self.table.titles(self.labels)

    @property
    def wanted(self) -> list[int]:
        """The columns that are read beside the picture: the labels, and then the split and the group if it has any."""
        return [*self.labels, *(place for place in (self.split, self.group) if place is not None)]

    def keeps_groups(self, rows: Iterable[tuple[str, object]], note: Callable[[str], None]) -> bool:
        """From each row's group and class. Groups that were not asked for must leave something to hold out."""
        if self.asked.group or self.table.names[self.group or 0] == "group":
            return True
        pairs = Counter(rows)
        groups = {group for group, _ in pairs}
        are_classes = len(pairs) == len(groups) == len({label for _, label in pairs}) < pairs.total()
        if "" in groups or not (are_classes or len(groups) == 1):
            return True
        note(
            f"the column {self.table.title(self.group or 0)} gives no groups, since each would be a whole class or more"
        )
        self.group = None
        return False

    def describe_labels(self) -> str:
        return f"column{'s' if len(self.labels) > 1 else ''} {examples(self.titles)}"

    def describe(self) -> str:
        """Every column, by its fate."""
        table = self.table
        used = {*table.pictures, *self.wanted}
        places: dict[str, Sequence[int]] = {
            "picture": table.pictures,
            TEXT if self.asked.task == TEXT else "label": self.labels,
            "split": [] if self.split is None else [self.split],
            "group": [] if self.group is None else [self.group],
            "unused": [place for place in range(table.width) if place not in used],
        }
        names = {fate: examples(table.titles(own), 3 if fate == "picture" else 100) for fate, own in places.items()}
        return printable("; ".join(f"{fate}: {own}" for fate, own in names.items() if own))

    def choices(self, places: Sequence[int], keyword: str = "") -> str:
        """The options that would take each of these columns."""
        keyword = keyword or self.asked.keyword
        return examples((option(keyword, self.table.title(place)) for place in places), 8, " or ")


def no_such_column(table: Table, given: str | int, keyword: str) -> DatasetError:
    if table.place_of(given) is not None:
        return DatasetError(f"Column {given} of {table.origin} holds the pictures. Give another {option(keyword)}.")
    titles = [title for place, title in enumerate(table.header) if place not in table.pictures]
    by_name = f"one of {examples(map(repr, titles), 12)}, or " if titles else ""
    return DatasetError(
        f"{table.origin} has no column {given!r}. Give {option(keyword)} as {by_name}a number from 1 to {table.width}."
    )


def unmet_option(all_fates: Sequence[Fates]) -> DatasetError | None:
    """Some table of a source must have the columns that the user names."""
    widest = max(all_fates, key=lambda fates: fates.table.width)
    table, asked = widest.table, widest.asked
    if asked.columns and not any(fates.evidence == Evidence.CHOSEN for fates in all_fates):
        given = next(given for given in asked.columns if table.place_of(given) in (None, *table.pictures))
        return no_such_column(table, given, asked.keyword)
    if asked.group and all(fates.group is None for fates in all_fates):
        return no_such_column(table, asked.group, "group_column")
    return None
