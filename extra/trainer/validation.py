"""Scores the validation split after each epoch, and keeps the best weights for `patience`."""

import numpy as np
from tinygrad import Tensor

from extra.data.dataset import Array
from extra.trainer.calibration import cross_entropy
from extra.trainer.evaluate import PLAIN, Evaluator
from extra.trainer.labelled import Images
from extra.trainer.objective import summed_loss
from extra.trainer.runs.metrics import History
from extra.trainer.scoring import share_of
from extra.trainer.step import Step
from extra.trainer.weights import values_of


class Validation:
    """The loss is the one that is trained, and the images are scored plainly, with no test-time views."""

    def __init__(self, step: Step, images: Images) -> None:
        self._step, self._count, self._mine = step, len(images), share_of(images, step.world)
        self._evaluator = Evaluator(step.model, step.inputs.preparation, len(step.inputs.classes))
        self.best: dict[str, Array] = {}  # the model's values at its highest accuracy, kept only for `patience`

    def _loss(self, logits: Array, labels: Array) -> float:
        if not (own := self._step.hooks.loss):
            return float(cross_entropy(logits, labels, self._step.recipe.label_smoothing).sum())
        device = self._step.devices[0]
        return float(summed_loss(Tensor(logits, device), Tensor(labels.astype(np.int32), device), 0, own).item())

    def score(self, history: History) -> None:
        """Writes the loss and the accuracy into the row of the step that was done last."""
        sums, start = np.zeros(2), 0
        with np.errstate(invalid="ignore"):
            for logits, _ in self._evaluator.logits(self._mine.pieces(self._evaluator.batch_size), PLAIN):
                labels, start = self._mine.labels[start : start + len(logits)], start + len(logits)
                sums += self._loss(logits, labels), np.sum(logits.argmax(1) == labels)
        history.values[self._step.done - 1, 2:] = self._step.world.total(sums) / self._count
        if self._step.hooks.patience and history.best_step == self._step.done:
            self.best = values_of(self._step.model)
