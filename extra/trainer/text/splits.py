"""Checks the text that a run is given, and decides which windows train, which validate and which are scored."""

import hashlib
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from extra.data.rows import View, subset
from extra.data.streams import Stream, chunks, marked_bytes, part_of, with_marks
from extra.data.tokenizer import Subwords, Tokenizer, checked_tokens
from extra.data.tokens import Tokens
from extra.data.windows import Windows, windows, windows_of
from extra.errors import DatasetError, UsageError
from extra.system.options import option
from extra.system.progress import note
from extra.trainer.options import FitOptions
from extra.trainer.recipe import Recipe
from extra.trainer.runs.saved_plan import Policy
from extra.trainer.splits import HELD_OUT, Splits
from extra.trainer.tasks.tokens import NextToken

FEWEST_WINDOWS = 8  # that a short text keeps, by a shorter context


@dataclass(frozen=True, kw_only=True)
class TextSplits(Splits):
    unit = "windows"
    val: View
    tokenizer: Tokenizer | None
    vocab_size: int  # that the tokens need

    @property
    def context(self) -> int:
        return _source(self.train).length


def _source(rows: View) -> Windows:
    assert isinstance(rows.source, Windows)
    return rows.source


def in_tokens_of(ours: Tokenizer, tokens: Stream, theirs: Tokenizer | None) -> Stream:
    """Another text may have numbered its characters otherwise, and is then encoded again."""
    if theirs and ours.differs_from(theirs):
        text = theirs.decode(tokens[:])
        ids = ours.encode(text)
        size = marked_bytes(tokens) or theirs.count_bytes(np.asarray(tokens[:]))
        return with_marks(ids, np.array([[0, 0], [len(ids), size]]) if isinstance(ours, Subwords) else None)
    for ids in chunks(tokens):
        checked_tokens(ids, ours.size)
    return tokens


def for_tokenizer(data: Any, ours: Tokenizer | None) -> Any:
    """A vocabulary with no line break gets a text whose documents have none between them."""
    if isinstance(data, Tokens) and data.earlier and ours and data.tokenizer.has_line_break and not ours.has_line_break:
        return data.earlier()
    return data


def _trained_count(count: int, share: float | None, most: int | None) -> int:
    """How many of so many tokens or windows come before the hold-out. A `share` that is given has no limit."""
    held = math.ceil(round(count * (share or HELD_OUT), 6))
    return count - (held if share or most is None else min(held, most))


def _cut(tokens: Stream, at: int) -> tuple[Stream, Stream]:
    return part_of(tokens, 0, at), part_of(tokens, at, len(tokens))


def _with_hold_out(tokens: Tokens, share: float | None, policy: Policy) -> Tokens:
    """`fetch_tokens` has held out the usual share already."""
    if tokens.whole is None:
        if share:
            note(f"{option('hold_out')} has no effect: the text has a validation file.")
        return tokens
    at = _trained_count(len(tokens.whole), share, policy.most_held_out_tokens)
    if at == _trained_count(len(tokens.whole), None, Policy().most_held_out_tokens):
        return tokens
    train, val = _cut(tokens.whole, at)
    return replace(tokens, train=train, val=val)


def _held_out_windows(rows: View, share: float | None, policy: Policy) -> tuple[View, View]:
    """Those at the end are held out. No window of the rest reaches into them."""
    source = _source(rows)
    most = policy.most_held_out_tokens
    if rows.is_whole:
        at = _trained_count(len(source.tokens), share, most)
        if at > source.length and len(source.tokens) - at >= 2:
            train, val = _cut(source.tokens, at)
            return windows(train, source.length), View(Windows(val, source.length))
    elif at := _trained_count(len(rows), share, most and math.ceil(most / source.length)):
        return subset(rows, slice(at)), subset(rows, slice(at, None))
    raise UsageError("There are too few windows to hold some of them out. Give more, or give `val`.")


