"""One reader a file format, and the choice among them. To add a format, see docs/extending.md."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from extra.data.images import Rule
from extra.errors import DatasetError
from extra.system.options import option

from ..archives import is_archive, list_archives
from ..members import Listing, Member
from ..store import Writer
from . import cifar, csv, emnist, idx, image_folder, npz, parquet, raw, torch_pt, webdataset
from .naming import examples
from .picture_index import has_picture_suffix, key_of
from .sink import Options, Sink
from .text import is_text, lines

_DEEPEST = 3  # archives inside archives


class Reader(Protocol):
    """A module. It may also have `OPTIONS`, those keywords of `load` that only some formats take."""

    NAME: str

    def claims(self, member: Member) -> bool:
        """Whether the file is of this format."""

    def read(self, members: list[Member], sink: Sink) -> Sequence[str] | None:
        """Puts the claimed files' rows in `sink`. Returns the class names, or None if the labels are only numbers."""


# The first with a claim wins.
READERS: tuple[Reader, ...] = (idx, cifar, torch_pt, npz, raw, parquet, webdataset, csv, image_folder)


class Found(NamedTuple):
    classes: tuple[str, ...]
    notes: list[str]
    layout: dict[str, str]
    used: list[Member]
    rule: Rule


def _claims(listing: Listing, options: Options) -> tuple[dict[Reader, list[Member]], list[Member]]:
    """Each reader's files, and the archives among the rest."""
    claimed: dict[Reader, list[Member]] = {reader: [] for reader in READERS}
    archives: list[Member] = []
    for member in listing.members:
        if has_picture_suffix(member.name):  # there may be millions: do not open them
            claimed[image_folder].append(member)
        elif reader := next((reader for reader in READERS if member.size and reader.claims(member)), None):
            claimed[reader].append(member)
        elif member.size and is_archive(member):
            is_shard = options.label_column is not None and webdataset.claims(member, options.label_column)
            (claimed[webdataset] if is_shard else archives).append(member)
    if claimed[csv] and claimed[image_folder]:  # a wide table that names the pictures holds their labels, not pixels
        keys = {key_of(member.name) for member in claimed[image_folder]}
        claimed[csv] = [member for member in claimed[csv] if not options.labels and not csv.names_any(member, keys)]
    if claimed[parquet] and image_folder.has_classes(claimed[image_folder]):
        claimed[parquet] = [member for member in claimed[parquet] if member.name != "metadata.parquet"]
    return {reader: members for reader, members in claimed.items() if members}, archives


def _unknown(listing: Listing) -> DatasetError:
    for member in (
        member for member in listing.members[:3] if member.name.lower().endswith((".csv", ".tsv", ".jsonl"))
    ):
        if not is_text(member.head):
            return DatasetError(f"{member} is not text, or is UTF-16 with no byte order mark. Save it as UTF-8.")
        rows = list(itertools.islice(filter(str.strip, lines(member)), 2))
        if len(rows) == 1 and not rows[0].startswith("{"):
            return DatasetError(f"{member} has a header and no rows. Add a row for each image, or export it again.")
        if rows:
            return DatasetError(
                f"{member} has no rows of pixels that make a square image, and no pictures came with it. If it is a "
                f"label file, load the pictures' folder, with {option('labels', str(member))}."
            )
    seen = ", ".join(member.name + " (empty)" * (not member.size) for member in listing.members[:3]) or "no files"
    return DatasetError(
        f"{listing.where} holds no data in a format that tinyfeed knows; it has {seen}"
        f"{' and more' * (len(listing.members) > 3)}.",
        f"Give {', '.join(reader.NAME for reader in READERS)}, in a folder, a tar or a zip.",
    )


def _check_options(reader: Reader, listing: Listing, options: Options) -> None:
    taken = getattr(reader, "OPTIONS", ())
    if options.coarse and "coarse" not in taken:
        raise DatasetError(f"{listing.where} is {reader.NAME}, with no coarse labels. Give CIFAR-100's own files.")
    for name in ("labels", "label_column", "class_level"):
        if getattr(options, name) is not None and name not in taken:
            raise DatasetError(
                f"{listing.where} is {reader.NAME}, to which {option(name)} does not apply. Leave it out."
            )


def decode(listing: Listing, options: Options, writer: Writer, stack: contextlib.ExitStack) -> Found:
    """Reads the set that lies among the files, or failing that inside the archives among them."""
    for _ in range(_DEEPEST + 1):
        claimed, archives = _claims(listing, options)
        # A picture or two beside an archive is a preview, not the data.
        pictures = claimed.get(image_folder, [])
        if not archives or claimed.keys() - {image_folder} or image_folder.has_classes(pictures) or len(pictures) > 20:
            break
        beside = [member for member in listing.members if member not in {*archives, *pictures}]  # such as label files
        listing = list_archives(listing.where, archives, writer.spool, stack)
        listing.members += beside
    if not claimed:
        raise _unknown(listing)
    (reader, members), *others = claimed.items()
    _check_options(reader, listing, options)
    sink = Sink(listing, options, writer)
    sink.describe("format", reader.NAME)
    for other, left in others:
        sink.note(f"read as {reader.NAME}; left out {len(left)} files that are {other.NAME}, such as {left[0].name}")
    if archives and reader is webdataset:
        sink.note(f"left out {examples(member.path for member in archives)}, whose first pictures have no labels")
    named = emnist.prepare(members, sink) if reader in (idx, csv) else None
    classes = sink.finish(reader.read(members, sink) or named)
    return Found(classes, sink.notes, sink.layout, members, sink.rule)
