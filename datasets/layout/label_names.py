"""From labels as people write them to the names of classes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from extra.data.labels import multi_label
from extra.errors import DatasetError
from extra.system.options import option

from . import columns
from .naming import examples, normal

_ABSENT = ("", "nan", "n/a", "#n/a", "null", "?")
_DECIMAL = re.compile(r"[$€£]? ?[-+]?(\d[\d,]*\.?\d*|\.\d+)([eE][-+]?\d+)? ?[%$€£]?")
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
    return None if text.casefold() in _ABSENT else text


def _are_measurements(counts: Mapping[str, int], column: str, chosen: bool) -> bool:
    """Whole numbers are classes, unless they are few among many possible ones and their column names a measure."""
    rows, numbers = sum(counts.values()), [label for label in counts if _DECIMAL.fullmatch(label)]
    if len(numbers) < 0.9 * len(counts) or len(counts) <= max(5, min(MOST_VALUES, rows // 2)):
        return False
    if column in _OF_CLASSES and (chosen or rows >= 10 * len(counts)):
        return False
    if not all(label.lstrip("-").isdecimal() for label in numbers):
        return True
    span = max(map(float, numbers)) - min(map(float, numbers))
    return not chosen and any(word in column for word in _MEASURES) and span > 3 * len(counts)


def check_classes(counts: Mapping[str, int], origin: object, column: str | int, chosen: bool) -> None:
    """Refuses labels that are several labels in one cell, or that are no classes.

    `column` is what `label_column` would call their column. If it was `chosen` so, it is trusted more.
    """
    name = columns.plain(str(column))
    if _are_measurements(counts, name, chosen):
        remedy = "Give each picture a class in a column named `label`, such as the range that its number lies in"
        if name in _OF_CLASSES:
            remedy = f"Write a class in place of each, or give {option('label_column', column)} if they are classes"
        elif chosen:
            remedy = "Write a class in place of each, such as the range that it lies in"
        raise DatasetError(
            f"{origin} has {len(counts):,} different numbers in column {column}, such as {examples(counts, 3)}, so "
            f"these are measurements and no classes. {remedy}."
        )
    parts = {label: set(re.split(r"\s*[;|,]\s*|\s+", label)) for label in counts}
    uses = Counter(part for found in parts.values() for part in found)
    for label, found in parts.items():
        shared = len(found) > 1 and any(uses[part] > 1 for part in found)
        listed = name == "tags" or re.search(r"[;|]", label)
        if shared and (listed or (found <= counts.keys() and not (chosen and "," not in label))):
            raise DatasetError(multi_label(origin, "one picture", f"the labels {label!r}"))
    if not chosen and len(counts) > MOST_VALUES and len(counts) == sum(counts.values()):
        remedy = "Write a class in place of each" if name in columns.LABELS else "Add a column named `label`"
        raise DatasetError(
            f"{origin} gives every picture a label of its own, such as {next(iter(counts))!r}, so these are captions "
            f"or names, and no classes. {remedy}, or give {option('label_column', column)} to take them as they are."
        )


def merged_cases(counts: Mapping[str, int], note: Callable[[str], None]) -> dict[str, str]:
    """Each label's class: `Cat` and `cat` are one, in the commoner spelling. Single letters keep their case."""
    spelling: dict[str, str] = {}
    keys = {label: label.casefold() if len(label) > 1 else label for label in counts}
    for label in sorted(counts, key=lambda label: -counts[label]):
        spelling.setdefault(keys[label], label)
    classes = {label: spelling[key] for label, key in keys.items()}
    if changed := [f"{label} as {name}" for label, name in classes.items() if label != name]:
        note(f"labels that differ only in case are one class: read {examples(changed)}")
    return classes


def lookalikes(classes: Iterable[str]) -> str | None:
    """A note on classes whose names differ only by a trailing full stop or by the width of their letters."""
    alike: dict[str, list[str]] = {}
    for name in dict.fromkeys(classes):
        alike.setdefault(unicodedata.normalize("NFKC", name).rstrip(".。 ").casefold(), []).append(name)
    listed = [" and ".join(map(repr, names)) for names in alike.values() if len({n.casefold() for n in names}) > 1]
    if not listed:
        return None
    return f"these classes look alike, and are kept apart until they are spelt alike: {examples(listed, between='; ')}"
