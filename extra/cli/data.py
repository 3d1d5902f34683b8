"""The commands that fetch, show and look after sets. TINYFEED_CACHE names the cache."""

import argparse
import os
import shlex
from collections.abc import Callable
from pathlib import Path

from tqdm import tqdm

from extra.cli.flags import add_loading_flags, add_text_column, load_keywords, new_parser, text_keywords
from extra.data.dataset import SPLITS, Dataset
from extra.data.summary import SINGULAR, tallies
from extra.data.tokens import Tokens
from extra.errors import DatasetError
from extra.system.cache import cache_roots
from extra.system.command import Parser, as_command, say
from extra.system.files import replacing
from tinyfeed.datasets import cache, fetch_tokens, store, upkeep
from tinyfeed.datasets.catalog import CATALOG
from tinyfeed.datasets.loading import adopt, load, plan_of
from tinyfeed.datasets.members import NoImagesError
from tinyfeed.datasets.sheet import contact_sheet
from tinyfeed.datasets.tables.manifest import write_manifest
from tinyfeed.datasets.tables.writing import table_path


def _loading_parser(command: Callable[[], None], several: bool = False) -> Parser:
    parser = new_parser(command)
    parser.add_argument("sources" if several else "source", metavar="NAME|PATH", nargs="+" if several else None)
    add_loading_flags(parser)
    parser.add_argument("--coarse", action="store_true", help="CIFAR-100's 20 superclasses")
    return parser


def _upkeep_parser(command: Callable[[], None]) -> Parser:
    parser = new_parser(command)
    parser.add_argument("sources", metavar="NAME|PATH", nargs="*")
    return parser


def _load(flags: argparse.Namespace, source: str) -> Dataset:
    return load(source, **load_keywords(flags))


def _named_text(source: str) -> Tokens | None:
    is_named = source in CATALOG and CATALOG[source].is_text and not os.path.exists(source)
    return fetch_tokens(source) if is_named else None


def _bytes(count: int) -> str:
    return tqdm.format_sizeof(count, "B")


@as_command()
def list_sets() -> None:
    """List the named sets, and what is in the cache."""
    new_parser(list_sets).parse_args()
    folders = cache_roots(None)
    found = list(upkeep.items(folders))
    ready = {item.source for item in found if (item.folder / store.MANIFEST).exists()}
    for name, entry in CATALOG.items():
        state = (
            "cached"
            if name in ready
            else "bundled"
            if entry.bundled
            else _bytes(sum(file.size for file in entry.files))
        )
        say(f"{name:15}{state:9}{entry.about}")
    for source in sorted(ready - CATALOG.keys()):
        say(f"{'yours':15}{'cached':9}{source}")
    say(f"The cache {os.pathsep.join(map(str, folders))} holds {_bytes(sum(item.size for item in found))}.")


@as_command()
def fetch() -> None:
    """Download and decode sets."""
    flags = _loading_parser(fetch, several=True).parse_args()
    for source in flags.sources:
        if tokens := _named_text(source):
            say(f"{source} is ready: {len(tokens.train):,} train, {len(tokens.val):,} val tokens")
            continue
        data = _load(flags, source)
        sizes = ", ".join(f"{len(split.y):,} {name}" for name, split in data.splits.items())
        say(f"{data.name} is ready: {sizes} images")
        is_as_published = not any(value for name, value in load_keywords(flags).items() if name != "coarse")
        if data.official not in (None, data.name) and is_as_published:
            adopt(data, flags.coarse)
            say(f"It is the published {data.official}, so that name now works with no download.")


def _load_with_manifest(flags: argparse.Namespace) -> Dataset:
    """The manifest is written even if the set is then refused."""
    target = table_path(flags.manifest, "--manifest", "the manifest")
    plan = plan_of(flags.source, **load_keywords(flags))
    data = _load(flags, flags.source) if flags.skip_unreadable and not plan.doubts else None
    for line in write_manifest(plan, target, data.paths if data else None):
        say(line)
    if plan.doubts:
        raise plan.doubts[0]
    del plan  # which may be large
    return data or _load(flags, flags.source)


def _images_or_text(flags: argparse.Namespace) -> Dataset | Tokens:
    if flags.text_column:
        return fetch_tokens(flags.source, **text_keywords(flags))
    try:
        return _named_text(flags.source) or _load(flags, flags.source)
    except NoImagesError as error:
        try:
            return fetch_tokens(flags.source, **text_keywords(flags))
        except DatasetError as second:
            raise DatasetError(*error.args, f"As a text: {second}") from None


