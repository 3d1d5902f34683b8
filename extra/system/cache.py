"""Where the cache lies, and which of its folders can be written."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from extra.errors import DatasetError
from extra.system.files import StrPath, can_write, local_folder

FEATURES = "features"  # the folder of a cache that holds pretrained models' features


def cache_roots(cache_dir: StrPath | None) -> list[Path]:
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
