"""The table that a kind of device fills in, and the way from a device to its table."""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tinygrad import Device, Tensor, UOp

from extra.graph.memory import Arithmetic, Memory
from extra.graph.reroute import Declined
from extra.graph.views import Shape

Place = str | tuple[str, ...]  # a device, or the devices of a sharded Tensor
AUTO_TRIES = "bfloat16", "half"  # in this order, since the first has float32's range


class Reads(enum.Enum):
    """How a kernel wants its inputs."""

    DENSE = "in the plain order"
    VIEWS = "with any strides"
    FORMULAS = "as they are, since it has them stored in a type and an order of its own"


class Binding(NamedTuple):
    """A launch at the moment when it gets its buffers."""

    name: str
    settings: Any
    shapes: tuple[Shape, ...]  # of its results
    inputs: list[UOp]
    wanted: set[int]  # the results that will be read
    memory: Memory
    device: str


class Kernel(NamedTuple):
    """How a backend runs a launch. `bind` gives the results, each a view of memory or a cast of one."""

    bind: Callable[[Binding], Sequence[UOp]]
    reads: Reads = Reads.DENSE


class Precision(NamedTuple):
    """What a backend says of a precision that it has."""

    obstacle: Callable[[str], str | None] = lambda device: None  # why a device cannot use it, if it cannot
    pays: Callable[[str], bool] = lambda device: False  # whether a device is faster for it, so that "auto" may take it
    is_slower: Callable[[], bool] = lambda: False  # whether it was measured to be slower than float32


class UnfitError(Exception):
    """A backend's `finish` found that it cannot serve a device, which from now on gets another."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Backend:
    """What tinyfeed can do on a kind of device. Whatever it lacks or declines goes to `fallback`, or else to stock."""

    name: str
    # By the names that kernels/operations.py asks for. Each gets checked arguments, and the keyword `precision`.
    operations: Mapping[str, Callable[..., Tensor]]
    fallback: "Backend | None" = None
    takes_shards: bool = False

    precisions: Mapping[str, Precision]  # besides float32

    kernels: Mapping[str, Kernel] = field(default_factory=dict)  # by the names of launches
    fusions: Mapping[str, Callable[[Any], Sequence[Tensor] | None]] = field(default_factory=dict)  # its own, likewise
    arithmetic: Arithmetic | None = None  # its pointwise kernel, with the limits of that
    traced: Callable[[str, Any], None] = lambda name, settings: None  # hears of a launch long before it runs
    # Given a lowered graph and a device, it compiles its calls there, and gives a function from old nodes to new.
    finish: Callable[[UOp, str], Callable[[UOp], UOp]] | None = None

    def precision(self, asked: str, device: str) -> str:
        if asked == "auto":
            return next((name for name in AUTO_TRIES if self._pays(name, device)), "float32")
        return asked if asked in self.precisions else "float32"

    def _pays(self, name: str, device: str) -> bool:
        offered = self.precisions.get(name)
        return offered is not None and offered.pays(device) and not offered.obstacle(device)

    def call(self, name: str, asked: str, *arguments: Any) -> Tensor:
        """Its operation of this name, in the precision that was `asked` for if it has that."""
        try:
            if name not in self.operations:
                raise Declined(f"our {self.name} kernels have none for it")
            return self.operations[name](*arguments, precision=self.precision(asked, device_of(*arguments)))
        except Declined:
            if self.fallback is None or name not in self.fallback.operations:
                raise
        return self.fallback.call(name, asked, *arguments)


def device_of(*arguments: Any) -> str:
    """That of the first Tensor among them that has one, or the first of its devices. Else the default one."""
    places = (argument.device for argument in arguments if isinstance(argument, Tensor) and argument.device)
    place = next(places, None) or Device.DEFAULT
    return place if isinstance(place, str) else place[0]


def in_any_precision(operation: Callable[..., Any]) -> Callable[..., Any]:
    """For the table: an operation that rounds nothing."""
    return lambda *arguments, precision: operation(*arguments)


_choose: Callable[[Place], Backend]


def choose_with(choose: Callable[[Place], Backend]) -> None:
    global _choose
    _choose = choose


def of(device: Any) -> Backend:
    return _choose(device)
