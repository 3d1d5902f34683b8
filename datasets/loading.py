"""`load`: from a name or a path to a `Dataset`, through the cache."""

import contextlib
import difflib
import functools
import os
import re
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Unpack

import numpy as np

from extra.data.dataset import Dataset, Files
from extra.data.images import DEFAULT_RULE, Rule, Shape
from extra.errors import DatasetError, UsageError
from extra.system import hub
from extra.system.cache import cache_roots, writable
from extra.system.files import StrPath
from extra.system.options import option
from extra.system.progress import note

from . import cache, copies, downloads, store
from .caching import DECODER, Build, cached, decode_into, plan_again
from .catalog import CATALOG
from .formats.sink import DEFAULT_SIZE
from .members import Listing, is_loop, link_loop, list_path, reading
from .options import LoadKeywords, LoadOptions

if TYPE_CHECKING:
    from .layout.source import Plan

Read = Callable[[LoadOptions], Dataset | None]  # loads a source again, unless it has changed


_PLAIN = LoadOptions.of()


def _named_folder(name: str, options: LoadOptions) -> str:
    """With no decoder's version in it: a named set's files are known, and it must open when they are gone."""
    return store.folder_name(name, [name, options.key()])


def _named_builder(name: str, options: LoadOptions, roots: list[Path], download: bool) -> Build:
    entry = CATALOG[name]

    def from_copies(folder: Path) -> Iterator[store.Manifest]:
        adopted = (store.read_manifest(root / cache.SETS / _named_folder(name, _PLAIN)) for root in roots)
        own = [Path(found["copy"]) for found in adopted if found and os.path.exists(found.get("copy", ""))]
        for path in (*own, *copies.candidates(entry)):
            try:
                yield decode_into(folder, list_path(path)[0], options, name, None)
            except DatasetError as error:
                note(f"Not using {path}: {str(error).partition('. ')[0]}")
            else:
                return

    def build(folder: Path) -> store.Manifest:
        paths = [downloads.downloaded(name, file, roots) for file in entry.files]
        if not all(paths) and (manifest := next(from_copies(folder), None)):
            return manifest
        if not all(paths) and not download:
            raise downloads.not_allowed(name, roots)
        found = [path or downloads.download(name, file, roots) for path, file in zip(paths, entry.files, strict=True)]
        members = [m for path in ([entry.bundled] if entry.bundled else found) for m in list_path(path)[0].members]
        return decode_into(folder, Listing(name, members), options, name, None, verified=True)

    return build


def adopt(data: Dataset, coarse: bool) -> None:
    """Makes the name of a published set work with no download, from a copy of it that was loaded by its path."""
    assert data.official
    name, roots, x = data.official, cache_roots(None), next(iter(data.splits.values())).x
    assert isinstance(x, np.memmap) and x.filename
    about: store.Manifest = {"name": name, "source": name, "signature": None, "copy": data.name, "notes": []}
    source = Path(x.filename).parent
    cached(roots, _named_folder(name, replace(_PLAIN, coarse=coarse)), None, lambda to: store.copy(source, to, about))


def _subset_patterns(card: Path, config: str | None) -> list[str] | None:
    """What to download of a repository that has several subsets. None is all of it."""
    from .formats.subsets import configs_in
    from .layout.card import choose_config

    if not card.is_file() or not (configs := configs_in(list_path(card)[0].members[0])):
        return None
    chosen = choose_config(configs, config, f"The card of {card.parents[2].name.partition('--')[2].replace('--', '/')}")
    own = [pattern.replace("**/", "*") for patterns in chosen.patterns.values() for pattern in patterns]
    return (
        [*own, *(f"{pattern}/*" for pattern in own), card.name, "*metadata.*", "*class*.txt"] if chosen.others else None
    )


