"""From cells as spreadsheets write them to numbers. This is the one grammar of a number."""

import functools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from extra.data.dataset import Array
from extra.data.labels import LARGEST_NUMBER
from extra.errors import DatasetError
from extra.system.options import option

from .cells import listed
from .spelling import says_none
from .table import Entry

_CELL = re.compile(r"([-+]?) ?([$€£¥]?) ?([-+]?)([\d.,][\d.,' ]*?)([eE][-+]?\d+)? ?([%$€£¥°]?)", re.ASCII)
_WITH_UNIT = re.compile(r"(.*\d) ?(°?[^\W\d_]{1,10}(?:/[^\W\d_]{1,3})?[23]?\.?)")  # in letters, as in 5 kg
_NEARLY = re.compile(r"([~<>≈≤≥]=?|[A-Z]{3} ) ?[\d.,]+\D{0,10}|(\d+ ?[a-z'\"]{1,6} ?){2}")  # ~5, USD 5 and 5 ft 3 in
_LONGEST = 64  # characters
# The digits of a number, by its decimal mark. Thousands come in threes, and never after a leading zero.
_DIGITS = {
    mark: re.compile(rf"(\d+|[1-9]\d{{0,2}}([{group}' ]\d{{3}})+)(\{mark}\d*)?|\{mark}\d+")
    for mark, group in (".,", ",.")
}


class _Cell(NamedTuple):
    values: dict[str, float]  # by each decimal mark with which it is a number
    unit: str = ""

    @property
    def is_ambiguous(self) -> bool:
        return len(set(self.values.values())) > 1

    @property
    def has_word(self) -> bool:
        return any(map(str.isalpha, self.unit))


@functools.lru_cache(1 << 12)
def _parsed(cell: Any) -> _Cell:
    if isinstance(cell, int | float):
        return _Cell(dict.fromkeys(_DIGITS, float(cell)) if abs(cell) < LARGEST_NUMBER else {})
    if len(str(cell)) > _LONGEST:
        return _Cell({})
    text = unicodedata.normalize("NFKC", str(cell)).replace("\u2212", "-").replace("\u2019", "'").strip()
    if not (match := _CELL.fullmatch(re.sub(r"^\((.*)\)$", r"-\1", text.removeprefix("'")))):  # an accountant's minus
        measured = _WITH_UNIT.fullmatch(text)
        number = _parsed(measured[1]) if measured else _Cell({})
        return _Cell(number.values, measured[2].casefold()) if measured and not number.unit else _Cell({})
    sign, before, inner_sign, digits, exponent, after = match.groups("")
    plain = {
        m: re.sub(rf"[^\d{m}]", "", digits).replace(m, ".") for m, form in _DIGITS.items() if form.fullmatch(digits)
    }
    values = {mark: float((sign or inner_sign) + own + exponent) for mark, own in plain.items()}
    return _Cell({mark: value for mark, value in values.items() if abs(value) < LARGEST_NUMBER}, before + after)


def number_in(cell: str) -> float | None:
    """The value of a cell that is a number with no unit. A lone comma or point is the decimal mark."""
    if cell.isdecimal():
        return float(cell)
    number = _parsed(cell)
    return min(number.values.values(), key=abs) if number.values and not number.unit else None


def is_number(cell: str) -> bool:
    return number_in(cell) is not None


def is_measurement(cell: str) -> bool:
    """It may have a sign for its unit. Letters would make it a name, such as `3rd` or `12b`."""
    number = _parsed(cell)
    return bool(number.values) and not number.has_word


def are_numbers(cells: Iterable[Any]) -> bool:
    """Whether most of a column's cells are, so that the others are named and the column is not passed over."""
    firsts = (cell[0] if isinstance(cell, list) and cell else cell for cell in map(listed, cells))
    filled = [str(cell) for cell in firsts if cell is not None and not says_none(str(cell))]
    return 2 * sum(bool(_parsed(cell).values or _NEARLY.fullmatch(cell)) for cell in filled) > len(filled)


