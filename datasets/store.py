"""The decoded cache: for each set, a folder of flat arrays and a manifest. docs/data.md describes the format.

Arrays are named by their content and never changed, and the manifest is replaced last, so readers need no lock.
"""

import contextlib
import hashlib
import json
import math
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

import numpy as np

from extra.data.dataset import SPLITS, Array, Dataset, Split, channel_statistics, with_groups
from extra.data.images import Rule
from extra.data.streams import Span
from extra.errors import DatasetError
from extra.system.cache import writing
from extra.system.files import replacing, sha256_of, write_whole

from . import cache

VERSION = 1
MANIFEST = "manifest.json"
Manifest = dict[str, Any]
# These are kept beside the splits, since they are no part of the fingerprint.
_BESIDE = _PATHS, _GROUPS, _ASPECTS = "paths", "groups", "aspects"
_HELD = 1 << 24  # bytes that a column gains between two releases


def _checksum(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def folder_name(name: str, identity: object) -> str:
    return f"{re.sub(r'[^A-Za-z0-9._-]+', '_', name)[:40].lstrip('.') or 'set'}-{_checksum(identity)[:16]}"


def read_manifest(folder: Path) -> Manifest | None:
    """Reads a set's manifest. Returns None if it is absent or damaged."""
    try:
        manifest: Manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest.pop("checksum") != _checksum(manifest):
            return None
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
    if manifest["version"] > VERSION:
        raise DatasetError(
            f"{folder} is in cache format {manifest['version']}, of a newer tinyfeed. "
            "Upgrade tinyfeed, or set TINYFEED_CACHE to another folder."
        )
    return manifest


def _path(folder: Path, array: Manifest) -> Path:
    return folder / f"{array['sha256'][:32]}.bin"


def _arrays(manifest: Manifest) -> list[Manifest]:
    columns = [array for split in manifest["splits"].values() for array in split.values()]
    return [*columns, *(array for what in _BESIDE for array in manifest.get(what, {}).values())]


def _span(folder: Path, array: Manifest) -> Span:
    span = Span(_path(folder, array), np.dtype(array["dtype"]), 0, math.prod(array["shape"]))
    if span.path.stat().st_size != span.length * span.dtype.itemsize:
        raise OSError(f"{span.path} has the wrong length")
    return span


def _map(folder: Path, array: Manifest) -> Array:
    (path, dtype, *_), shape = _span(folder, array), tuple(array["shape"])
    mapped = np.memmap(str(path), dtype, "r", shape=shape)  # numpy would resolve a Path, at a third of a load's time
    mapped.filename = path  # type: ignore[assignment]
    return mapped


class _Paths(Mapping[str, Sequence[str]]):
    """Each split's file names, which are stored with a zero byte after each, and decoded when first asked for."""

    def __init__(self, stored: dict[str, Array]) -> None:
        self._stored, self._decoded = stored, dict[str, tuple[str, ...]]()

    def __getitem__(self, split: str) -> tuple[str, ...]:
        if split not in self._decoded:
            self._decoded[split] = tuple(self._stored[split].tobytes().decode(errors="surrogatepass").split("\0")[:-1])
        return self._decoded[split]

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)

    def __repr__(self) -> str:
        return "{" + ", ".join(f"{split!r}: ({self[split][0]!r}, ...)" for split in self) + "}"


def open_set(folder: Path, manifest: Manifest) -> Dataset | None:
    """Maps a stored set. Returns None if one of its arrays is absent or cut short."""
    try:
        splits = {name: Split(_map(folder, s["x"]), _map(folder, s["y"])) for name, s in manifest["splits"].items()}
        paths = _Paths({name: _map(folder, array) for name, array in manifest.get("paths", {}).items()})
        for name, array in manifest.get(_GROUPS, {}).items():
            splits[name] = with_groups(splits[name], _map(folder, array))
        aspects = {name: _map(folder, array) for name, array in manifest.get(_ASPECTS, {}).items()}
    except OSError:
        return None
    fields: Manifest = {name: splits.get(name) for name in SPLITS}
    fields |= {
        "paths": paths,
        "aspects": aspects,
        "task": manifest.get("task", "classes"),
        "rule": Rule(**manifest.get("rule", {})),
        "layout": manifest.get("layout", {}),
        "notes": tuple(manifest["notes"]),
    }
    fields |= {key: tuple(manifest[key]) for key in ("classes", "mean", "std")}
    fields["mirror"] = manifest["mirror"] if manifest["official"] else None
    return Dataset(**fields, **{key: manifest[key] for key in ("name", "fingerprint", "official")})


def token_spans(folder: Path, manifest: Manifest) -> dict[str, list[Span]]:
    """Where each split of a stored text lies. It gives none if one of the arrays is absent or cut short."""
    try:
        return {name: [_span(folder, split["tokens"])] for name, split in manifest["splits"].items()}
    except OSError:
        return {}


def damaged_files(folder: Path) -> list[Path]:
    """Hashes a set's arrays in full, and returns the files that do not match the manifest."""
    if (manifest := read_manifest(folder)) is None:
        return [folder / MANIFEST]
    expected = {_path(folder, array): array["sha256"] for array in _arrays(manifest)}
    return [path for path, sha256 in expected.items() if not path.is_file() or sha256_of(path) != sha256]


