"""The heads that published models come with. Some give each class a probability of its own, through a sigmoid."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from extra.data.dataset import Array
from extra.errors import DatasetError
from extra.trainer.tasks.classes import Classes
from extra.trainer.tasks.tags import sigmoid
from extra.trainer.tasks.task import Scores


class Sigmoids(Classes):
    """An image is scored by its likeliest class."""

    def values(self, outputs: Any) -> Any:
        return sigmoid(outputs)


class OneLogit(Sigmoids):
    """The logit says whether an image is of the one class. It is scored on that class and one other."""

    def matched(self, y: Array, names: Sequence[str] | None, source: str) -> Array:
        listed = list(names or ("0", "1"))
        own = self.names[0]
        folded = [name.casefold() for name in listed]
        positive = own.casefold() if own.casefold() in folded else "1" if set(folded) <= {"0", "1"} else None
        if positive is None or len(set(folded) - {positive}) > 1:
            raise DatasetError(
                f"The model has one logit, for {own!r}, but {source} has {', '.join(map(repr, listed[:5]))}. "
                f"Give two classes: {own!r} and one other, or 1 and 0."
            )
        is_positive = np.array([name == positive for name in folded])
        named = dict(zip(is_positive.tolist(), listed, strict=True))
        self._pair = Classes([named.get(False, f"not {own}"), named.get(True, own)])
        labels: Array = is_positive[y].astype(np.int64)
        return labels

    def answers(self, outputs: Array, plain: Array) -> Array:
        return self._pair.answers(*(np.pad(logits, ((0, 0), (1, 0))) for logits in (outputs, plain)))

    def score(self, answers: Array, y: Array) -> Scores:
        return self._pair.score(answers, y)

    @property
    def scored_names(self) -> tuple[str, ...]:
        return self._pair.names


def task_of_head(names: Sequence[str], problem: str | None) -> Classes:
    """`problem` is the `problem_type` that transformers saves."""
    kind = OneLogit if len(names) == 1 else Sigmoids if problem == "multi_label_classification" else Classes
    return kind(names)