def _from_hub(address: str, config: str | None, download: bool) -> Path:
    match = re.fullmatch(r"hf://datasets/([^/@]+/[^/@]+)(?:@(refs/(?:convert|pr)/[^/]+|[^/]+))?(?:/(.*?))?/?", address)
    if not match:
        raise UsageError(f"{address} is no set on the hub. Write hf://datasets/OWNER/NAME, or add /FOLDER for a part.")
    repository, revision, inside = match.groups("")
    fetch = functools.partial(
        hub.dataset_folder, repository, revision=urllib.parse.unquote(revision) or None, download=download
    )
    if inside:
        return fetch([inside, f"{inside}/*"]) / inside
    return fetch(_subset_patterns(fetch(["README.md"]) / "README.md", config))


def _named(name: str, options: LoadOptions, roots: list[Path], download: bool) -> Dataset:
    return cached(roots, _named_folder(name, options), None, _named_builder(name, options, roots, download))


def _listed(path: Path, options: LoadOptions, roots: list[Path]) -> tuple[Listing, str]:
    """The files of a source, and a signature that changes when they or the label files do."""
    caches = [root / kind for root in roots for kind in (cache.SETS, cache.STATISTICS)]
    listing, signature = list_path(path, skip=caches)
    return listing, signature + "".join(
        list_path(Path(file))[1] for file in options.label_files if os.path.isfile(file)
    )


def _own(source: str, listing: Listing, signature: str, options: LoadOptions, roots: list[Path]) -> Dataset:
    folder = store.folder_name(Path(source).name, [source, DECODER, options.key()])
    recheck = functools.partial(plan_again, listing, options)
    return cached(roots, folder, signature, lambda to: decode_into(to, listing, options, source, signature), recheck)


def _unchanged(source: str, path: Path, signature: str, options: LoadOptions, roots: list[Path]) -> Dataset | None:
    listing, now = _listed(path, options, roots)
    return _own(source, listing, signature, options, roots) if now == signature else None


def _read_again(read: Read, options: LoadOptions, colour: bool, shape: Shape | None, rule: Rule) -> Dataset | None:
    """Pictures for a grey model lose their colour before they are resized, as they do in a prediction."""
    size, channels = (None, None) if shape is None else ((shape[1], shape[2]), 1 if colour and shape[0] == 1 else None)
    try:
        return read(replace(options, size=size, channels=channels, resize=None if rule == DEFAULT_RULE else rule))
    except (DatasetError, OSError):  # the files are gone, or can no longer be read
        return None


def _with_files(data: Dataset, options: LoadOptions, read: Read) -> Dataset:
    pixels = {name: split.x for name, split in data.splits.items()}
    _, channels, *sides = next(iter(pixels.values())).shape
    resized = bool(options.size or (data.paths and tuple(sides) == DEFAULT_SIZE))
    return replace(data, files=Files(pixels, resized, functools.partial(_read_again, read, options, channels == 3)))


def _is_named(name_or_path: StrPath) -> bool:
    """Whether it means a named set. Where it could also mean a folder, a note says which."""
    name, is_text = os.fspath(name_or_path), isinstance(name_or_path, str)
    if name in CATALOG and CATALOG[name].is_text:
        if os.path.exists(name):
            return False
        raise UsageError(f"{name} is a text, and has no images. Use tinyfeed train-gpt, or in Python fetch_{name}().")
    if name in CATALOG and os.path.exists(name):
        if is_text:
            note(f"{name} is taken as the named set, and not as the folder here. Give ./{name} for that folder.")
        else:
            note(f"The Path {name} is taken as the folder here. Give the string {name!r} for the named set.")
    return is_text and name in CATALOG


def locate(
    name_or_path: StrPath, roots: list[Path], download: bool, options: LoadOptions = _PLAIN, *, text: bool = False
) -> tuple[Path, str, Listing, str]:
    """A user's source of images or of `text`: its path, its name in the cache, its files and their signature."""
    address = name_or_path if isinstance(name_or_path, str) and name_or_path.startswith("hf://") else None
    path = _from_hub(address, options.config, download) if address else Path(os.path.expanduser(name_or_path))
    if is_loop(path):
        raise link_loop(path)
    with reading(path):
        exists = bool(os.fspath(name_or_path)) and path.exists()
    if not exists:
        names = [name for name, entry in CATALOG.items() if entry.is_text == text]
        close = difflib.get_close_matches(path.name.lower(), names, 1) if len(path.parts) == 1 else []
        advice = f"Did you mean {close[0]}?" if close else f"Check the path, or give one of {', '.join(names)}."
        raise DatasetError(
            f"{name_or_path} does not exist, and is not the name of a {'text' if text else 'set'}. {advice}"
        )
    listing, signature = _listed(path, options, roots)
    listing.where = address or listing.where
    return path, address or str(path.resolve()), listing, signature