class _Column:
    """An array that grows by rows in a temporary file. A `dry` one is only hashed."""

    def __init__(self, folder: Path, first: Array, dry: bool) -> None:
        self.path, self.hash = folder / f".{secrets.token_hex(8)}.part", hashlib.sha256()
        self.file = open(os.devnull, "wb") if dry else open(self.path, "xb")  # noqa: SIM115  (`Writer.reset` closes it)
        self.dtype, self.row_shape, self.rows = first.dtype.newbyteorder("<"), first.shape[1:], 0
        self._held = 0

    def append(self, rows: Array) -> None:
        flat = np.ascontiguousarray(rows, self.dtype).reshape(-1).view(np.uint8).data
        self.file.write(flat)
        self.hash.update(flat)
        self.rows, self._held = self.rows + len(rows), self._held + len(flat)

    def release(self) -> None:
        if self._held >= _HELD and hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self.file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            self._held = 0

    def mapped(self) -> Array:
        return np.memmap(self.path, self.dtype, "r", shape=(self.rows, *self.row_shape))

    def describe(self) -> Manifest:
        return {"dtype": self.dtype.str, "shape": [self.rows, *self.row_shape], "sha256": self.hash.hexdigest()}


class Writer:
    """Collects a set's rows. Nothing is visible to readers until `commit`. A `dry` one can only compare."""

    def __init__(self, folder: Path, stack: contextlib.ExitStack, dry: bool = False) -> None:
        self._folder, self._stack, self._dry = folder, stack, dry
        self._columns: dict[str, dict[str, _Column]] = {}
        stack.callback(self.reset)

    def append(self, split: str, column: str, rows: Array) -> None:
        with writing(self._folder):
            columns = self._columns.setdefault(split, {})
            if column not in columns:
                columns[column] = _Column(self._folder, rows, self._dry)
            columns[column].append(rows)

    def append_tokens(self, split: str, tokens: Array) -> None:
        """They leave the page cache as they reach the disk, since growing that can cost more than tokenising does."""
        self.append(split, "tokens", tokens)
        self._columns[split]["tokens"].release()

    def append_paths(self, split: str, paths: Sequence[str], aspects: Sequence[float]) -> None:
        if paths:
            self.append(_ASPECTS, split, np.array(aspects, np.float16))
            text = "".join(path.replace("\0", "\ufffd") + "\0" for path in paths)
            self.append(_PATHS, split, np.frombuffer(text.encode(errors="surrogatepass"), np.uint8))

    def append_groups(self, split: str, groups: Array) -> None:
        self.append(_GROUPS, split, groups)

    def agrees_with(self, manifest: Manifest) -> bool:
        """Whether a stored set has just these splits, and each array that was given for them."""
        splits, stored = self._splits(), manifest["splits"]
        alike = splits.keys() == stored.keys() and all(
            stored[name] | own == stored[name] for name, own in splits.items()
        )
        return alike and self._beside(_GROUPS) == manifest.get(_GROUPS, {})

    def _beside(self, what: str) -> Manifest:
        return {split: column.describe() for split, column in self._columns.get(what, {}).items()}

    def spool(self, blocks: Iterable[bytes], file: IO[bytes] | None = None) -> IO[bytes]:
        """Adds the blocks to a temporary file, which is deleted with the writer, or when the process is killed."""
        with writing(self._folder):
            file = file or self._stack.enter_context(tempfile.TemporaryFile(dir=self._folder, buffering=0))  # noqa: SIM115
            file.seek(0, os.SEEK_END)
            for block in blocks:
                while block:
                    block = block[file.write(block) :]
            file.seek(0)
        return file

    def _each(self) -> Iterator[_Column]:
        return (column for columns in self._columns.values() for column in columns.values())

    def reset(self) -> None:
        for column in self._each():
            with contextlib.suppress(OSError):
                column.file.close()
            column.path.unlink(missing_ok=True)
        self._columns.clear()

    def _splits(self) -> Manifest:
        found = [name for name in SPLITS if name in self._columns]
        return {name: {key: column.describe() for key, column in self._columns[name].items()} for name in found}

    @property
    def fingerprint(self) -> str:
        return _checksum(self._splits())

    def commit(self, **about: Any) -> Manifest:
        splits = self._splits()
        with writing(self._folder):
            for column in self._each():
                column.file.flush()
            with ThreadPoolExecutor(1) as thread:  # the disk catches up while the statistics are taken
                synced = thread.map(os.fsync, [column.file.fileno() for column in self._each()])
                if images := self._columns[next(iter(splits))].get("x"):
                    about["mean"], about["std"] = channel_statistics(images.mapped())
                list(synced)
            for column in self._each():
                os.replace(column.path, _path(self._folder, column.describe()))
            manifest = {"version": VERSION, **about, "fingerprint": self.fingerprint, "splits": splits}
            manifest |= {what: self._beside(what) for what in _BESIDE}
            write_manifest(self._folder, manifest)
        return manifest


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_whole(folder / MANIFEST, json.dumps(manifest | {"checksum": _checksum(manifest)}).encode())


def copy(source: Path, folder: Path, about: Manifest) -> Manifest:
    """Puts the set of one folder of the store in another, with some fields of its manifest changed."""
    manifest = (read_manifest(source) or {}) | about
    with writing(folder):
        for array in _arrays(manifest):
            with open(_path(source, array), "rb") as old, replacing(_path(folder, array)) as new:
                shutil.copyfileobj(old, new)
        write_manifest(folder, manifest)
    return manifest


def remove_leftovers(folder: Path) -> None:
    """Removes what a killed writer left, and the arrays of a replaced manifest. The caller holds the folder's lock."""
    manifest = read_manifest(folder)
    keep = {_path(folder, array) for array in _arrays(manifest)} if manifest else set()
    for path in cache.own_files(folder):
        if path.suffix == ".part" or (manifest and path.suffix == ".bin" and path not in keep):
            with contextlib.suppress(OSError):
                path.unlink()
