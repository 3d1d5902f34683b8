"""WebDataset: tar shards in which the files that follow each other and share a key are one sample."""

import contextlib
import itertools
import json
import tarfile
from collections.abc import Generator, Iterator, Sequence
from typing import Any

from extra.data import images
from extra.errors import DatasetError

from ..archives import is_archive, is_zip
from ..members import Member, check_limit, damaged
from . import columns
from .label_names import tidy
from .naming import Tally
from .pictures import Picture, add_pictures
from .shards import Labels, by_split
from .sink import Sink
from .text import lines

NAME = "WebDataset shards"
OPTIONS = ("label_column",)
_LONGEST_LABEL = 1 << 20
_CLASS_LISTS = ("classes.txt", "classnames.txt")
Sample = tuple[str, dict[str, bytes | str]]  # the key, and each file by what follows it, as `Picture.content`


def _is_picture(extension: str) -> bool:
    return f".{extension.rpartition('.')[2].lower()}" in images.SUFFIXES


def _files(member: Member) -> Generator[tuple[str, str, bytes | str], None, None]:
    with member.open() as stream, tarfile.open(fileobj=stream, mode="r|*", bufsize=1 << 14) as tar:
        opened: Any = tar
        while info := tar.next():
            opened.members.clear()  # which would grow with the shard
            folder, _, name = info.name.rpartition("/")
            if info.isfile() and not info.issparse() and not images.is_clutter(name):
                if (end := info.offset_data + info.size) > 2 * member.size:
                    check_limit(member, end, member.size)
                key, _, extension = name.partition(".")
                fits = info.size <= (images.LARGEST_FILE if _is_picture(extension) else _LONGEST_LABEL)
                content = opened.fileobj.read(info.size) if fits else images.too_large(info.size)
                yield f"{folder}/{key}".removeprefix("./").lstrip("/"), extension, content
        # tarfile stops without a word at a cut or broken header.
        if opened.fileobj.tell() < tar.offset + tarfile.BLOCKSIZE or opened.fileobj.read(1 << 20).strip(b"\0"):
            raise damaged(member, "it is cut short, or has a broken header")


def _samples(member: Member) -> Generator[Sample, None, None]:
    with contextlib.closing(_files(member)) as files:
        for key, group in itertools.groupby(files, lambda file: file[0]):
            yield key, {extension: content for _, extension, content in group}


def _label(files: dict[str, bytes | str], wanted: str | int | None) -> tuple[str, Any] | None:
    """Where a sample's label stands, and its value: in `.cls`, or under a label's name in `.json`."""
    names = columns.LABELS if wanted is None else (columns.plain(str(wanted)),)
    for extension, content in files.items():
        if columns.plain(extension) in names and isinstance(content, bytes):
            return f".{extension}", content.decode(errors="replace")
    with contextlib.suppress(KeyError, ValueError, AttributeError, RecursionError):
        fields = {columns.plain(key): value for key, value in json.loads(files["json"]).items()}
        return next(((f"{name} in .json", fields[name]) for name in names if name in fields), None)
    return None


def claims(member: Member, wanted: str | int | None = None) -> bool:
    """Any tar may hold pictures. It is a shard if one of its first pictures has a label beside it."""
    if not is_archive(member) or is_zip(member):
        return False
    with contextlib.suppress(DatasetError), contextlib.closing(_samples(member)) as samples:
        first = itertools.takewhile(lambda s: all(isinstance(c, bytes) for c in s[1].values()), samples)
        return any(_label(files, wanted) and any(map(_is_picture, files)) for _, files in itertools.islice(first, 3))
    return False


def read(members: list[Member], sink: Sink) -> Sequence[str] | None:
    splits, labels, places = by_split(members, sink), Labels(), set[str]()
    lacking: dict[str, Tally] = {}

    def pictures() -> Iterator[Picture]:
        lacking.update(label=Tally(), picture=Tally())
        for split, member in ((split, member) for split, listed in splits.items() for member in listed):
            for key, files in _samples(member):
                place, value = _label(files, sink.options.label_column) or ("", None)
                label, picture = tidy(value, member, key), next(filter(_is_picture, files), None)
                if picture is None or label in (None, "-1"):
                    lacking["picture" if picture is None else "label"].add(f"{key} in {member.name}")
                    continue
                places.add(place)
                path = f"{member.path}/{key}.{picture}"
                yield Picture(split, files[picture], labels.number(label or ""), path, path)

    found = add_pictures(pictures, None, sum(member.size for member in members), sink)
    if min(tally.count for tally in lacking.values()) > sum(map(len, found.values())) / 10:
        raise DatasetError(
            f"In {sink.listing.where}, the files of many samples do not follow each other, as with {lacking['label']}. "
            "Write the shards again, with tar --sort=name."
        )
    for what, tally in lacking.items():
        if tally.count:
            sink.note(f"left out {tally.count:,} samples with no {what}: {tally}")
    sink.describe("labels", ", ".join(sorted(places)))
    listed = next((member for member in sink.listing.members if member.name.lower() in _CLASS_LISTS), None)
    return labels.add(found, [line.strip() for line in lines(listed) if line.strip()] if listed else None, "", sink)
