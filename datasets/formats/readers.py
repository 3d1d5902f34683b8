"""Chooses the reader for a source, opening its archives as far as is needed."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from extra.data.dataset import Dataset
from extra.data.images import Rule
from extra.errors import DatasetError
from extra.system.options import option

from ..archives import Spool, is_archive, list_archives
from ..layout.picture_index import key_of
from ..layout.source import Plan
from ..members import Listing, Member, NoImagesError, set_encoding
from ..naming import examples, has_picture_suffix, split_named
from ..options import LoadOptions
from ..store import Writer
from . import cifar, csv, emnist, idx, image_folder, npz, parquet, raw, subsets, torch_pt, webdataset
from .sink import Sink
from .text import is_text, lines, notes_on_encodings

_DEEPEST = 3  # archives inside archives
_TEXTS = ".txt", ".json", ".jsonl", ".raw", "train.bin"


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


def _claims(listing: Listing, options: LoadOptions) -> tuple[dict[Reader, list[Member]], list[Member]]:
    """Each reader's files, and the archives among the rest."""
    claimed: dict[Reader, list[Member]] = {reader: [] for reader in READERS}
    archives: list[Member] = []
    for member in listing.members:
        if has_picture_suffix(member.name):  # there may be millions: do not open them
            claimed[image_folder].append(member)
        elif reader := next((reader for reader in READERS if member.size and reader.claims(member)), None):
            claimed[reader].append(member)
        elif member.size and is_archive(member):
            is_shard = (options.label_columns or options.has_columns) and webdataset.claims(member, options)
            (claimed[webdataset] if is_shard else archives).append(member)
    if claimed[csv] and claimed[image_folder]:  # a wide table that names the pictures holds their labels, not pixels
        keys = {key_of(member.name) for member in claimed[image_folder]}
        claimed[csv] = [member for member in claimed[csv] if not options.labels and not csv.names_any(member, keys)]
    if claimed[image_folder]:  # these describe the pictures
        claimed[parquet] = [member for member in claimed[parquet] if parquet.has_pictures(member)]
        claimed[npz] = claimed[npz] if npz.has_images(claimed[npz]) or len(claimed[image_folder]) < 3 else []
    return {reader: members for reader, members in claimed.items() if members}, archives


def _unknown(listing: Listing) -> DatasetError:
    for member in (
        member for member in listing.members[:3] if member.name.lower().endswith((".csv", ".tsv", ".jsonl"))
    ):
        if not is_text(member):
            return DatasetError(f"{member} is not text, or is UTF-16 with no byte order mark. Save it as UTF-8.")
        rows = list(itertools.islice(filter(str.strip, lines(member)), 2))
        if len(rows) == 1 and not rows[0].startswith("{"):
            return DatasetError(f"{member} has a header and no rows. Add a row for each image, or export it again.")
        if rows:
            return NoImagesError(
                f"{member} has no rows of pixels that make a square image, and no pictures came with it. If it is a "
                f"label file, load the pictures' folder, with {option('labels', str(member))}."
            )
    if any(member.name.lower().removesuffix(".gz").endswith(_TEXTS) for member in listing.members):
        return NoImagesError(f"{listing.where} holds no images. For text, use tinyfeed train-gpt, or fetch_tokens().")
    seen = ", ".join(member.name + " (empty)" * (not member.size) for member in listing.members[:3]) or "no files"
    return DatasetError(
        f"{listing.where} holds no data in a format that tinyfeed knows; it has {seen}"
        f"{' and more' * (len(listing.members) > 3)}.",
        f"Give {', '.join(reader.NAME for reader in READERS)}, in a folder, a tar or a zip.",
    )


def _check_options(reader: Reader, listing: Listing, options: LoadOptions) -> None:
    taken = getattr(reader, "OPTIONS", ())
    if options.coarse and "coarse" not in taken:
        raise DatasetError(f"{listing.where} is {reader.NAME}, with no coarse labels. Give CIFAR-100's own files.")
    if options.has_columns and "task" not in taken:
        raise DatasetError(
            f"{listing.where} is {reader.NAME}, which holds classes. Leave {option('task', options.task)} out, or save "
            f"the images and their {options.task} as an .npz."
        )
    for name in ("labels", "label_column", "group_column", "class_level"):
        value = getattr(options, name)
        if value is not None and value is not False and name not in taken:
            raise DatasetError(
                f"{listing.where} is {reader.NAME}, to which {option(name)} does not apply. Leave it out."
            )


def _other_splits(pictures: list[Member], archives: list[Member]) -> list[Member]:
    """The archives that hold a split which the unpacked pictures lack, as `test.zip` beside `train/` does."""
    present = {split_named(name) for folder in {picture.parts[:-1] for picture in pictures} for name in folder} - {None}
    return [archive for archive in archives if present and split_named(archive.name) not in (None, *present)]


def _find(
    listing: Listing, options: LoadOptions, spool: Spool, stack: contextlib.ExitStack
) -> tuple[Reader, list[Member], Listing, list[str]]:
    """The set that lies among the files, or failing that inside the archives among them, and notes on the rest."""
    notes, is_narrowed = list[str](), False
    for _ in range(_DEEPEST + 1):
        if not is_narrowed and (subset := subsets.narrowed(listing, options.config, notes)):
            listing, is_narrowed = subset, True
        set_encoding(listing.members, options.encoding)
        claimed, archives = _claims(listing, options)
        pictures = claimed.get(image_folder, [])
        if not archives or claimed.keys() - {image_folder}:
            break
        if len(pictures) > 20 or image_folder.has_classes(pictures):
            archives, pictures = _other_splits(pictures, archives), []
            if not archives:
                break
        if pictures:
            notes.append(f"left out {examples(picture.path for picture in pictures)}, taken for previews of an archive")
        gone, inner = {*archives, *pictures}, list_archives(listing.where, archives, spool, stack)
        inner.members += [member for member in listing.members if member not in gone]  # such as label files
        listing = inner
    if not claimed:
        raise _unknown(listing)
    (reader, members), *others = claimed.items()
    _check_options(reader, listing, options)
    for other, left in others:
        notes.append(f"read as {reader.NAME}; left out {len(left)} files that are {other.NAME}, such as {left[0].name}")
    if archives and reader is not image_folder:
        why = "whose first pictures have no labels" if reader is webdataset else "since the set lies beside it unpacked"
        notes.append(f"left out {examples(member.path for member in archives)}, {why}")
    return reader, members, listing, notes


def plan(listing: Listing, options: LoadOptions, spool: Spool, stack: contextlib.ExitStack) -> Plan:
    """The plan for a source of picture files, which may have doubts."""
    reader, members, listing, _ = _find(listing, options, spool, stack)
    if reader is not image_folder:
        raise DatasetError(
            f"{listing.where} is {reader.NAME}, and a manifest lists picture files. Leave --manifest out."
        )
    return image_folder.plan_members(members, listing, options)


def decode(
    listing: Listing, options: LoadOptions, writer: Writer, stack: contextlib.ExitStack, stored: Dataset | None = None
) -> Found:
    reader, members, listing, notes = _find(listing, options, writer.spool, stack)
    sink = Sink(listing, options, writer, stored)
    sink.describe("format", reader.NAME)
    for text in notes:
        sink.note(text)
    named = emnist.prepare(members, sink) if reader in (idx, csv) and not options.has_columns else None
    classes = sink.finish(reader.read(members, sink) or named)
    for text in notes_on_encodings(listing.members) if reader is not image_folder else ():
        sink.note(text)
    return Found(classes, sink.notes, sink.layout, members, sink.rule)
