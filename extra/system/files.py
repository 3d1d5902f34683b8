"""Writing files so that a reader sees all of one or none of it, and finding a folder to write in."""

import contextlib
import glob
import hashlib
import os
import secrets
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import filelock

from extra.errors import UsageError
from extra.system.progress import note

StrPath = str | os.PathLike[str]


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` when the block ends well, and is removed when it does not."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    try:
        with open(partial, "x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partials(folder: Path, pattern: str) -> None:
    """Removes what a process left that was killed while it was `replacing` a file whose name fits the glob pattern."""
    for partial in folder.glob(f".{pattern}.{'[0-9a-f]' * 8}.part"):
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(path: Path, waiting: str | None) -> Iterator[bool]:
    """Holds a lock that the system frees if we are killed. Gives False, at once, on a file system that has no locks.

    While another process has the lock, this prints `waiting` and waits, or with None raises `filelock.Timeout`.
    """
    lock = filelock.FileLock(path, fallback_to_soft=False)  # a lock that is a mere file would outlive a kill
    try:
        try:
            lock.acquire(timeout=0 if waiting is None else 1)
        except filelock.Timeout:
            if waiting is None:
                raise
            note(waiting)
            lock.acquire()
    except filelock.Timeout:
        raise
    except (OSError, NotImplementedError):
        pass
    try:
        yield lock.is_locked
    finally:
        lock.release()


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def write_output(path: Path, content: bytes) -> None:
    """For a file in a user's folder, where nothing else would remove what a killed attempt left."""
    remove_partials(path.parent, glob.escape(path.name))
    write_whole(path, content)


@contextlib.contextmanager
def writing_output(path: Path) -> Iterator[None]:
    """Makes the folder of a file that the user named, and explains a failure to write there."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise UsageError(f"Could not write {path}: {error.strerror}. Make room, or choose another place.") from None


def without_folders(name: str) -> str:
    """For a file that others may be given: an absolute path, which may hold the user's name, keeps its last part."""
    return Path(name).name if os.path.isabs(name) else name


def sha256_of(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def can_write(folder: Path) -> bool:
    """Makes the folder and tries it: permission bits say nothing of read-only mounts."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def local_folder() -> Path:
    """This user's folder under the machine's temp folder, for caches whose usual place cannot be written."""
    folder = Path(tempfile.gettempdir()) / f"tinyfeed-{os.getuid()}"
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
        # Compiled code is run from here, so a folder that someone else made or can write is of no use.
        if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o022:
            return folder
    return Path(tempfile.mkdtemp(prefix="tinyfeed-"))
