"""Half and bfloat16 Tensors. An operation takes them as float32, and its result has the type that tinygrad gives it.

Where one of our operations feeds another, the two casts between them cancel, so the layers still fuse. The value then
keeps more digits than its type has, as tinygrad's own do inside a kernel.
"""

import copy
import functools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tinygrad import Tensor, dtypes

from extra.graph import backends, deferred
from extra.graph.launch import Launch, fusion, launch
from extra.graph.reroute import Declined
from extra.kernels.choice import backend_for, installed
from extra.kernels.precision import FLOATS
from extra.kernels.shapes import sizes
from extra.runtime.backend import is_cpu

NARROW = {dtype: name for name, dtype in FLOATS.items() if dtype != dtypes.float32}
_RUNNING = "running_mean", "running_var"
_STATE = "weight", "bias", *_RUNNING  # of a layer
_narrowed = weakref.WeakSet[object]()  # the casts that end our operations, as opposed to a user's own


def _stock(dtype: Any, x: Tensor) -> Tensor:
    return x.cast(dtype)


def _gradient(_: Any, dy: Tensor, x: Tensor) -> list[Tensor]:
    return [_cast(dy, x.dtype)]


def _cast(x: Tensor, dtype: Any) -> Tensor:
    is_fixed = all(type(size) is int and size > 0 for size in x.shape)
    if x.dtype == dtype or not is_fixed or not isinstance(x.device, str) or not backend_for(x.device).kernels:
        return x.cast(dtype)
    return launch("cast", [sizes(x)], [x], dtype, dtype=dtype, gradient=_gradient, stock=_stock, is_smooth=True)[0]


@fusion("cast")
def _as_tinygrads(this: Launch) -> Sequence[Tensor]:
    [x], dtype = this.inputs, this.settings
    if dtype in NARROW:
        y = x.cast(dtype)
        _narrowed.add(deferred.identity(y))
        return [y]
    inner, take = deferred.under_views(x)
    return [take(deferred.before_cast(inner)) if deferred.identity(inner) in _narrowed else x.cast(dtype)]


def _state(argument: Any) -> dict[str, Tensor]:
    """A layer's Tensors."""
    found = {} if isinstance(argument, Tensor) else {name: getattr(argument, name, None) for name in _STATE}
    return {name: value for name, value in found.items() if isinstance(value, Tensor)}


def _widened(argument: Any) -> Any:
    if isinstance(argument, Tensor):
        return _cast(argument, dtypes.float32) if argument.dtype in NARROW else argument
    if not (state := _state(argument)):
        return argument
    layer = copy.copy(argument)
    vars(layer).update({name: _widened(tensor) for name, tensor in state.items()})
    return layer


def _precision(asked: str, dtype: Any, device: str) -> str:
    """A GPU multiplies in the Tensors' own type, if it can. A CPU multiplies as it was asked to."""
    offered = backend_for(device).precisions.get(NARROW.get(dtype, ""))
    return asked if is_cpu(device) or offered is None or offered.obstacle(device) else NARROW[dtype]


def _keep_running_statistics(layer: Any, widened: Any) -> None:
    for name, tensor in _state(layer).items():
        if name in _RUNNING and tensor.dtype in NARROW and deferred.training():
            tensor.assign(getattr(widened, name).cast(tensor.dtype))


def _result_type(tensors: dict[str, Tensor]) -> Any:
    """As in tinygrad, the widest of the operands', which are given by their names. Not all of them count."""
    updated = _RUNNING if deferred.training() else ()
    floats = {name: tensor.dtype for name, tensor in tensors.items() if tensor.is_floating_point()}
    types = {dtype for name, dtype in floats.items() if name not in ("attn_mask", "key", *updated)}
    widest = types.pop() if len(types) == 1 else dtypes.float32
    if any(floats.get(name, widest) not in (widest, dtypes.float32) for name in updated):
        raise Declined("its running statistics are narrower than its input")
    return widest


def widening(method: Callable[..., Tensor], multiplies: bool = False) -> Callable[..., Tensor]:
    """For a method of `Operations`. One that `multiplies` may use the tensor cores for that type."""
    names = method.__code__.co_varnames[1:]

    @functools.wraps(method)
    def call(operations: Any, *args: Any, **kwargs: Any) -> Tensor:
        given = dict(zip(names, args, strict=False)) | kwargs
        tensors = {name: value for name, value in given.items() if isinstance(value, Tensor)} | _state(args[0])
        if not any(tensor.dtype in NARROW for tensor in tensors.values()) or not installed():
            return method(operations, *args, **kwargs)
        dtype = _result_type(tensors) if given.get("dtype") is None else dtypes.float32
        if multiplies:
            device = backends.device_of(*tensors.values())
            operations = replace(operations, precision=_precision(operations.precision, dtype, device))
        wide = [*map(_widened, args)]
        y = method(operations, *wide, **{k: _widened(v) for k, v in kwargs.items()})
        _keep_running_statistics(args[0], wide[0])
        return _cast(y, dtype)

    return call


widening_product = functools.partial(widening, multiplies=True)
