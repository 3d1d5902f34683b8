"""Lists the members of tar and zip files. They are read in place or from a nameless spool, and never extracted."""

import bz2
import contextlib
import functools
import io
import lzma
import os
import sys
import tarfile
import zipfile
from collections.abc import Callable, Iterable
from typing import IO, Any, NamedTuple, Protocol

from extra.data.images import is_clutter
from extra.system.progress import progress

from .members import DEFLATE_RATIO, Listing, Member, UnreadableError, check_limit, damaged, reading

_MOST_OPEN = 16  # archives
_BZIP2, _XZ, _ZIP = b"BZh", b"\xfd7zXZ\0", b"PK\x03\x04"
_EXTENSIONS = b"xXgLK"  # the types of tar header whose content is a long name or more fields, and is read whole
_LONGEST_EXTENSION = 1 << 24


class Spool(Protocol):
    def __call__(self, blocks: Iterable[bytes], file: IO[bytes] | None = None) -> IO[bytes]:
        """Adds blocks to a nameless file, or to a new one, which lasts as long as the decoding."""


def is_zip(member: Member) -> bool:
    return member.head.startswith(_ZIP)


def is_archive(member: Member) -> bool:
    return is_zip(member) or member.head[257:262] == b"ustar" or member.head.startswith((_BZIP2, _XZ))


class TarHeader(tarfile.TarInfo):
    """tarfile trusts any size, and reads in circles at a negative one. No checksum covers an extended header."""

    __slots__ = ()

    def _proc_member(self, tar: tarfile.TarFile) -> tarfile.TarInfo:  # tarfile's hook for subclasses
        if self.size >= 0 and (self.type not in _EXTENSIONS or self.size <= _LONGEST_EXTENSION):
            try:
                info: tarfile.TarInfo = super()._proc_member(tar)  # type: ignore[misc]
                if info.size >= 0:
                    return info
            except (ValueError, OverflowError, IndexError, RecursionError):
                pass
        raise tarfile.TarError("it has a broken header")


class _Store:
    """Where the archives' bytes are read from. There may be more archives than a process may have open files.

    So only a few of those on the disk are open at a time, and all the others share one temporary file.
    """

    def __init__(self, spool: Spool, stack: contextlib.ExitStack) -> None:
        self._spool = spool
        self._shared: IO[bytes] | None = None
        self._open: dict[str, IO[bytes]] = {}
        stack.callback(lambda: [file.close() for file in self._open.values()])

    def on_disk(self, archive: Member) -> "Extent":
        def descriptor() -> int:
            if archive.where not in self._open:
                if len(self._open) == _MOST_OPEN:
                    self._open.pop(next(iter(self._open))).close()
                self._open[archive.where] = archive.raw()
            return self._open[archive.where].fileno()

        return Extent(descriptor, 0, archive.size)

    def copied(self, blocks: Iterable[bytes]) -> "Extent":
        start = os.fstat(self._shared.fileno()).st_size if self._shared else 0
        self._shared = self._spool(blocks, self._shared)
        return Extent(self._shared.fileno, start, os.fstat(self._shared.fileno()).st_size - start)


class Extent(NamedTuple):
    """So many bytes of a file."""

    descriptor: Callable[[], int]
    start: int
    size: int

    def part(self, start: int, size: int) -> "Extent":
        return Extent(self.descriptor, self.start + start, size)

    def open(self) -> IO[bytes]:
        return io.BufferedReader(_Slice(self))


class _Slice(io.RawIOBase):
    """An extent as a file, with a position of its own."""

    def __init__(self, extent: Extent) -> None:
        self._extent = extent
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        if (position := offset + (0, self._at, self._extent.size)[whence]) < 0:
            raise OSError("it points before its start")
        self._at = position
        return position

    def readinto(self, buffer: Any) -> int:
        descriptor, start, size = self._extent
        block = os.pread(descriptor(), min(len(buffer), size - self._at), start + self._at) if self._at < size else b""
        buffer[: len(block)] = block
        self._at += len(block)
        return len(block)


def _add(listing: Listing, archive: Member, name: str, size: int | None, opener: Callable[[], IO[bytes]]) -> None:
    """Adds an archive's member to the listing. A `size` of None stands for a folder."""
    inside = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    if not inside or any(map(is_clutter, inside)):
        return
    parts = (*archive.parts, *map(sys.intern, inside[:-1]), inside[-1])
    if size is None:
        listing.folders.append(parts)
    else:
        listing.members.append(Member(parts, size, "", opener, archive, split=archive.split))


