"""`fetch_tokens` and `fetch_shakespeare`: from a name or a path to `Tokens`, through the cache."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from extra.data import tokenizer as tokenizers
from extra.data.streams import Shards, Span, chunks, joined
from extra.data.tokenizer import Characters, Tokenizer
from extra.data.tokens import MOST_HELD_OUT, Tokens
from extra.errors import DatasetError
from extra.system.cache import cache_roots, writing
from extra.system.files import StrPath
from extra.system.options import option
from extra.system.progress import note, progress

from . import downloads, store
from .caching import opened_or_built
from .catalog import CATALOG
from .layout.naming import examples
from .layout.text_splits import split_files
from .loading import locate
from .members import Listing, Member, list_path

READER = 1  # raise it when the same files would give other tokens, so that each stored text is tokenised anew
SHAKESPEARE = "shakespeare"


def _by_split(members: Sequence[Member], listing: Listing) -> tuple[dict[str, list[Member]], list[str]]:
    """The files of "train", and of "val" if it has any, with notes on the others and on the hold-out."""
    names = split_files([member.parts for member in members])
    splits = {name: [m for m, own in zip(members, names, strict=True) if own == name] for name in ("train", "val")}
    used = {member for files in splits.values() for member in files}
    left = [member.path for member in listing.members if member not in used and member.name != "meta.pkl"]
    notes = [f"left out {examples(left)}"] if left else []
    if not splits["val"]:
        notes.append(f"there is no validation file, so the last tenth is held out, up to {MOST_HELD_OUT:,} tokens")
    return {name: files for name, files in splits.items() if files}, notes


def _tokens(name: str, spans: dict[str, list[Span]], tokenizer: Tokenizer, manifest: store.Manifest) -> Tokens:
    if "val" not in spans:
        whole = Shards(spans["train"])
        cut = max(len(whole) * 9 // 10, len(whole) - MOST_HELD_OUT)
        nothing = [whole.spans[0].part(0, 0)]
        spans = {
            "whole": whole.spans,
            "train": whole.between(0, cut) or nothing,
            "val": whole.between(cut, len(whole)) or nothing,
        }
    streams: dict[str, Any] = {part: joined(own) for part, own in spans.items()}
    for stream in filter(len, streams.values()):
        stream.tokenizer = tokenizer
    notes = tuple(f"{name}: {text}." for text in manifest["notes"])
    return Tokens(name=name, tokenizer=tokenizer, fingerprint=manifest["fingerprint"], notes=notes, **streams)


def _stored(
    source: str, key: object, signature: str | None, roots: list[Path], tokens: Callable[..., Tokens | None], build: Any
) -> Tokens:
    """`build` writes the manifest of a folder in the cache, and `tokens` opens a folder with its manifest."""

    def opened(folder: Path) -> Tokens | None:
        manifest = store.read_manifest(folder)
        return tokens(folder, manifest) if manifest and manifest["signature"] == signature else None

    return opened_or_built(roots, store.folder_name(Path(source).name, [source, "tokens", READER, key]), opened, build)


def _documents(members: Sequence[Member], column: str | None, doing: str) -> Iterator[Iterable[str]]:
    """With a progress bar, which takes a character for a byte."""
    from .formats.documents import documents

    def counted(blocks: Iterable[str], end: float) -> Iterator[str]:
        for block in blocks:
            yield block
            bar.update(min(len(block), end - bar.n))

    with progress(doing, sum(member.size for member in members), "B", delay=1, leave=False) as bar:
        for member in members:
            end = bar.n + member.size
            yield from (counted(blocks, end) for blocks in documents(member, column))
            bar.update(end - bar.n)


def _tokenise(folder: Path, listing: Listing, given: Tokenizer | None, column: str | None, **about: Any) -> None:
    from .formats import documents

    splits, notes = _by_split(documents.choose(listing.members, listing.where), listing)
    members = [member for files in splits.values() for member in files]
    notes += ["no file has columns, so the one that is named is not used"] * bool(
        column and not any(map(documents.is_table, members))
    )
    tokenizer = given or Characters.of(_documents(members, column, "finding the characters"))
    with contextlib.ExitStack() as stack:
        writer, dtype = store.Writer(folder, stack), np.min_scalar_type(max(0, tokenizer.size - 1))
        for split, files in splits.items():
            count = 0
            for ids in tokenizer.encode_all(_documents(files, column, f"tokenising {split}")):
                writer.append_tokens(split, ids.astype(dtype))
                count += len(ids)
            if not count:
                raise DatasetError(f"There is no text in {examples(map(str, files))}. Give files that hold some.")
        writer.commit(**about, notes=notes, tokenizer=None if given else tokenizer.to_json())


def _from_text(
    source: str,
    listed: Callable[[], Listing],
    signature: str | None,
    given: Tokenizer | None,
    column: str | None,
    roots: list[Path],
) -> Tokens:
    def tokens(folder: Path, manifest: store.Manifest) -> Tokens | None:
        if not (spans := store.token_spans(folder, manifest)):
            return None
        return _tokens(source, spans, given or tokenizers.from_json(manifest["tokenizer"]), manifest)

    def build(folder: Path) -> None:
        _tokenise(folder, listed(), given, column, source=source, signature=signature)

    return _stored(source, [given and given.digest(), column], signature, roots, tokens, build)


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
    source: str, members: list[Member], listing: Listing, signature: str, tokenizer: Any, roots: list[Path]
) -> Tokens:
    """The cache holds only the fact that the files were checked, and their hash."""
    from .formats.token_files import open_files

    splits, notes = _by_split(members, listing)
    given = tokenizers.named(tokenizer)
    opened = open_files([m for files in splits.values() for m in files], given, bool(tokenizer and not given))
    spans = {split: [opened.spans[member] for member in files] for split, files in splits.items()}

    def tokens(_: Path, manifest: store.Manifest) -> Tokens:
        return _tokens(source, spans, opened.tokenizer, manifest | {"notes": opened.notes + notes})

    def build(folder: Path) -> None:
        about = {"source": source, "signature": signature, "fingerprint": _checked(spans, opened.tokenizer.size)}
        with writing(folder):
            store.write_manifest(folder, {"version": store.VERSION, "splits": {}, **about})

    return _stored(source, ["files", opened.tokenizer.size], signature, roots, tokens, build)


def _fetch(path: StrPath, tokenizer: Any, column: str | None, roots: list[Path], download: bool) -> Tokens:
    from .formats import token_files

    if isinstance(path, str) and path in CATALOG and CATALOG[path].is_text:
        if os.path.exists(path):
            note(f"{path} is taken as the named set, and not as what lies here. Give ./{path} for that.")
        given = tokenizers.named(tokenizer)
        return _from_text(
            path, lambda: list_path(downloads.text_of(path, roots, download))[0], None, given, None, roots
        )
    _, source, listing, signature = locate(path, roots, download, text=True)
    if files := [member for member in listing.members if token_files.claims(member)]:
        return _from_token_files(source, files, listing, signature, tokenizer, roots)
    return _from_text(source, lambda: listing, signature, tokenizers.named(tokenizer), column, roots)


def _with_notes(tokens: Tokens) -> Tokens:
    """A named set's split is the usual one, and needs none."""
    tokens = replace(tokens, notes=()) if tokens.name in CATALOG else tokens
    for text in tokens.notes:
        note(text)
    return tokens


