"""A model that was trained on text. `Run` describes its public methods."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from extra.data import tokenizer as tokenizers
from extra.data.dataset import Array
from extra.data.rows import View
from extra.data.streams import marked_bytes
from extra.data.tokenizer import Tokenizer, checked_tokens
from extra.data.tokens import Tokens
from extra.data.windows import Windows, windows_of
from extra.errors import UsageError
from extra.nets.contract import Model
from extra.system.options import check_whole
from extra.system.progress import note
from extra.system.world import World
from extra.trainer.run import Learnt, NotFiniteError, Run
from extra.trainer.runs.summary import jackknife_interval
from extra.trainer.tasks import Task
from extra.trainer.tasks.tokens import NextToken
from extra.trainer.text.generating import Reader, Sampler, draw
from extra.trainer.text.passes import Cover, Passes
from extra.trainer.text.seen import SeenText
from extra.trainer.text.splits import for_tokenizer, in_tokens_of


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
    def __init__(self, model: Model, path: Path, preparation: TextPreparation, seen: SeenText | None) -> None:
        super().__init__(model, NextToken(), path, Learnt(preparation, seen))
        self.tokenizer = preparation.tokenizer
        self.seen = seen  # the training text, where it is recorded
        self._passes = Passes(model, preparation.context, self.tokenizer.size)

    @classmethod
    def from_json(cls, model: Model, problem: Task, path: Path, about: dict[str, Any]) -> "TextRun":
        return cls(model, path, TextPreparation.from_json(about["input"]), SeenText.from_json(about["trained_on"]))

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"trained_on": self.seen and self.seen.to_json()}

    def outputs_in_words(self) -> str:
        return str(self.tokenizer)

    @property
    def context(self) -> int:
        return self._passes.context

    def _finite(self, values: Any) -> None:
        if not np.isfinite(values).all():
            raise NotFiniteError(f"The model of {self.path} gives NaN or infinite logits. Copy the run again.")

    def logits(self, x: Any, tta: bool = False) -> Array:
        rows = checked_tokens(x, self.tokenizer.size)
        if rows.ndim != 2 or not rows.size or rows.shape[1] > self.context:
            raise UsageError(
                f"The tokens have the shape {rows.shape}. Give one or more rows of 1 to {self.context} tokens, "
                "which is the run's context."
            )
        return self._passes.logits(rows)

    def stream(self, prompt: str, length: int, temperature: float, top_k: int | None, seed: int) -> Iterator[str]:
        """What `generate` gives, as it is drawn."""
        sampler = Sampler(temperature, top_k, seed)
        length = check_whole("length", length, 0)
        ids = self.tokenizer.encode_prompt(prompt)

        def choose(logits: Array) -> int:
            self._finite(logits.max())
            return sampler(logits[: self.tokenizer.size])  # a model may have more outputs, for a round number

        drawn = draw(Reader(self.model, self._passes), choose, ids.tolist(), length)
        return self.tokenizer.decode_as_they_come(ids, drawn)

    def generate(
        self, prompt: str, length: int, *, temperature: float = 1.0, top_k: int | None = None, seed: int = 0
    ) -> str:
        return "".join(self.stream(prompt, length, temperature, top_k, seed))

    def scores(self, rows: View, ranks: World) -> dict[str, Any]:
        """Of some windows in its own tokens."""
        cover = Cover(rows)
        losses, tokens = self._passes.losses(cover, ranks)
        self._finite(losses)
        size = marked_bytes(cover.tokens, 1)  # the first token is not scored
        if size is not None:
            size *= int(tokens.sum()) / (len(cover.tokens) - 1)  # which is less than all for a subset of windows
        elif self.tokenizer.is_known:
            size = sum(map(self.tokenizer.count_bytes, cover.targets()))
        return NextToken().scores(float(losses.sum()), int(tokens.sum()), size) | {
            "interval": jackknife_interval(lambda kept: float(losses[kept].sum() / tokens[kept].sum()), len(losses)),
            "seen_in_training": self.seen and self.seen.count_among(cover),
        }

    def evaluate(self, data: Any) -> dict[str, Any]:
        data = for_tokenizer(data, self.tokenizer)
        is_text = isinstance(data, Tokens)
        rows = View(Windows(data.val, self.context)) if is_text else data
        source = windows_of(rows)
        if source is None:
            raise UsageError(f"The run has learnt text, and `data` is a {type(data).__name__}. Give Tokens or windows.")
        try:
            own = in_tokens_of(self.tokenizer, source.tokens, data.tokenizer if is_text else source.tokenizer)
        except UsageError as error:
            raise UsageError(f"{data.name if is_text else '`data`'} cannot be scored by this run. {error}") from None
        if len(own) < 2 or not len(rows):
            raise UsageError("There are fewer than two tokens to score. Give a longer text.")
        if not rows.is_whole and (own is not source.tokens or source.length != self.context):
            raise UsageError(f"A subset of windows needs the run's tokenizer, and its length of {self.context}.")
        scores = self.scores(View(Windows(own, self.context)) if rows.is_whole else rows, World())
        if scores["seen_in_training"]:
            note(
                f"The run was trained on {scores['seen_in_training']:,} of these {scores['tokens']:,} tokens, so this "
                "loss is too low for new text. Score a text that it has not seen."
            )
        return {"split": "val" if is_text else "given", **scores}
