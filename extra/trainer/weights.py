"""Moves a model's Tensors between devices and the host."""

import hashlib
from collections.abc import Iterable

from tinygrad import Tensor
from tinygrad.nn.state import get_state_dict

from extra.data.dataset import Array
from extra.nets.contract import Model


def values_of(model: Model) -> dict[str, Array]:
    return {name: tensor.numpy() for name, tensor in get_state_dict(model).items()}


def set_values(tensors: dict[str, Tensor], values: dict[str, Array]) -> None:
    """Gives each Tensor a new buffer, which a JIT that has captured the old one would not see."""
    for name, tensor in tensors.items():
        flat = Tensor(values[name].reshape(-1), "NPY").to(tensor.device)  # a 0-d array would become a constant
        tensor.replace(flat.cast(tensor.dtype).reshape(tensor.shape))
    Tensor.realize(*tensors.values())


def place(tensors: Iterable[Tensor], devices: tuple[str, ...]) -> None:
    """Puts a copy of each Tensor on all the devices. A constant gets a buffer, so that it can be assigned to."""
    for tensor in tensors:
        tensor.replace(tensor.clone(devices[0]) if tensor.device is None else tensor.to(devices[0])).shard_(devices)


def digest(model: Model | dict[str, Tensor]) -> str:
    found = hashlib.sha256()
    for tensor in get_state_dict(model).values():
        found.update(tensor.numpy().tobytes())
    return found.hexdigest()
