"""From labels as people write them to the names of classes."""

import re
from collections import Counter
from collections.abc import Mapping

from extra.data.labels import multi_label
from extra.errors import DatasetError

from .naming import examples, normal
from .sink import Sink

_ABSENT = ("", "nan", "n/a", "#n/a", "null", "?")


def tidy(label: object, origin: object, where: str) -> str | None:
    """A label of a table or of JSON as text, or None if it says that there is none."""
    if isinstance(label, list | tuple):
        if len(label) > 1 and sorted(map(str, label))[-2:] in (["0", "1"], ["0.0", "1.0"]) and len(label) > 2:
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


def check_single(counts: Mapping[str, int], origin: object, column: str, chosen: bool) -> None:
    """Refuses labels that are several labels in one cell, or that are no classes. `chosen` trusts the column more."""
    parts = {label: set(re.split(r"\s*[;|,]\s*|\s+", label)) for label in counts}
    uses = Counter(part for found in parts.values() for part in found)
    for label, found in parts.items():
        shared = len(found) > 1 and any(uses[part] > 1 for part in found)
        listed = column == "tags" or re.search(r"[;|]", label)
        if shared and (listed or (found <= counts.keys() and not (chosen and "," not in label))):
            raise DatasetError(multi_label(origin, "one picture", f"the labels {label!r}"))
    if not chosen and len(counts) > 20 and len(counts) == sum(counts.values()):
        raise DatasetError(
            f"{origin} gives every picture a label of its own, such as {next(iter(counts))!r}, so these are captions "
            "or measurements, and no classes. Add a `label` column."
        )


def merged_cases(counts: Mapping[str, int], sink: Sink) -> dict[str, str]:
    """Each label's class: `Cat` and `cat` are one, in the commoner spelling. Single letters keep their case."""
    spelling: dict[str, str] = {}
    keys = {label: label.casefold() if len(label) > 1 else label for label in counts}
    for label in sorted(counts, key=lambda label: -counts[label]):
        spelling.setdefault(keys[label], label)
    found = {label: spelling[key] for label, key in keys.items()}
    if changed := [f"{label} as {name}" for label, name in found.items() if label != name]:
        sink.note(f"labels that differ only in case are one class: read {examples(changed)}")
    return found
