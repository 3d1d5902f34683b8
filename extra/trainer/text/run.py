"""A model that was trained on text, and what it can do."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from extra.data import tokenizer as tokenizers
from extra.data.dataset import Array
from extra.data.rows import View
from extra.data.streams import chunks
from extra.data.tokenizer import Tokenizer, checked_tokens
from extra.data.tokens import Tokens
from extra.data.windows import Windows, windows_of
from extra.errors import UsageError
from extra.nets.contract import Model
from extra.system.options import check_whole
from extra.system.world import World
from extra.trainer.run import NotFiniteError, Run
from extra.trainer.tasks.tokens import NextToken
from extra.trainer.text.generating import Reader, Sampler, draw
from extra.trainer.text.passes import Cover, Passes


class TextPreparation(NamedTuple):
    """What a model expects of its text. It is saved with the weights."""

    context: int
    tokenizer: Tokenizer

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "TextPreparation":
        return cls(int(saved["context"]), tokenizers.from_json(saved["tokenizer"]))

    def to_json(self) -> dict[str, Any]:
        return {"context": self.context, "tokenizer": self.tokenizer.to_json()}


class TextRun(Run):
    """`Run` describes its methods."""

    _task: NextToken

    def __init__(self, model: Model, text: TextPreparation, path: Path) -> None:
        self.model, self.path, self.result, self._history = model, path, {}, None
        self._task, self._text, self._tokenizer = NextToken(), text, text.tokenizer
        self._passes = Passes(model, text.context, text.tokenizer.size)

    @property
    def context(self) -> int:
        return self._text.context

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise UsageError(
            f"The run in {self.path} has learnt text, and this is for runs on images. Use generate or evaluate."
        )

    prepare = predict = features = export = _refuse

    def _finite(self, values: Any) -> None:
        if not np.isfinite(values).all():
            raise NotFiniteError(f"The model of {self.path} gives NaN or infinite logits. Copy the run again.")

    def logits(self, x: Any, tta: bool = False) -> Array:
        rows = checked_tokens(x, self._tokenizer.size)
        if rows.ndim != 2 or not rows.size or rows.shape[1] > self.context:
            raise UsageError(
                f"The tokens have the shape {rows.shape}. Give one or more rows of 1 to {self.context} tokens, "
                "which is the run's context."
            )
        return self._passes.logits(rows)

    def _generating(self, prompt: str, length: int, temperature: float, top_k: int | None, seed: int) -> Iterator[str]:
        sampler, length = Sampler(temperature, top_k, seed), check_whole("length", length, 0)
        ids = self._tokenizer.encode_prompt(prompt)

        def choose(logits: Array) -> int:
            self._finite(logits.max())
            return sampler(logits[: self._tokenizer.size])  # a model may have more outputs, for a round number

        return self._tokenizer.decode_as_they_come(
            ids, draw(Reader(self.model, self._passes), choose, ids.tolist(), length)
        )

    def _scores(self, cover: Cover, ranks: World) -> dict[str, Any]:
        loss, count = self._passes.loss(cover, ranks)
        self._finite(loss)
        size = sum(map(self._tokenizer.count_bytes, cover.targets())) if self._tokenizer.is_known else None
        return self._task.scores(loss, count, size)

    def _as_its_own(self, tokens: Any, theirs: Tokenizer | None) -> Any:
        """Another text may have numbered its characters otherwise, so it is encoded again."""
        ours = self._tokenizer
        if theirs and ours.differs_from(theirs):
            return ours.encode(theirs.decode(tokens[:]))
        for ids in chunks(tokens):
            checked_tokens(ids, ours.size)
        return tokens

    def evaluate(self, data: Any) -> dict[str, Any]:
        is_text = isinstance(data, Tokens)
        rows = View(Windows(data.val, self.context)) if is_text else data
        if (source := windows_of(rows)) is None:
            raise UsageError(f"The run has learnt text, and `data` is a {type(data).__name__}. Give Tokens or windows.")
        try:
            own = self._as_its_own(source.tokens, data.tokenizer if is_text else source.tokenizer)
        except UsageError as error:
            raise UsageError(f"{data.name if is_text else '`data`'} cannot be scored by this run. {error}") from None
        if len(own) < 2 or not len(rows):
            raise UsageError("There are fewer than two tokens to score. Give a longer text.")
        if not rows.is_whole and (own is not source.tokens or source.length != self.context):
            raise UsageError(f"A subset of windows needs the run's tokenizer, and its length of {self.context}.")
        scores = self._scores(Cover(View(Windows(own, self.context)) if rows.is_whole else rows), World())
        return {"split": "val" if is_text else "given", **scores, "seen_in_training": None}

    def _in_words(self, scores: dict[str, Any] | None = None) -> str:
        scores = scores or self.result | {"split": self.result["scored_on"]}
        return self._task.in_words(scores, scores["tokens"], scores["split"])

    def _speed(self) -> tuple[float, str]:
        return self.result["tokens_per_second"], "tokens"

    def _outputs_in_words(self) -> str:
        return str(self._tokenizer)

    def _about_input(self) -> dict[str, Any]:
        return {"input": self._text.to_json()}
