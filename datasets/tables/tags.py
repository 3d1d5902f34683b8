"""From cells as people write them to each picture's tags."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np

from extra.data.dataset import Array
from extra.errors import DatasetError

from ..naming import normal, sorted_classes
from .cells import listed, unguarded
from .numbers import number_in
from .spelling import merged_cases, says_none
from .table import Entry

MOST_TAGS = 10_000
SEPARATORS = "|\uff5c;\uff1b,\uff0c\u3001"  # with their full-width twins. The earlier are less likely inside a tag
_YES, _NO = {"1", "true", "yes", "x"}, {"0", "false", "no", "-1"}


def _mark(cell: Any) -> str:
    text = "" if cell is None else str(cell).strip().casefold()
    if (number := number_in(text)) is not None:
        return f"{number:zg}"
    return "" if says_none(text) else text


def are_marks(cells: Iterable[Any], strict: bool = False) -> bool:
    """Whether a column says yes or no. Unless `strict`, a few cells may say neither, so that they are named."""
    marks = [mark for mark in map(_mark, cells) if mark]
    odd = sum(mark not in _YES | _NO for mark in marks)
    return bool(marks) and odd <= (0 if strict else max(len(marks) > 3, len(marks) // 10))


def _from_marks(names: Sequence[str], rows: Sequence[Entry]) -> Array:
    y, firsts, known = np.zeros((len(rows), len(names)), np.uint8), dict[str, Entry](), dict[str, str]()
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


def _as_list(cell: Any, row: Entry) -> list[Any] | None:
    value = listed(cell)
    if isinstance(value, dict) or (isinstance(value, list) and any(isinstance(tag, list | dict) for tag in value)):
        raise DatasetError(
            f"{row.origin} has nested JSON in {row.where}, which is no list of tags: {str(cell)[:60]}. "
            'Write a list such as ["red", "round"] there.'
        )
    return value if isinstance(value, list) else None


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


def _separator(texts: dict[str, Entry]) -> str | None:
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


def _listed(rows: Sequence[Entry], one_column: bool) -> list[list[str]]:
    """Where tags have several columns, each cell is one tag. So is a bare cell among lists, with its spaces."""
    lists = [[_as_list(cell, row) for cell in row.cells] for row in rows]
    texts: dict[str, Entry] = {}
    for row, own in zip(rows, lists, strict=True) if one_column else ():
        if own == [None] and isinstance(row.cells[0], str):
            texts.setdefault(unguarded(row.cells[0]), row)
    separator = _separator(texts)
    is_whole = separator is None and any(own[0] for own in lists if own)
    cut = {text: _tidied([text]) if is_whole else split_at(text, separator) for text in texts}

    def tags_in(cell: Any, tags: list[Any] | None) -> list[str]:
        if tags is not None:
            return _tidied(tags)
        text = unguarded(cell) if isinstance(cell, str) else cell
        return cut[text] if one_column and isinstance(text, str) else _tidied([text])

    return [
        [tag for cell, tags in zip(row.cells, own, strict=True) for tag in tags_in(cell, tags)]
        for row, own in zip(rows, lists, strict=True)
    ]


def _as_vectors(rows: Sequence[Entry]) -> list[Entry] | None:
    """Where the one column holds lists of 0 and 1 that have a place for each tag, and not the numbers of tags."""
    vectors: list[Entry] = []
    for row in rows:
        marks = _as_list(row.cells[0], row) or []
        if (
            len(marks) < 2
            or not {*map(_mark, marks)} <= {"0", "1"}
            or (vectors and len(marks) != len(vectors[0].cells))
        ):
            return None
        vectors.append(row._replace(cells=marks))
    return vectors


def read_tags(
    columns: Sequence[str], rows: Sequence[Entry], marked: bool, note: Callable[[str], None]
) -> tuple[Sequence[str], Array]:
    """The tags' names, and a row of 0 and 1 for each of `rows`. If they are `marked`, each column is a tag."""
    if marked:
        return columns, _from_marks(columns, rows)
    if len(columns) == 1 and (vectors := _as_vectors(rows)):
        numbers = [str(place) for place in range(len(vectors[0].cells))]
        return numbers, _from_marks(numbers, vectors)
    lists = _listed(rows, len(columns) == 1)
    counts = Counter(tag for tags in lists for tag in tags)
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
    for at, tags in enumerate(lists):
        y[at, [places[spelling[tag]] for tag in tags]] = 1
    return names, y
