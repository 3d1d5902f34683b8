"""`load`: from a name or a path to a `Dataset`, through the cache."""

import contextlib
import difflib
import functools
import operator
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from extra.data.dataset import Dataset, Files, look_like_glyphs
from extra.data.images import DEFAULT_RULE, Rule, Shape
from extra.errors import DatasetError, UsageError
from extra.system import hub
from extra.system.cache import cache_roots, writable
from extra.system.files import StrPath, locked, sha256_of
from extra.system.options import option
from extra.system.progress import note

from . import cache, copies, store
from .catalog import CATALOG, File
from .formats import decode
from .formats.pictures import DEFAULT_SIZE
from .formats.sink import Options
from .members import Listing, is_loop, link_loop, list_path, reading

DECODER = 3  # raise it when a reader would make something else of the same files, so that they are decoded anew
Build = Callable[[Path], store.Manifest]  # decodes a set into a folder of the store
Read = Callable[[Options], Dataset | None]  # loads a source again, unless it has changed


_PLAIN = Options(None, False, False)


def _named_folder(name: str, options: Options) -> str:
    """With no decoder's version in it: a named set's files are known, and it must open when they are gone."""
    return store.folder_name(name, [name, options.key()])


def _open(folder: Path, signature: str | None) -> Dataset | None:
    manifest = store.read_manifest(folder)
    if manifest is None or manifest["signature"] != signature or (dataset := store.open_set(folder, manifest)) is None:
        return None
    for text in manifest["notes"]:
        note(text)
    return dataset


def _cached(roots: list[Path], name: str, signature: str | None, build: Build) -> Dataset:
    for root in roots:
        if dataset := _open(root / cache.SETS / name, signature):
            return dataset
    folder = writable(roots, cache.SETS, name)
    with locked(folder / "lock", f"Waiting for another process that is preparing {folder}.") as alone:
        if (dataset := _open(folder, signature)) is None:
            if alone:
                store.remove_leftovers(folder)
            build(folder)
            if alone:
                store.remove_leftovers(folder)
            dataset = _open(folder, signature)
    if dataset is None:
        raise DatasetError(f"{folder} was changed by another process while it was written. Try again.")
    return dataset


def _decode_into(
    folder: Path, listing: Listing, options: Options, name: str, signature: str | None, *, verified: bool = False
) -> store.Manifest:
    """A named set has no `signature`. Unless its files are `verified`, it must prove to be that set."""
    with contextlib.ExitStack() as stack:
        writer = store.Writer(folder, stack)
        found = decode(listing, options, writer, stack)
        official = name if verified else copies.official_name(found.used, writer.fingerprint)
        if signature is None and official != name:
            raise DatasetError(f"{listing.where} is not the published {name}.")
        known = CATALOG[official].classes if official else None
        classes = known if known and len(known) == len(found.classes) else found.classes
        about = {"name": name, "signature": signature, "official": official, "classes": classes, "notes": found.notes}
        mirror = CATALOG[official].mirror if official else not look_like_glyphs(classes)
        return writer.commit(
            **about,
            rule=asdict(found.rule),
            layout=found.layout,
            mirror=mirror,
            source=name,
        )


def _download(name: str, file: File, roots: list[Path]) -> Path:
    from extra.system.download import NoMirrorError, download_file  # TLS takes a while to import, and is seldom needed

    mirrors = os.environ.get("TINYFEED_MIRRORS", "").split() or CATALOG[name].mirrors
    urls = [f"{base.rstrip('/')}/{file.name}" for base in mirrors]
    try:
        path = writable(roots, cache.DOWNLOADS, name) / file.name
        return download_file(urls, path, sha256=file.sha256, size=file.size)
    except NoMirrorError as error:
        raise DatasetError(
            error.cause,
            f"Try again with a network, give your own copy of {name} with --data PATH (in Python, "
            "source=PATH) or to tinyfeed fetch, or use --data sample, which needs no download.",
        ) from None