def _decimal_mark(cells: dict[Any, _Cell], by_semicolons: bool) -> str | None:
    """What marks the decimals in cells such as 1,234, if a column's other cells or its file show that.

    Spreadsheets separate by semicolons where the comma is decimal. Elsewhere, hundreds beside cells that all have
    three digits after a comma show thousands.
    """
    if shown := {min(cell.values) for cell in cells.values() if len(cell.values) == 1}:
        return min(shown) if len(shown) == 1 else None
    used = {mark for text, cell in cells.items() if cell.is_ambiguous for mark in _DIGITS if mark in text}
    has_hundreds = any(abs(min(cell.values.values())) >= 100 for cell in cells.values() if not cell.is_ambiguous)
    if "," not in used:
        return None if by_semicolons and has_hundreds else "."
    return "," if by_semicolons else "." if has_hundreds and used == {","} else None


def _column(name: str, rows: Sequence[Entry], cells: list[Any], by_semicolons: bool) -> tuple[list[float], str]:
    """Its values, and the unit that they are written with."""
    parsed = {cell: _parsed(cell) for cell in dict.fromkeys(cells)}

    def fault(cell: Any, remedy: str) -> DatasetError:
        row = rows[next(at for at, each in enumerate(cells) if each is cell or each == cell)]
        what = "nothing" if cell in (None, "") else repr(cell)
        return DatasetError(f"{row.origin} has {what} in {row.where}, column {name}{remedy}.")

    if wrong := [cell for cell, own in parsed.items() if not own.values]:
        others = sum(not parsed[cell].values for cell in cells) - 1
        more = f", and {others:,} more rows have no number there" * (others > 0)
        raise fault(wrong[0], f"{more}. Write a number, remove the row, or choose by {option('label_column')}")
    mark = _decimal_mark(parsed, by_semicolons)
    if mark is None and (unsure := [cell for cell, own in parsed.items() if own.is_ambiguous]):
        either = " or ".join(f"{value:.10g}" for value in parsed[unsure[0]].values.values())
        raise fault(unsure[0], f", which may be {either}. Save the numbers with a decimal point and no other marks")
    units = {own.unit: cell for cell, own in reversed(parsed.items())}
    if len(units.keys() - {""}) > 1 or (
        "" in units and any(own.has_word or own.unit == "%" for own in parsed.values())
    ):
        raise fault(units[max(units)], f", beside {units[min(units)]!r}. Write them all in one unit")
    values = {cell: own.values.get(mark or "", min(own.values.values())) for cell, own in parsed.items()}
    return [values[cell] for cell in cells], max(units)


def _spread(columns: Sequence[str], rows: Sequence[Entry]) -> tuple[list[str], list[Entry]]:
    """A column of lists, such as points, becomes a column for each place in them."""
    widths = [len(cell) if isinstance(cell, list) else 0 for cell in map(listed, rows[0].cells)]
    names = [f"{name}{f'_{n + 1}' * (w > 1)}" for name, w in zip(columns, widths, strict=True) for n in range(w or 1)]
    spread = []
    for row in rows:
        cells = [part for cell in map(listed, row.cells) for part in (cell if isinstance(cell, list) else [cell])]
        if len(cells) != len(names) or any(isinstance(cell, list | dict) for cell in cells):
            raise DatasetError(
                f"{row.origin} does not have a plain number for each of {', '.join(names[:8])} in {row.where}. "
                "Give every row the same count of numbers."
            )
        spread.append(row._replace(cells=cells))
    return names, spread


def read_numbers(
    columns: Sequence[str], rows: Sequence[Entry], by_semicolons: bool, note: Callable[[str], None]
) -> tuple[Sequence[str], Array]:
    """The columns' names, and a float32 row for each of `rows`."""
    names, rows = _spread(columns, rows)
    y = np.empty((len(rows), len(names)), np.float32)
    for place, name in enumerate(names):
        y[:, place], unit = _column(name, rows, [row.cells[place] for row in rows], by_semicolons)
        if unit == "%" or any(map(str.isalpha, unit)):
            note(f"the column {name} is in {unit}, and so are the answers: 12 {unit} is read as 12")
    return names, y
