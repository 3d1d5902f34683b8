"""What a cell holds, whatever its column is for: text, a nested value, or a name that is guarded from spreadsheets."""

import ast
import contextlib
import csv
import json
import os
import re
import warnings
from collections.abc import Sequence
from typing import Any

from extra.errors import printable

GUARD = "'"  # how spreadsheets mark text
# What a spreadsheet would run, or would save as something else: formulas, truth values, dates, and numbers that it
# writes in another way.
_CHANGED = re.compile(
    r"[=+@'].*|-(?!\d+$).*|true|false|0\d+|\d{12,}|[$€£(]?-?[\d.,]*\d[-/:.,eE%)][-+\d/:.,%) ]*|\.\d+"
    r"|(\d+[- ])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[- ]?\d+|\d+[- ]?(jan|feb|mar|apr|may|jun|jul"
    r"|aug|sep|oct|nov|dec|am|pm)",
    re.IGNORECASE,
)
MANIFEST_COLUMNS = "path", "split", "group", "suggested", "likely", "reason"  # a tag of such a name is guarded too
_NESTED = re.compile(r"\[.*\]|\{.*\}|\(.*,.*\)|\(\)|set\(\)", re.DOTALL)
_NO_COMMA = re.compile(r"""(?<=[^\s,\[({:]['"])\s+(?=['"])""")  # between the strings of an array, as numpy prints it


class _Absent(str):
    """The empty cell of an object that lacks the key."""


ABSENT = _Absent()


def as_text(cell: Any) -> str:
    """A nested value has none."""
    if isinstance(cell, str):
        return cell
    return "" if cell is None or isinstance(cell, list | dict) else str(cell)


def at(cells: Sequence[Any], place: int) -> str:
    cell = cells[place] if place < len(cells) else ""
    return cell if type(cell) is str else as_text(cell)


def nested(cell: Any) -> Any:
    """The list or the object in a cell, as JSON, Python, numpy or Postgres writes it. Any other cell stays as it is."""
    if not isinstance(cell, str) or not _NESTED.fullmatch(text := cell.strip()):
        return cell
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        with warnings.catch_warnings(action="ignore"):  # of unknown escapes
            value = ast.literal_eval(_NO_COMMA.sub(", ", text))
        if isinstance(value, set):
            return sorted(value, key=str)
        return list(value) if isinstance(value, tuple) else value
    inside = " ".join(text[1:-1].split())
    if "," in inside or text[0] == "{":
        return next(csv.reader([inside], skipinitialspace=True, escapechar="\\"), [])
    return inside.split()


def listed(cell: Any) -> Any:
    """As `nested`. An object that only wraps a list, as Label Studio's `{"choices": [...]}` does, is that list."""
    value = nested(cell)
    if isinstance(value, dict) and len(value) <= 1 and all(isinstance(inner, list) for inner in value.values()):
        return next(iter(value.values()), [])
    return value


def is_plain(names: str) -> bool:
    """Whether each name in a path comes back from a table as it went in."""
    return names.isprintable() and not re.search(r"\\|^ | $|/ | /", names)


def as_read(name: str) -> str:
    """What a name has become once it is written as a cell and read back."""
    text = re.sub("[\udc80-\udcff]+", lambda raw: os.fsencode(raw[0]).decode(errors="backslashreplace"), name)
    return printable(text).encode(errors="backslashreplace").decode().strip()


def as_cell(name: str) -> str:
    text = name if name.isprintable() and name == name.strip() else as_read(name)
    return GUARD + text if _CHANGED.fullmatch(text) else text


def unguarded(cell: str) -> str:
    is_guarded = cell[:1] == GUARD and (_CHANGED.fullmatch(cell, 1) or cell[1:].casefold() in MANIFEST_COLUMNS)
    return cell[1:] if is_guarded else cell