def _zip_name(info: zipfile.ZipInfo) -> str:
    """macOS and Linux tools write UTF-8 names without setting the flag that says so."""
    with contextlib.suppress(UnicodeError):
        return info.filename if info.flag_bits & 0x800 else info.filename.encode("cp437").decode()
    return info.filename


def _list_zip(listing: Listing, archive: Member, store: _Store) -> None:
    extent = store.on_disk(archive) if archive.is_in_place else store.copied(archive.blocks())
    broken = damaged(archive, "it is cut short, or its table of contents is broken")
    try:
        opened = zipfile.ZipFile(extent.open())
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise broken from None
    infos, length = opened.infolist(), extent.size
    if any(info.file_size and not info.filename for info in infos):
        raise broken
    if sum(info.compress_size for info in infos) > length:
        raise damaged(archive, "its members claim more bytes than it has")
    check_limit(archive, sum(info.file_size for info in infos if info.compress_type != zipfile.ZIP_STORED), length)

    def open_member(info: zipfile.ZipInfo) -> IO[bytes]:
        if not 0 <= info.header_offset < length:
            raise zipfile.BadZipFile("its entry in the table of contents is broken")
        try:
            return opened.open(info)
        except UnicodeError:
            raise zipfile.BadZipFile("its name is broken") from None
        except RuntimeError:
            raise UnreadableError("it is encrypted or packed in a rare way, so unpack the archive first") from None

    for info in infos:
        ratio = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: DEFLATE_RATIO}.get(info.compress_type)
        if ratio and info.file_size > ratio * info.compress_size:
            raise damaged(archive, f"{info.filename} claims {info.file_size:,} bytes, more than it can hold")
        if info.external_attr >> 28 == 0o12:
            listing.links += 1
        elif info.filename:
            size = None if info.is_dir() else info.file_size
            _add(listing, archive, _zip_name(info), size, functools.partial(open_member, info))


def _list_tar(listing: Listing, archive: Member, store: _Store) -> None:
    """Lists a tar in one pass. A compressed one is copied to a temporary file, to be read in any order."""
    in_place = archive.is_in_place and not archive.head.startswith((_BZIP2, _XZ))
    extents: dict[str, tuple[int, int] | None] = {}  # start and size in the file that holds them; None for a folder

    def copied() -> Iterable[bytes]:
        with archive.open() as outer, progress(f"unpacking {archive.name}", None, "B", delay=1) as bar:
            decompress: Any = {_BZIP2: bz2.open, _XZ[:3]: lzma.open}.get(archive.head[:3])
            stream, position = decompress(outer) if decompress else outer, 0
            tar = tarfile.open(fileobj=stream, mode="r:", tarinfo=TarHeader)  # noqa: SIM115  (it owns nothing)
            for info in tar:
                if not decompress:
                    archive.check_claim(tar.offset)
                if not in_place:
                    check_limit(archive, tar.offset, archive.size)
                if info.isdir() or (info.islnk() and info.linkname in extents):
                    extents[info.name] = extents.get(info.linkname)
                elif not info.isfile() or info.issparse():
                    listing.links += 1
                else:
                    extents[info.name] = (info.offset_data if in_place else position), info.size
                    if not in_place:
                        position += info.size
                        content = tar.extractfile(info)
                        while content and (block := content.read(1 << 22)):
                            bar.update(len(block))
                            yield block
            # tarfile stops without a word at a cut or broken header. Reading on also checks the stream's checksum.
            whole = stream.tell() >= tar.offset + tarfile.BLOCKSIZE
            while whole and (block := stream.read(1 << 20)):
                whole = not block.strip(b"\0")
                check_limit(archive, 0 if in_place else stream.tell(), archive.size)
            if not whole:
                raise damaged(archive, "it is cut short, or has a broken header")

    whole = store.copied(copied())
    if in_place:
        whole = store.on_disk(archive)
    for name, extent in extents.items():
        _add(listing, archive, name, extent and extent[1], whole.part(*(extent or (0, 0))).open)


def list_archives(where: str, archives: Iterable[Member], spool: Spool, stack: contextlib.ExitStack) -> Listing:
    """Lists their members, each under its archive's name. They can be read until `stack` closes."""
    listing = Listing(where)
    store = _Store(spool, stack)
    for archive in archives:
        with reading(archive):
            if is_zip(archive):
                _list_zip(listing, archive, store)
            else:
                _list_tar(listing, archive, store)
    listing.members = sorted((m for m in listing.members if not m.is_of_a_run), key=lambda member: member.parts)
    return listing
