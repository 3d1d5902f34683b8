"""Checks the text that a run is given, and decides which windows train, which validate and which are scored."""

import hashlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from extra.data.rows import View, subset
from extra.data.streams import chunks, part_of
from extra.data.tokenizer import Tokenizer, checked_tokens
from extra.data.tokens import Tokens
from extra.data.windows import Windows, windows, windows_of
from extra.errors import DatasetError, UsageError
from extra.system.options import option
from extra.system.progress import note
from extra.trainer import presets
from extra.trainer.hooks import Hooks
from extra.trainer.inputs import Problem
from extra.trainer.tasks import task_named
from extra.trainer.tasks.tokens import NextToken

FEWEST_WINDOWS = 8  # that a short text keeps, by a shorter context


@dataclass(frozen=True, kw_only=True)
class TextInputs(Problem):
    unit = "windows"
    val: View
    scored: View
    scored_on: str  # "test", "val" or "hold-out"


class Text(NamedTuple):
    """What `fit` was given. The `others` are `val` and `test`."""

    train: Tokens | View
    others: dict[str, View]

    @property
    def name(self) -> str:
        return self.train.name if isinstance(self.train, Tokens) else "windows"


def is_text(train: object) -> bool:
    return isinstance(train, Tokens) or windows_of(train) is not None


def gather_text(train: Any, test: Any, val: Any, task: object, classes: object, hooks: Hooks) -> Text:
    if task is not None and type(task_named(task)) is not NextToken:
        raise UsageError(
            f"`task` is {task!r}, but of a text the next token is learnt. Leave it out; `loss` may differ."
        )
    if classes is not None or hooks.augment:
        raise UsageError(
            f"`{'augment' if hooks.augment else 'classes'}` is for images, and this is text. Leave it out."
        )
    others = {name: rows for name, rows in (("val", val), ("test", test)) if rows is not None}
    if wrong := [name for name, rows in others.items() if not (windows_of(rows) and len(rows))]:
        raise UsageError(f"`{wrong[0]}` holds no windows of text, as `train` does. Pass windows(tokens, length).")
    return Text(train, others)


def _source(rows: View) -> Windows:
    assert isinstance(rows.source, Windows)
    return rows.source


def _at_length(rows: View, length: int, name: str) -> View:
    if rows.is_whole:
        return View(Windows(_source(rows).tokens, length))
    if _source(rows).length != length:
        raise UsageError(
            f"`{name}` has windows of {_source(rows).length} tokens, and `train` of {length}. Make them alike."
        )
    return rows


def _held_out(rows: View) -> tuple[View, View]:
    """The last tenth. No window of the rest reaches into it."""
    tokens, length = _source(rows).tokens, _source(rows).length
    cut = (len(tokens) if rows.is_whole else len(rows)) * 9 // 10
    if (cut <= length or len(tokens) - cut < 2) if rows.is_whole else cut < 1:
        raise UsageError("There are too few windows to hold a tenth of them out. Give more, or give `val`.")
    if not rows.is_whole:
        return subset(rows, slice(cut)), subset(rows, slice(cut, None))
    return windows(part_of(tokens, 0, cut), length), View(Windows(part_of(tokens, cut, len(tokens)), length))


def _survey(rows: View) -> tuple[str, int]:
    """A digest of the windows, and the size of the vocabulary that they need."""
    digest, largest = hashlib.sha256(b"" if rows.is_whole else rows.source_rows(np.arange(len(rows))).tobytes()), 0
    for ids in chunks(_source(rows).tokens):
        digest.update(checked_tokens(ids, 1 << 31).astype("<i4").data)
        largest = max(largest, int(ids.max()))
    return digest.hexdigest(), largest + 1


def choose_context(text: Text, chosen: presets.Chosen) -> int:
    if isinstance(text.train, View):
        if "context" in chosen.given and chosen.recipe.context != _source(text.train).length:
            note(f"{option('context')} has no effect: the windows have their own length.")
        return _source(text.train).length
    wanted, train, val = chosen.recipe.context, len(text.train.train), len(text.train.val)
    length = wanted if "context" in chosen.given else max(1, min(wanted, train // (FEWEST_WINDOWS + 1)))
    if train <= length or (val < 2 and not text.others):
        remedy = "Give a longer text" + f", or a smaller {option('context')}" * (length > 1)
        raise DatasetError(f"{text.name} has {train:,} tokens to train on and {val:,} to score, too few. {remedy}.")
    return length


def cut_into_windows(text: Text, length: int) -> tuple[TextInputs, Tokenizer | None, int]:
    """Also gives the tokenizer, if one is known, and the size of the vocabulary that the tokens need."""
    splits = {name: _at_length(rows, length, name) for name, rows in text.others.items()}
    surveyed, scored_on = list(splits.values()), next((name for name in ("test", "val") if name in splits), "val")
    tokenizer: Tokenizer | None
    if isinstance(text.train, Tokens):
        train, tokenizer, digests = windows(text.train.train, length), text.train.tokenizer, [text.train.fingerprint]
        splits.setdefault("val", View(Windows(text.train.val, length)))
    else:
        train, tokenizer, digests = text.train, _source(text.train).tokenizer, []
        surveyed.append(train)
        if "val" not in splits:
            train, splits["val"] = _held_out(train)
            scored_on = "test" if "test" in splits else "hold-out"
            note("There is no `val`, so the last tenth of the windows is held out.")
    for name, rows in text.others.items():
        if tokenizer and tokenizer.differs_from(_source(rows).tokenizer):
            raise UsageError(
                f"`{name}` has another tokenizer than `train`. Make it with the `encode` of train's Tokens."
            )
    surveys = list(map(_survey, surveyed))
    needed = max((size for _, size in surveys), default=0)
    if tokenizer and needed > tokenizer.size:
        raise UsageError(f"The windows hold {needed - 1}, which is beyond {tokenizer}. Make them with one tokenizer.")
    fingerprint = hashlib.sha256(ascii([digests, surveys]).encode()).hexdigest()
    fields: Any = {"name": text.name, "task": NextToken(), "fingerprint": fingerprint, "scored_on": scored_on}
    inputs = TextInputs(**fields, train=train, val=splits["val"], scored=splits.get("test", splits["val"]))
    return inputs, tokenizer, tokenizer.size if tokenizer else needed
