"""Training: `fit` a `Recipe` on images or text, or `finetune` a pretrained model, and `load_run` what it saved."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from extra.trainer.fitting import finetune, fit
    from extra.trainer.loading import load_run
    from extra.trainer.presets import GPT_PRESETS, MNIST_PRESETS, PRESETS
    from extra.trainer.recipe import Recipe
    from extra.trainer.run import Run
    from extra.trainer.tasks import Task
    from extra.trainer.transfer.auditing import audit

__all__ = ["GPT_PRESETS", "MNIST_PRESETS", "PRESETS", "Recipe", "Run", "Task", "audit", "finetune", "fit", "load_run"]
_HOMES = {"Recipe": "recipe", "Run": "run", "fit": "fitting", "load_run": "loading", "Task": "tasks"}
_HOMES |= {"audit": "transfer.auditing", "finetune": "fitting"}
_HOMES |= dict.fromkeys(("PRESETS", "MNIST_PRESETS", "GPT_PRESETS"), "presets")


def __getattr__(name: str) -> Any:
    """Imports a name's module when it is first used, so that prediction does not wait for the training code."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
