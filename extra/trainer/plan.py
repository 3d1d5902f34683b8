"""What a run will do, whatever it learns from. It is decided once, from what was asked for."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from tinygrad import Tensor
from tinygrad.nn.state import get_parameters

from extra.data.dataset import Array
from extra.errors import TrainingError, UsageError
from extra.graph import fallbacks
from extra.graph.backends import AUTO_TRIES
from extra.kernels.choice import backend_for
from extra.nets import weights
from extra.nets.backbone import Backbone
from extra.nets.contract import Model, contract
from extra.runtime import backend, cards, internals
from extra.system.limits import usable_memory
from extra.system.options import option
from extra.system.progress import note
from extra.system.world import World, world
from extra.trainer.hooks import Hooks
from extra.trainer.inputs import Problem
from extra.trainer.recipe import Recipe
from extra.trainer.runs.history import History


class Saves(Protocol):
    def to_json(self) -> dict[str, Any]: ...


@dataclass(frozen=True, kw_only=True)
class Plan:
    """`ImagePlan` and `TextPlan` add what is theirs."""

    inputs: Problem
    preparation: Saves  # what the model expects of its input
    model: Model
    recipe: Recipe
    hooks: Hooks
    seed: int
    devices: tuple[str, ...]
    precision: str
    identity: dict[str, Any]
    first_weights: str | None = None  # a digest of them, where they were given
    world: World = field(default_factory=world)

    @property
    def steps(self) -> int:
        return self.recipe.total_steps(len(self.inputs.train))

    @property
    def steps_per_epoch(self) -> int:
        return len(self.inputs.train) // self.recipe.images_per_step

    @property
    def validates_every(self) -> int:
        """Steps."""
        return self.steps_per_epoch

    def validation(self) -> Callable[[], tuple[float, float]]:
        """Gives a function that scores `val` with the model as it then is: the mean loss, and the task's metric."""
        raise NotImplementedError

    @contextlib.contextmanager
    def memory_errors(self) -> Iterator[None]:
        """Turns a device's ways of running out of memory into one error, which names the batch size to try.

        The system would grant a CPU buffer that cannot fit and kill us later, so one is refused beforehand.
        """
        device, parts = self.devices[0], self.world.size * len(self.devices)
        try:
            with internals.largest_buffer(usable_memory()) if backend.is_cpu(device) else contextlib.nullcontext():
                yield
        except (MemoryError, OSError, RuntimeError) as error:
            if not cards.is_out_of_memory(error):
                raise
            size, unit = self.recipe.batch_size, self.inputs.unit
            half = size // parts // 2 * parts
            remedy = f"Try {option('batch_size', half)}." if half else f"Use smaller {unit}, or a smaller model."
            if 2 * half == size:
                twice = option("accumulate", 2 * self.recipe.accumulate)
                remedy += f" With {twice} as well, a step keeps its {self.recipe.images_per_step} {unit}."
            raise TrainingError(f"{device} ran out of memory at a batch of {size} {unit}. {remedy}") from error

    def diverged(self, what: str, saved_step: int) -> TrainingError:
        saved = f"The checkpoint of step {saved_step} is intact." if saved_step else "No model was saved."
        check = "Check the images for NaN or huge values, and start" if self.inputs.unit == "images" else "Start"
        remedy = f"{check} anew with a lower {option('lr')}."
        if self.precision != "float32":
            resume = f" and {option('resume', True)}" * bool(saved_step)
            remedy = f"Try {option('precision', 'float32')}{resume}. If that diverges too, lower {option('lr')}."
        return TrainingError(f"Training on {self.inputs.name} diverged: {what}. {saved}", remedy)


class Solution(NamedTuple):
    """What a solver leaves beside the trained model."""

    inputs: Problem  # the plan's, unless the solver chose other images to score
    history: History
    facts: dict[str, Any]  # for result.json
    remedy: str  # what to try if the model has learnt nothing
    held_out: tuple[Array, Array] | None = None  # outputs and targets to calibrate by, if it has them already
    scored: Array | None = None  # likewise the outputs for the images that are scored
    earlier_seconds: float = 0  # that a resumed run had trained for


