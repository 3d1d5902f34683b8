"""What the names and the values of a table's columns say."""

import re
from collections.abc import Sequence

from extra.errors import DatasetError
from extra.system.options import option

from .naming import split_named

LABELS = (
    *("label", "labels", "class", "target", "digit", "category", "y", "cls", "classes", "tags"),
    *("classname", "labelname", "classlabel", "classid", "labelid", "categoryid", "categoryname", "classindex"),
)
ROW_NUMBERS = ("", "id", "index", "imageid", "unnamed:0")
SPLIT_COLUMNS = ("split", "set", "usage", "subset", "partition", "phase", "isvalid")


def plain(name: str) -> str:
    """A column's name, whatever its case and spacing."""
    return re.sub(r"[\s_-]", "", name.casefold())


def split_in_cell(cell: str, column: str = "") -> str | None:
    """FER2013's public test set is its validation set. fastai marks validation rows in `is_valid`."""
    if column == "isvalid":
        return {"true": "val", "1": "val", "false": "train", "0": "train"}.get(plain(cell))
    return "val" if plain(cell) == "publictest" else split_named(cell.title() if cell.isupper() else cell, hub=True)


def holds_splits(name: str, values: Sequence[str]) -> bool:
    """A column of classes may well have `train` among them, so without a telling name all must be splits."""
    named = [split_in_cell(value, name) for value in values if value]
    return any(named) if name in SPLIT_COLUMNS else name not in LABELS and bool(named) and all(named)


def unknown_split(origin: object, cell: str, line: int) -> DatasetError:
    return DatasetError(f"{origin} has the split {cell!r} in line {line}. Write train, val or test there.")


def chosen_column(given: str | int, names: Sequence[str], count: int, origin: object) -> int:
    """The place of the column that the user chose, by its name or by its number from 1."""
    for listed, wanted in ((list(names), given), ([plain(name) for name in names], plain(str(given)))):
        if wanted in listed:
            return listed.index(str(wanted))
    if str(given).isdecimal() and 1 <= int(given) <= count:
        return int(given) - 1
    choices = f"one of {', '.join(map(repr, names[:12]))}, or " * bool(names)
    raise DatasetError(
        f"{origin} has no column {given!r}. Give {option('label_column')} as {choices}a number from 1 to {count}."
    )


def which_column(origin: object, candidates: Sequence[str | int]) -> DatasetError:
    choices = " or ".join(option("label_column", name) for name in candidates[:8])
    return DatasetError(f"{origin} has several columns that could hold the labels. Choose one: {choices}.")