def _downloaded(name: str, file: File, roots: list[Path]) -> Path | None:
    paths = (root / cache.DOWNLOADS / name / file.name for root in roots)
    return next((path for path in paths if os.access(path, os.R_OK) and sha256_of(path) == file.sha256), None)


def _named_builder(name: str, options: Options, roots: list[Path], download: bool) -> Build:
    entry = CATALOG[name]

    def from_copies(folder: Path) -> Iterator[store.Manifest]:
        adopted = (store.read_manifest(root / cache.SETS / _named_folder(name, _PLAIN)) for root in roots)
        own = [Path(found["copy"]) for found in adopted if found and os.path.exists(found.get("copy", ""))]
        for path in (*own, *copies.candidates(entry)):
            try:
                yield _decode_into(folder, list_path(path)[0], options, name, None)
            except DatasetError as error:
                note(f"Not using {path}: {str(error).partition('. ')[0]}")
            else:
                return

    def build(folder: Path) -> store.Manifest:
        paths = [_downloaded(name, file, roots) for file in entry.files]
        if not all(paths) and (manifest := next(from_copies(folder), None)):
            return manifest
        if not all(paths) and not download:
            raise DatasetError(
                f"{name} is not in the cache {os.pathsep.join(map(str, roots))}, and download=False. "
                "Allow the download, or give your own copy as source=PATH."
            )
        found = [path or _download(name, file, roots) for path, file in zip(paths, entry.files, strict=True)]
        members = [m for path in ([entry.bundled] if entry.bundled else found) for m in list_path(path)[0].members]
        return _decode_into(folder, Listing(name, members), options, name, None, verified=True)

    return build


def adopt(data: Dataset, coarse: bool) -> None:
    """Makes the name of a published set work with no download, from a copy of it that was loaded by its path."""
    assert data.official
    name, roots, x = data.official, cache_roots(None), next(iter(data.splits.values())).x
    assert isinstance(x, np.memmap) and x.filename
    about: store.Manifest = {"name": name, "source": name, "signature": None, "copy": data.name, "notes": []}
    source = Path(x.filename).parent
    _cached(roots, _named_folder(name, replace(_PLAIN, coarse=coarse)), None, lambda to: store.copy(source, to, about))


def _from_hub(address: str, download: bool) -> Path:
    found = re.fullmatch(r"hf://datasets/([^/@]+/[^/@]+)(?:@([^/]+))?(?:/(.*?))?/?", address)
    if not found:
        raise UsageError(f"{address} is no set on the hub. Write hf://datasets/OWNER/NAME, or add /FOLDER for a part.")
    repository, revision, inside = found.groups("")
    patterns = [inside, f"{inside}/*"] if inside else None
    return hub.dataset_folder(repository, patterns, revision or None, download) / inside


def _label_file(labels: StrPath | None) -> str | None:
    """Its full path, if there is such a file. Otherwise it may be a file inside the source."""
    if labels is None:
        return None
    return os.path.realpath(path) if os.path.isfile(path := os.path.expanduser(labels)) else os.fspath(labels)


def _size(size: int | tuple[int, int] | None) -> tuple[int, int] | None:
    if size is None:
        return None
    with contextlib.suppress(TypeError, ValueError):
        height, width = map(operator.index, size if isinstance(size, tuple | list) else (size, size))
        if min(height, width) >= 1:
            return height, width
    raise UsageError(f"The size is {size!r}. Give a number of pixels, 1 or more, or (height, width).")


def _named(name: str, options: Options, roots: list[Path], download: bool) -> Dataset:
    return _cached(roots, _named_folder(name, options), None, _named_builder(name, options, roots, download))


def _listed(path: Path, labels: str | None, roots: list[Path]) -> tuple[Listing, str]:
    """The files of a source, and a signature that changes when they or the label file do."""
    caches = [root / kind for root in roots for kind in (cache.SETS, cache.STATISTICS)]
    listing, signature = list_path(path, skip=caches)
    return listing, signature + (list_path(Path(labels))[1] if labels and os.path.isfile(labels) else "")


