"""Everything that decides how a net is trained, and the named presets."""

import math
from dataclasses import dataclass, replace
from typing import Any

from extra.errors import UsageError

ADAPTABLE = ("widths", "epochs", "batch_size", "muon_lr", "flip", "shift")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults are the 94% recipe of airbench. The loss is summed over the batch, and all rates fall to zero."""

    name: str = "custom"
    widths: tuple[int, ...] = (64, 256, 256)  # one block each
    epochs: float = 8
    steps: int | None = None  # the length of the whole schedule, in place of `epochs`
    batch_size: int = 2000
    muon_lr: float = 0.24  # the filters
    bias_lr: float = 0.053  # the biases, by Nesterov SGD
    head_lr: float = 0.67  # the linear layer, likewise
    whiten_share: float = 3 / 8  # the part of the run in which the whitening bias trains
    adam_lr: float = 3e-3  # all weights of a model that is not an `extra.nets.Net`
    weight_decay: float = 2e-6  # for each image in a batch
    label_smoothing: float = 0.2
    flip: bool = True
    shift: int = 2  # pixels
    tta: bool = True  # score the mean of several views of each image
    half: bool = False  # on a GPU that has it, run a `Net` in half precision, with sums and weights in float32
    adapt: tuple[str, ...] = ()  # which of `ADAPTABLE` may be changed to suit the data

    def __post_init__(self) -> None:
        object.__setattr__(self, "widths", tuple(self.widths))
        object.__setattr__(self, "adapt", tuple(self.adapt))
        rates = ("epochs", "muon_lr", "bias_lr", "head_lr", "adam_lr")
        rules = {name: (0 < getattr(self, name) < math.inf, "a number above 0") for name in rates} | {
            "widths": (len(self.widths) > 0 and min(self.widths) > 0, "one or more widths above 0"),
            "steps": (self.steps is None or self.steps >= 1, "1 or more"),
            "batch_size": (self.batch_size >= 1, "1 or more"),
            "whiten_share": (0 < self.whiten_share <= 1, "a share above 0, up to 1"),
            "weight_decay": (self.weight_decay >= 0, "0 or more"),
            "label_smoothing": (0 <= self.label_smoothing < 1, "0 or more, below 1"),
            "adapt": (set(self.adapt) <= set(ADAPTABLE), f"some of {', '.join(ADAPTABLE)}"),
            "shift": (self.shift >= 0, "0 or more pixels"),
        }
        for name, (holds, wanted) in rules.items():
            if not holds:
                raise UsageError(f"The recipe's {name} is {getattr(self, name)}. Give {wanted}.")

    def total_steps(self, rows: int) -> int:
        """An epoch leaves out the rows that do not fill a batch; they are other rows each time."""
        return self.steps or math.ceil(round(self.epochs * (rows // self.batch_size), 6))


_FULL = Recipe(name="94", half=True, adapt=ADAPTABLE)
PRESETS = {
    "quick": replace(
        _FULL, name="quick", widths=(48, 96, 128), epochs=4, batch_size=500, muon_lr=0.12, whiten_share=1 / 8
    ),
    "94": _FULL,
}


def with_given(recipe: Recipe, **given: Any) -> Recipe:
    """The recipe with those of the values that are not None, none of which is then adapted."""
    given = {name: value for name, value in given.items() if value is not None}
    if "batch_size" in given:
        recipe = with_batch_size(recipe, given["batch_size"])
    return replace(recipe, **given, adapt=tuple(name for name in recipe.adapt if name not in given))


def with_batch_size(recipe: Recipe, batch_size: int) -> Recipe:
    """A Muon step has the same length whatever the batch, so its rate follows the root of the batch size."""
    scale = math.sqrt(batch_size / recipe.batch_size) if "muon_lr" in recipe.adapt and batch_size > 0 else 1
    return replace(recipe, batch_size=batch_size, muon_lr=recipe.muon_lr * scale)


def preset(name: str, presets: dict[str, Recipe] = PRESETS) -> Recipe:
    if name not in presets:
        raise UsageError(f"There is no preset {name!r}. Choose {' or '.join(presets)}.")
    return presets[name]