def fetch_tokens(
    path: StrPath,
    *,
    tokenizer: StrPath | Tokenizer | None = None,
    cache_dir: StrPath | None = None,
    text_column: str | None = None,
    download: bool = True,
) -> Tokens:
    """Reads a text file, a folder of them, JSON lines, Parquet, nanoGPT's .bin files or llm.c's shards as `Tokens`.

        tokens = fetch_tokens("stories.jsonl", tokenizer="bytes")
        print(tokens.vocab_size, tokens.decode(tokens.val[:100]))

    Text is tokenised once into the cache, and token files are read where they lie. `tokenizer` is "characters", which
    is the default for text, "bytes", a tokenizer.json, or a model's name on the hub. `text_column` names a table's
    column of text. With no validation file, the last tenth is held out, up to about a million tokens. docs/text.md
    has more.
    """
    return _with_notes(_fetch(path, tokenizer, text_column, cache_roots(cache_dir), download))


def fetch_shakespeare(
    *, source: StrPath | None = None, cache_dir: StrPath | None = None, download: bool = True
) -> Tokens:
    """Returns tiny Shakespeare as `Tokens` of its 65 characters, with the last tenth as `val`.

        tokens = fetch_shakespeare()

    `source` is a copy that you already have, in any form that `fetch_tokens` reads.
    """
    return fetch_tokens(SHAKESPEARE if source is None else Path(source), cache_dir=cache_dir, download=download)
