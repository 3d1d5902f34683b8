"""From text to tokens and back: characters, bytes, or the subwords of a tokenizer.json."""

import functools
import hashlib
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from extra.data.collate import to_numpy
from extra.data.dataset import Array
from extra.data.subword_library import FILE, Library, Read
from extra.errors import DatasetError, TinyfeedError, UsageError
from extra.system import hub
from extra.system.options import option
from extra.system.outputs import MODEL
from extra.system.progress import note

T = TypeVar("T")
Documents = Iterable[Iterable[str]]  # each as blocks of its text
GPT2, GPT2_SIZE = "openai-community/gpt2", 50257
_AT_A_TIME = 1 << 16  # characters. With more, the arrays of each group would take new pages from the system
# Where a long text may be cut, the best first. No subword holds both the end of a word and the space after it.
_CUTS = re.compile(r".*\S(?= )", re.DOTALL), re.compile(r".*\S(?=\s)", re.DOTALL)
_LONGEST_PIECE = 1 << 20  # characters with no space among them, after which it is cut anywhere


class Encoded(NamedTuple):
    """Some of a text's tokens. Subwords also give the pieces that they are of, and how many tokens each became."""

    ids: Array
    texts: Sequence[str] = ()
    counts: Sequence[int] = ()


def _in_groups(items: Iterable[T], size: Callable[[T], int], times: int = 1) -> Iterator[list[T]]:
    group, total = [], 0
    for item in items:
        group.append(item)
        if (total := total + size(item) + 1) >= times * _AT_A_TIME:
            yield group
            group, total = [], 0
    yield group


def _code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


class Tokenizer:
    """This base is for `size` tokens whose text is not known."""

    kind = "unknown"

    def __init__(self, size: int) -> None:
        self.size = size

    def __str__(self) -> str:
        return f"a vocabulary of {self.size:,}" + f" {self.kind}" * (self.kind != Tokenizer.kind)

    @functools.cached_property
    def is_known(self) -> bool:
        """Whether it can turn tokens into text. A note gives the reason if it could, but is not at hand."""
        try:
            self._encode("")
        except DatasetError as error:
            note(f"{error.args[0]} Without the tokenizer, there are no bits for each byte, and no sample.")
        except UsageError:
            pass
        else:
            return True
        return False

    def _encode(self, text: str) -> Any:
        raise UsageError(
            f"The tokenizer of these tokens is not known. Name it with {option('tokenizer')} when you fetch them."
        )

    def _decode(self, ids: Array) -> str:
        return str(self._encode(""))

    def encode(self, text: str) -> Array:
        if not isinstance(text, str):
            raise UsageError(f"The text is a {type(text).__name__}. Give a string.")
        return np.array(self._encode(text), np.int32)

    def decode(self, ids: Any) -> str:
        return self._decode(checked_tokens(ids, self.size).reshape(-1))

    def encode_all(self, documents: Documents, once: bool = True) -> Iterator[Encoded]:
        """The tokens of all the documents, a few at a time. With `once`, no end token is doubled."""
        groups = _in_groups(itertools.chain.from_iterable(documents), len)
        return (Encoded(self.encode("".join(group))) for group in groups)

    def encode_prompt(self, text: str) -> Array:
        """An empty prompt becomes a new line, or else the first token, since a model needs one to go on from."""
        ids = self.encode(text)
        return ids if len(ids) else np.array([self._opening()], np.int32)

    @property
    def has_line_break(self) -> bool:
        return True

    def _opening(self) -> int:
        return ord("\n")

    def count_bytes(self, ids: Array) -> int:
        """The length of their text in UTF-8."""
        return len(self._decode(ids).encode(errors="replace"))

    def decode_as_they_come(self, before: Array, ids: Iterable[int]) -> Iterator[str]:
        """The text that `ids` add to the tokens `before`. A character that takes several tokens waits for its last."""
        said, waiting = before[-8:].tolist(), list[int]()

        def added() -> str:
            return self.decode(said + waiting)[len(self.decode(said)) :]

        for token in ids:
            waiting.append(token)
            if (text := added()) and not text.endswith("\ufffd"):
                yield text
                said, waiting = waiting, []
        yield added()

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "size": self.size}

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.to_json()).encode()).hexdigest()[:16]

    def differs_from(self, other: "Tokenizer | None") -> bool:
        """Whether both are known, and may give a text other tokens."""
        if other is None or other is self:
            return False
        return self.is_known and other.is_known and self.digest() != other.digest()


def checked_tokens(ids: Any, size: int, what: str = "The tokens") -> Array:
    """They are integers within a vocabulary of this size."""
    array = to_numpy(ids)
    if array.size and array.dtype.kind not in "iu":
        raise UsageError(f"{what} are {array.dtype}. Give integers, as `encode` makes them.")
    if array.size and not 0 <= array.min() <= array.max() < size:
        outside = array.min() if array.min() < 0 else array.max()
        raise UsageError(f"{what} hold {outside}, which is beyond the vocabulary. Give tokens from 0 to {size - 1}.")
    return array.astype(np.int32)


