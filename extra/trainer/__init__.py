"""Training: `fit` a `Recipe` on images or text, or `finetune` a pretrained model, and `load_run` what it saved."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from extra.trainer.fitting import finetune, fit
    from extra.trainer.loading import load_run
    from extra.trainer.presets import GPT_PRESETS, MNIST_PRESETS, PRESETS
    from extra.trainer.recipe import Recipe
    from extra.trainer.run import Run
    from extra.trainer.tasks import Task
    from extra.trainer.transfer.auditing import audit

__all__ = ["GPT_PRESETS", "MNIST_PRESETS", "PRESETS", "Recipe", "Run", "Task", "audit", "finetune", "fit", "load_run"]
_HOMES = {
    "GPT_PRESETS": "presets",
    "MNIST_PRESETS": "presets",
    "PRESETS": "presets",
    "Recipe": "recipe",
    "Run": "run",
    "Task": "tasks",
    "audit": "transfer.auditing",
    "finetune": "fitting",
    "fit": "fitting",
    "load_run": "loading",
}


if not TYPE_CHECKING:  # or a type checker would take any name for one of these

    def __getattr__(name: str) -> object:
        """Imports a name's module when it is first used, so that prediction does not wait for the training code."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
