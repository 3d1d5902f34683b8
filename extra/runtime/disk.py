"""Disk Tensors over the store: private to their user, and with rows that can be picked by an index array."""

import functools
import itertools
import math
import mmap
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from tinygrad import Device, Tensor

from extra.errors import UsageError
from extra.runtime import internals, parts, patches
from extra.runtime.turns import turn

_PREFIX = f"DISK:{os.devnull}/"  # no file can be opened or made under this name
_names = itertools.count()


def _is_ours(tensor: Tensor) -> bool:
    return isinstance(tensor.device, str) and tensor.device.startswith(_PREFIX)


def _explained(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(self: Tensor, *arguments: Any, **keywords: Any) -> Any:
        try:
            return method(self, *arguments, **keywords)
        except (AssertionError, NotImplementedError) as error:
            if not (_is_ours(self) or str(error) == "needs a renderer"):
                raise
            raise UsageError(
                "A disk Tensor cannot be computed on. Move it first, as in X[:512].to(None).float()."
            ) from error

    return call


@functools.cache
def _extend_tensor() -> None:
    """tinygrad can only slice a disk Tensor, and fails an assertion on all else. Other Tensors go their usual way."""
    usual_index = Tensor.__getitem__

    @functools.wraps(usual_index)
    def index(self: Tensor, indices: Any) -> Tensor:
        each = indices if isinstance(indices, tuple) else (indices,)
        picks = any(isinstance(part, Tensor | list | np.ndarray) for part in each)
        if picks and _is_ours(self) and (view := internals.host_view(self)) is not None:
            return Tensor(np.array(view[tuple(part.numpy() if isinstance(part, Tensor) else part for part in each)]))
        return usual_index(self, indices)

    patches.put("tensor.Tensor.__getitem__", index)
    for name in ("realize", "numpy", "data"):
        patches.put(f"tensor.Tensor.{name}", _explained(getattr(Tensor, name)))


@turn()
def _read_whole(descriptor: int, shape: tuple[int, ...], dtype: Any) -> Tensor:
    with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as memory:
        return Tensor(np.frombuffer(memory[:], dtype.fmt, math.prod(shape)).reshape(shape).copy()).realize()


@turn(on_device=False)
@parts.or_else(_read_whole)
def private_disk_tensor(descriptor: int, shape: tuple[int, ...], dtype: Any) -> Tensor:
    """A disk Tensor over a copy-on-write map of an open file, which may be read-only or have no name.

    tinygrad's own disk Tensors write through to the file, and all those of one path share a device. Here each has a
    device to itself, which unmaps the file when the last view of the Tensor goes.
    """
    name = f"{_PREFIX}{next(_names)}"
    device: Any = Device[name]
    device.mem = mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY)
    device.size = len(device.mem)
    tensor = Tensor.empty(*shape, dtype=dtype, device=name)
    try:
        tensor.uop.buffer.ensure_allocated()  # type: ignore[union-attr]
    except NotADirectoryError:
        raise AttributeError("its disk device has no `mem`") from None
    _extend_tensor()
    return tensor