class Bytes(Tokenizer):
    """Those of UTF-8."""

    kind = "bytes"

    def __init__(self) -> None:
        super().__init__(256)

    def _encode(self, text: str) -> Any:
        return np.frombuffer(text.encode(errors="replace"), np.uint8)

    def _decode(self, ids: Array) -> str:
        return ids.astype(np.uint8).tobytes().decode(errors="replace")

    def count_bytes(self, ids: Array) -> int:
        return len(ids)


class Characters(Tokenizer):
    """A character's token is its place in the `alphabet`."""

    kind = "characters"

    def __init__(self, alphabet: str) -> None:
        super().__init__(len(alphabet))
        self._alphabet, self._points = alphabet, _code_points(alphabet)
        self._tokens = np.full(self._points.max(initial=0) + 2, -1, np.int32)  # the last stands for all higher ones
        self._tokens[self._points] = np.arange(self.size)

    @classmethod
    def of(cls, documents: Documents) -> "Characters":
        """Those that the documents hold, in sorted order."""
        held = np.zeros(0x110000, bool)
        for group in _in_groups(itertools.chain.from_iterable(documents), len):
            held[_code_points("".join(group))] = True
        return cls("".join(map(chr, np.flatnonzero(held))))

    def _encode(self, text: str) -> Any:
        ids = self._tokens.take(_code_points(text), mode="clip")
        if (unknown := np.flatnonzero(ids < 0)).size:
            raise _unknown_characters(text[at] for at in unknown)
        return ids

    def _decode(self, ids: Array) -> str:
        return self._points[ids].tobytes().decode("utf-32-le", "surrogatepass")

    @property
    def has_line_break(self) -> bool:
        return "\n" in self._alphabet

    def _opening(self) -> int:
        return max(0, self._alphabet.find("\n"))

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"alphabet": self._alphabet}


def _unknown_characters(characters: Iterable[str]) -> UsageError:
    first = list(dict.fromkeys(characters))
    return UsageError(
        f"The vocabulary lacks {', '.join(map(repr, first[:10]))}{' and others' * (len(first) > 10)}. "
        f"Use only characters that the training text has, or train with {option('tokenizer', 'bytes')}."
    )


def _pieces(blocks: Iterable[str]) -> Iterator[str]:
    """The same text, cut where that changes no token."""
    rest = ""
    for block in blocks:
        if rest:
            matches = (cut.match(rest) for cut in _CUTS[: 1 if len(rest) < _LONGEST_PIECE else None])
            end = next((match.end() for match in matches if match), len(rest) * (len(rest) >= _LONGEST_PIECE))
            yield from [rest[:end]] * (end > 0)
            rest = rest[end:]
        rest += block
    yield from [rest] * bool(rest)


class Subwords(Tokenizer):
    """`read` gives its files, and is not called while a `size` will do.

    `end` is its end token. With True its config says which, and with None it is the first of the usual ones.
    """

    kind = "subwords"

    def __init__(
        self, name: str, read: Read, size: int | None = None, hub: str | None = None, end: str | bool | None = True
    ) -> None:
        self._name = name
        self._read = functools.cache(read)
        self._hub = hub
        self._given_end = end
        super().__init__(size or self._library.size())

    @functools.cached_property
    def _library(self) -> Library:
        return Library(self._name, lambda: self._read(FILE) or b"")

    @functools.cached_property
    def _end_text(self) -> str | None:
        if self._given_end is True:
            return self._library.own_end(self._read)
        return self._given_end or self._library.usual_end()

    @functools.cached_property
    def _end(self) -> list[int]:
        """The end token, if it has one."""
        token = self._library.token(self._end_text) if self._end_text else None
        return [] if token is None else [token]

    def with_usual_end(self) -> "Subwords":
        """The same tokenizer, as it is with no config."""
        if self._end_text == self._library.usual_end():
            return self
        return Subwords(self._name, self._read, self.size, self._hub, end=None)

    def _encode(self, text: str) -> Any:
        return self._library.encode([text])[0]

    def _decode(self, ids: Array) -> str:
        return self._library.decode(ids.tolist())

    @functools.cached_property
    def unknown(self) -> int | None:
        """The token for whatever it lacks."""
        return self._library.token(self._library.unknown)

    @property
    def marks_unknown(self) -> bool:
        """Whether that token is a mark such as `<unk>`, and not a character that a text may have itself."""
        return len(self._library.unknown) > 1

    def round_trip(self, text: str) -> str:
        """What comes back from a text's tokens, without those that stand for anything unknown."""
        return self._library.decode([token for token in self._encode(text) if token != self.unknown])

    def encode_all(self, documents: Documents, once: bool = True) -> Iterator[Encoded]:
        """Some tokenizers mark the start of every text. So a later piece gets the character before it, for a while."""
        end = self._end_text if once else None
        count_tokens = functools.cache(lambda text: len(self._encode(text)) if text else 0)

        def pieces() -> Iterator[tuple[list[int], str, str]]:
            last = ""
            for blocks in documents:
                for place, piece in enumerate(_pieces(blocks)):
                    is_parted = end and not place and (last.rstrip().endswith(end) or piece.lstrip().startswith(end))
                    before = last[-1] if place and piece[0].isspace() else ""
                    yield [] if place or not last or is_parted else self._end, before, piece
                    last = piece

        for group in _in_groups(pieces(), lambda piece: len(piece[2]), times=4):  # its threads need more work at once
            ids: list[int] = []
            counts = []
            encoded = self._library.encode([before + text for _, before, text in group])
            for (parting, before, _), own in zip(group, encoded, strict=True):
                added = parting + own[count_tokens(before) :]
                ids += added
                counts.append(len(added))
            yield Encoded(np.array(ids, np.int32), [text for *_, text in group], counts)

    def encode_prompt(self, text: str) -> Array:
        """Such a tokenizer drops a character that it lacks, or gives it or its word a token that stands for any."""
        unknown = self.unknown
        lacking = [character for character in text if not character.isspace() and not self._encode(character)]
        for word in text.split() if unknown in self._encode(text) else ():
            if unknown in self._encode(word):
                lacking += [character for character in word if unknown in self._encode(character)] or [word]
        if lacking:
            raise _unknown_characters(lacking)
        return super().encode_prompt(text)

    def _opening(self) -> int:
        return [*self._end, *self._encode("\n"), 0][0]

    def count_bytes(self, ids: Array) -> int:
        """An end token is no part of the text."""
        return super().count_bytes(ids[~np.isin(ids, self._end)])

    def to_json(self) -> dict[str, Any]:
        """One that could not be downloaded keeps its name, and may be downloaded later."""
        if self._hub and not self.is_known:
            return super().to_json() | {"hub": self._hub}
        end = {} if self._end_text == self._library.usual_end() else {"end": self._end_text}
        return super().to_json() | {"file": (self._read(FILE) or b"").decode(), **end}


