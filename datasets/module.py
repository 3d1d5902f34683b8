"""`loaders`, the data module: a set's three splits as loaders of float32 batches."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from extra.data.collate import empty
from extra.data.dataset import Array, Dataset, Split
from extra.data.loader import Batches, Transform, batches
from extra.data.normalization import Normalization
from extra.data.rows import Columns, View, random_split
from extra.errors import DatasetError, UsageError
from extra.kernels.cpu.loading.take_scaled import scaled_taker
from extra.system.files import StrPath
from extra.system.limits import usable_cores

from .loading import load
from .options import LoadKeywords


@dataclass(frozen=True)
class Loaders:
    """What `loaders` returns. A split that the set does not have is None."""

    train: Batches
    val: Batches | None
    test: Batches | None
    classes: tuple[str, ...]

    @property
    def num_classes(self) -> int:
        return len(self.classes)


class _Scaled(Columns):
    """A split whose images become float32 in the loader's threads."""

    def __init__(self, split: Split, mean: Array, std: Array) -> None:
        super().__init__(split)
        self.threads = 2 if usable_cores() > 2 else 1  # the caller needs a core too
        self._normalization = Normalization.of(mean, std, uint8=split.x.dtype == np.uint8)
        self._take = scaled_taker(self.columns[0], *self._normalization.arrays())

    def _host_part(self, rows: Array) -> list[Any]:
        x, y = self.columns
        if self._take is None:
            return [self._normalization.on_host(x[rows]), y[rows]]
        return [self._take(rows, empty((len(rows), *x.shape[1:]), np.float32)), y[rows]]


def _statistics(data: Dataset, normalize: bool | tuple[Any, Any]) -> tuple[Array, Array]:
    own = data.mean, [value or 1.0 for value in data.std]
    try:
        mean, std = own if normalize is True else (0, 1) if normalize is False else normalize
        found = (
            np.broadcast_to(np.array(mean, float), len(data.mean)),
            np.broadcast_to(np.array(std, float), len(data.mean)),
        )
        if (found[1] > 0).all():
            return found
    except (TypeError, ValueError):
        pass
    raise UsageError(
        f"normalize is {normalize!r}. "
        f"Give True, False, or (mean, std), each a number or {len(data.mean)}, with std above 0."
    )


def loaders(
    name_or_path: StrPath = "mnist",
    *,
    batch_size: int = 32,
    test_batch_size: int | None = None,
    val_size: float | None = None,
    normalize: bool | tuple[Any, Any] = False,
    shuffle: bool = True,
    seed: int = 42,
    last: str = "drop",
    eval_last: str = "keep",
    limit: int | None = None,
    transform: Transform | None = None,
    **load_options: Unpack[LoadKeywords],
) -> Loaders:
    """Makes a loader for each split. They yield `(x, y)` Tensors, with x as float32 NCHW in 0..1, or normalised.

        module = loaders("sample", batch_size=64, normalize=True)  # or normalize=(mean, std)
        x, y = next(iter(module.train))

    `val_size=None` is the set's own validation split, or else 5,000 training rows or a tenth, whichever is fewer; 0 is
    no validation. `shuffle`, `last`, `limit` and `transform` are for training alone, so evaluation sees every row.
    """
    data = load(name_or_path, **load_options)
    if data.train is None:
        raise DatasetError(
            f"{data.name} has no training split. Use batches(load(...).test, ...) for the one that it has."
        )
    views = {name: View(_Scaled(split, *_statistics(data, normalize))) for name, split in data.splits.items()}
    train, val, test = views["train"], views.get("val"), views.get("test")
    if val_size is not None or val is None:
        size = min(5000, len(train) // 10) if val_size is None else val_size
        train, val = random_split(train, size, seed=seed) if size else (train, None)

    def evaluation(view: View | None) -> Batches | None:
        size = batch_size if test_batch_size is None else test_batch_size
        return None if view is None else batches(view, size, last=eval_last)

    training = batches(train, batch_size, shuffle=shuffle, seed=seed, last=last, limit=limit, transform=transform)
    return Loaders(training, evaluation(val), evaluation(test), data.classes)
