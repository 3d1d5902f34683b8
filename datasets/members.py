"""A source as a list of files, whether they lie in a folder or in an archive. Readers see nothing else."""

import contextlib
import errno
import gzip
import hashlib
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, cast

from extra.data.images import is_clutter
from extra.errors import DatasetError, UsageError
from extra.system import outputs
from extra.system.limits import without_collector

GZIP = b"\x1f\x8b\x08"
DEFLATE_RATIO = 1032  # the most that deflate can expand
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile)


class UnreadableError(Exception):
    """A member of a sound archive cannot be opened. The text gives the cause and the remedy."""


class NoImagesError(DatasetError):
    """A source has none, and may be a text."""


def damaged(what: object, cause: str) -> DatasetError:
    return DatasetError(f"{what} is damaged: {cause}. Download or copy it again.")


def check_limit(what: object, size: int, packed: int) -> None:
    """A few `packed` bytes can claim, or unpack to, enough to fill a disk. Real images never shrink to a hundredth."""
    text = os.environ.get("TINYFEED_MAX_GB") or f"{min(64, max(1, 100 * packed / 1e9)):.2f}"
    try:
        limit = float(text)
    except ValueError:
        raise UsageError(f"TINYFEED_MAX_GB={text} is not a number. Set it to a number of gigabytes.") from None
    if size > limit * 1e9:
        raise DatasetError(
            f"{what} unpacks to at least {size / 1e9:.3g} GB, over the limit of {limit:g} GB. "
            "If that is as it should be, raise TINYFEED_MAX_GB."
        )


@contextlib.contextmanager
def reading(what: object) -> Iterator[None]:
    """Turns the errors of files and decompressors into ours."""
    try:
        yield
    except _DAMAGE as error:
        raise damaged(what, "it is cut short" if isinstance(error, EOFError) else str(error)) from None
    except UnreadableError as error:
        raise DatasetError(f"Cannot read {what}: {error}.") from None
    except OSError as error:
        if error.errno is None:  # how bz2 reports bad data
            raise damaged(what, str(error)) from None
        raise DatasetError(f"Cannot read {what}: {error.strerror}. Check the path and its permissions.") from None


@dataclass(eq=False, slots=True)
class Member:
    """One file. `parts` is its path inside the source. On a disk it lies in `folder`, which ends in a separator."""

    parts: tuple[str, ...]
    size: int
    folder: str = ""
    opener: Callable[[], IO[bytes]] | None = None  # for one in an archive
    archive: "Member | None" = None
    is_source: bool = False
    split: str | None = None  # as a card declares it
    encoding: str | None = None  # as the user gives it
    read_as: str | None = None  # the encoding, once it is read as text
    _head: bytes | None = None
    _layers: int = 0

    def __str__(self) -> str:
        return self.where

    @property
    def where(self) -> str:
        """Names it for messages."""
        if self.archive is None:
            return self.folder + self.parts[-1]
        return f"{'/'.join(self.parts[len(self.archive.parts) :])} in {self.archive}"

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def path(self) -> str:
        """Its path inside the source. An archive that is itself the source is no part of that."""
        return "/".join(self.parts[self.archive is not None and self.outermost.is_source :])

    @property
    def outermost(self) -> "Member":
        return self.archive.outermost if self.archive else self

    def raw(self) -> IO[bytes]:
        return self.opener() if self.opener else open(self.where, "rb")

    @contextlib.contextmanager
    def open(self, *, unpack: bool = True) -> Iterator[IO[bytes]]:
        """Its content. `unpack` takes off gzip, going by the bytes and not the name, and twice or thrice if need be."""
        with reading(self), contextlib.ExitStack() as stack:
            stream, layers = stack.enter_context(self.raw()), 0
            while unpack and layers < 3 and stream.peek(3)[:3] == GZIP:  # type: ignore[attr-defined]
                stream, layers = cast(IO[bytes], stack.enter_context(gzip.open(stream))), layers + 1
            if unpack:
                self._layers = layers
            yield stream

    @property
    def head(self) -> bytes:
        """The first bytes of its content, by which its format is told."""
        if self._head is None:
            with self.open() as stream:
                self._head = stream.read(512)
        return self._head

    @property
    def is_gzipped(self) -> bool:
        return bool(self.head) and self._layers > 0

    def check_claim(self, size: int) -> None:
        """Refuses a header that speaks of `size` bytes of content where there cannot be so many."""
        if size > self.size * (DEFLATE_RATIO**self._layers if self.is_gzipped else 1):
            raise damaged(self, f"its header claims {size:,} bytes, more than a file of {self.size:,} can hold")
        if self.is_gzipped:
            check_limit(self, size, self.size)

    def blocks(self) -> Iterator[bytes]:
        with self.open() as stream:
            total = 0
            while block := stream.read(1 << 22):
                total += len(block)
                if self._layers:
                    check_limit(self, total, self.size)
                yield block

    @property
    def is_in_place(self) -> bool:
        """Whether its bytes lie on the disk as they are, so that one can seek in them."""
        return self.archive is None and not self.is_gzipped

    @property
    def is_of_a_run(self) -> bool:
        if not outputs.is_named_as_a_runs(self.parts[-1]):
            return False
        with contextlib.suppress(DatasetError), self.open(unpack=False) as stream:
            return outputs.is_of_a_run(self.name, stream.read(outputs.HEAD))
        return False

    def read(self) -> bytes:
        return b"".join(self.blocks())


