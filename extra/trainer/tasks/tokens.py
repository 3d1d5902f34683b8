"""Language modelling: at each position of a window, the model gives the logits of the next token."""

import math
from typing import Any

from tinygrad import Tensor

from extra.errors import UsageError
from extra.trainer.recipe import Recipe
from extra.trainer.tasks.task import Scores, Task, described

PADDING = -100  # a target that counts for nothing


class NextToken(Task):
    """Its outputs keep their three axes: windows, positions and the vocabulary."""

    name = noun = "tokens"
    idle_fields = ()

    def outputs(self, returned: Any, x: Tensor) -> Tensor:
        if not isinstance(returned, Tensor) or returned.shape[:-1] != x.shape:
            raise UsageError(
                f"The model gives {described(returned)} for tokens of {x.shape}. Have it give one Tensor, with a row "
                "of logits for each token."
            )
        return returned.float()

    def loss(self, outputs: Tensor, y: Tensor, recipe: Recipe) -> Tensor:
        """Each window counts by its mean."""
        return self.summed(outputs, y, recipe.label_smoothing) / int(y.shape[1])

    def summed(self, outputs: Tensor, y: Tensor, smoothing: float = 0) -> Tensor:
        """The loss of each window's tokens."""
        return outputs.sparse_categorical_crossentropy(y, PADDING, smoothing, "none").sum(1)

    def scores(self, loss: float, tokens: int, size: float | None) -> Scores:
        """From the summed loss of so many tokens, whose text has `size` bytes, if that is known."""
        return {"tokens": tokens, "loss": loss / tokens, "bits_per_byte": loss / math.log(2) / size if size else None}
