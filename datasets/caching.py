"""Opens a set from the cache, decoding it first if it is not there."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from extra.data.dataset import Dataset
from extra.errors import DatasetError
from extra.system.cache import writable
from extra.system.files import can_write, locked
from extra.system.progress import note

from . import cache, copies, store
from .catalog import CATALOG
from .formats.sink import ChangedError
from .members import Listing
from .options import LoadOptions

T = TypeVar("T")
DECODER = 3  # raise it when the same rows would get other pixels, so that every source is decoded anew
PLANNER = 3  # raise it when the same files could give other rows, so that each stored set is planned again
Build = Callable[[Path], store.Manifest]  # decodes a set into a folder of the store
Recheck = Callable[[Path, store.Manifest, Dataset], store.Manifest | None]  # gives a new manifest if the set is right


def _with_notes(dataset: Dataset) -> Dataset:
    for text in dataset.notes:
        note(text)
    return dataset


def _open(folder: Path, signature: str | None, recheck: Recheck | None = None) -> Dataset | None:
    """A user's set that an earlier planner stored opens only through `recheck`."""
    manifest = store.read_manifest(folder)
    if manifest is None or manifest["signature"] != signature or (dataset := store.open_set(folder, manifest)) is None:
        return None
    if signature is None or manifest.get("planner", 0) >= PLANNER:
        return dataset
    if recheck is None or (manifest := recheck(folder, manifest, dataset)) is None:
        return None
    with contextlib.suppress(OSError):  # a read-only cache is planned again at each load
        store.write_manifest(folder, manifest)
    return store.open_set(folder, manifest)


def _locked(folder: Path) -> contextlib.AbstractContextManager[bool]:
    return locked(folder / "lock", f"Waiting for another process that is preparing {folder}.")


def opened_or_built(
    roots: list[Path],
    name: str,
    opened: Callable[[Path], T | None],
    build: Callable[[Path], object],
    rechecked: Callable[[Path], T | None] | None = None,
) -> T:
    """What the folder of this name holds, in the first cache where it opens. Otherwise one process builds it."""
    folders = [root / cache.SETS / name for root in roots]
    for folder in folders:
        if content := opened(folder):
            return content
    for folder in folders:
        if rechecked and os.path.exists(folder / store.MANIFEST):
            with _locked(folder) if can_write(folder) else contextlib.nullcontext():
                if content := rechecked(folder):
                    return content
    folder = writable(roots, cache.SETS, name)
    with _locked(folder) as alone:
        if (content := opened(folder)) is None:
            if alone:
                store.remove_leftovers(folder)
            build(folder)
            if alone:
                store.remove_leftovers(folder)
            content = opened(folder)
    if content is None:
        raise DatasetError(f"{folder} was changed by another process while it was written. Try again.")
    return content


def cached(
    roots: list[Path], name: str, signature: str | None, build: Build, recheck: Recheck | None = None
) -> Dataset:
    opened = functools.partial(_open, signature=signature)
    rechecked = functools.partial(opened, recheck=recheck) if recheck else None
    return _with_notes(opened_or_built(roots, name, opened, build, rechecked))


def _known_classes(official: str | None, classes: tuple[str, ...]) -> tuple[str, ...]:
    known = CATALOG[official].classes if official else None
    return known if known and len(known) == len(classes) else classes


def decode_into(
    folder: Path, listing: Listing, options: LoadOptions, name: str, signature: str | None, *, verified: bool = False
) -> store.Manifest:
    """A named set has no `signature`. Unless its files are `verified`, it must prove to be that set."""
    from .formats.readers import decode  # which a warm load does not wait for

    with contextlib.ExitStack() as stack:
        writer = store.Writer(folder, stack)
        read = decode(listing, options, writer, stack)
        official = name if verified else copies.official_name(read.used, writer.fingerprint)
        official = None if options.has_columns else official
        if signature is None and official != name:
            raise DatasetError(f"{listing.where} is not the published {name}.")
        classes = _known_classes(official, read.classes)
        about = {"name": name, "source": name, "signature": signature, "official": official, "classes": classes}
        mirror = CATALOG[official].mirror if official else True  # which counts only for a published set
        if options.has_columns:
            about["task"] = options.task
        return writer.commit(
            **about, notes=read.notes, layout=read.layout, rule=read.rule.for_cache(), mirror=mirror, planner=PLANNER
        )


def plan_again(
    listing: Listing, options: LoadOptions, folder: Path, manifest: store.Manifest, stored: Dataset
) -> store.Manifest | None:
    """Compares a stored set with what its source gives today, without decoding its pictures. It may refuse."""
    from .formats.readers import decode

    with contextlib.ExitStack() as stack, contextlib.suppress(ChangedError):
        writer = store.Writer(folder if can_write(folder) else Path(tempfile.gettempdir()), stack, dry=True)
        read = decode(listing, options, writer, stack, stored)
        if writer.agrees_with(manifest) and _known_classes(stored.official, read.classes) == stored.classes:
            return manifest | {"notes": read.notes, "layout": read.layout, "planner": PLANNER}
    note(f"{listing.where} is now read in another way than when it was cached, so it is decoded anew.")
    return None
