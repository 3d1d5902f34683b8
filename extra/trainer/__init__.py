"""Training: `fit` a `Recipe` on some images, and `load_run` what it saved."""

from extra.trainer.fitting import fit
from extra.trainer.recipe import Recipe
from extra.trainer.run import Run, load_run

__all__ = ["Recipe", "Run", "fit", "load_run"]
