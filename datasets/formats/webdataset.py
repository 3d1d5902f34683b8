"""WebDataset: tar shards in which the files that follow each other and share a key are one sample."""

import contextlib
import functools
import itertools
import json
import tarfile
from collections.abc import Generator, Iterator, Sequence
from typing import Any

from extra.data import images
from extra.errors import DatasetError

from ..archives import TarHeader, is_archive, is_zip
from ..layout import columns
from ..layout.cells import PREVIEW
from ..layout.label_names import tidy
from ..layout.naming import Tally, has_picture_suffix, split_named
from ..layout.shards import main_picture, samples
from ..members import Member, check_limit, damaged
from ..options import LoadOptions
from .pictures import Picture, add_pictures
from .shards import Labels, by_split
from .sink import Sink
from .targets import Targets
from .text import lines

NAME = "WebDataset shards"
OPTIONS = "label_column", "task"
_LONGEST_LABEL = 1 << 20
_CLASS_LISTS = ("classes.txt", "classnames.txt")
_plain = functools.lru_cache(1024)(columns.plain)
Sample = tuple[str, dict[str, bytes | str]]  # the key, and each file by what follows it, as `Picture.content`


def _files(member: Member) -> Generator[tuple[str, bytes | str], None, None]:
    with member.open() as stream, tarfile.open(fileobj=stream, mode="r|*", bufsize=1 << 14, tarinfo=TarHeader) as tar:
        opened: Any = tar
        while info := tar.next():
            opened.members.clear()  # which would grow with the shard
            if tar.offset > 2 * member.size:
                check_limit(member, tar.offset, member.size)
            name = info.name.rpartition("/")[2]
            if info.isfile() and not info.issparse() and not images.is_clutter(name):
                fits = info.size <= (images.LARGEST_FILE if has_picture_suffix(name) else _LONGEST_LABEL)
                content = opened.fileobj.read(info.size) if fits else images.too_large(info.size)
                yield info.name.removeprefix("./").lstrip("/"), content
        # tarfile stops without a word at a cut or broken header.
        if opened.fileobj.tell() < tar.offset + tarfile.BLOCKSIZE or opened.fileobj.read(1 << 20).strip(b"\0"):
            raise damaged(member, "it is cut short, or has a broken header")


def _label_names(options: LoadOptions | None) -> Sequence[str]:
    return [columns.plain(str(given)) for given in (options.label_columns if options else ())] or columns.LABELS


def _samples(member: Member, wanted: Sequence[str]) -> Generator[Sample, None, None]:
    endings = {*wanted, "json"}
    with contextlib.closing(_files(member)) as files:
        yield from samples(files, lambda name: _plain(name.rpartition(".")[2]) in endings)


def _fields(files: dict[str, bytes | str]) -> dict[str, Any]:
    with contextlib.suppress(KeyError, ValueError, AttributeError, RecursionError):
        return {_plain(key): value for key, value in json.loads(files["json"]).items()}
    return {}


def _label(files: dict[str, bytes | str], fields: dict[str, Any], names: Sequence[str]) -> tuple[str, Any] | None:
    """What a sample's label is called, and its value: in `.cls`, or under a label's name in `.json`."""
    for extension, content in files.items():
        if _plain(extension) in names and isinstance(content, bytes):
            return extension, content.decode(errors="replace")
    return next(((name, fields[name]) for name in names if name in fields), None)


def _cells(files: dict[str, bytes | str], wanted: Sequence[str]) -> dict[str, Any]:
    """All that a sample says of its picture, as a table's row would."""
    own = {_plain(name): text for name, text in files.items() if _plain(name) in wanted and isinstance(text, bytes)}
    fields = {name: cell for name, cell in _fields(files).items() if name not in ("split", "key")}
    return fields | {name: text.decode(errors="replace").strip() for name, text in own.items()}