def _say_reading(data: Dataset | Tokens) -> None:
    for name, sources in data.layout.items():
        for source in sources.split("\n") if name == "columns" else [sources]:
            say(f"{name:9}{source}")
    for text in data.notes:
        say(f"note     {text.partition(': ')[2]}")


@as_command()
def info() -> None:
    """Print how a set or a text is read: its layout and columns, and its splits, classes and statistics."""
    parser = _loading_parser(info)
    about = "write each picture's split and label, for --labels"
    parser.add_argument("--manifest", type=Path, metavar="FILE.csv", help=about)
    add_text_column(parser)
    flags = parser.parse_args()
    data = _load_with_manifest(flags) if flags.manifest else _images_or_text(flags)
    if isinstance(data, Tokens):
        say(data)
        _say_reading(data)
        return
    say(data.name)
    say("content ", f"official {data.official}" if data.official else "not official: it matches no named set")
    _say_reading(data)
    for name, (x, _) in data.splits.items():
        say(f"{name:9}{len(x)} images of {x.dtype}, shape {x.shape[1:]}")
    for name, values in (("mean", data.mean), ("std", data.std)):
        say(f"{name:9}{', '.join(f'{value:.4f}' for value in values)}")
    counts = [tallies(split.y, len(data.classes)) for split in data.splits.values()]
    width = max(8, *(len(cell) + 2 for column in counts for cell in column))
    say()
    say(f"label{''.join(f'{name:>{width}}' for name in data.splits)}  {SINGULAR[data.task]}")
    for label, name in enumerate(data.classes):
        say(f"{label:5}{''.join(f'{count[label]:>{width}}' for count in counts)}  {name}")


@as_command()
def show() -> None:
    """Draw some images of each class as a PNG."""
    parser = _loading_parser(show)
    parser.add_argument("--out", "-o", type=Path, metavar="FILE", help="(default: NAME.png)")
    parser.add_argument("--split", choices=SPLITS)
    flags = parser.parse_args()
    data = _load(flags, flags.source)
    if (split := data.splits.get(flags.split or next(iter(data.splits)))) is None:
        raise DatasetError(f"{data.name} has no {flags.split} split. Give {' or '.join(data.splits)}.")
    out = (flags.out or Path(f"{Path(data.name).name}.png")).expanduser()
    if flags.out is None and out.exists():
        raise DatasetError(f"{out} exists. Name it, or another file, with --out.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out) as file:
        contact_sheet(split, data.classes).save(file, "PNG")
    say(f"Wrote {out}")


@as_command()
def verify() -> None:
    """Check every byte of the cache, or of some sets."""
    flags = _upkeep_parser(verify).parse_args()
    found = [(item, upkeep.damaged_files(item)) for item in upkeep.items(cache_roots(None), flags.sources)]
    checked = [(item, damaged) for item, damaged in found if damaged is not None]
    if flags.sources and not checked:
        raise DatasetError(f"{', '.join(flags.sources)} is not in the cache. Run tinyfeed fetch first.")
    for item, damaged in checked:
        say(f"{'DAMAGED' if damaged else 'ok':9}{item.source} ({item.kind})")
    if broken := [(item, path) for item, damaged in checked for path in damaged]:
        names = shlex.join(dict.fromkeys(item.source for item, _ in broken))
        keep = " --keep-downloads" * all(item.kind != cache.DOWNLOADS for item, _ in broken)
        raise DatasetError(
            f"These files are damaged: {', '.join(str(path) for _, path in broken)}.",
            f"Run tinyfeed clean{keep} {names}, and the next load makes them anew.",
        )
    say("The cache is whole." if checked else "The cache is empty.")


@as_command()
def clean() -> None:
    """Delete what tinyfeed has cached, of all sets or of some."""
    parser = _upkeep_parser(clean)
    parser.add_argument("--keep-downloads", action="store_true", help="delete only what can be made again from them")
    flags = parser.parse_args()
    freed = 0
    for item in list(upkeep.items(cache_roots(None), flags.sources)):
        if not os.access(item.folder, os.W_OK):
            say(f"Left {item.folder}, which is read-only.")
        elif not (flags.keep_downloads and item.kind == cache.DOWNLOADS):
            freed += item.size
            upkeep.remove(item)
    say(f"Deleted {_bytes(freed)}.")
