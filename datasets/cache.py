"""Where the cache lies, and which of the files there are ours."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from extra.errors import DatasetError
from extra.system.files import StrPath, can_write, local_folder

from .catalog import CATALOG

SETS, DOWNLOADS, STATISTICS = "sets", "downloads", "coco-cse"
_UNFINISHED = r"\..+\.(part|from|lock)"
_NAMES = {
    SETS: (r".+-[0-9a-f]{16}", rf"manifest\.json|lock|[0-9a-f]{{32}}\.bin|{_UNFINISHED}"),
    STATISTICS: (r"[0-9a-f]{16}", rf"statistics\.npz|{_UNFINISHED}"),
}


def roots(cache_dir: StrPath | None) -> list[Path]:
    """The cache folders, in the order in which they are read."""
    listed = [cache_dir] if cache_dir is not None else os.environ.get("TINYFEED_CACHE", "").split(os.pathsep)
    if given := [Path(os.path.expanduser(entry)).absolute() for entry in listed if entry]:
        return given
    usual = platformdirs.user_cache_path("tinyfeed")
    return [usual] if os.access(usual, os.W_OK) or can_write(usual) else [usual, local_folder() / "cache"]


def writable(folders: list[Path], *inside: str) -> Path:
    """The folder `inside` the first cache in which it can be written."""
    for root in folders:
        if can_write(folder := root.joinpath(*inside)):
            return folder
    raise DatasetError(
        f"The cache {os.pathsep.join(map(str, folders))} cannot be written. "
        "Set TINYFEED_CACHE (or cache_dir) to a folder that can, or add one to its list."
    )


@contextlib.contextmanager
def writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DatasetError(
            f"Could not write in {folder}: {error.strerror or error}. "
            "Make room, or set TINYFEED_CACHE to another folder."
        ) from None


def own_folders(root: Path, kind: str) -> list[Path]:
    """Our folders of one kind. The cache may be a folder that the user keeps other things in."""
    pattern = "|".join(map(re.escape, CATALOG)) if kind == DOWNLOADS else _NAMES[kind][0]
    found = sorted((root / kind).glob("*"))
    return [path for path in found if re.fullmatch(pattern, path.name) and path.is_dir() and not path.is_symlink()]


def own_files(folder: Path) -> list[Path]:
    """The files that we wrote in one of `own_folders`."""
    if folder.parent.name == DOWNLOADS:
        pattern = "|".join([_UNFINISHED, *(re.escape(file.name) for file in CATALOG[folder.name].files)])
    else:
        pattern = _NAMES[folder.parent.name][1]
    return [path for path in sorted(folder.iterdir()) if re.fullmatch(pattern, path.name) and path.is_file()]