def _obstacle(precision: str, device: str, devices: int) -> str | None:
    if precision == "float32":
        return None
    kernels = backend_for(device if devices == 1 else (device,) * devices)
    if devices > 1 and not kernels.takes_shards:
        return "sharded Tensors stay on tinygrad's own kernels"
    if precision not in kernels.precisions:
        return f"{device} runs on our {kernels.name} kernels, which have no {precision}"
    return kernels.precisions[precision].obstacle(device)


def _agreed_to_pay(precision: str, device: str) -> bool:
    """The ranks may have unlike processors."""
    found = backend_for(device).precisions.get(precision)
    return all(world().gather(found is not None and found.pays(device)))


def choose_precision(recipe: Recipe, model: Model, device: str, earlier: str | None = None, devices: int = 1) -> str:
    """Under "auto", a resumed run goes on in the precision that it had `earlier`, where this device has that."""
    wanted, offered = recipe.precision, backend_for(device).precisions
    if wanted == "auto" and earlier:
        wanted = earlier
    elif wanted == "auto" and "half" in offered and recipe.half and contract(model).takes_half:
        wanted = "half"
    elif wanted == "auto":
        wanted = next((name for name in AUTO_TRIES if _agreed_to_pay(name, device)), "float32")
    if obstacle := next(filter(None, world().gather(_obstacle(wanted, device, devices))), None):
        if recipe.precision != "auto":
            note(f"{option('precision', wanted)} has no effect: {obstacle}.")
        elif wanted == "half" and "half" in offered and internals.has_half(device):
            note(f"This run is in float32 and not in half precision: {obstacle}.")
        return "float32"
    if wanted in offered and offered[wanted].is_slower():
        note(f"This CPU is slower in {wanted} than with {option('precision', 'float32')}.")
    return wanted


def frozen_precision(recipe: Recipe, net: Backbone, device: str) -> str:
    """For a pass that only takes features. Where bfloat16 does not pay, "auto" may still round to integers."""
    chosen = choose_precision(recipe, net, device)
    may_round = (recipe.precision, chosen) == ("auto", "float32") and net.has_wide_layers
    return "int16" if may_round and _agreed_to_pay("int16", device) else chosen


def check_batch(recipe: Recipe, inputs: Problem, parts: int) -> None:
    size, times = recipe.batch_size, f", accumulated {recipe.accumulate} times," * (recipe.accumulate > 1)
    if recipe.images_per_step > len(inputs.train):
        raise UsageError(
            f"A batch of {size}{times} is larger than the {len(inputs.train)} training {inputs.unit} of "
            f"{inputs.name}. Give a smaller {option('batch_size')}."
        )
    if size % parts:
        raise UsageError(
            f"{parts} ranks or devices cannot share a batch of {size}. Give a multiple of {parts}, "
            f"such as {option('batch_size', max(1, size // parts) * parts)}."
        )


def check_model(model: Model | None, hooks: Hooks, takes: str) -> None:
    if isinstance(model, type) or not (model is None or callable(model)):
        raise UsageError(f"`model` is {model!r}. Give an instance of your model, which is called as model({takes}).")
    hooks.check_optimizers(model)


def choose_devices(count: int) -> tuple[str, ...]:
    devices = backend.devices(count, world().local_size)
    if count > 1 and backend.is_cpu(devices[0]):
        fallbacks.say_all_is_stock(fallbacks.SHARDED)
    return devices


def first_weights_of(given: Model | None, earlier: dict[str, Any]) -> str | None:
    """A digest of the weights that the run began with, if the model that was `given` brought them."""
    digest = None
    if given is not None and contract(given).has_given_weights:
        if tensors := get_parameters(given):
            Tensor.realize(*tensors)  # random ones are drawn now, from the user's stream and not from the run's
        if (digest := weights.digest(given)) != earlier.get("first_weights", digest):
            note("The model's weights are not those that this run started from. It goes on from the checkpoint's.")
    began: str | None = earlier.get("first_weights", digest)
    return began