def from_json(saved: dict[str, Any]) -> Tokenizer:
    if "hub" in saved:
        return on_hub(saved["hub"], saved["size"], of_run=True)
    if saved["kind"] == Subwords.kind:
        return Subwords("The run's tokenizer", lambda _: saved["file"].encode(), saved["size"], end=saved.get("end"))
    if saved["kind"] == Characters.kind:
        return Characters(saved["alphabet"])
    return Bytes() if saved["kind"] == Bytes.kind else Tokenizer(saved["size"])


def from_file(path: Path) -> Subwords:
    """The config beside it counts only for a tokenizer.json, since a folder may hold several under other names."""

    def read(name: str) -> bytes | None:
        if name == FILE:
            return path.read_bytes()
        return path.with_name(name).read_bytes() if path.name == FILE and path.with_name(name).is_file() else None

    return Subwords(str(path), read)


def on_hub(name: str, size: int | None = None, of_run: bool = False, download: bool = True) -> Subwords:
    """A run that holds only the name can be given no other tokenizer."""

    def read(file: str) -> bytes | None:
        instead = "copy the hub's cache from a machine that has it" if of_run else hub.GIVE_A_FOLDER
        try:
            path = hub.model_file(name, file, None, instead, download)
        except TinyfeedError as error:
            if file != FILE:  # the cache may hold that alone
                return None
            remedy = f"{option('tokenizer')} takes characters, bytes, a {FILE} or a model's name on the hub."
            raise DatasetError(*error.args, *[remedy] * (not of_run)) from None
        if path is None and file == FILE:
            raise DatasetError(f"{name} has no {FILE}. Give a model that has one, or such a file.")
        return path.read_bytes() if path else None

    return Subwords(f"The tokenizer of {name}", read, size, name)


def _of_run(folder: Path) -> Tokenizer:
    import safetensors

    try:
        with safetensors.safe_open(folder / MODEL, "numpy") as file:
            return from_json(json.loads(file.metadata()["tinyfeed"])["input"]["tokenizer"])
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError):
        raise DatasetError(f"{folder} has no {FILE}, and is no run on text. Give a folder that is either.") from None


def named(name: Any, download: bool = True) -> Tokenizer | None:
    """From what a user gave as `tokenizer`. None stands for characters, which only a text can number."""
    if isinstance(own := getattr(name, "tokenizer", name), Tokenizer):  # as a run has one
        return own
    if not isinstance(name, str | os.PathLike | None):
        raise UsageError(
            f"`tokenizer` is a {type(name).__name__}. Give characters, bytes, a {FILE}, a hub name or a run."
        )
    word = os.fspath(name or Characters.kind).lower()
    if name is None or word in (Characters.kind, Bytes.kind):
        return Bytes() if word == Bytes.kind else None
    path = Path(name).expanduser()
    if (path / MODEL).is_file() and not (path / FILE).exists():
        return _of_run(path)
    if path.is_dir():
        path /= FILE
    if path.is_file():
        return from_file(path)
    if path.suffix.lower() == ".json" or not isinstance(name, str):
        raise DatasetError(f"The tokenizer {path} does not exist. Check the path.")
    return on_hub(name, download=download)
