"""Random numbers for a run, kept apart from the stream that the user's program draws from."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from tinygrad import Tensor, dtypes

from extra.runtime import parts, patches

MOST = 2**32 - 1  # numbers in a draw; tinygrad draws more with several keys
_STATE = ("_seed", "_device_seeds", "_device_rng_counters")  # the attributes of Tensor that `manual_seed` sets
_host_stream: list[Any] = [None, None]  # the stream that `host_generator` last saw, and its count of calls since


class RandomStream:
    """A stream of its own for `Tensor.rand` and its kin. `counters` is all that changes as it is drawn from.

    Each of `devices` has its state from the start, so that it can be saved and restored before the first draw.
    """

    def __init__(self, seed: int, devices: Sequence[str] = ()) -> None:
        parts.require("Training", *(f"tensor.Tensor.{name}" for name in _STATE))
        keys = {device: Tensor([number, seed], device, dtypes.uint32) for number, device in enumerate(devices)}
        self.counters = {device: Tensor([0, 0], device, dtypes.uint32) for device in devices}
        self.tensors = [*keys.values(), *self.counters.values()]
        self._state = seed, keys, dict(self.counters)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """tinygrad draws from this stream inside the block, and afterwards goes on where it was."""
        before = [getattr(Tensor, name) for name in _STATE]
        _install(self._state)
        try:
            yield
        finally:
            _install(before)


def _install(state: Sequence[Any]) -> None:
    for name, value in zip(_STATE, state, strict=True):
        patches.put(f"tensor.Tensor.{name}", value, Tensor)


@parts.or_else(lambda: np.random.default_rng(Tensor.randint(4, high=2**24).numpy()))
def host_generator() -> np.random.Generator:
    """A new numpy generator at each call. `Tensor.manual_seed` starts their sequence again."""
    if _host_stream[0] is not Tensor._device_seeds:
        _host_stream[:] = Tensor._device_seeds, itertools.count()
    return np.random.default_rng([Tensor._seed % 2**32, next(_host_stream[1])])


def generator(device: str) -> tuple[Tensor, Tensor]:
    """The key and the counter that `Tensor.rand` draws from on this device."""
    if device not in Tensor._device_seeds:
        Tensor._next_counter(device, 0)
    return Tensor._device_seeds[device], Tensor._device_rng_counters[device]


def reserve(shape: tuple[int, ...], device: str) -> list[Tensor]:
    """Moves the device's generator past a draw of this shape. Returns its key, and its counter as it is afterwards."""
    key, _ = Tensor._next_counter(device, math.prod(shape))
    return [key, Tensor(Tensor._device_rng_counters[device].uop)]


def drawn(shape: tuple[int, ...], key: Tensor, counter: Tensor) -> Tensor:
    """The float32 numbers that were reserved, by tinygrad's own operations."""
    count = math.prod(shape)
    low, high = counter[:1], counter[1:]
    before = (low - count).cat(high - (low < count))
    return Tensor._rand(key, before, shape, dtypes.float32)