def _targets(member: Member, sink: Sink) -> Targets:
    wanted = _label_names(sink.options)
    with contextlib.closing(_samples(member, wanted)) as listed:
        rows = [_cells(files, wanted) for _, files in itertools.islice(listed, PREVIEW)]
    first = {title: [row.get(title) for row in rows] for title in dict.fromkeys(itertools.chain(*rows))}
    return Targets(first, list(first), member, sink)


def claims(member: Member, options: LoadOptions | None = None) -> bool:
    """Any tar may hold pictures. It is a shard if one of its first pictures has a label beside it."""
    if not is_archive(member) or is_zip(member):
        return False
    wanted, any_field = _label_names(options), bool(options and options.has_columns)
    with contextlib.suppress(DatasetError), contextlib.closing(_samples(member, wanted)) as listed:
        first = itertools.takewhile(lambda s: all(isinstance(c, bytes) for c in s[1].values()), listed)
        pictured = (files for _, files in itertools.islice(first, 3) if main_picture(tuple(files))[0])
        return any(_label(files, _fields(files), wanted) or (any_field and _fields(files)) for files in pictured)
    return False


def _own_split(key: str, fields: dict[str, Any]) -> str | None:
    """In shards whose names give no splits, a sample's `split` field or its top folder may."""
    top = key.partition("/")[0] if "/" in key else ""
    return columns.split_in_cell(str(fields.get("split", ""))) or (split_named(top) if top.isalpha() else None)


def read(members: list[Member], sink: Sink) -> Sequence[str] | None:
    splits, labels, places, wanted = by_split(members, sink), Labels(), set[str](), _label_names(sink.options)
    targets = _targets(next(iter(splits.values()))[0], sink) if sink.options.has_columns else None
    lacking: dict[str, Tally] = {}
    tidied: dict[str, str | None] = {}
    by_sample = list(splits) == ["train"]

    def pictures() -> Iterator[Picture]:
        lacking.update(label=Tally(), picture=Tally(), part=Tally())
        for split, member in ((split, member) for split, listed in splits.items() for member in listed):
            for key, files in _samples(member, wanted):
                fields, (picture, others) = _fields(files) if "json" in files else {}, main_picture(tuple(files))
                place, value = _label(files, fields, wanted) or ("", None)
                if targets:
                    label: str | None = "given" if (cells := _cells(files, wanted)) else None
                elif not (label := tidied.get(text := repr(value))):
                    label = tidied[text] = tidy(value, member, key)
                if label in (None, "-1") or picture is None:
                    lacking["picture" if picture is None else "label"].add(f"{key} in {member.name}")
                    continue
                places.add(place)
                for other in others:
                    lacking["part"].add(f"{key}.{other}")
                own, path = by_sample and _own_split(key, fields), f"{member.path}/{key}.{picture}"
                if targets:
                    number = targets.number(member, f"the sample {key}", [*map(cells.get, targets.titles)])
                else:
                    number = labels.number(label or "")
                yield Picture(own or split, files[picture], number, path, path)

    found = add_pictures(pictures, None, sum(member.size for member in members), sink)
    if (others := lacking.pop("part")).count:
        sink.note(f"each sample gives one picture; left out {others.count:,} others, such as masks or views: {others}")
    if min(tally.count for tally in lacking.values()) > sum(map(len, found.values())) / 10:
        raise DatasetError(
            f"In {sink.listing.where}, the files of many samples do not follow each other, as with {lacking['label']}. "
            "Write the shards again, with tar --sort=name."
        )
    for what, tally in lacking.items():
        if tally.count:
            sink.note(f"left out {tally.count:,} samples with no {what}: {tally}")
    if targets:
        return targets.add(found)
    sink.describe("labels", "each sample's " + ", ".join(sorted(places)))
    listed = next((member for member in sink.listing.members if member.name.lower() in _CLASS_LISTS), None)
    names = [line.strip() for line in lines(listed) if line.strip()] if listed else None
    return labels.add(found, names, min(places, default=""), sink)
