"""Which columns hold tags or numbers, in a table of any format."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from extra.data.dataset import Array
from extra.errors import DatasetError

from . import columns
from .naming import examples, words
from .number_cells import are_numbers, read_numbers
from .tag_cells import Row, are_marks, read_tags

_OF_MANIFEST = "reason", "suggested", "likely"
_NO_MEASURE = re.compile(r"|group|k?fold|index|idx|unnamed:\d+|(image|img|patient|subject)?id")


class TargetColumns(NamedTuple):
    task: str
    places: list[int]  # empty for a table that has none
    names: list[str]
    marked: bool = False  # whether each column is a tag, and says yes or no
    is_named: bool = False  # whether their names say that they are what is to be learnt
    remark: str | None = None  # on a choice that the user should know of

    def describe(self) -> str:
        return f"column{'s' * (len(self.names) > 1)} {examples(self.names)}"

    def read(
        self, rows: Sequence[Row], note: Callable[[str], None], by_semicolons: bool = False
    ) -> tuple[Sequence[str], Array]:
        """The names of the tags or the numbers, and `y`."""
        if self.remark:
            note(self.remark)
        if self.task == "tags":
            return read_tags(self.names, rows, self.marked, note)
        return read_numbers(self.names, rows, by_semicolons, note)


def _is_key(title: str) -> bool:
    return bool(_NO_MEASURE.fullmatch(columns.plain(title))) or words(title)[-1:] == ["id"]


def _named(titles: Mapping[int, str], task: str) -> list[int]:
    """`y` beside `x` is a position, and no name for labels."""
    names = {place: columns.plain(title) for place, title in titles.items()}
    tiers = ("tags", "tag", "keywords") * (task == "tags"), {*columns.LABELS} - ({"y"} if len(titles) > 1 else set())
    return next(filter(None, ([place for place, name in names.items() if name in tier] for tier in tiers)), [])


def _for_tags(titles: Mapping[int, str], cells: Mapping[int, Sequence[Any]], origin: object) -> list[int]:
    names = {place: columns.plain(title) for place, title in titles.items()}
    marks = [place for place in titles if are_marks(cells[place])]
    idle = (columns.CONTEXT, columns.TECHNICAL, re.compile("|".join(columns.CAPTIONS)))
    rest = [p for p in titles if p not in marks and not any(kind.fullmatch(names[p]) for kind in idle)]
    rest = [p for p in rest if not marks or any(cells[p])]
    are_numbered = len({re.sub(r"\d", "", names[place]) for place in rest}) == 1  # tag1, tag2, or no header
    if rest and len(marks) < 2 and (marks or not are_numbered):
        raise columns.which_column(origin, [titles[place] for place in rest + marks])
    if marks:  # with those that no picture has yet
        return [place for place in titles if place in marks or not any(cells[place])]
    return rest or [*titles][: len(titles) == 1]


def target_columns(
    task: str, titles: Mapping[int, str], cells: Mapping[int, Sequence[Any]], chosen: Sequence[int], origin: object
) -> TargetColumns:
    """`titles` and `cells` have the first rows of each column that names no picture and no split."""
    own = {p: title for p, title in titles.items() if not _is_key(title) and columns.plain(title) not in _OF_MANIFEST}
    named, remark = _named(own, task), None
    if chosen:
        places = list(chosen)
    elif task == "tags":
        if len(named) > 1:
            raise columns.which_column(origin, [titles[place] for place in named])
        places = named or _for_tags(own, cells, origin)
    else:
        numbers = [place for place in own if are_numbers(cells[place])]
        named = [place for place in named if place in numbers or not numbers]
        places = named or numbers or [*own][: len(own) == 1]
    if len(places) > 1 and not chosen and (task == "numbers" or len(places) < len(own)):
        listed = examples(titles[place] for place in places)
        remark = f"the {task} are the columns {listed}; label_column (--label-column) chooses others"
    names = [titles[place] for place in places]
    marked = task == "tags" and all(are_marks(cells[p]) or not any(cells[p]) for p in places)
    marked &= any(are_marks(cells[place]) for place in places) and (len(places) > 1 or places != named)
    if len(set(names)) < len(names) and (marked or task == "numbers"):
        twice = next(name for name in names if names.count(name) > 1)
        raise DatasetError(f"{origin} has two columns named {twice}. Give each a name of its own.")
    return TargetColumns(task, places, names, marked, bool(named), remark)
