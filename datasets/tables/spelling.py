"""The ways in which people spell one label, or the lack of one."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping

from ..naming import examples

_ABSENT = ("", "nan", "n/a", "#n/a", "null", "?")


def says_none(text: str) -> bool:
    return text.casefold() in _ABSENT


def merged_cases(counts: Mapping[str, int], note: Callable[[str], None], noun: str = "class") -> dict[str, str]:
    """Each label's class: `Cat` and `cat` are one, in the commoner spelling. Single letters keep their case."""
    spelling: dict[str, str] = {}
    keys = {label: label.casefold() if len(label) > 1 else label for label in counts}
    for label in sorted(counts, key=lambda label: -counts[label]):
        spelling.setdefault(keys[label], label)
    classes = {label: spelling[key] for label, key in keys.items()}
    if changed := [f"{label} as {name}" for label, name in classes.items() if label != name]:
        note(f"labels that differ only in case are one {noun}: read {examples(changed)}")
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