def check_exists(name_or_path: StrPath) -> None:
    """Finds a mistyped name or path at once."""
    is_elsewhere = name_or_path in CATALOG or str(name_or_path).startswith("hf://")
    if not is_elsewhere and not os.path.exists(os.path.expanduser(name_or_path)):
        load(name_or_path)  # which says what is wrong


def has_pictures(name_or_path: StrPath) -> bool:
    """False for a named set of thumbnails."""
    return name_or_path not in CATALOG or name_or_path == "imagenette"


def plan_of(source: str, **keywords: Unpack[LoadKeywords]) -> "Plan":
    """How `load` would read a source of picture files with these keywords. The plan may have doubts."""
    from .formats.readers import plan

    if _is_named(source):
        raise UsageError(f"{source} is a named set, which takes no label file. Give the path of a folder of pictures.")
    chosen = LoadOptions.of(**keywords)
    roots = cache_roots(None)
    with contextlib.ExitStack() as stack:
        writer = store.Writer(writable(roots), stack, dry=True)
        return plan(locate(source, roots, True, chosen)[2], chosen, writer.spool, stack)


def load(
    name_or_path: StrPath,
    *,
    size: int | tuple[int, int] | None = None,
    skip_unreadable: bool = False,
    cache_dir: StrPath | None = None,
    download: bool = True,
    coarse: bool = False,
    resize: Rule | str | None = None,
    labels: StrPath | Sequence[StrPath] | None = None,
    label_column: str | int | Sequence[str | int] | None = None,
    class_level: int | None = None,
    config: str | None = None,
    task: str | None = None,
    group_column: str | int | Literal[False] | None = None,
    encoding: str | None = None,
) -> Dataset:
    """Reads a named set, your own file or folder, or "hf://datasets/OWNER/NAME". It is decoded only once.

        x, y = load("cifar10").train
        load("photos", size=64, labels="breeds.csv")
        load("photos", labels="points.csv", task="numbers", label_column=["x", "y"])

    A string that is a set's name means that set: write "./mnist" for a folder. `size` resizes the images, and `resize`
    is "crop", "pad", "squash" or a `Rule`. `labels` is a label file or a list of them, `label_column` a column's name
    or its number from 1, and `class_level` the level of folders that holds the classes. `task` is "classes", "tags" or
    "numbers". `config` is a subset of a repository, and `coarse` takes CIFAR-100's superclasses. `group_column` names
    the column of patients or the like, and False takes none. `encoding` is that of the tables. docs/data.md has more.
    """
    options = LoadOptions.of(**{key: value for key, value in locals().items() if key in LoadKeywords.__annotations__})
    roots = cache_roots(cache_dir)
    if _is_named(name_or_path):
        name = str(name_or_path)
        keys = "labels", "label_column", "class_level", "config", "task", "group_column", "encoding"
        options = replace(options, task=task if options.has_columns else None, group_column=group_column or None)
        if unused := [key for key in keys if getattr(options, key) is not None]:
            raise UsageError(
                f"{name} has its own labels and splits. Leave {option(unused[0])} out, or give the path of a copy."
            )
        again: Read = functools.partial(_named, name, roots=roots, download=False)
        return _with_files(_named(name, options, roots, download), options, again)
    path, source, listing, signature = locate(name_or_path, roots, download, options)
    again = functools.partial(_unchanged, source, path.absolute(), signature, roots=roots)
    return _with_files(_own(source, listing, signature, options, roots), options, again)
