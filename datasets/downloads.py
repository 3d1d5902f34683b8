"""The published files of the named sets: those in the cache, and their download."""

import os
from pathlib import Path

from extra.errors import DatasetError
from extra.system.cache import writable
from extra.system.files import sha256_of

from . import cache, copies
from .catalog import CATALOG, File

_FOR_IMAGES = (
    "Try again with a network, give your own copy of {} with --data PATH (in Python, source=PATH) or to tinyfeed "
    "fetch, or use --data sample, which needs no download."
)
_FOR_TEXT = "Try again with a network, or give any text file with --data PATH (in Python, source=PATH)."


def download(name: str, file: File, roots: list[Path]) -> Path:
    from extra.system.download import NoMirrorError, download_file  # TLS takes a while to import, and is seldom needed

    mirrors = os.environ.get("TINYFEED_MIRRORS", "").split() or CATALOG[name].mirrors
    urls = [f"{base.rstrip('/')}/{file.name}" for base in mirrors]
    try:
        path = writable(roots, cache.DOWNLOADS, name) / file.name
        return download_file(urls, path, sha256=file.sha256, size=file.size)
    except NoMirrorError as error:
        raise DatasetError(error.cause, _FOR_TEXT if CATALOG[name].is_text else _FOR_IMAGES.format(name)) from None


def _is_copy(path: Path, file: File) -> bool:
    return os.access(path, os.R_OK) and path.stat().st_size == file.size and sha256_of(path) == file.sha256


def downloaded(name: str, file: File, roots: list[Path]) -> Path | None:
    paths = (root / cache.DOWNLOADS / name / file.name for root in roots)
    return next((path for path in paths if _is_copy(path, file)), None)


def not_allowed(name: str, roots: list[Path]) -> DatasetError:
    return DatasetError(
        f"{name} is not in the cache {os.pathsep.join(map(str, roots))}, and download=False. "
        "Allow the download, or give your own copy as source=PATH."
    )


def text_of(name: str, roots: list[Path], allowed: bool) -> Path:
    """The one file of a named text: from the cache, from where another tool keeps it, or from a mirror."""
    [file] = CATALOG[name].files
    others = (path for path in copies.candidates(CATALOG[name]) if _is_copy(path, file))
    if path := downloaded(name, file, roots) or next(others, None):
        return path
    if not allowed:
        raise not_allowed(name, roots)
    return download(name, file, roots)
