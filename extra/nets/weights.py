"""Moves a model's Tensors between the host and its devices."""

import hashlib
from collections.abc import Iterable, Mapping

import numpy as np
from tinygrad import Tensor, dtypes
from tinygrad.nn.state import get_state_dict

from extra.data.dataset import Array


def values_of(model: object) -> dict[str, Array]:
    return {name: tensor.numpy() for name, tensor in get_state_dict(model).items()}


def set_values(model: object, values: Mapping[str, Array]) -> None:
    """Gives the named Tensors of a model, or of a dict, these values. Each keeps its type and device.

    Each gets a new buffer, which a JIT that has captured the old one would not see.
    """
    tensors = {name: tensor for name, tensor in get_state_dict(model).items() if name in values}
    for name, tensor in tensors.items():
        kind = np.float32 if tensor.dtype == dtypes.float32 else None  # not every device can cast from float64
        flat = Tensor(np.ascontiguousarray(values[name], kind).reshape(-1), "NPY")  # a 0-d array would be a constant
        tensor.replace(flat.to(tensor.device).cast(tensor.dtype).reshape(tensor.shape))
    if tensors:
        Tensor.realize(*tensors.values())


def place(tensors: Iterable[Tensor], devices: tuple[str, ...]) -> None:
    """Puts a copy of each Tensor on all the devices. A constant gets a buffer, so that it can be assigned to."""
    for tensor in tensors:
        tensor.replace(tensor.clone(devices[0]) if tensor.device is None else tensor.to(devices[0])).shard_(devices)


def digest(model: object) -> str:
    hashed = hashlib.sha256()
    for tensor in get_state_dict(model).values():
        hashed.update(tensor.numpy().ravel().data)
    return hashed.hexdigest()
