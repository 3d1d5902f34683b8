"""A launch: a kernel's name, its settings and its inputs, with its gradient. It belongs to no backend.

The backend of its device says how it runs, when its value is needed. Until then it may be fused with its neighbours.
"""

import collections
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tinygrad import Tensor, UOp, dtypes

from extra.graph import backends, deferred, lowering
from extra.graph.backends import Binding, Kernel, Reads
from extra.graph.memory import Memory, is_memory
from extra.graph.reroute import as_stock
from extra.graph.views import Shape

Gradient = Callable[..., Sequence[Tensor | None]]
Stock = Callable[..., Tensor | Sequence[Tensor]]
OPAQUE = (1,)  # the shape of a result whose layout is the backend's own, and which only its kernels read


def _by_stock(stock: Stock, settings: Any, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    with as_stock():
        results = stock(settings, *inputs)
    return [results] if isinstance(results, Tensor) else results


@dataclass(frozen=True)
class _Node:
    """A `deferred.Node`, from the arguments of `launch`."""

    name: str
    shapes: tuple[Shape, ...]
    settings: Any
    dtype: Any
    gradient: Gradient | None
    stock: Stock | None
    is_smooth: bool
    own: Kernel | None

    def _kernel(self, device: str) -> Kernel:
        return self.own or backends.of(device).kernels[self.name]

    def reads(self, device: str) -> Reads:
        return self._kernel(device).reads

    def results(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        first, *others = deferred.defer(self, inputs)
        return [first, *(other.detach() if self.gradient else other for other in others)]

    def gradients(self, dy: Tensor, inputs: list[Tensor]) -> Sequence[Tensor | None]:
        if self.gradient is None:  # it draws random numbers, or gives gradients whose own come from `stock`
            return [None] * len(inputs)
        others = self.results(inputs)[1:] if len(self.shapes) > 1 else []
        found = self.gradient(self.settings, dy, *inputs, *others)
        if self.stock is None or self.is_smooth:
            return found
        return [
            None if grad is None else StockGradient(self.stock, self.settings, number).behind(grad, dy, inputs)
            for number, grad in enumerate(found)
        ]

    def by_stock(self, inputs: list[Tensor]) -> Sequence[Tensor]:
        return [] if self.stock is None else _by_stock(self.stock, self.settings, inputs)

    def fused(self, device: str, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        return fused(self.name, device, inputs, self.settings, self.shapes)

    def run(self, memory: Memory, device: str, inputs: list[UOp], wanted: set[int]) -> Sequence[UOp]:
        return self._kernel(device).bind(Binding(self.name, self.settings, self.shapes, inputs, wanted, memory, device))


def _partial_gradients(y: Tensor, dy: Tensor, free: Sequence[Tensor]) -> list[Tensor | None]:
    floats = [tensor for tensor in free if tensor.is_floating_point()]
    grads = iter(y.gradient(*floats, gradient=dy))
    return [next(grads) if tensor.is_floating_point() else None for tensor in free]


def stock_gradients(stock: Stock, settings: Any, dy: Tensor, inputs: Sequence[Tensor]) -> list[Any]:
    """The gradients of `stock(settings, *inputs)`, by tinygrad's own operations."""
    free = deferred.independent(inputs)
    with as_stock():
        return _partial_gradients(_by_stock(stock, settings, free)[0], dy, free)


@dataclass(frozen=True)
class StockGradient:
    """The gradient of an operation's input number `of`, by tinygrad's own operations.

    It stands behind the one that our kernels give, to be differentiated again, or to be computed if they cannot run.
    """

    stock: Stock
    settings: Any
    of: int

    def behind(self, grad: Tensor, dy: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        return deferred.with_gradient(grad, [dy, *inputs], self, stand_in=self)

    def by_stock(self, given: list[Tensor]) -> list[Tensor]:
        _, dy, *inputs = given
        return [stock_gradients(self.stock, self.settings, dy, inputs)[self.of]]

    def __call__(self, seed: Tensor, given: list[Tensor]) -> list[Tensor | None]:
        free = deferred.independent(given[1:])
        [grad] = self.by_stock([given[0], *free])
        return [None, *_partial_gradients(grad, seed, free)]


def launch(
    name: str,
    results: Sequence[Shape],
    inputs: Sequence[Tensor],
    settings: tuple[Any, ...],
    *,
    dtype: Any = dtypes.float32,
    gradient: Gradient | None = None,
    stock: Stock | None = None,
    is_smooth: bool = False,
    kernel: Kernel | None = None,
) -> list[Tensor]:
    """Lazy Tensors, of the shapes in `results`, that the backend's kernel of this `name` computes from `inputs`.

    `gradient(settings, dy, *inputs, *other_results)` gives each input's gradient, or None, from the first result's.
    `stock(settings, *inputs)` gives the first result, or the first few, by tinygrad's own operations. It serves for
    higher derivatives, unless the launch `is_smooth`: then `gradient` makes only launches that have gradients.
    A launch that only one backend makes may bring its `kernel` along.

    Equal launches run once, so these should be functions of a module and not made anew at each call.
    """
    node = _Node(name, tuple(map(tuple, results)), settings, dtype, gradient, stock, is_smooth, kernel)
    tensors = node.results(inputs)
    backends.of(tensors[0].device).traced(name, settings)
    return tensors


class Launch(NamedTuple):
    """A launch as a fusion sees it."""

    name: str
    settings: Any
    inputs: list[Tensor]
    shapes: tuple[tuple[int, ...], ...]
    readers: int  # operations that read its first result; known only to `made_by`


Fusion = Callable[[Launch], Sequence[Tensor] | None]
_fusions = collections.defaultdict[str, list[Fusion]](list)


def fused(
    name: str, device: str, inputs: list[Tensor], settings: Any = None, shapes: Any = ()
) -> Sequence[Tensor] | None:
    """The results of the first rule that applies: the backend's own, and then those for all backends."""
    this = Launch(name, settings, inputs, shapes, readers=0)
    rules = filter(None, [backends.of(device).fusions.get(name), *_fusions[name]])
    return next((results for rule in rules if (results := rule(this)) is not None), None)


def fusion(name: str) -> Callable[[Fusion], Fusion]:
    """Declares a rule that may replace a launch of `name` just before it runs, when all gradients have been taken.

    The rule returns other Tensors for the launch's results, which need only have the right number of elements, or None.
    Launches that it makes are offered to the rules in turn, and those that nothing reads any more are dropped.
    The name "ADD" stands for a sum of two Tensors.
    """

    def declare(rule: Fusion) -> Fusion:
        _fusions[name].append(rule)
        return rule

    return declare


def made_by(tensor: Tensor, *names: str) -> Launch | None:
    """For a fusion: the launch whose first result this is, perhaps reshaped, if it has one of these names."""
    if (found := deferred.producer(tensor)) is None or found[0].name not in names:
        return None
    node, inputs, result = found
    return Launch(node.name, node.settings, inputs, node.shapes, lowering.readers.get(result, 1))


def is_stored(tensor: Tensor) -> bool:
    """For a fusion: whether it is a view of values that will be in memory whatever this launch does."""
    base = tensor.uop.base
    return is_memory(base) or deferred.mark_of(base) is not None or lowering.readers.get(base, 1) > 1
