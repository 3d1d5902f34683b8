"""Picture files, labelled by their folders or by a file beside them. `datasets.layout` plans how."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

import numpy as np

from extra.data import images
from extra.errors import DatasetError
from extra.system.options import option

from ..layout.planning import plan_pictures
from ..layout.source import Choices, File, Plan, Source
from ..members import Listing, Member, list_path, set_encoding
from ..options import LoadOptions
from ..tables.parquet import ParquetTable, is_parquet
from . import text
from .groups import add_groups
from .pictures import Picture, add_pictures, content_of
from .sink import Sink

NAME = "image folders"
OPTIONS = "labels", "label_column", "group_column", "class_level", "task"
_HEAD = 1 << 16  # bytes


def claims(member: Member) -> bool:
    """Knows a picture by its first bytes. That is needed only where it lacks an extension."""
    return images.looks_like_image(member.head)


def has_classes(members: list[Member]) -> bool:
    return any(member.parts[:-1] != members[0].parts[:-1] for member in members)


def _label_file(path: str, others: list[Member]) -> Member:
    """`load` has made the path absolute if there is such a file. Otherwise it may be one inside the source."""
    inside = [m for m in others if path in (m.where, m.path)] or [m for m in others if m.path.endswith(f"/{path}")]
    if Path(path).is_file():
        same = [m for m in others if m.name == Path(path).name and Path(m.where).resolve() == Path(path)]
        inside = same or list_path(Path(path))[0].members
    if len(inside) > 1:
        raise DatasetError(f"The label file {path} may be {inside[0].path} or {inside[1].path}. Give its whole path.")
    if not inside:
        raise DatasetError(f"The label file {path} does not exist. Check {option('labels')}.")
    return inside[0]


def _lines(file: File) -> Iterator[str]:
    member = cast(Member, file)
    if not text.is_text(member):
        raise DatasetError(f"{member} is not text. Save it as CSV, in UTF-8.")
    return text.lines(member)


def _parquet(file: File) -> ParquetTable | None:
    member = cast(Member, file)
    return ParquetTable(member, io.BytesIO(member.read())) if is_parquet(member) else None


def _head(file: File) -> str:
    with cast(Member, file).open() as stream:
        return stream.read(_HEAD).decode(errors="replace")


def _same(one: File, other: File) -> bool:
    return content_of(cast(Member, one)) == content_of(cast(Member, other))


def plan_members(members: list[Member], listing: Listing, options: LoadOptions) -> Plan:
    pictures = set(members) if len(members) < len(listing.members) else None
    others = [member for member in listing.members if member not in pictures] if pictures else []
    given = [_label_file(path, others) for path in options.label_files]
    set_encoding(given, options.encoding)
    choices = Choices(**vars(options.asked), labels=given, class_level=options.class_level)
    return plan_pictures(
        Source(listing.where, members, others, _lines, _parquet, _head, _same, listing.folders, choices)
    )


def read(members: list[Member], sink: Sink) -> Sequence[str]:
    plan = plan_members(members, sink.listing, sink.options)
    if plan.doubts:
        raise plan.doubts[0]
    for note in (*plan.notes, *text.notes_on_encodings(sorted(cast(set[Member], plan.used), key=str))):
        sink.note(note)
    if sink.listing.links:
        sink.note(f"left out {sink.listing.links} links inside archives, which are not followed")
    sink.layout |= plan.layout
    classes, splits = plan.rows()
    rows = [(split, cast(Member, file), label) for split, listed in splits.items() for file, label in listed]
    is_needed = sink.stored is None or sink.options.skip_unreadable

    def pictures() -> Iterator[Picture]:  # each has its row's number for a label, since some may prove unreadable
        for row, (split, member, _) in enumerate(rows):
            yield Picture(split, content_of(member) if is_needed else b"", row, member.path, member)

    few = [content_of(member) for _, member, _ in rows[:: len(rows) // 8 + 1]]
    kept = add_pictures(pictures, len(rows), sum(member.size for _, member, _ in rows), sink, few)
    found = {split: [rows[row] for row in own.tolist()] for split, own in kept.items()}
    for split, own in found.items():
        sink.add_labels(split, np.array([plan.targets.get(file, label) for _, file, label in own]), sink.listing.where)
    if plan.groups:
        add_groups({split: [plan.groups.get(file, "") for _, file, _ in own] for split, own in found.items()}, sink)
    return classes
