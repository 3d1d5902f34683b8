"""Parquet as Hugging Face writes it: a column of encoded pictures, and class names in the schema."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from extra.errors import DatasetError

from ..archives import Spool
from ..layout.companions import kind_named, says_pictures
from ..members import Member, NoImagesError, list_path
from ..naming import examples
from ..tables.fates import Asked
from ..tables.names import TECHNICAL
from ..tables.parquet import ParquetTable, is_parquet
from .labelled_rows import LabelledRows, shards_by_split
from .pictures import Picture, add_pictures, content_of
from .sink import Sink

NAME = "Parquet"
OPTIONS = "label_column", "group_column", "coarse", "task"
claims = is_parquet


def parquet_table(member: Member, spool: Spool) -> ParquetTable:
    return ParquetTable(member, member.where if member.is_in_place else spool(member.blocks()))


def has_pictures(member: Member) -> bool:
    """Otherwise it may be a table of the picture files beside it."""
    if not member.is_in_place:
        return not re.search("metadata|label", member.name)
    return member.name != "metadata.parquet" and bool(ParquetTable(member, member.where).images)


def _with_pictures(table: ParquetTable) -> ParquetTable:
    """Of several columns of pictures, one must be named as the pictures themselves, or the others as masks."""
    header = table.header
    others = [p for p in table.images if not (kind_named(header[p]) or TECHNICAL.fullmatch(table.names[p]))]
    named = [place for place in others if table.names[place] in ("image", "img")]
    table.pictures = named or [place for place in others if says_pictures(header[place])] or others or table.images
    table.ignored = table.binary
    if not table.pictures:
        raise NoImagesError(
            f"{table.origin} has no column of encoded pictures; it has {examples(header, 8)}. "
            "Cast one to Hugging Face's Image, or save arrays as an .npz."
        )
    if len(table.pictures) > 1:
        raise DatasetError(
            f"{table.origin} has several columns of pictures: {examples(table.titles(table.pictures))}. "
            "Name the one to learn from `image`."
        )
    return table


def _asked(table: ParquetTable, sink: Sink) -> Asked:
    """CIFAR-100 has two kinds of label."""
    asked = sink.options.asked
    has_both = {"coarse_label", "fine_label"} <= set(table.header) and not asked.has_columns
    if asked.columns or not (sink.options.coarse or has_both):
        return asked
    return replace(asked, columns=["coarse_label" if sink.options.coarse else "fine_label"])


def _by_path(path: str | None, shard: Member, files: dict[tuple[str, ...], Member], sink: Sink) -> bytes | str:
    """A row may name its picture's file in place of holding it. A set from the hub may name only its own files."""
    parts = tuple(part for part in (path or "").replace("\\", "/").split("/") if part not in ("", "."))
    if member := files.get(shard.parts[:-1] + parts) or files.get(parts):
        return content_of(member)
    if path and not sink.listing.where.startswith("hf://"):
        beside = Path(shard.where).parent / path
        if os.path.isfile(beside):
            return content_of(list_path(beside)[0].members[0])
    return f"it holds no bytes, and there is no file {path}"


def _recoded(cell: Any, names: list[str] | None, classes: list[str], task: str | None) -> Any:
    """A ClassLabel's numbers as the names of tags, or as places in the `classes` of all the shards."""
    if not names or task == "numbers":
        return cell
    if task != "tags":
        return classes.index(names[cell]) if cell in range(len(names)) else cell
    if set(map(str.casefold, names)) <= {"0", "1", "no", "yes"}:
        return cell
    return [names[n] if n in range(len(names)) else n for n in (cell if isinstance(cell, list) else [cell])]


def read(members: list[Member], sink: Sink) -> Sequence[str] | None:
    splits = shards_by_split(members, sink)
    tables = {_with_pictures(parquet_table(m, sink.spool)): split for split, own in splits.items() for m in own}
    filled = [table for table in tables if table.length] or list(tables)
    rows = LabelledRows(filled, sink, by_column=len(splits) == 1, asked=_asked(filled[0], sink))
    rows.check_labelled()
    fates = {table: rows.fates_of(table) for table in filled}
    lists = [table.classes.get(own.labels[0], []) for table, own in fates.items() if own.labels]
    classes = lists[0] + [name for name in dict.fromkeys(n for own in lists for n in own) if name not in lists[0]]
    files = {member.parts: member for member in sink.listing.members}
    unlabelled = Counter[str]()

    def pictures_in(table: ParquetTable) -> Iterator[Picture]:
        own = fates[table]
        names = [table.classes.get(place) for place in own.labels]
        is_coded = any(names) and (sink.options.has_columns or names != lists[:1])
        for row, (image, *cells) in table.select([*table.pictures, *own.wanted]):
            for place, listed in enumerate(names) if is_coded else ():
                cells[place] = _recoded(cells[place], listed, classes, sink.options.task)
            split = rows.split_of(cells, own, table.member, f"row {row}") or tables[table]
            number = rows.number_of(cells, own, table.member, f"row {row}")
            if number is None:
                unlabelled[split] += 1
                continue
            content, path = (image.get("bytes"), image.get("path")) if isinstance(image, dict) else (image, None)
            if not isinstance(content, bytes):
                content = _by_path(path, table.member, files, sink)
            where = f"{table.member.path}#{row}"
            yield Picture(split, content, number, path or where, where)

    def pictures() -> Iterator[Picture]:
        unlabelled.clear()
        for table, own in fates.items():
            if own.labels:
                yield from pictures_in(table)
            else:
                unlabelled[tables[table]] += table.length

    found = add_pictures(pictures, sum(table.length for table in tables), sum(member.size for member in members), sink)
    for split, count in (+unlabelled).items():
        sink.note(f"left out {count:,} unlabelled rows of {split}" + ("" if split in found else ", which is all of it"))
    return rows.finish(found, classes or None)
