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
from ..layout.samples import main_picture, samples
from ..members import Member, check_limit, damaged
from ..naming import Tally, has_picture_suffix, split_named
from ..options import LoadOptions
from ..tables import names
from ..tables.cells import ABSENT
from ..tables.records import Numbered, Record, Records
from ..tables.table import PREVIEW, plain
from .labelled_rows import LabelledRows, shards_by_split
from .pictures import Picture, add_pictures
from .sink import Sink
from .text import lines

NAME = "WebDataset shards"
OPTIONS = "label_column", "group_column", "task"
_PROBES = 3  # samples that show whether a tar is a shard
_LONGEST_LABEL = 1 << 20
_CLASS_LISTS = ("classes.txt", "classnames.txt")
_plain = functools.lru_cache(1024)(plain)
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


def _label_names(options: LoadOptions | None) -> set[str]:
    return {plain(str(given)) for given in (options.label_columns if options else ())} or set(names.LABELS)


def _samples(member: Member, wanted: set[str]) -> Generator[Sample, None, None]:
    endings = {*wanted, "json"}
    with contextlib.closing(_files(member)) as files:
        yield from samples(files, lambda name: _plain(name.rpartition(".")[2]) in endings)


def _record(files: dict[str, bytes | str], wanted: set[str]) -> Record:
    """All that a sample says of its picture: the fields of its .json, and each file that is named as its label."""
    record: Record = {}
    if "json" in files:
        with contextlib.suppress(ValueError, AttributeError, RecursionError):
            record = dict(json.loads(files["json"]).items())
    for ending, content in files.items():
        if _plain(ending) in wanted and isinstance(content, bytes):
            record[ending] = content.decode(errors="replace").strip()
    return record


def _table(member: Member, wanted: set[str]) -> Records:
    """A file that holds the label comes before any field. Samples with no .json soon show all their columns."""

    def records() -> Numbered:
        return enumerate(_record(files, wanted) for _, files in _samples(member, wanted))

    with contextlib.closing(_samples(member, wanted)) as listed:
        endings = {ending for _, files in itertools.islice(listed, _PROBES) for ending in files}
    table = Records(member, records, "sample", PREVIEW if "json" in endings else _PROBES)
    table.declared = [place for place, title in enumerate(table.header) if title in endings]
    return table


def claims(member: Member, options: LoadOptions | None = None) -> bool:
    """Any tar may hold pictures. It is a shard if one of its first pictures has a label beside it."""
    if not is_archive(member) or is_zip(member):
        return False
    wanted = _label_names(options)
    takes_any = bool(options and options.has_columns)
    with contextlib.suppress(DatasetError), contextlib.closing(_samples(member, wanted)) as listed:
        first = itertools.takewhile(lambda s: all(isinstance(c, bytes) for c in s[1].values()), listed)
        pictured = (files for _, files in itertools.islice(first, _PROBES) if main_picture(tuple(files))[0])
        return any(takes_any or _plain(key) in wanted for files in pictured for key in _record(files, wanted))
    return False


def _by_folder(key: str) -> str | None:
    top = key.partition("/")[0] if "/" in key else ""
    return split_named(top) if top.isalpha() else None


def read(members: list[Member], sink: Sink) -> Sequence[str] | None:
    splits = shards_by_split(members, sink)
    wanted = _label_names(sink.options)
    tables = {split: _table(shards[0], wanted) for split, shards in splits.items()}
    by_sample = list(splits) == ["train"]  # then a sample's field or its top folder may name its split
    rows = LabelledRows(list(tables.values()), sink, by_sample)
    rows.check_labelled()
    lacking: dict[str, Tally] = {}

    def pictures_in(member: Member, split: str) -> Iterator[Picture]:
        fates = rows.fates_of(tables[split])
        titles = [fates.table.header[place] for place in fates.wanted]
        for key, files in _samples(member, wanted):
            picture, others = main_picture(tuple(files))
            record = _record(files, wanted)
            cells = [record.get(title, ABSENT) for title in titles]
            where = f"the sample {key}"
            number = rows.number_of(cells, fates, member, where) if picture and record and fates.labels else None
            if picture is None or number is None:
                lacking["label" if picture else "picture"].add(f"{key} in {member.name}")
                continue
            for other in others:
                lacking["part"].add(f"{key}.{other}")
            own = by_sample and (rows.split_of(cells, fates, member, where) or _by_folder(key))
            path = f"{member.path}/{key}.{picture}"
            yield Picture(own or split, files[picture], number, path, path)

    def pictures() -> Iterator[Picture]:
        lacking.update(label=Tally(), picture=Tally(), part=Tally())
        for split, shards in splits.items():
            for member in shards:
                yield from pictures_in(member, split)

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
    listed = next((member for member in sink.listing.members if member.name.lower() in _CLASS_LISTS), None)
    return rows.finish(found, [line.strip() for line in lines(listed) if line.strip()] if listed else None)
