"""From labels as people write them to the names of classes."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from extra.data.labels import multi_label
from extra.errors import DatasetError
from extra.system.options import option

from ..naming import examples, normal
from . import names
from .cells import listed
from .numbers import is_measurement
from .spelling import says_none
from .table import plain
from .tags import SEPARATORS, split_at

_MEASURES = {"price", "cost", "weight", "amount", "area", "length", "distance", "mileage", "value", "salary"}
_OF_CLASSES = set(names.LABELS) - {"target", "y"}  # names of columns that no regression would use
MOST_VALUES = 20  # distinct numbers that may well be classes, such as ratings in half stars


def class_in(cell: object, origin: object, where: str) -> str | None:
    """The name of a cell's class, or None if it says that there is none."""
    if type(cell) is int or (isinstance(cell, str) and cell.isalnum() and cell.isascii()):  # as most are
        return None if says_none(str(cell)) else str(cell)
    label = listed(cell)
    if isinstance(cell, str) and label is not cell and not re.search("['\"]", cell):
        is_square = cell.lstrip()[0] == "["
        if not is_square or not re.search(r",|\d\.? +\d", cell):  # a name may stand in brackets
            label = cell.strip()[1:-1] if is_square else cell
    if isinstance(label, dict):
        raise DatasetError(f"{origin} has a JSON object in {where}: {str(cell)[:60]}. Write its class alone there.")
    if isinstance(label, list):
        marks = [str(value).removesuffix(".0").removesuffix(".") for value in label]
        if len(label) > 2 and set(marks) == {"0", "1"} and marks.count("1") == 1:
            return str(marks.index("1"))  # one-hot
        if len(label) > 1:
            raise DatasetError(multi_label(origin, where, f"the labels {examples(map(str, label))}"))
        return class_in(label[0], origin, where) if label else None
    text = "" if label is None else normal(" ".join(str(label).split()))
    if whole := re.fullmatch(r"(-?\d+)[.,]0+", text):
        return whole[1]
    return None if says_none(text) else text


def class_marked(marks: Sequence[str], classes: Sequence[str], origin: object, where: str) -> str | None:
    """The class of a row of one-hot columns. Roboflow has a column for the pictures that have none."""
    if odd := [mark for mark in marks if mark not in ("0", "0.0", "1", "1.0")]:
        raise DatasetError(f"{origin} is one-hot, but has {odd[0]!r} in {where}. Write 0 or 1 there.")
    marked = [name for name, mark in zip(classes, marks, strict=True) if mark[0] == "1"]
    if len(marked) > 1:
        raise DatasetError(multi_label(origin, where, f"the labels {examples(marked)}"))
    return marked[0] if marked and marked[0].casefold() != "unlabeled" else None


def meaning_of(pairs: Iterable[tuple[str, str]]) -> dict[str, str] | None:
    """From pairs of a class and a label, each label's class. None unless both divide the pictures alike."""
    folded = {(name, label.casefold()) for name, label in pairs}
    classes = {name.casefold() for name, _ in folded}
    meaning = {label: name for name, label in folded}
    is_crossed = any(label in classes and label != name.casefold() for name, label in folded)
    return meaning if len(folded) == len(meaning) == len({name for name, _ in folded}) and not is_crossed else None


def commonest_pairs(pairs: Counter[tuple[str, str]]) -> Counter[tuple[str, str]]:
    """From counts of pairs of a folder and a label, those of each folder's commonest label."""
    best = {pair[0]: pair for pair, _ in reversed(pairs.most_common())}
    return Counter({pair: pairs[pair] for pair in best.values()})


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
    is_list = (
        column == "tags" or separator in tuple(SEPARATORS[:4]) or (combines and len({*map(len, parts.values())}) > 1)
    )
    for label, own in parts.items():
        is_shared = len(own) > 1 and any(uses[part] > 1 for part in own)
        if is_shared and (is_list or (own <= counts.keys() and (separator or not chosen))):
            return label
    return None


def check_classes(counts: Mapping[str, int], origin: object, column: str | int, chosen: bool) -> None:
    """Refuses labels that are several labels in one cell, or that are no classes.

    `column` is what `label_column` would call their column. If it was `chosen` so, it is trusted more.
    """
    name = plain(str(column))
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
        remedy = "Write a class in place of each" if name in names.LABELS else "Add a column named `label`"
        raise DatasetError(
            f"{origin} gives every picture a label of its own, such as {next(iter(counts))!r}, so these are captions "
            f"or names, and no classes. {remedy}, or give {option('label_column', column)} to take them as they are."
        )
