"""Finds the picture that a cell of a label file names."""

import functools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from .cells import as_read, is_plain
from .naming import has_picture_suffix, normal, split_named, stem_of
from .source import File, Parts, by_folder, with_parents

_NUMBER = re.compile(r"0*(\d+?)(\.0)?")


def key_of(name: str) -> str:
    """What all spellings of a file's name share. A spreadsheet makes 7 or 7.0 of 007."""
    stem = normal(stem_of(name)).casefold()
    number = _NUMBER.fullmatch(stem) if stem[:1].isdigit() else None
    return number[1] if number else stem


class Finder(Protocol):
    def __contains__(self, cell: str) -> bool:
        """Whether the cell may name a picture."""

    def fits(self, cell: str) -> bool:
        """Whether all of the cell agrees with some picture, and not only its end."""

    def find(self, cell: str, beside: Parts = (), split: str | None = None) -> list[File]:
        """The pictures that fit the cell best. `beside` is the label file's folder, and `split` the row's, if known."""


class Numbers:
    """Finds pictures by the numbers, or other keys, that one table gives them for others to use."""

    def __init__(self, pictures: Mapping[str, File]) -> None:
        self._pictures = pictures

    def __contains__(self, cell: str) -> bool:
        return key_of(cell) in self._pictures

    fits = __contains__

    def find(self, cell: str, beside: Parts = (), split: str | None = None) -> list[File]:
        return [picture] if (picture := self._pictures.get(key_of(cell))) else []


@functools.lru_cache(1 << 14)
def _folders_in(path: str) -> Parts:
    return tuple(normal(part).casefold() for part in path.split("/") if part not in ("", ".", ".."))


@functools.lru_cache(1 << 14)
def _shared(given: Parts, folder: Parts) -> int:
    """How many of the folders in a cell are those just above a picture."""
    count = 0
    for mine, theirs in zip(reversed(given), reversed(folder), strict=False):
        if mine not in (theirs := normal(theirs).casefold(), theirs.partition(".")[0]):  # train, or train.zip
            break
        count += 1
    return count


class PictureIndex:
    """`splits` are those that the folders give. A picture that is `aside` is found only by its exact path."""

    def __init__(self, pictures: Sequence[File], splits: Mapping[File, str], aside: Collection[File] = ()) -> None:
        self._splits, self._present, self._aside = splits, set(splits.values()), aside
        self._by_key: dict[str, list[File]] = {}
        self._by_parent: dict[str, dict[str, list[File]]] = {}  # for names that many folders share, such as 0.jpg
        self._by_path: dict[str, dict[str, File]] = {}  # by folder, and then by name
        self._odd: dict[str, File] = {}  # by what a manifest makes of a path that it cannot hold as it is
        folders = by_folder(pictures)
        for inside in folders.values():
            path, names = inside[0].path.rpartition("/")[0], {picture.parts[-1]: picture for picture in inside}
            self._by_path.setdefault(path, {}).update(names)
            if not is_plain("/".join([path, *names])):
                self._odd.update({as_read(picture.path): picture for picture in inside})
            for name, picture in names.items():
                if picture not in aside:
                    self._by_key.setdefault(key_of(name), []).append(picture)
        self._names_recur = len(self._by_key) + len(aside) < len(pictures)  # else a name alone says which is meant
        filled = (folder for folder, inside in folders.items() if any(picture not in aside for picture in inside))
        self._folders = with_parents(filled)
        self._as_read = {normal(as_read(name)): name for name in {name for folder in folders for name in folder}}
        self._folder_names = {normal(name).casefold() for name in self._as_read.values()}

    def __contains__(self, cell: str) -> bool:
        return key_of(cell.replace("\\", "/").rpartition("/")[2]) in self._by_key or cell in self._odd

    def is_aside(self, picture: File) -> bool:
        return picture in self._aside

    def has_folder(self, folder: Parts) -> bool:
        """Whether there are pictures in or below it."""
        return folder in self._folders

    def folder_read_as(self, cell: str) -> str | None:
        """The name of a folder that a manifest would write so."""
        return self._as_read.get(cell)

    def at(self, cell: str, below: str = "") -> File | None:
        """The picture at just this path, from the source or from a folder in it."""
        folder, _, name = (f"{below}/{cell}" if below else cell).rpartition("/")
        if (names := self._by_path.get(folder)) and (picture := names.get(name)):
            return picture
        return None if below else self._odd.get(cell)

    def fits(self, cell: str) -> bool:
        folders = _folders_in(cell.replace("\\", "/").rpartition("/")[0])
        return cell in self and (
            not folders or any(_shared(folders, p.parts[:-1]) == len(folders) for p in self.find(cell))
        )

    def _candidates(self, key: str, parent: str | None) -> list[File]:
        pictures = self._by_key.get(key, [])
        if len(pictures) < 8 or parent is None:
            return pictures
        if key not in self._by_parent:
            grouped = self._by_parent[key] = {}
            for picture in pictures:
                grouped.setdefault("".join(_folders_in("".join(picture.parts[-2:-1]))), []).append(picture)
        return self._by_parent[key].get(parent, pictures)

    def find(self, cell: str, beside: Parts = (), split: str | None = None) -> list[File]:
        path, _, name = cell.replace("\\", "/").rstrip("/").rpartition("/")
        folders = _folders_in(path)
        if not (pictures := self._candidates(key_of(name), folders[-1] if folders else None)):
            return []
        if folders:  # a path that leads into another of these folders means another picture
            pictures = [picture for picture in pictures if not self._leads_elsewhere(folders, picture)]
        elif beside and beside in self._folders:
            pictures = [picture for picture in pictures if picture.parts[: len(beside)] == beside]
        if self._names_recur and split in self._present and not any(map(split_named, folders)):
            pictures = [picture for picture in pictures if self._splits.get(picture, split) == split]
        if len(pictures) < 2:
            return pictures

        def fit(picture: File) -> tuple[object, ...]:
            inside, shared = picture.parts[: len(beside)] == beside, _shared(folders, picture.parts[:-1])
            exact = inside and shared == len(folders) == len(picture.parts) - len(beside) - 1
            names = picture.name == name, stem_of(picture.name) == stem_of(name), picture.name.lower() == name.lower()
            return shared, inside, exact and bool(folders or has_picture_suffix(name)), *names

        fits = list(map(fit, pictures))
        best = max(fits)
        return [picture for picture, its in zip(pictures, fits, strict=True) if its == best]

    def _leads_elsewhere(self, folders: Parts, picture: File) -> bool:
        if (shared := _shared(folders, picture.parts[:-1])) == len(folders):
            return False
        other, own = folders[-1 - shared], _folders_in("/".join(picture.parts[:-1]))
        split, its = split_named(other), self._splits.get(picture)
        return (other in self._folder_names and other not in own) or bool(split and its and split != its)