def _context(tokens: Tokens, recipe: Recipe, has_val: bool) -> int:
    train = len(tokens.train)
    length = recipe.context
    if "context" not in recipe.given:
        length = max(1, min(length, train // (FEWEST_WINDOWS + 1)))
    if train <= length or (len(tokens.val) < 2 and not has_val):
        remedy = f"Give a longer text, or a smaller {option('context')}" if length > 1 else "Give a longer text"
        raise DatasetError(
            f"{tokens.name} has {train:,} tokens to train on and {len(tokens.val):,} to score, too few. {remedy}."
        )
    return length


def _at_length(rows: View, length: int, name: str) -> View:
    if rows.is_whole:
        return View(Windows(_source(rows).tokens, length))
    if _source(rows).length != length:
        raise UsageError(
            f"`{name}` has windows of {_source(rows).length} tokens, and `train` of {length}. Make them alike."
        )
    return rows


def _survey(rows: View) -> tuple[str, int]:
    """A digest of the windows, and the size of the vocabulary that they need."""
    digest = hashlib.sha256(b"" if rows.is_whole else rows.source_rows(np.arange(len(rows))).tobytes())
    largest = 0
    for ids in chunks(_source(rows).tokens):
        digest.update(checked_tokens(ids, 1 << 31).astype("<i4").data)
        largest = max(largest, int(ids.max()))
    return digest.hexdigest(), largest + 1


def _given_splits(options: FitOptions, tokenizer: Tokenizer | None) -> dict[str, View]:
    given = {name: rows for name, rows in (("val", options.val), ("test", options.test)) if rows is not None}
    for name, rows in given.items():
        if not (windows_of(rows) and len(rows)):
            raise UsageError(f"`{name}` holds no windows of text, as `train` does. Pass windows(tokens, length).")
        if tokenizer and tokenizer.differs_from(_source(rows).tokenizer):
            raise UsageError(
                f"`{name}` has another tokenizer than `train`. Make it with the `encode` of train's Tokens."
            )
    return given


def split_text(data: Tokens | View, options: FitOptions, recipe: Recipe, policy: Policy) -> TextSplits:
    tokenizer = data.tokenizer if isinstance(data, Tokens) else _source(data).tokenizer
    given = _given_splits(options, tokenizer)
    scored_on = "test" if "test" in given else "val"
    if isinstance(data, Tokens):
        data = _with_hold_out(data, options.hold_out, policy)
        length = _context(data, recipe, bool(given))
        train = windows(data.train, length)
        val = View(Windows(data.val, length))
    else:
        length = _source(data).length
        if "context" in recipe.given and recipe.context != length:
            note(f"{option('context')} has no effect: the windows have their own length.")
        train = val = data
        if "val" not in given:
            train, val = _held_out_windows(data, options.hold_out, policy)
            scored_on = "test" if "test" in given else "hold-out"
            note(f"There is no `val`, so the last {len(val):,} windows are held out.")
    given = {name: _at_length(rows, length, name) for name, rows in given.items()}
    val = given.get("val", val)

    digests = [data.fingerprint] if isinstance(data, Tokens) else []
    surveys = [_survey(rows) for rows in (*given.values(), data) if isinstance(rows, View)]
    needed = max((size for _, size in surveys), default=0)
    if tokenizer and needed > tokenizer.size:
        raise UsageError(f"The windows hold {needed - 1}, which is beyond {tokenizer}. Make them with one tokenizer.")
    return TextSplits(
        name=data.name if isinstance(data, Tokens) else "windows",
        task=NextToken(),
        train=train,
        val=val,
        scored=given.get("test", val),
        scored_on=scored_on,
        fingerprint=hashlib.sha256(ascii([digests, surveys]).encode()).hexdigest(),
        tokenizer=tokenizer,
        vocab_size=tokenizer.size if tokenizer else needed,
    )


def with_tokenizer(splits: TextSplits, tokenizer: Tokenizer) -> TextSplits:
    """The same text in the tokens that a trained model knows."""
    if not tokenizer.differs_from(splits.tokenizer):
        return splits
    encoded: dict[str, Any] = {}
    for name in ("train", "val", "scored"):
        rows: View = getattr(splits, name)
        if not rows.is_whole:
            raise UsageError(
                "A subset of windows needs the tokenizer that the model was trained with. Make it with that."
            )
        try:
            tokens = in_tokens_of(tokenizer, _source(rows).tokens, splits.tokenizer)
        except UsageError as error:
            raise UsageError(f"The model keeps the tokenizer that it was trained with. {error}") from None
        encoded[name] = windows(tokens, splits.context) if name == "train" else View(Windows(tokens, splits.context))
    if splits.scored is splits.val:
        encoded["scored"] = encoded["val"]
    note(f"The text is encoded again in the model's own tokens, {tokenizer}.")
    return replace(splits, **encoded, tokenizer=tokenizer, vocab_size=tokenizer.size)
