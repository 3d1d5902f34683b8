"""Which `Reporter` speaks for which task."""

from typing import Any

from extra.trainer.report.classes import ClassesReporter
from extra.trainer.report.numbers import NumbersReporter
from extra.trainer.report.reporter import Reporter
from extra.trainer.report.tags import TagsReporter
from extra.trainer.tasks.task import Scores, Task
from extra.trainer.tasks.tokens import NextToken


class TokensReporter(Reporter[NextToken]):
    unit = result_count = "tokens"

    def remarks(self, scores: Scores) -> list[str]:
        return [] if scores["bits_per_byte"] is None else [f"{scores['bits_per_byte']:.3f} bits a byte"]


_REPORTERS: dict[str, type[Reporter[Any]]] = {
    "classes": ClassesReporter,
    "tags": TagsReporter,
    "numbers": NumbersReporter,
    "tokens": TokensReporter,
}


def reporter_for(task: Task) -> Reporter[Any]:
    return _REPORTERS.get(task.name, Reporter)(task)
