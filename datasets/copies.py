"""Copies of the named sets that a user already has: where to look for them, and how to know one."""

import contextlib
import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from .catalog import CATALOG, Entry, File
from .members import Member


def roots() -> list[Path]:
    """Keras's folder, the usual choices of torchvision's `root`, and Debian's folder."""
    keras = Path(os.environ.get("KERAS_HOME") or "~/.keras", "datasets")
    usual = ("data", ".", "datasets", "Datasets", "~/data", "~/datasets", "~/.torch/datasets", "/usr/share/datasets")
    return [Path(os.path.expanduser(root)) for root in (keras, *usual)]


def candidates(entry: Entry) -> Iterator[Path]:
    return (path for root in roots() for place in entry.places if os.path.exists(path := root / place))


def _digest(member: Member, algorithm: str) -> str:
    digest = hashlib.new(algorithm, usedforsecurity=False)
    with member.open(unpack=False) as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _has_files(members: Sequence[Member], files: Sequence[File]) -> bool:
    return bool(files) and all(
        any(member.size == file.size and _digest(member, "sha256") == file.sha256 for member in members)
        for file in files
    )


def _has_unpacked(members: Sequence[Member], digests: dict[str, str]) -> bool:
    named = {member.name: member for member in members if member.name in digests}
    return (
        bool(digests) and named.keys() == digests.keys() and all(_digest(named[n], "md5") == digests[n] for n in named)
    )


def official_name(used: Sequence[Member], fingerprint: str) -> str | None:
    """The named set, if any, that has this fingerprint, or whose published files are exactly those that were `used`."""
    outermost = list({id(outer): outer for outer in (member.outermost for member in used)}.values())
    for name, entry in CATALOG.items():
        if fingerprint == entry.fingerprint:
            return name
        for files in (entry.files, entry.repacked):
            if len(outermost) == len(files) and _has_files(outermost, files):
                return name
        with contextlib.suppress(ValueError):  # a system may forbid MD5
            if len(used) == len(entry.unpacked_md5) and _has_unpacked(used, entry.unpacked_md5):
                return name
    return None
