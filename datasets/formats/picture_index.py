"""Finds the picture that a cell of a label file names."""

import re
from collections.abc import Mapping

from extra.data.images import SUFFIXES

from ..members import Member
from .naming import normal, split_named

Parts = tuple[str, ...]


def has_picture_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def _stem(name: str) -> str:
    return name[: name.rfind(".")] if has_picture_suffix(name) else name


def key_of(name: str) -> str:
    """What all spellings of a file's name share. A spreadsheet makes 7 or 7.0 of 007."""
    stem = normal(_stem(name)).casefold()
    number = re.fullmatch(r"0*(\d+?)(\.0)?", stem) if stem[:1].isdigit() else None
    return number[1] if number else stem


def _shared_folders(given: list[str], parts: Parts) -> int:
    count = 0
    for mine, theirs in zip(reversed(given), reversed(parts[:-1]), strict=False):
        if mine not in (theirs := normal(theirs).casefold(), theirs.partition(".")[0]):  # train, or train.zip
            break
        count += 1
    return count


class PictureIndex:
    """`splits` has each picture with the split that its folders give it, or None."""

    def __init__(self, splits: Mapping[Member, str | None]) -> None:
        self._splits, self._present = splits, set(splits.values())
        self._by_key: dict[str, list[Member]] = {}
        self._by_folder: dict[str, dict[str, list[Member]]] = {}  # for names that many folders share, such as 0.jpg
        for member in splits:
            self._by_key.setdefault(key_of(member.name), []).append(member)
        folders = {member.parts[:-1] for member in splits}
        self._folders = {folder[:depth] for folder in folders for depth in range(len(folder) + 1)}
        self._folder_names = {normal(folder[-1]).casefold() for folder in self._folders if folder}

    def __contains__(self, name: str) -> bool:
        return key_of(name) in self._by_key

    def _candidates(self, key: str, folder: str | None) -> list[Member]:
        found = self._by_key.get(key, [])
        if len(found) < 8 or folder is None:
            return found
        if key not in self._by_folder:
            grouped = self._by_folder[key] = {}
            for member in found:
                grouped.setdefault(normal("".join(member.parts[-2:-1])).casefold(), []).append(member)
        return self._by_folder[key].get(folder, found)

    def find(self, cell: str, beside: Parts = (), split: str | None = None) -> list[Member]:
        """The pictures that fit the cell best. `beside` is the label file's folder, and `split` the row's, if known."""
        *folders, name = [part for part in cell.replace("\\", "/").split("/") if part not in ("", ".", "..")] or [""]
        folders = [normal(folder).casefold() for folder in folders]
        if not (found := self._candidates(key_of(name), folders[-1] if folders else None)):
            return []
        shared = {member: _shared_folders(folders, member.parts) for member in found}
        if folders:  # a path that leads into another of these folders means another picture
            found = [member for member in found if not self._leads_elsewhere(folders, shared[member], member)]
        else:
            found = [m for m in found if m.parts[: len(beside)] == beside] if beside in self._folders else found
        if split in self._present and split and not any(map(split_named, folders)):
            found = [member for member in found if self._splits[member] in (split, None)]

        def fit(member: Member) -> tuple[object, ...]:
            inside = member.parts[: len(beside)] == beside
            exact = inside and shared[member] == len(folders) == len(member.parts) - len(beside) - 1
            names = member.name == name, _stem(member.name) == _stem(name), member.name.lower() == name.lower()
            return shared[member], inside, exact and bool(folders or has_picture_suffix(name)), *names

        best = max(map(fit, found), default=None) if len(found) > 1 else None
        return found if best is None else [member for member in found if fit(member) == best]

    def _leads_elsewhere(self, folders: list[str], shared: int, member: Member) -> bool:
        if shared == len(folders):
            return False
        other = folders[-1 - shared]
        own = {normal(part).casefold() for part in member.parts}
        split, its = split_named(other), self._splits[member]
        return (other in self._folder_names and other not in own) or bool(split and its and split != its)
