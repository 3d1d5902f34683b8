"""Finds the picture that a cell of a label file names."""

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Protocol

from ..naming import has_picture_suffix, normal, split_named, stem_of
from ..tables.cells import as_read, is_plain
from .source import File, Parts, by_folder, with_parents

Keyed = dict[str, File | list[File]]  # nearly every key has one picture, and a list for each would double the memory


def key_of(name: str) -> str:
    """What all spellings of a file's name share. A spreadsheet makes 7 or 7.0 of 007."""
    if name.isdecimal():
        return name.lstrip("0") or "0"
    stem = stem_of(name) if "." in name else name
    stem = stem.lower() if stem.isascii() else normal(stem).casefold()
    return key_of(number) if stem[:1].isdigit() and (number := stem.removesuffix(".0")).isdecimal() else stem


def _keyed(pictures: Iterable[File]) -> Keyed:
    keyed: Keyed = {}
    for picture in pictures:
        if (earlier := keyed.setdefault(key := key_of(picture.parts[-1]), picture)) is not picture:
            if isinstance(earlier, list):
                earlier.append(picture)
            else:
                keyed[key] = [earlier, picture]
    return keyed


class Finder(Protocol):
    def __contains__(self, cell: str) -> bool:
        """Whether the cell may name a picture."""

    def fits(self, cell: str) -> bool:
        """Whether all of the cell agrees with some picture, and not only its end."""

    def find(self, cell: str, beside: Parts = (), split: str | None = None) -> list[File]:
        """The pictures that fit the cell best. `beside` is the label file's folder, and `split` the row's, if known."""


def _number_of(cell: str) -> int | str:
    """As `key_of`. A million integers are looked up much sooner than as many strings."""
    if len(cell) < 19 and cell.isdecimal():
        return int(cell)
    return int(key) if len(key := key_of(cell)) < 19 and key.isdecimal() else key


class Numbers:
    """Finds pictures by the numbers, or other keys, that one table gives them for others to use."""

    def __init__(self, pictures: Iterable[tuple[str, File]]) -> None:
        self._pictures = {_number_of(cell): picture for cell, picture in pictures}

    def __len__(self) -> int:
        return len(self._pictures)

    def __contains__(self, cell: str) -> bool:
        return _number_of(cell) in self._pictures

    fits = __contains__

    def find(self, cell: str, beside: Parts = (), split: str | None = None) -> list[File]:
        return [picture] if (picture := self._pictures.get(_number_of(cell))) else []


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
        self._by_path: dict[str, dict[str, File]] = {}  # by folder, and then by name
        self._odd: dict[str, File] = {}  # by what a manifest makes of a path that it cannot hold as it is
        self._by_parent: dict[str, list[File]] = {}  # for names that many folders share, such as 0.jpg
        folders, filled = by_folder(pictures), list[Parts]()
        for folder, inside in folders.items():
            path, names = inside[0].path.rpartition("/")[0], {picture.parts[-1]: picture for picture in inside}
            self._by_path[path] = names
            if not is_plain("/".join([path, *names])):
                self._odd.update({as_read(picture.path): picture for picture in inside})
            if kept := [picture for picture in inside if picture not in aside]:
                self._by_parent.setdefault(normal("".join(folder[-1:])).casefold(), []).extend(kept)
                filled.append(folder)
        self._by_key = _keyed(picture for picture in pictures if picture not in aside)
        self._keyed_in = functools.cache(lambda parent: _keyed(self._by_parent.get(parent, ())))
        self._allows = functools.lru_cache(1 << 16)(self._may_mean)
        self._names_recur = len(self._by_key) + len(aside) < len(pictures)  # else a name alone says which is meant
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

    def _may_mean(self, given: Parts, beside: Parts, split: str | None, folder: Parts, own: str | None) -> bool:
        """Whether a cell with the `given` folders may mean a picture in `folder`, which is of the split `own`."""
        if (
            self._names_recur
            and split in self._present
            and own not in (split, None)
            and not any(map(split_named, given))
        ):
            return False
        if not given:
            return beside not in self._folders or folder[: len(beside)] == beside
        if (shared := _shared(given, folder)) == len(given):
            return True
        other = given[-1 - shared]  # a path that leads into another of these folders means another picture
        is_elsewhere = other in self._folder_names and other not in _folders_in("/".join(folder))
        is_other_split = split_named(other) not in (None, own) and own not in map(split_named, given)
        return not is_elsewhere and not (own and is_other_split)

    def find(self, cell: str, beside: Parts = (), split: str | None = None) -> list[File]:
        path, _, name = cell.replace("\\", "/").rpartition("/")
        if (keyed := self._by_key.get(key := key_of(name))) is None:
            return []
        if not (self._names_recur or isinstance(keyed, list)) and (
            keyed.parts[-2:-1] == (path,) if path else not beside
        ):
            return [keyed]  # the usual case, of which there may be millions
        folders = _folders_in(path)
        if isinstance(keyed, list) and len(keyed) >= 8 and folders:
            keyed = self._keyed_in(folders[-1]).get(key, keyed)
        listed = keyed if isinstance(keyed, list) else [keyed]
        pictures = [p for p in listed if self._allows(folders, beside, split, p.parts[:-1], self._splits.get(p))]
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
