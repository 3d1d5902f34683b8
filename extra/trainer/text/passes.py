"""Runs a model of tokens that is not training: its logits, and its loss over a whole text."""

from collections.abc import Iterator

import numpy as np
from tinygrad import Tensor

from extra.data.dataset import Array
from extra.data.rows import View
from extra.data.streams import CHUNK, take
from extra.data.windows import Windows
from extra.nets.contract import Model
from extra.system.progress import progress
from extra.system.world import World
from extra.trainer.forward import Batched
from extra.trainer.runs.summary import BLOCKS
from extra.trainer.tasks.tokens import PADDING, NextToken

BATCH_TOKENS = 1 << 12  # the most in a batch
BATCH_LOGITS = 1 << 25


class Cover:
    """Windows that do not overlap, and in which every token of a text but the first is a target once.

    Of a subset of windows, it has just those.
    """

    def __init__(self, rows: View) -> None:
        assert isinstance(rows.source, Windows)
        self.tokens = rows.source.tokens
        self.length = rows.source.length
        self._rows = rows
        self._count = -(-(len(self.tokens) - 1) // self.length) if rows.is_whole else len(rows)

    def __len__(self) -> int:
        return self._count

    def take(self, positions: Array) -> Array:
        """Each window with the token after it. The text's last one is filled up with `PADDING`."""
        starts = self._rows.source_rows(positions) * self.length
        rows = np.full((len(starts), self.length + 1), PADDING, np.int32)
        fits = starts + self.length < len(self.tokens)
        if fits.any():
            rows[fits] = take(self.tokens, starts[fits], self.length + 1)
        for at in np.flatnonzero(~fits):
            rows[at, : len(self.tokens) - starts[at]] = self.tokens[int(starts[at]) :]
        return rows

    def targets(self, size: int = CHUNK) -> Iterator[Array]:
        """The tokens that are scored, about `size` at a time."""
        step = max(1, size // self.length)
        for start in range(0, len(self), step):
            y = self.take(np.arange(start, min(len(self), start + step)))[:, 1:]
            yield y[y != PADDING]


class Passes:
    """For a model that reads `context` tokens at a time, and gives `outputs` logits for each."""

    def __init__(self, model: Model, context: int, outputs: int) -> None:
        self.context = context
        task = NextToken()

        def logits(x: Tensor) -> Tensor:
            return task.outputs(model(x), x)

        def losses(rows: Tensor) -> Tensor:
            return task.summed(logits(rows[:, :-1].maximum(0).contiguous()), rows[:, 1:].contiguous())

        self._logits = Batched(model, logits)
        self._losses = Batched(model, losses)
        size = max(1, min(BATCH_TOKENS, BATCH_LOGITS // outputs) // context)
        self._logits.batch_size = self._losses.batch_size = size

    def logits(self, x: Array) -> Array:
        """Short rows are filled up at their end, which no earlier position sees."""
        return self._logits(np.pad(x, ((0, 0), (0, self.context - x.shape[1]))))[:, : x.shape[1]]

    def losses(self, cover: Cover, ranks: World, most: int | None = None) -> tuple[Array, Array]:
        """The summed loss and the count of tokens, in blocks of windows. With `most`, of about so many tokens."""
        count = len(cover) if most is None else min(len(cover), max(1, most // cover.length))
        mine = np.arange(ranks.rank, count, ranks.size)
        size = self._losses.batch_size
        totals = np.zeros((2, min(BLOCKS, count)))
        with progress("scoring", len(mine), "windows", delay=2, leave=False) as bar:
            for start in range(0, len(mine), size):
                numbers = mine[start : start + size]
                rows = cover.take(numbers * len(cover) // count)
                np.add.at(totals[0], numbers % BLOCKS, self._losses(rows))
                np.add.at(totals[1], numbers % BLOCKS, np.count_nonzero(rows[:, 1:] != PADDING, axis=1))
                bar.update(len(rows))
        losses, tokens = ranks.total(totals)
        return losses, tokens
