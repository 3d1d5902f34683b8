"""Regression in words and pictures."""

from collections.abc import Iterator, Mapping

import numpy as np

from extra.data.dataset import Array
from extra.errors import html_text
from extra.trainer.report import charts
from extra.trainer.report.reporter import MISTAKES, Figure, Reporter
from extra.trainer.runs.history import Metric
from extra.trainer.tasks.numbers import Numbers, Value
from extra.trainer.tasks.task import Scores

MOST_PLOTS = 12


def as_written(value: float) -> float:
    """The shortest decimal that is the same float32."""
    return float(str(np.float32(value)))


def _short(value: float) -> str:
    """Four digits, or all those before the point."""
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def _table(scores: Scores) -> list[list[str]]:
    def cells(own: Scores) -> list[str]:
        return [f"{own['r2']:z.3f}", _short(own["mae"]), _short(own["rmse"])]

    header = ["Number", "R²", "MAE", "RMSE", "Guessing: R²", "MAE", "RMSE"]
    return [header, *([name, *cells(own), *cells(own["guessing"])] for name, own in scores["per_column"].items())]


class NumbersReporter(Reporter[Numbers]):
    metric = Metric("r2", "R²")

    def label(self, target: Array) -> str:
        if len(target) == 1:
            return _short(target.item())
        return "; ".join(
            f"{name} {_short(value)}" for name, value in zip(self.task.names, target.tolist(), strict=True)
        )

    def printed(self, prediction: list[Value], top: int) -> tuple[list[str], Scores]:
        values = {name: as_written(value) for name, value in prediction}
        return [text for name, value in prediction for text in (name, _short(value))], {"values": values}

    def remarks(self, scores: Scores) -> list[str]:
        guess = scores["guessing"]
        return [
            f"MAE {_short(scores['mae'])}, RMSE {_short(scores['rmse'])}",
            f"guessing the mean: R² {guess['r2']:z.3f}, MAE {_short(guess['mae'])}, RMSE {_short(guess['rmse'])}",
        ]

    def lines(self, scores: Scores) -> Iterator[str]:
        return charts.text_table(_table(scores))

    def near_chance(self, answers: Array, y: Array) -> str | None:
        scores = self.task.score(answers, y)
        ratio = np.mean([own["rmse"] / (own["guessing"]["rmse"] or 1) for own in scores["per_column"].values()])
        how = "worse" if ratio > 1 else "little better"
        return f"its R² of {scores['r2']:z.3f} is {how} than guessing the mean" if ratio > 0.975 else None

    def page(self, answers: Array, y: Array, figure: Figure, targets: Mapping[str, Array]) -> str:
        names = self.task.names
        values = self.task.values(answers)
        plots = "".join(charts.scatter(name, y[:, at], values[:, at]) for at, name in enumerate(names[:MOST_PLOTS]))
        mistakes = "".join(
            figure(row, f"is {html_text(self.label(y[row]))}<br><b>{html_text(self.label(values[row]))}</b>")
            for row in np.argsort(-self.task.losses(answers, y), kind="stable")[:MISTAKES]
        )
        first = f" These are the first {MOST_PLOTS} numbers." if len(names) > MOST_PLOTS else ""
        return f"""<h2>Each number</h2>
<p>The errors are in its own units. Guessing answers the training images' mean.</p>
{charts.table(_table(self.task.score(answers, y)))}
<h2>Predicted against true</h2><p>A right answer lies on the dashed line.{first}</p>{plots}
<h2>The largest errors</h2>{mistakes}"""
