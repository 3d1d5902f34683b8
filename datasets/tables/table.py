"""What every format of table gives: a header, a preview by which its columns are chosen, and its rows as a stream."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from extra.errors import DatasetError

from .cells import at, unguarded

T = TypeVar("T")
Cells = list[Any]
Row = tuple[int, Cells]  # with its number, for messages
PREVIEW = 1000  # rows
_PREVIEW_SIZE = 1 << 22  # characters, after which a table of long rows has shown enough


class Entry(NamedTuple):
    """What a table says of one picture, and where it says so."""

    origin: object
    where: str
    cells: Sequence[Any]


def plain(name: str) -> str:
    """A column's name, whatever its case and spacing."""
    return re.sub(r"[\s_-]", "", name.casefold())


def first_of(items: Iterable[T], size: Callable[[T], int], most: int = PREVIEW) -> list[T]:
    """The first items, but only so many as are cheap to hold."""
    first = []
    total = 0
    for item in items:
        first.append(item)
        total += size(item)
        if len(first) == most or (total > _PREVIEW_SIZE and len(first) > 1):
            break
    return first


class Table:
    """A cell is a string, or in JSON and Parquet any value. A row may be shorter than the header."""

    unit = "line"  # what the rows' numbers count
    separator = ""
    pictures: Sequence[int] = ()  # the columns that hold the pictures, or name them
    declared: Sequence[int] = ()  # those that the format itself marks as classes
    ignored: Sequence[int] = ()  # those that say nothing of the pictures, such as another table's keys
    header: list[str]  # empty if it has none
    preview: list[Cells]

    def __init__(self, origin: object) -> None:
        self.origin = origin

    def rows(self) -> Iterator[Row]:
        raise NotImplementedError

    def select(self, places: Sequence[int]) -> Iterator[Row]:
        """The rows, with only the cells of these columns."""
        for number, cells in self.rows():
            if len(cells) > self.width:
                raise self.too_many_cells(cells, number)
            yield number, [cells[place] if place < len(cells) else "" for place in places]

    def too_many_cells(self, cells: Cells, number: int, advice: str = "") -> DatasetError:
        return DatasetError(
            f"{self.origin} has {len(cells)} values in {self.unit} {number}, not {self.width}. "
            f"Put quotes around a value that holds a separator.{advice}"
        )

    @functools.cached_property
    def width(self) -> int:
        return len(self.header) or max(map(len, self.preview), default=0)

    @functools.cached_property
    def names(self) -> list[str]:
        """The `plain` name of each column."""
        return [plain(at(self.header, place)) for place in range(self.width)]

    def cells(self, place: int) -> Cells:
        """Those of one column in the preview."""
        return [cells[place] if place < len(cells) else "" for cells in self.preview]

    def column(self, place: int) -> list[str]:
        """The same as text. A nested value is empty."""
        return [at(cells, place) for cells in self.preview]

    def title(self, place: int) -> str | int:
        """What an option calls a column."""
        return unguarded(at(self.header, place)) or place + 1

    def titles(self, places: Iterable[int]) -> list[str]:
        return [str(self.title(place)) for place in places]

    def place_of(self, given: str | int) -> int | None:
        """The column that an option names, by its name or by its number from 1."""
        name = str(given)
        if name in self.header:
            return self.header.index(name)
        if name and plain(name) in self.names:
            return self.names.index(plain(name))
        return int(name) - 1 if name.isdecimal() and 1 <= int(name) <= self.width else None
