"""How a task's scores and answers are put to people. The defaults suit a task of the user's own."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, TypeVar

from extra.data.dataset import Array
from extra.trainer.report import charts
from extra.trainer.runs.history import Metric
from extra.trainer.tasks.task import Scores, Task

MISTAKES = 24  # that a report shows
Figure = Callable[[int, str], str]  # draws a row's image over a caption in HTML
T = TypeVar("T", bound=Task)


class Reporter(Generic[T]):
    """`scores` are as `Run.evaluate` gives them, and `answers` as the task does."""

    unit = "images"  # what is counted
    result_count = "test_images"  # the key of result.json that has how many were scored

    def __init__(self, task: T) -> None:
        self.task = task

    @property
    def metric(self) -> Metric:
        return Metric(self.task.metric, self.task.metric.replace("_", " "))

    def speed(self, result: Scores) -> float:
        """Of the training, in `unit` a second."""
        return float(result[f"{self.unit}_per_second"])

    def remarks(self, scores: Scores) -> list[str]:
        """What stands in brackets after the metric."""
        return []

    def in_words(self, scores: Scores) -> str:
        """As part of a sentence."""
        metric = self.metric
        scored = f"{scores[self.unit]:,} {scores['split']} {self.unit}"
        words = f"{metric.title} {metric.text(scores[metric.key], 2)} on {scored}"
        if remarks := self.remarks(scores):
            words += f" ({'; '.join(remarks)})"
        if seen := scores.get("seen_in_training"):
            words += f", of which the run was trained on {seen:,}"
        return words

    def result_in_words(self, result: Scores) -> str:
        return self.in_words(result | {self.unit: result[self.result_count], "split": result["scored_on"]})

    def lines(self, scores: Scores) -> Iterator[str]:
        """What the command `evaluate` prints below that."""
        return iter(())

    def near_chance(self, answers: Array, y: Array) -> str | None:
        """A clause that says so, if the answers are little better than guesses."""
        return None

    def page(self, answers: Array, y: Array, figure: Figure, targets: Mapping[str, Array]) -> str:
        """Its part of report.html. `targets` are those of each split."""
        return ""

    def label(self, target: Array) -> str:
        """One row's target in words."""
        return str(target)

    def printed(self, prediction: Any, top: int) -> tuple[list[str], Scores]:
        """One image's prediction as the columns of a line, and as the fields of JSON."""
        return list(map(str, prediction)), {"values": prediction.tolist()}

    def _counts_table(self, what: str, counts: Mapping[str, Array]) -> str:
        """How many images each split has of each class or tag."""
        rows = [[name, *(f"{own[at]:,}" for own in counts.values())] for at, name in enumerate(self.task.names)]
        return f"<h2>Images of each {what}</h2>{charts.table([[what.capitalize(), *counts], *rows])}"
