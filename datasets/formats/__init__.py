"""One reader a file format, and the choice among them. To add a format, see docs/extending.md."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from extra.data.images import SUFFIXES, Rule
from extra.errors import DatasetError

from ..archives import is_archive, list_archives
from ..members import Listing, Member
from ..store import Writer
from . import cifar, csv, idx, image_folder, npz, raw, torch_pt
from .sink import Options, Sink

_DEEPEST = 3  # archives inside archives


class Reader(Protocol):
    NAME: str

    def claims(self, member: Member) -> bool:
        """Whether the file is of this format."""

    def read(self, members: list[Member], sink: Sink) -> Sequence[str] | None:
        """Puts the claimed files' rows in `sink`. Returns the class names, or None if the labels are only numbers."""


READERS: tuple[Reader, ...] = (idx, cifar, torch_pt, npz, raw, csv, image_folder)  # the first with a claim wins


class Found(NamedTuple):
    classes: tuple[str, ...]
    notes: list[str]
    used: list[Member]
    rule: Rule


def _claims(listing: Listing) -> tuple[dict[Reader, list[Member]], list[Member]]:
    """Each reader's files, and the archives among the rest."""
    claimed: dict[Reader, list[Member]] = {reader: [] for reader in READERS}
    archives = []
    for member in listing.members:
        if member.name[member.name.rfind(".") :].lower() in SUFFIXES:  # there may be millions: do not open them
            claimed[image_folder].append(member)
        elif reader := next((reader for reader in READERS if member.size and reader.claims(member)), None):
            claimed[reader].append(member)
        elif member.size and is_archive(member):
            archives.append(member)
    return {reader: members for reader, members in claimed.items() if members}, archives


def decode(listing: Listing, options: Options, writer: Writer, stack: contextlib.ExitStack) -> Found:
    """Reads the set that lies among the files, or failing that inside the archives among them."""
    for _ in range(_DEEPEST + 1):
        claimed, archives = _claims(listing)
        # A picture or two beside an archive is a preview, not the data.
        if not archives or any(r is not image_folder or image_folder.has_classes(m) for r, m in claimed.items()):
            break
        listing = list_archives(listing.where, archives, writer.spool, stack)
    if not claimed:
        seen = ", ".join(member.name + " (empty)" * (not member.size) for member in listing.members[:3]) or "no files"
        raise DatasetError(
            f"{listing.where} holds no data in a format that tinyfeed knows; it has {seen}"
            f"{' and more' * (len(listing.members) > 3)}.\nGive {', '.join(reader.NAME for reader in READERS)}, "
            "in a folder, a tar or a zip."
        )
    (reader, members), *others = claimed.items()
    if options.coarse and reader is not cifar:
        raise DatasetError(f"{listing.where} is {reader.NAME}, with no coarse labels. Give CIFAR-100's own files.")
    sink = Sink(listing, options, writer)
    for other, left in others:
        sink.note(f"read as {reader.NAME}; left out {len(left)} files that are {other.NAME}, such as {left[0].name}")
    classes = sink.finish(reader.read(members, sink))
    return Found(classes, sink.notes, members, sink.rule)
