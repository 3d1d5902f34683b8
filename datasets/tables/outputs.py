"""Knows the tables that tinyfeed's own commands write, which are data only if the user names them."""

import re

import numpy as np

from .numbers import is_number, number_in
from .table import Table

PREDICTIONS, MANIFEST = "a table of predictions", "a manifest"
_KEYS = {"path", "class", "probability"}, {"path", "class", "probability", "top"}, {"path", "values"}  # of --json


def as_prediction(value: float) -> str:
    """Ten digits, even where the last are zeros. No spreadsheet writes that, and so it shows whose table this is."""
    return f"{float(str(np.float32(value))):#.10g}"


def is_manifest(table: Table) -> bool:
    return table.names[:2] == ["path", "split"] and "reason" in table.names


def _values(table: Table) -> list[str]:
    """The first cells of a table that has the header of `predict --csv`, but for the paths."""
    rows = table.preview[:20] if table.header[:1] == ["path"] and table.separator == "," else []
    return [cell for cells in rows for cell in cells[1:20]]


def _is_printed(table: Table, task: str | None) -> bool:
    """As `predict` prints them: the path, and then each name with its probability or its value."""
    rows = [cells for cells in table.preview if len(cells) > 1]
    if table.separator != "\t" or table.header or not rows or not all(len(cells) % 2 for cells in rows):
        return False
    if task == "numbers" and len({cells[1] for cells in rows}) == 1 and not is_number(rows[0][1]):
        return all(is_number(cells[2]) for cells in rows)
    return all(re.fullmatch(r"\d+\.\d%", cells[2]) for cells in rows)


def own_output(table: Table, task: str | None) -> str | None:
    """What a table is, if a command of ours wrote it."""
    if is_manifest(table):
        return MANIFEST
    keys = set(table.header)
    if not table.separator:
        has_tags = keys == {"path", "tags"} and "'probability'" in str(table.cells(1))
        is_ours = (keys in _KEYS and table.header[0] == "path") or has_tags or {"issue", "path", "likely"} <= keys
        return PREDICTIONS if is_ours else None
    if table.header[:1] == ["run"] and {"seed", "train_seconds", "scored_on"} & keys:
        return "a comparison of runs"
    values = _values(table)
    is_csv = values and all(cell == f"{number_in(cell) or 0.0:#.10g}" for cell in values)
    return PREDICTIONS if is_csv or _is_printed(table, task) else None


def may_be_predictions(table: Table) -> bool:
    """Earlier releases wrote each float32 in as few digits as it needs, as a user's own program may too."""
    values = _values(table)
    are_float32 = all(is_number(cell) and cell == str(float(str(np.float32(number_in(cell))))) for cell in values)
    return are_float32 and 2 * sum(len(cell.lstrip("-0.")) > 6 for cell in values) > len(values)
