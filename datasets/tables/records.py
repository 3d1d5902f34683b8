"""Tables whose rows are objects: JSON, JSON Lines, and the fields of WebDataset's samples."""

import functools
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from extra.errors import DatasetError

from ..naming import has_picture_suffix, split_named
from .cells import ABSENT
from .delimited import LONGEST_LINE, Lines
from .table import PREVIEW, Row, Table, first_of

KEY, VALUE = "key", "value"  # the columns of JSON that has no names for them
Record = dict[str, Any]
Numbered = Iterator[tuple[int, Record]]
_START = re.compile(r'\s*(\{|\[\s*([\[{"]|$))')
_decode = json.JSONDecoder(strict=False).decode


def _size(row: tuple[int, Record]) -> int:
    return sum(len(value) for value in row[1].values() if isinstance(value, str))


class Records(Table):
    """Its columns are the keys of its `most` first objects."""

    def __init__(self, origin: object, read: Callable[[], Numbered], unit: str, most: int = PREVIEW) -> None:
        super().__init__(origin)
        self.unit = unit
        self._read = read
        first = [record for _, record in first_of(read(), _size, most)]
        self.header = list(dict.fromkeys(itertools.chain.from_iterable(first)))
        self.preview = [[record.get(key, ABSENT) for key in self.header] for record in first]

    def rows(self) -> Iterator[Row]:
        return self.select(range(self.width))

    def select(self, places: Sequence[int]) -> Iterator[Row]:
        keys = [self.header[place] for place in places]
        for number, record in self._read():
            yield number, [record.get(key, ABSENT) for key in keys]


def _by_line(origin: object, lines: Lines) -> Numbered:
    for number, line in enumerate(lines(), 1):
        if not line or line.isspace():
            continue
        try:
            value = _decode(line)
        except (ValueError, RecursionError):
            value = None
        if not isinstance(value, dict | str):
            raise DatasetError(
                f"Line {number} of {origin} is not a whole JSON object, so the file is cut short or is not JSON "
                "Lines. Write one object on each line."
            )
        yield number, value if isinstance(value, dict) else {"text": value}


def _flattened(value: Any, context: Record, is_picture: Callable[[str], bool]) -> Iterator[Record]:
    """A document as rows. It may be keyed by picture, or list objects, pairs or names under a split or a class."""
    if isinstance(value, list):
        for item in value:
            if isinstance(item, list):
                item = {f"{VALUE} {place}" if place else KEY: cell for place, cell in enumerate(item)}
            yield context | (item if isinstance(item, dict) else {KEY: item})
        return
    wraps_rows = any(isinstance(item, list) and item and isinstance(item[0], dict) for item in value.values())
    for key, item in value.items():
        is_nested = isinstance(item, list | dict)
        if is_nested and split_named(key) and not has_picture_suffix(key):
            yield from _flattened(item, context | {"split": key}, is_picture)
        elif isinstance(item, list) and item and isinstance(item[0], str) and is_picture(item[0]):
            yield from _flattened(item, context | ({VALUE: key} if len(value) > 1 else {}), is_picture)
        elif is_picture(key) or not (is_nested or wraps_rows):
            yield context | {KEY: key} | (item if isinstance(item, dict) else {VALUE: item})
        elif is_nested:
            yield from _flattened(item, context, is_picture)


def _whole(
    origin: object, lines: Lines, is_picture: Callable[[str], bool], is_row: Callable[[Record], bool]
) -> Numbered:
    text: list[str] = []
    size = 0
    for line in lines():
        text.append(line)
        size += len(line)
        if size > LONGEST_LINE:
            raise DatasetError(f"{origin} is JSON of over {LONGEST_LINE >> 20} MB. Save it as JSON Lines or CSV.")
    try:
        value = _decode("\n".join(text))
        records = [value] if isinstance(value, dict) and is_row(value) else list(_flattened(value, {}, is_picture))
    except (ValueError, AttributeError, RecursionError) as error:
        raise DatasetError(f"{origin} cannot be read as JSON ({error}). Mend it.") from None
    return enumerate(records, 1)


def is_json(lines: Lines) -> bool:
    return bool(_START.match(next(filter(str.strip, lines()), "")))


def json_table(
    origin: object,
    lines: Lines,
    is_picture: Callable[[str], bool] = has_picture_suffix,
    is_row: Callable[[Record], bool] = lambda _: False,
) -> Records:
    """JSON Lines, or one document. That is a single row if it `is_row`."""
    ends = [line.lstrip()[0] + line.rstrip()[-1] for line in itertools.islice(filter(str.strip, lines()), 2)]
    is_lone = len(ends) == 1 and not re.search(r"\.(jsonl|ndjson)\b", str(origin), re.IGNORECASE)
    if not ends or (ends[0] in ("{}", '""') and not is_lone):
        return Records(origin, functools.partial(_by_line, origin, lines), "line")
    return Records(origin, functools.partial(_whole, origin, lines, is_picture, is_row), "row")
