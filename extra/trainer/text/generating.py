"""Draws tokens from a model, one after the other."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from tinygrad import Context, Tensor
from tinygrad.nn.state import get_parameters

from extra.data.collate import to_tensor
from extra.data.dataset import Array
from extra.errors import UsageError
from extra.nets.contract import Model, contract
from extra.nn import for_run
from extra.runtime import keeping
from extra.runtime.turns import turn
from extra.system.options import check_whole, option
from extra.trainer.forward import jit
from extra.trainer.text.passes import Passes


class Reader:
    """Gives the logits of the token after those that it was given, as the model's pass over the last window would.

    While all the tokens fit in one window, a model with a cache of keys and values computes only the new ones. Once the
    window moves, every position in it sees less than it did, so the whole window is computed again.
    """

    def __init__(self, model: Model, passes: Passes) -> None:
        self._model = model
        self._passes = passes
        self._tokens = list[int]()
        self._step: Callable[[Tensor], Tensor] | None = None

    @turn()
    @keeping.keeping_kernels()
    def _from_cache(self, tokens: Sequence[int]) -> Array | None:
        if self._step is None and (step := contract(self._model).stepper(self._passes.context)):
            self._step = jit(step, stateless=True)
        if self._step is None:
            return None
        device = get_parameters(self._model)[0].device
        with Context(TRAINING=0), for_run("float32"):
            for token in tokens:
                logits = self._step(to_tensor(np.array([[token]], np.int32), ours=True).to(device))
        return logits.numpy().reshape(-1)

    def after(self, tokens: Sequence[int]) -> Array:
        self._tokens = [*self._tokens, *tokens][-self._passes.context - 1 :]
        if len(self._tokens) <= self._passes.context and (logits := self._from_cache(tokens)) is not None:
            return logits
        last: Array = self._passes.logits(np.array([self._tokens[-self._passes.context :]], np.int32))[0, -1]
        return last


class Sampler:
    def __init__(self, temperature: float, top_k: int | None, seed: int) -> None:
        if not (isinstance(temperature, int | float | np.number) and 0 <= temperature < math.inf):
            raise UsageError(f"{option('temperature')} is {temperature!r}. Give a number, 0 or more.")
        self._temperature = float(temperature)
        self._top_k = None if top_k is None else check_whole("top_k", top_k, 1)
        self._rng = np.random.default_rng(check_whole("seed", seed, 0))

    def __call__(self, logits: Array) -> int:
        if self._temperature == 0:
            return int(logits.argmax())
        kept = np.sort(np.argsort(-logits, kind="stable")[: self._top_k]) if self._top_k else np.arange(len(logits))
        with np.errstate(over="ignore"):  # a tiny temperature leaves only the likeliest
            weights = np.exp((logits[kept].astype(np.float64) - logits.max()) / self._temperature)
        return int(self._rng.choice(kept, p=weights / weights.sum()))


def draw(reader: Reader, choose: Callable[[Array], int], prompt: Sequence[int], length: int) -> Iterator[int]:
    for _ in range(length):
        prompt = [choose(reader.after(prompt))]
        yield prompt[0]