@dataclass
class Listing:
    where: str
    members: list[Member] = field(default_factory=list)
    folders: list[tuple[str, ...]] = field(default_factory=list)  # so that an empty one can be reported
    links: int = 0  # archive members that point at another name, and are not followed


def set_encoding(members: list[Member], encoding: str | None) -> None:
    for member in members if encoding else ():
        member.encoding = encoding


def is_loop(path: "os.DirEntry[str] | Path") -> bool:
    try:
        return path.is_symlink() and not os.stat(path)
    except OSError as error:
        return error.errno == errno.ELOOP


def link_loop(path: object) -> DatasetError:
    return DatasetError(f"{path} is a link that leads back to itself. Remove it, or point it at a folder or a file.")


@without_collector()
def list_path(path: Path, skip: Collection[Path] = ()) -> tuple[Listing, str]:
    """The files at `path`, and a hash that changes when any of them does.

    Clutter, the files of our runs and the folders in `skip` are not among them.
    """
    listing, signature = Listing(str(path)), hashlib.sha256()
    skipped = {(found.st_dev, found.st_ino) for folder in skip if os.path.isdir(folder) and (found := folder.stat())}
    is_folder = path.is_dir()

    def add(parts: tuple[str, ...], folder: str) -> None:
        try:
            found = os.stat(folder + parts[-1])
            size, stamp = found.st_size, (found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        except OSError:  # a broken link: the reader that wants it will say so
            size, stamp = 0, (0, 0, 0)
        member = Member(parts, size, folder)
        if not (parts[-1].endswith(outputs.ENDINGS) and is_folder and member.is_of_a_run):
            listing.members.append(member)
            signature.update(f"{parts!a}{stamp}".encode())

    def walk(folder: str, parts: tuple[str, ...], above: set[tuple[int, int]]) -> None:
        with reading(folder):
            found = os.stat(folder)
            if (identity := (found.st_dev, found.st_ino)) in above:  # a link back up, or our own cache
                return
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        listing.folders.append(parts)
        prefix = os.path.join(folder, "")
        for entry in entries:
            if is_clutter(entry.name):
                continue
            if entry.is_symlink() and is_loop(entry):
                raise link_loop(entry.path)
            if entry.is_dir():
                walk(entry.path, (*parts, entry.name), above | {identity})
            elif entry.is_file() or not os.path.exists(entry.path):  # not a pipe or a device, which would block
                add((*parts, entry.name), prefix)

    if is_folder:
        walk(str(path), (), skipped)
    elif path.is_file():
        add((path.name,), str(path).removesuffix(path.name))
        listing.members[0].is_source = True
    return listing, signature.hexdigest()