def _own(source: str, listing: Listing, signature: str, options: Options, roots: list[Path]) -> Dataset:
    folder = store.folder_name(Path(source).name, [source, DECODER, options.key()])
    return _cached(roots, folder, signature, lambda into: _decode_into(into, listing, options, source, signature))


def _unchanged(source: str, path: Path, signature: str, options: Options, roots: list[Path]) -> Dataset | None:
    listing, now = _listed(path, options.labels, roots)
    return _own(source, listing, signature, options, roots) if now == signature else None


def _read_again(read: Read, options: Options, colour: bool, shape: Shape | None, rule: Rule) -> Dataset | None:
    """Pictures for a grey model lose their colour before they are resized, as they do in a prediction."""
    size, channels = (None, None) if shape is None else ((shape[1], shape[2]), 1 if colour and shape[0] == 1 else None)
    try:
        return read(replace(options, size=size, channels=channels, resize=None if rule == DEFAULT_RULE else rule))
    except (DatasetError, OSError):  # the files are gone, or can no longer be read
        return None


def _with_files(data: Dataset, options: Options, read: Read) -> Dataset:
    pixels = {name: split.x for name, split in data.splits.items()}
    _, channels, *sides = next(iter(pixels.values())).shape
    resized = bool(options.size or (data.paths and tuple(sides) == DEFAULT_SIZE))
    return replace(data, files=Files(pixels, resized, functools.partial(_read_again, read, options, channels == 3)))


def load(
    name_or_path: StrPath,
    *,
    size: int | tuple[int, int] | None = None,
    skip_unreadable: bool = False,
    cache_dir: StrPath | None = None,
    download: bool = True,
    coarse: bool = False,
    resize: Rule | None = None,
    labels: StrPath | None = None,
    label_column: str | int | None = None,
    class_level: int | None = None,
) -> Dataset:
    """Reads a named set, your own file or folder, or "hf://datasets/OWNER/NAME". It is decoded only once.

        x, y = load("cifar10").train
        load("photos", size=64, labels="breeds.csv")

    A string that is a set's name means that set: write "./mnist" for a folder. `size` resizes and crops the images, by
    the rule `resize`. `labels` is a label file, `label_column` a column's name or its number from 1, and `class_level`
    the level of folders that holds the classes. `coarse` takes CIFAR-100's superclasses. docs/data.md has the formats.
    """
    if class_level is not None and not isinstance(class_level, int):
        raise UsageError(f"{option('class_level')} is {class_level!r}. Give a whole number, such as 2 or -1.")
    given, rule = _label_file(labels), None if resize == DEFAULT_RULE else resize
    options = Options(_size(size), skip_unreadable, coarse, rule, given, label_column, class_level)
    roots = cache_roots(cache_dir)
    if isinstance(name_or_path, str) and name_or_path in CATALOG:
        name = name_or_path
        if unused := [key for key in ("labels", "label_column", "class_level") if getattr(options, key) is not None]:
            raise UsageError(f"{name} has its own labels. Leave {option(unused[0])} out, or give the path of a copy.")
        again: Read = functools.partial(_named, name, roots=roots, download=False)
        return _with_files(_named(name, options, roots, download), options, again)
    address = name_or_path if isinstance(name_or_path, str) and name_or_path.startswith("hf://") else None
    path = _from_hub(address, download) if address else Path(os.path.expanduser(name_or_path))
    if is_loop(path):
        raise link_loop(path)
    with reading(path):
        exists = bool(os.fspath(name_or_path)) and path.exists()
    if not exists:
        close = difflib.get_close_matches(path.name.lower(), CATALOG, 1) if len(path.parts) == 1 else []
        advice = f"Did you mean {close[0]}?" if close else f"Check the path, or give one of {', '.join(CATALOG)}."
        raise DatasetError(f"{name_or_path} does not exist, and is not the name of a set. {advice}")
    listing, signature = _listed(path, given, roots)
    source, listing.where = address or str(path.resolve()), address or listing.where
    again = functools.partial(_unchanged, source, path.absolute(), signature, roots=roots)
    return _with_files(_own(source, listing, signature, options, roots), options, again)
