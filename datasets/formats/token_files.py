"""Files of tokens: nanoGPT's train.bin and val.bin with their meta.pkl, and the shards of llm.c."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from extra.data import tokenizer as tokenizers
from extra.data.streams import Span, stamp_of
from extra.data.subword_library import FILE
from extra.data.tokenizer import Characters, Tokenizer
from extra.errors import DatasetError, UsageError
from extra.system.options import option

from ..archives import is_zip
from ..members import Member, damaged, list_path
from ..naming import split_named
from .pickles import unpickle

META, HEADER = "meta.pkl", 1024  # bytes
_SAMPLE = 1 << 20  # bytes from which a width is told
_LARGEST_VOCABULARY = 1 << 19


class _Layout(NamedTuple):
    version: int
    width: int
    vocabulary: int


_LAYOUTS = {20240520: _Layout(1, 2, tokenizers.GPT2_SIZE), 20240801: _Layout(7, 4, 128256)}  # GPT-2's; Llama 3's


class Opened(NamedTuple):
    spans: dict[Member, Span]
    tokenizer: Tokenizer
    notes: list[str]


def _header(member: Member) -> list[int]:
    return list(np.frombuffer(member.head.ljust(512, b"\0"), "<i4").tolist())


def claims(member: Member) -> bool:
    is_bin = member.name.lower().removesuffix(".gz").endswith(".bin")
    is_named = is_bin and bool(member.is_source or split_named(member.name))
    is_named = is_named and not is_zip(member)  # as training_args.bin is
    return is_named or int.from_bytes(member.head[:4], "little") in _LAYOUTS


def _is_shard(member: Member) -> bool:
    """One with a damaged header is known by its name, or by the zeros after its first three numbers."""
    header, named = _header(member), re.search(r"_(train|val)_\d+\.bin$", member.name)
    return header[0] in _LAYOUTS or bool(named) or (member.size >= HEADER and header[2] > 0 and not any(header[3:]))


def _shard(member: Member) -> Span:
    magic, version, count, *_ = _header(member)
    if member.size < HEADER:
        raise damaged(member, f"it is cut short, at {member.size:,} bytes of a header of {HEADER:,}")
    if magic not in _LAYOUTS or _LAYOUTS[magic].version != version:
        known = " or ".join(f"{number} and {layout.version}" for number, layout in _LAYOUTS.items())
        raise DatasetError(
            f"{member} has a wrong header: it starts with the numbers {magic} and {version}, and a shard of llm.c with "
            f"{known}. Write it again, or give tokens with no header as train.bin and val.bin."
        )
    width = _LAYOUTS[magic].width
    if (held := member.size - HEADER) != count * width:
        cause = "it is cut short" if held < count * width else "it is too long"
        raise damaged(member, f"{cause}: its header counts {count:,} tokens, and it has room for {held // width:,}")
    return _span(member, width, HEADER, count)


def _span(member: Member, width: int, offset: int, count: int) -> Span:
    path = Path(member.where)
    return Span(path, np.dtype(f"<u{width}"), offset, count, stamp_of(path.stat()))


def _width(member: Member, vocabulary: int) -> tuple[int, str]:
    """The bytes of each token in a file with no header, and the reason. Narrow tokens, read as wide ones, are huge."""
    with member.open() as stream:
        sample = stream.read(_SAMPLE)
    for width in (8, 4):
        values = np.frombuffer(sample, f"<u{width}", len(sample) // width)
        largest, low_half = int(values.max(initial=0)), int((values & 0xFFFF).max(initial=0))
        # Pairs of very small tokens are small too, but then so are their low halves.
        if 0 < largest < _LARGEST_VOCABULARY and (largest == low_half or low_half >= 1024):
            return width, f"its first values, read so, are all {largest:,} or less"
    if vocabulary > 1 << 16:
        return 4, f"a vocabulary of {vocabulary:,} does not fit in uint16"
    return 2, "nanoGPT writes that, and wider values would be too large for tokens"


def _headerless(member: Member, width: int) -> Span:
    if member.size % width or not member.size:
        raise damaged(member, f"it is cut short, since {member.size:,} bytes are no row of {width}-byte tokens")
    return _span(member, width, 0, member.size // width)


def _from_meta(path: Path) -> Tokenizer | None:
    if not path.is_file():
        return None
    member = list_path(path)[0].members[0]
    with member.open() as stream:
        meta = unpickle(stream, member, {})
    size, texts = (meta.get("vocab_size"), meta.get("itos")) if isinstance(meta, dict) else (None, None)
    if type(size) is not int or not 0 < size < 1 << 31:
        raise DatasetError(f"{member} gives no vocab_size. Write it again with nanoGPT's prepare.py, or remove it.")
    listed = dict(enumerate(texts)) if isinstance(texts, list) else texts if isinstance(texts, dict) else {}
    alphabet: list[Any] = [listed.get(token) for token in range(min(size, len(listed) + 1))]
    are_characters = all(isinstance(text, str) and len(text) == 1 for text in alphabet)
    return Characters("".join(alphabet)) if are_characters else Tokenizer(size)


def _tokenizer(
    first: Member, given: Tokenizer | None, by_characters: bool, download: bool
) -> tuple[Tokenizer, list[str]]:
    meta = _from_meta(Path(first.folder, META))
    beside = Path(first.folder, FILE)
    if beside.is_file() and not (given or by_characters or isinstance(meta, Characters)):
        return tokenizers.from_file(beside), [f"the tokens are those of the {beside.name} beside them"]
    if isinstance(meta, Characters) if given else by_characters and not isinstance(meta, Characters):
        made_with = f"the characters in its {META}" if given else "no characters that it names"
        raise UsageError(
            f"{first} is tokenised already, with {made_with}. Leave {option('tokenizer')} out, or give the text itself."
        )
    if given or (meta and meta.size != tokenizers.GPT2_SIZE):
        return given or meta or Tokenizer(0), []
    if (layout := _LAYOUTS.get(_header(first)[0])) and layout.vocabulary != tokenizers.GPT2_SIZE:
        return Tokenizer(layout.vocabulary), ["the tokens are taken to be Llama 3's, as the header says"]
    gpt2 = tokenizers.on_hub(tokenizers.GPT2, tokenizers.GPT2_SIZE, download=download)
    return gpt2, ["the tokens are taken to be GPT-2's, since no tokenizer is named"]


def open_files(members: Sequence[Member], given: Tokenizer | None, by_characters: bool, download: bool) -> Opened:
    """Checks their headers and lengths. The first file decides what the tokens are."""
    if packed := next((member for member in members if member.is_gzipped), None):
        raise DatasetError(f"{packed} is compressed, and tokens are read where they lie. Unpack it.")
    tokenizer, notes = _tokenizer(members[0], given, by_characters, download)
    if any(map(_is_shard, members)):
        spans = {member: _shard(member) for member in members}
        if other := next((member for member in members if spans[member].dtype != spans[members[0]].dtype), None):
            raise DatasetError(f"{other} has other tokens than {members[0]}. Keep each set's shards in its own folder.")
        return Opened(spans, tokenizer, notes)
    width, reason = _width(members[0], tokenizer.size)
    notes.insert(0, f"{members[0].name} has no header, and is read as uint{8 * width}: {reason}")
    return Opened({member: _headerless(member, width) for member in members}, tokenizer, notes)
