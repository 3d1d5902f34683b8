"""The record that `fetch_tokens` returns and `fit` takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from extra.data.dataset import Array
from extra.data.streams import Stream
from extra.data.tokenizer import Tokenizer

MOST_HELD_OUT = 1 << 20  # tokens. They give a loss to about 0.002, and more would only take long to score


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tokens:
    """A text as two flat, read-only streams of tokens, and the way between text and tokens.

        tokens = fetch_shakespeare()
        print(tokens.decode(tokens.train[:100]))

    `train` and `val` are arrays, or for several shards sequences whose slices are arrays. Every token is below
    `vocab_size`. `fingerprint` is a hash of the tokens, and `notes` says what was left out or decided. Where the
    source has no validation file, `whole` is all its tokens, and `val` their end. `layout` names the files of each
    split, and the fates of their columns. `earlier()` gives the tokens that release 0.3 made of the same text.
    """

    name: str
    train: Stream
    val: Stream
    tokenizer: Tokenizer
    fingerprint: str
    notes: tuple[str, ...] = ()
    whole: Stream | None = None
    layout: Mapping[str, str] = field(default_factory=dict)
    earlier: "Callable[[], Tokens] | None" = None

    @property
    def vocab_size(self) -> int:
        return self.tokenizer.size

    def encode(self, text: str) -> Array:
        """The text's tokens, as int32."""
        return self.tokenizer.encode(text)

    def decode(self, ids: Any) -> str:
        """The text of a list, an array or a Tensor of tokens."""
        return self.tokenizer.decode(ids)

    def __repr__(self) -> str:
        return f"Tokens({self.name!r}, {len(self.train):,} train, {len(self.val):,} val, {self.tokenizer})"
