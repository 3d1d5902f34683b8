"""From labels as people write them to the names of classes."""

import re
from collections import Counter
from collections.abc import Mapping

from extra.data.labels import multi_label
from extra.errors import DatasetError
from extra.system.options import option

from . import columns
from .naming import examples, normal
from .number_cells import is_measurement
from .spelling import says_none
from .tag_cells import SEPARATORS, split_at

_MEASURES = {"price", "cost", "weight", "amount", "area", "length", "distance", "mileage", "value", "salary"}
_OF_CLASSES = set(columns.LABELS) - {"target", "y"}  # names of columns that no regression would use
MOST_VALUES = 20  # distinct numbers that may well be classes, such as ratings in half stars


def tidy(label: object, origin: object, where: str) -> str | None:
    """A label of a table or of JSON as text, or None if it says that there is none."""
    if isinstance(label, list | tuple):
        if len(label) > 2 and sorted(map(str, label))[-2:] in (["0", "1"], ["0.0", "1.0"]):
            return str([float(value) for value in label].index(1))  # one-hot
        if len(label) > 1:
            raise DatasetError(multi_label(origin, where, f"the labels {examples(map(str, label))}"))
        label = label[0] if label else None
    text = "" if label is None else normal(" ".join(str(label).split()))
    if text.startswith("[") and text.endswith("]"):
        return tidy([part.strip(" '\"") for part in text[1:-1].split(",")], origin, where)
    if whole := re.fullmatch(r"(-?\d+)[.,]0+", text):
        return whole[1]
    return None if says_none(text) else text


def _are_measurements(counts: Mapping[str, int], column: str, chosen: bool) -> bool:
    """Whole numbers are classes, unless they are few among many possible ones and their column names a measure."""
    rows, numbers = sum(counts.values()), [label for label in counts if is_measurement(label)]
    if len(numbers) < 0.9 * len(counts) or len(counts) <= max(5, min(MOST_VALUES, rows // 2)):
        return False
    if column in _OF_CLASSES and (chosen or rows >= 10 * len(counts)):
        return False
    if not all(label.lstrip("-").isdecimal() for label in numbers):
        return True
    span = max(map(float, numbers)) - min(map(float, numbers))
    return not chosen and any(word in column for word in _MEASURES) and span > 3 * len(counts)


def _cell_of_tags(counts: Mapping[str, int], column: str, chosen: bool) -> str | None:
    """A label that is plainly several. Names of classes may share words, as `red shirt` and `red hat` do."""
    separator = next((mark for mark in SEPARATORS if any(mark in label for label in counts)), None)
    parts = {label: set(split_at(label, separator)) for label in counts}
    uses = Counter(part for own in parts.values() for part in own)
    combines = len(counts) > (len(uses) if separator else max(MOST_VALUES, len(uses), sum(counts.values()) / 5))
    is_list = column == "tags" or separator in ("|", ";") or (combines and len({*map(len, parts.values())}) > 1)
    for label, own in parts.items():
        is_shared = len(own) > 1 and any(uses[part] > 1 for part in own)
        if is_shared and (is_list or (own <= counts.keys() and (separator or not chosen))):
            return label
    return None


def check_classes(counts: Mapping[str, int], origin: object, column: str | int, chosen: bool) -> None:
    """Refuses labels that are several labels in one cell, or that are no classes.

    `column` is what `label_column` would call their column. If it was `chosen` so, it is trusted more.
    """
    name = columns.plain(str(column))
    if _are_measurements(counts, name, chosen):
        remedy = "Or give each picture a class in a column named `label`, such as the range that its number lies in"
        if name in _OF_CLASSES:
            remedy = f"Or write a class in place of each, or give {option('label_column', column)} if they are classes"
        elif chosen:
            remedy = "Or write a class in place of each, such as the range that it lies in"
        raise DatasetError(
            f"{origin} has {len(counts):,} different numbers in column {column}, such as {examples(counts, 3)}, so "
            f"these are measurements and no classes.",
            f"Give {option('task', 'numbers')} to learn them, or {option('task', 'classes')} to make a class of each. "
            f"{remedy}.",
        )
    if label := _cell_of_tags(counts, name, chosen):
        remedy = f"If each cell is the name of one class, give {option('task', 'classes')}."
        raise DatasetError(multi_label(origin, "one picture", f"the labels {label!r}"), remedy)
    if not chosen and len(counts) > MOST_VALUES and len(counts) == sum(counts.values()):
        remedy = "Write a class in place of each" if name in columns.LABELS else "Add a column named `label`"
        raise DatasetError(
            f"{origin} gives every picture a label of its own, such as {next(iter(counts))!r}, so these are captions "
            f"or names, and no classes. {remedy}, or give {option('label_column', column)} to take them as they are."
        )
