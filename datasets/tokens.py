"""`fetch_tokens` and `fetch_shakespeare`: from a name or a path to `Tokens`, through the cache."""

import contextlib
import functools
import hashlib
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from extra.data import tokenizer as tokenizers
from extra.data.streams import Shards, Span, chunks, joined, with_marks
from extra.data.tokenizer import Subwords, Tokenizer
from extra.data.tokens import MOST_HELD_OUT, Tokens
from extra.errors import DatasetError
from extra.system.cache import cache_roots, writing
from extra.system.files import StrPath, can_write
from extra.system.options import option
from extra.system.progress import note, progress

from . import cache, downloads, store
from .caching import opened_or_built
from .catalog import CATALOG
from .loading import locate
from .members import Listing, list_path
from .options import LoadOptions, TextOptions, checked_encoding

READER = 2  # raise it when the same files would give other tokens, so that each stored text is tokenised anew
_FIRST_READER = 1  # which token files and the named texts keep
_HELD_OUT = f"there is no validation file, so the last tenth is held out, up to {MOST_HELD_OUT:,} tokens"
SHAKESPEARE = "shakespeare"


class _Run(Protocol):
    """A run on text, which lies above this package."""

    @property
    def path(self) -> Path: ...


def _tokens(name: str, spans: dict[str, list[Span]], tokenizer: Tokenizer, manifest: store.Manifest) -> Tokens:
    notes = list(manifest["notes"])
    marks = {split: np.array(own) for split, own in manifest.get("marks", {}).items()}
    if "val" not in spans:
        whole = Shards(spans["train"])
        cut = max(len(whole) * 9 // 10, len(whole) - MOST_HELD_OUT)
        nothing = [whole.spans[0].part(0, 0)]
        spans = {
            "whole": whole.spans,
            "train": whole.between(0, cut) or nothing,
            "val": whole.between(cut, len(whole)) or nothing,
        }
        notes.append(_HELD_OUT)
        if marks:
            marks |= {"whole": marks["train"], "val": marks["train"] - [cut, 0]}
    streams: dict[str, Any] = {part: joined(own) for part, own in spans.items()}
    for part, stream in streams.items():
        if len(stream):
            with_marks(stream, marks.get(part)).tokenizer = tokenizer  # type: ignore[union-attr]
    return Tokens(
        name=name,
        tokenizer=tokenizer,
        fingerprint=manifest["fingerprint"],
        notes=tuple(f"{name}: {text}." for text in notes),
        layout=manifest.get("layout", {}),
        **streams,
    )


def _folder_name(source: str, reader: int, key: object) -> str:
    return store.folder_name(Path(source).name, [source, "tokens", reader, key])


@dataclass(frozen=True)
class _Text:
    """A source of text and its tokens in the cache. A named one has no `signature`."""

    source: str
    listed: Callable[[], Listing]
    signature: str | None
    given: Tokenizer | None
    options: TextOptions
    roots: list[Path]

    def _manifest(self, folder: Path) -> store.Manifest | None:
        manifest = store.read_manifest(folder)
        is_whole = manifest and manifest["signature"] == self.signature and store.token_spans(folder, manifest)
        return manifest if is_whole else None

    def _open(self, folder: Path, manifest: store.Manifest | None = None) -> Tokens | None:
        if (manifest := manifest or self._manifest(folder)) is None:
            return None
        tokenizer = self.given or tokenizers.from_json(manifest["tokenizer"])
        return _tokens(self.source, store.token_spans(folder, manifest), tokenizer, manifest)

    def _build(self, folder: Path, parted: bool = True, dry: bool = False) -> store.Manifest:
        from .tokenising import tokenise  # which a warm call does not wait for

        with contextlib.ExitStack() as stack:
            writer = store.Writer(folder, stack, dry)
            about = tokenise(self.listed(), self.options, self.given, writer, stack, parted)
            about |= {"source": self.source, "signature": self.signature}
            return about | {"fingerprint": writer.fingerprint} if dry else writer.commit(**about)

    def _as_first_read(self) -> tuple["_Text", str]:
        """With the tokenizer that the first reader had, and the name of that reader's folder."""
        given = self.given.with_usual_end() if isinstance(self.given, Subwords) else self.given
        key = [given and given.digest(), self.options.column, *filter(None, self.options[1:])]
        return replace(self, given=given), _folder_name(self.source, _FIRST_READER, key)

    def earlier(self) -> Tokens:
        first, name = self._as_first_read()
        return opened_or_built(self.roots, name, first._open, functools.partial(first._build, parted=False))

    def _kept(self, name: str) -> Tokens | None:
        """What the first reader stored, if today's makes the same tokens. That is checked once, and then recorded."""
        first_name = self._as_first_read()[1]
        for folder in (root / cache.SETS / first_name for root in self.roots):
            manifest = self._manifest(folder)
            is_open = manifest and "same_as" not in manifest and self.signature is not None
            if manifest and is_open and (can_write(folder) or not any(map(can_write, self.roots))):
                now = self._build(folder if can_write(folder) else Path(tempfile.gettempdir()), dry=True)
                manifest |= (
                    now | {"same_as": name} if now["fingerprint"] == manifest["fingerprint"] else {"same_as": None}
                )
                with contextlib.suppress(OSError):
                    store.write_manifest(folder, manifest)
            if manifest and (self.signature is None or manifest.get("same_as") == name):
                return self._open(folder, manifest)
        return None

    def tokens(self) -> Tokens:
        name = _folder_name(self.source, READER, [self.given and self.given.digest(), *self.options])
        tokens = self._kept(name) or opened_or_built(self.roots, name, self._open, self._build)
        return replace(tokens, earlier=self.earlier)


def _checked(spans: dict[str, list[Span]], size: int) -> str:
    """Reads every token, and returns a hash of them all."""
    each = [(split, span) for split, own in spans.items() for span in own]
    digests = {split: hashlib.sha256() for split in spans}
    total = sum(span.length * span.dtype.itemsize for _, span in each)
    with progress("checking the tokens", total, "B", delay=1, leave=False) as bar:
        for split, span in each:
            for ids in chunks(Shards([span])):
                if ids.max() >= size:
                    raise DatasetError(
                        f"{span.path} holds the token {ids.max()}, which is beyond the vocabulary of {size:,}. "
                        f"Name the tokenizer that made it with {option('tokenizer')}, or write the file again."
                    )
                digests[split].update(ids.data)
                bar.update(ids.nbytes)
    return hashlib.sha256(b"".join(digest.digest() for digest in digests.values())).hexdigest()


def _from_token_files(
    source: str, listing: Listing, signature: str, tokenizer: Any, config: str | None, roots: list[Path], download: bool
) -> Tokens:
    """The cache holds only the fact that the files were checked, and their hash."""
    from .formats import subsets, token_files
    from .layout.texts import split_files
    from .tokenising import left_out

    notes: list[str] = []
    listing = subsets.narrowed(listing, config, notes) or listing
    if not (members := [member for member in listing.members if token_files.claims(member)]):
        raise DatasetError(f"{listing.where} has token files, but none in its subset. Give the path of their folder.")
    plan = split_files(members, listing.where)
    given = tokenizers.named(tokenizer, download)
    used = [member for files in plan.splits.values() for member in files]
    opened = token_files.open_files(used, given, bool(tokenizer and not given), download)
    spans = {split: [opened.spans[member] for member in files] for split, files in plan.splits.items()}
    notes = opened.notes + notes + left_out(listing, plan)

    def tokens(folder: Path) -> Tokens | None:
        manifest = store.read_manifest(folder)
        if manifest is None or manifest["signature"] != signature:
            return None
        return _tokens(source, spans, opened.tokenizer, manifest | {"notes": notes})

    def build(folder: Path) -> None:
        about = {"source": source, "signature": signature, "fingerprint": _checked(spans, opened.tokenizer.size)}
        with writing(folder):
            store.write_manifest(folder, {"version": store.VERSION, "splits": {}, **about})

    key = ["files", opened.tokenizer.size, *([config] if config else [])]
    return opened_or_built(roots, _folder_name(source, _FIRST_READER, key), tokens, build)


def _fetch(path: StrPath, tokenizer: Any, options: TextOptions, roots: list[Path], download: bool) -> Tokens:
    from .formats import token_files

    if isinstance(path, str) and path in CATALOG and CATALOG[path].is_text:
        if os.path.exists(path):
            note(f"{path} is taken as the named set, and not as what lies here. Give ./{path} for that.")

        def listed() -> Listing:
            return list_path(downloads.text_of(path, roots, download))[0]

        return _Text(path, listed, None, tokenizers.named(tokenizer, download), TextOptions(), roots).tokens()
    _, source, listing, signature = locate(path, roots, download, LoadOptions.of(config=options.config), text=True)
    if any(map(token_files.claims, listing.members)):
        return _from_token_files(source, listing, signature, tokenizer, options.config, roots, download)
    return _Text(source, lambda: listing, signature, tokenizers.named(tokenizer, download), options, roots).tokens()


def _with_notes(tokens: Tokens) -> Tokens:
    """A named set's split is the usual one, and needs none."""
    tokens = replace(tokens, notes=()) if tokens.name in CATALOG else tokens
    for text in tokens.notes:
        note(text)
    return tokens


def fetch_tokens(
    path: StrPath,
    *,
    tokenizer: StrPath | Tokenizer | _Run | None = None,
    cache_dir: StrPath | None = None,
    text_column: str | None = None,
    download: bool = True,
    config: str | None = None,
    encoding: str | None = None,
) -> Tokens:
    """Reads a text file, a folder of them, JSON, CSV, Parquet, nanoGPT's .bin files or llm.c's shards as `Tokens`.

        tokens = fetch_tokens("stories.jsonl", tokenizer="bytes")
        print(tokens.vocab_size, tokens.decode(tokens.val[:100]))

    Text is tokenised once into the cache, and token files are read where they lie. `tokenizer` is "characters", which
    is the default for text, "bytes", a tokenizer.json, a model's name on the hub, or a run. `text_column` names a
    table's column of text, `config` a subset of a repository, and `encoding` that of the files. With no validation
    file, the last tenth is held out, up to about a million tokens. docs/text.md has more.
    """
    options = TextOptions(text_column, None if config is None else str(config), checked_encoding(encoding))
    return _with_notes(_fetch(path, tokenizer, options, cache_roots(cache_dir), download))


def fetch_shakespeare(
    *, source: StrPath | None = None, cache_dir: StrPath | None = None, download: bool = True
) -> Tokens:
    """Returns tiny Shakespeare as `Tokens` of its 65 characters, with the last tenth as `val`.

        tokens = fetch_shakespeare()

    `source` is a copy that you already have, in any form that `fetch_tokens` reads.
    """
    return fetch_tokens(SHAKESPEARE if source is None else Path(source), cache_dir=cache_dir, download=download)
