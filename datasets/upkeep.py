"""Looking after the cache: what it holds, whether that is whole, and deleting it."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import filelock

from extra.errors import DatasetError
from extra.system.files import locked, sha256_of

from . import cache, store
from .catalog import CATALOG


class Item(NamedTuple):
    kind: str
    folder: Path
    source: str  # a set's name or path

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in cache.own_files(self.folder))


def items(roots: list[Path], sources: Sequence[str] = ()) -> Iterator[Item]:
    """Lists what tinyfeed keeps in the caches, or only what belongs to some names and paths."""
    wanted = {
        source if source in CATALOG or source.startswith("hf://") else os.path.realpath(os.path.expanduser(source))
        for source in sources
    } | {source for source in sources if re.fullmatch("[0-9a-f]{16}", source)}  # features go by their folder's name
    slugs = {store.folder_name(Path(source).name, None)[:-17] for source in wanted}
    for root in roots:
        for kind in (cache.SETS, cache.DOWNLOADS, cache.FEATURES, cache.STATISTICS):
            for folder in cache.own_folders(root, kind):
                manifest = store.read_manifest(folder) if kind == cache.SETS else None
                source = manifest["source"] if manifest else folder.name[:-17] if kind == cache.SETS else folder.name
                if not wanted or source in (wanted if manifest else wanted | slugs):
                    yield Item(kind, folder, source)


def damaged_files(item: Item) -> list[Path] | None:
    """Returns the files that fail their hash, or None if the item has no finished file to check."""
    if item.kind == cache.SETS:
        return store.damaged_files(item.folder) if (item.folder / store.MANIFEST).exists() else None
    if item.kind == cache.STATISTICS:
        expected = {"statistics.npz": item.folder.name}
    elif item.kind == cache.FEATURES:
        expected = {path.name: path.stem for path in cache.own_files(item.folder) if path.suffix == ".npz"}
    else:
        expected = {file.name: file.sha256 for file in CATALOG[item.source].files}
    there = [path for name in expected if (path := item.folder / name).exists()]
    return [path for path in there if not sha256_of(path).startswith(expected[path.name])] if there else None


def remove(item: Item) -> None:
    """Deletes our files, and the folders that this leaves empty. Arrays that are in use stay readable."""
    try:
        with locked(item.folder / "lock", None) if item.kind == cache.SETS else contextlib.nullcontext():
            for path in cache.own_files(item.folder):
                path.unlink()
    except filelock.Timeout:
        raise DatasetError(f"Another process is preparing {item.folder}. Wait for it to end.") from None
    with contextlib.suppress(OSError):
        item.folder.rmdir()
        item.folder.parent.rmdir()
