"""From cells as people write them to each picture's tags."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from extra.data.dataset import Array
from extra.errors import DatasetError

from .cells import is_number, unguarded
from .naming import normal, sorted_classes
from .spelling import merged_cases, says_none

MOST_TAGS = 10_000
SEPARATORS = "|;,"  # the earlier ones are less likely to stand inside a tag
_YES, _NO = {"1", "true", "yes", "x"}, {"0", "false", "no", "-1"}
_QUOTED = re.compile(r"\"([^\"]*)\"|'([^']*)'")


class Row(NamedTuple):
    """What a source says of one picture."""

    origin: object  # the file
    where: str  # the line or the row in it
    cells: Sequence[Any]


def _mark(cell: Any) -> str:
    text = "" if cell is None else str(cell).strip().casefold()
    if is_number(number := text.replace(",", ".")):
        return f"{float(number):zg}"
    return "" if says_none(text) else text


def are_marks(cells: Iterable[Any]) -> bool:
    """Whether a column says yes or no. A few cells may say neither, so that they are named and not passed over."""
    marks = [mark for mark in map(_mark, cells) if mark]
    odd = sum(mark not in _YES | _NO for mark in marks)
    return bool(marks) and odd <= max(len(marks) > 3, len(marks) // 10)


def _from_marks(names: Sequence[str], rows: Sequence[Row]) -> Array:
    y, firsts, known = np.zeros((len(rows), len(names)), np.uint8), dict[str, Row](), dict[str, str]()
    for at, row in enumerate(rows):
        for place, cell in enumerate(map(str, row.cells)):
            if cell not in known:
                firsts.setdefault(mark := known.setdefault(cell, _mark(row.cells[place])), row)
                is_unsure = {"0", "-1"} <= firsts.keys()  # beside 0, some sets mean "unknown" by -1
                if is_unsure or (mark and mark not in _YES | _NO):
                    raise DatasetError(
                        f"{row.origin} has {cell!r} in {row.where}, column {names[place]}"
                        f"{', and has both 0 and -1' * is_unsure}. Write 1 for a picture that has the tag, and else 0."
                    )
            y[at, place] = known[cell] in _YES
    return y


def _as_list(cell: Any) -> list[Any] | None:
    """A list, or one as Python, JSON or numpy prints it."""
    if not isinstance(cell, str):
        return list(cell) if isinstance(cell, list | tuple) else None
    if (text := cell.strip())[:1] + text[-1:] != "[]":
        return None
    quoted = [double or single for double, single in _QUOTED.findall(text)]
    if quoted and not _QUOTED.sub("", text).strip("[], "):
        return [re.sub(r"\\u([0-9a-f]{4})", lambda code: chr(int(code[1], 16)), tag) for tag in quoted]
    return text[1:-1].split("," if "," in text else None)


def _tidied(tags: Iterable[Any]) -> list[str]:
    texts = (normal(" ".join(str(tag).split())) for tag in tags if tag is not None)
    return [text for text in texts if not says_none(text)]


def split_at(text: str, separator: str | None) -> list[str]:
    return _tidied(text.split(separator))


def _clash(texts: Collection[str], separator: str) -> tuple[str, str] | None:
    """A cell that another separator would cut into tags which are known, with that separator."""
    tags = {tag.casefold() for text in texts for tag in split_at(text, separator)}
    for other in SEPARATORS.replace(separator, ""):
        for text in (text for text in texts if other in text):
            mixed = (tag for tag in split_at(text, separator) if other in tag)
            if any(part.casefold() in tags for tag in mixed for part in split_at(tag, other)):
                return text, other
    return None


def _separator(texts: dict[str, Row]) -> str | None:
    """The one for a whole column. None stands for spaces."""
    present = [separator for separator in SEPARATORS if any(separator in text for text in texts)]
    clashes = {separator: _clash(texts, separator) for separator in present}
    if sound := [separator for separator in present if not clashes[separator]]:
        return sound[0]
    if not present:
        return None
    usual = max(present, key=lambda separator: sum(separator in text for text in texts))
    text, other = clashes[usual] or ("", "")
    raise DatasetError(
        f"{texts[text].origin} separates tags by {usual!r}, but by {other!r} in {texts[text].where}: {text!r}. "
        "Use one separator in the whole column."
    )


def _listed(rows: Sequence[Row], one_column: bool) -> list[list[str]]:
    """Where tags have several columns, each cell is one tag."""
    texts: dict[str, Row] = {}
    for row in rows if one_column else ():
        if row.cells and isinstance(cell := row.cells[0], str) and _as_list(cell) is None:
            texts.setdefault(unguarded(cell), row)
    separator = _separator(texts)
    cut = {text: split_at(text, separator) for text in texts}

    def tags_in(cell: Any) -> list[str]:
        if (tags := _as_list(cell)) is not None:
            return _tidied(tags)
        text = unguarded(cell) if isinstance(cell, str) else cell
        return cut[text] if one_column and isinstance(text, str) else _tidied([text])

    return [[tag for cell in row.cells for tag in tags_in(cell)] for row in rows]


def _are_vectors(rows: Sequence[Row]) -> bool:
    """Whether the one column holds lists of 0 and 1 that have a place for each tag, and not the numbers of tags."""
    width = len(_as_list(rows[0].cells[0]) or ())
    lists = (_as_list(row.cells[0]) or () for row in rows)
    return width > 1 and all(len(marks) == width and {*map(_mark, marks)} <= {"0", "1"} for marks in lists)


def read_tags(
    columns: Sequence[str], rows: Sequence[Row], marked: bool, note: Callable[[str], None]
) -> tuple[Sequence[str], Array]:
    """The tags' names, and a row of 0 and 1 for each of `rows`. If they are `marked`, each column is a tag."""
    if not marked and len(columns) == 1 and _are_vectors(rows):
        rows = [row._replace(cells=_as_list(row.cells[0]) or ()) for row in rows]
        columns, marked = [*map(str, range(len(rows[0].cells)))], True
    if marked:
        return columns, _from_marks(columns, rows)
    listed = _listed(rows, len(columns) == 1)
    counts = Counter(tag for tags in listed for tag in tags)
    if not counts:
        raise DatasetError(f"{rows[0].origin} gives no picture a tag in column {columns[0]}. Fill it in.")
    if len(counts) > MOST_TAGS:
        raise DatasetError(
            f"{rows[0].origin} has {len(counts):,} different tags in column {columns[0]}, over the limit of "
            f"{MOST_TAGS:,}. Keep the common ones."
        )
    spelling = merged_cases(counts, note, "tag")
    names = sorted_classes(spelling.values())
    places, y = {name: place for place, name in enumerate(names)}, np.zeros((len(rows), len(names)), np.uint8)
    for at, tags in enumerate(listed):
        y[at, [places[spelling[tag]] for tag in tags]] = 1
    return names, y
