"""What the names and the values of a table's columns say."""

import functools
import re
import unicodedata
from collections.abc import Sequence

from extra.errors import DatasetError
from extra.system.options import option

from .naming import FILLERS, other_words, split_named

LABELS = (
    *("label", "labels", "class", "target", "digit", "category", "y", "cls", "classes", "tags"),
    *("classname", "labelname", "classlabel", "classid", "labelid", "categoryid", "categoryname", "classindex"),
)
# Names that speak of classes too, though a column that has one of `LABELS` comes first.
KINDS = "breed", "species", "genus", "diagnosis", "dx", "disease", "emotion", "kind", "type", "grade", "variant"
CAPTIONS = "text", "caption", "captions", "prompt", "description"
GROUP = "group"
# Columns that describe a file, and are labels only if the user chooses them.
TECHNICAL = re.compile(
    r"(image|img|original)?(width|height|url|md5|sha\d*|hash|checksum|licen[cs]e)|bytes|filesize|channels|reason"
)
# Columns and tables on the circumstances of a picture. They are labels only where there are no others.
CONTEXT = re.compile(
    r"(author|photographer|artist|credit|attribution|source|camera|device|site|location|country|date|time|timestamp"
    r"|year|size|format|mode|fold|patient|subject|note|comment|title|caption|attr|attribute|loc|landmark|keypoint"
    r"|score|loss|prediction|hash|checksum|exif|licen[cs]e|url)s?(id|name|taken)?"
)
BOXES = re.compile(r"b?box(es)?|[xy]m(in|ax)|(bbox|roi\.?)?[xy][12]|segmentation|encodedpixels|rlemask|rle")
ROW_NUMBERS = ("", "id", "index", "imageid", "unnamed:0")
SPLIT_COLUMNS = ("split", "set", "usage", "subset", "partition", "phase", "isvalid")
# Columns of yes and no, with the split of each answer.
FLAGS = {
    **dict.fromkeys(("isvalid", "isval", "isvalidation", "validation"), ("val", "train")),
    **dict.fromkeys(("istrain", "istraining", "istrainingimage", "istrainingimg", "train"), ("train", "test")),
    **dict.fromkeys(("istest", "istesting", "test", "holdout", "isholdout", "heldout"), ("test", "train")),
}
_ANSWERS = dict.fromkeys(("true", "1", "1.0", "yes"), 0) | dict.fromkeys(("false", "0", "0.0", "no"), 1)
NUMBERED = "numbered"  # stands for a column in which 0, 1 and 2 are train, val and test


def plain(name: str) -> str:
    """A column's name, whatever its case and spacing."""
    return re.sub(r"[\s_-]", "", name.casefold())


@functools.lru_cache(4096)
def split_in_cell(cell: str, column: str = "") -> str | None:
    """FER2013's public test set is its validation set. fastai marks validation rows in `is_valid`."""
    cell = unicodedata.normalize("NFKC", cell)
    if column in FLAGS:
        return FLAGS[column][_ANSWERS[plain(cell)]] if plain(cell) in _ANSWERS else None
    if column == NUMBERED:
        return {"0": "train", "1": "val", "2": "test"}.get(cell)
    if plain(cell) == "trainval":
        return "train"
    return "val" if plain(cell) == "publictest" else split_named(cell.title() if cell.isupper() else cell, hub=True)


def is_split_word(cell: str) -> bool:
    """`Validation` and `test_set` are, and `test_tube` is not."""
    return bool(split_in_cell(cell)) and not other_words(cell.title()) - FILLERS - {
        "public",
        "private",
        "trainval",
        "publictest",
        "privatetest",
    }


def holds_splits(name: str, values: Sequence[str]) -> bool:
    """A column of classes may well have `train` among them, so without a telling name all must be splits."""
    named = [split_in_cell(value, name) for value in values if value]
    if name in SPLIT_COLUMNS or name in FLAGS:
        return any(named)
    return name not in LABELS and bool(named) and all(named) and all(map(is_split_word, set(values) - {""}))


def unknown_split(origin: object, cell: str, where: str) -> DatasetError:
    return DatasetError(f"{origin} has the split {cell!r} in {where}. Write train, val or test there.")


def place_of(given: str | int, names: Sequence[str], count: int) -> int | None:
    """The place of the column that the user chose, by its name or by its number from 1, if there is one."""
    for listed, wanted in ((list(names), given), ([plain(name) for name in names], plain(str(given)))):
        if wanted in listed:
            return listed.index(str(wanted))
    return int(given) - 1 if str(given).isdecimal() and 1 <= int(given) <= count else None


def chosen_column(given: str | int, names: Sequence[str], count: int, origin: object) -> int:
    if (place := place_of(given, names, count)) is None:
        raise no_such_column(given, names, count, origin)
    return place


def no_such_column(given: str | int, names: Sequence[str], count: int, origin: object) -> DatasetError:
    choices = f"one of {', '.join(map(repr, names[:12]))}, or " * bool(names)
    return DatasetError(
        f"{origin} has no column {given!r}. Give {option('label_column')} as {choices}a number from 1 to {count}."
    )


def which_column(origin: object, candidates: Sequence[str | int]) -> DatasetError:
    choices = " or ".join(option("label_column", name) for name in candidates[:8])
    return DatasetError(f"{origin} has several columns that could hold the labels. Choose one: {choices}.")
