"""`download_file`: which mirror to ask next, and when a file counts as whole."""

import contextlib
import gzip
import os
import secrets
import shutil
import time
import zlib
from collections.abc import Sequence
from pathlib import Path

from extra.errors import DatasetError, UsageError
from extra.system.files import StrPath, locked, replacing, sha256_of
from extra.system.hub import is_offline
from extra.system.transfer import MirrorError, Partial, transfer

ATTEMPTS = 3  # for each mirror, not counting those that brought the file further
MOST_ATTEMPTS = 200  # counting those too
PAUSE = 0.5  # seconds before a mirror is asked again, times the failures that it has had


class NoMirrorError(DatasetError):
    """No mirror gave the file. `cause` is the message without its remedy, for a caller that knows a better one."""

    def __init__(
        self, cause: str, remedy: str = "Check the network and the URL, or copy the file there yourself."
    ) -> None:
        super().__init__(cause, remedy)
        self.cause = cause


def _undo_encoding(partial: Partial, sha256: str | None) -> None:
    """Some servers that say `Content-Encoding: gzip` have compressed the file, and some only describe a .gz file."""
    with contextlib.suppress(gzip.BadGzipFile, EOFError, zlib.error), gzip.open(partial.path) as packed:
        if sha256:
            compressed = sha256_of(partial.path) != sha256
        else:
            compressed = not partial.name.endswith((".gz", ".tgz")) or packed.peek(2).startswith(b"\x1f\x8b")
        if compressed:
            with replacing(partial.path) as file:
                shutil.copyfileobj(packed, file)


def _complete(url: str, partial: Partial, sha256: str | None, impatient: bool) -> None:
    transfer(url, partial, impatient=impatient)
    if partial.encoded:
        _undo_encoding(partial, sha256)
    if sha256 and (found := sha256_of(partial.path)) != sha256:
        partial.discard()
        # After a resumed transfer, the fault may lie in the bytes that were there before.
        raise MirrorError(f"wrong sha256 hash, {found[:12]} and not {sha256[:12]}", lasting=not partial.resumed)


def _try_mirrors(urls: list[str], partial: Partial, sha256: str | None) -> None:
    """Each mirror in turn, and then those that may yet work, the fastest first."""
    errors: dict[str, MirrorError] = {}
    failures, furthest = dict.fromkeys(urls, 0), partial.length
    for _ in range(MOST_ATTEMPTS):
        untried = [url for url in urls if url not in errors]
        hopeful = [url for url, error in errors.items() if not error.lasting and failures[url] < ATTEMPTS]
        if not untried and not hopeful:
            break
        url = untried[0] if untried else min(hopeful, key=lambda url: (failures[url], -errors[url].rate))
        time.sleep(max(PAUSE * failures[url], errors[url].not_before - time.monotonic() if url in errors else 0))
        # The last mirror is timed too where others were slow, so that the fastest of them all can finish.
        impatient = len(untried) > 1 or (bool(untried) and any(errors[other].rate for other in hopeful))
        try:
            return _complete(url, partial, sha256, impatient)
        except MirrorError as error:
            errors[url] = error
            failures[url] += partial.length <= furthest and not error.rate
            furthest = max(furthest, partial.length)
    told = "; ".join(f"{url} ({error})" for url, error in errors.items())
    raise NoMirrorError(f"Could not download {partial.name}: {told}.")


def download_file(
    url: str | Sequence[str], path: StrPath, *, sha256: str | None = None, size: int | None = None
) -> Path:
    """Downloads `url`, or the first of a list of mirrors that works, to `path`, and returns the path.

        download_file("https://example.org/set.zip", "set.zip", sha256=digest)

    A file that is already there is kept unless its hash is wrong. A cut transfer is resumed, by a later call too.
    `size`, the published length, stops a server that never ends.
    """
    urls, target = [url] if isinstance(url, str) else list(url), Path(path).expanduser()
    sha256 = sha256 and sha256.lower()
    if not urls:
        raise UsageError(f"There is no URL for {target}. Give one or more.")

    def is_there() -> bool:
        return target.is_file() and (not sha256 or sha256_of(target) == sha256)

    try:
        if is_there():
            return target
        if is_offline():
            state = "has the wrong hash" if target.exists() else "is absent"
            raise NoMirrorError(
                f"{target} {state}, and TINYFEED_OFFLINE=1 forbids a download.", "Unset it to download."
            )
        target.parent.mkdir(parents=True, exist_ok=True)
        lock = target.with_name(f".{target.name}.lock")
        with locked(lock, f"Waiting for another process that is downloading {target.name}.") as alone:
            own = "" if alone else f".{secrets.token_hex(4)}"  # with no lock, a partial file cannot be shared
            partial = Partial(target.with_name(f".{target.name}{own}.part"), target.name, size, bool(sha256))
            try:
                if not is_there():
                    _try_mirrors(urls, partial, sha256)
                    with open(partial.path, "rb") as file:
                        os.fsync(file.fileno())
                    os.replace(partial.path, target)
                lock.unlink(missing_ok=True)  # safe from here on: whoever gets a lock next finds the file
            finally:
                if not alone or not partial.length:
                    partial.discard()
    except OSError as error:
        raise DatasetError(
            f"Could not write {target}: {error.strerror}. Make room, or choose another folder."
        ) from None
    return target
