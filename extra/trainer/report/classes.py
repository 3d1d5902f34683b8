"""Classification in words and pictures."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from extra.data.dataset import Array
from extra.errors import html_text
from extra.trainer.report import charts
from extra.trainer.report.reporter import MISTAKES, Figure, Reporter
from extra.trainer.runs.history import Metric
from extra.trainer.tasks.classes import Classes, Prediction, interval
from extra.trainer.tasks.task import Scores

LARGEST_PRINTED_MATRIX = 30
LARGEST_MATRIX = 200  # classes; beyond that the report lists only the commonest confusions


class ClassesReporter(Reporter[Classes]):
    metric = Metric("accuracy", "accuracy", in_percent=True)

    def label(self, target: Array) -> str:
        return self.task.names[int(target)]

    def printed(self, prediction: list[Prediction], top: int) -> tuple[list[str], Scores]:
        rows: list[Scores] = [{"class": name, "probability": round(probability, 6)} for name, probability in prediction]
        columns = [text for name, probability in prediction for text in (name, f"{probability:.1%}")]
        return columns, rows[0] | ({"top": rows} if top > 1 else {})

    def remarks(self, scores: Scores) -> list[str]:
        low, high = interval(round(scores["accuracy"] * scores["images"]), scores["images"])
        remarks = [f"95% interval {low:.2%} to {high:.2%}"]
        if scores.get("uneven_classes"):
            remarks.append(f"balanced accuracy {scores['balanced_accuracy']:.2%}")
        if scores.get("accuracy_no_tta", scores["accuracy"]) != scores["accuracy"]:
            remarks.append(f"{scores['accuracy_no_tta']:.2%} without test-time views")
        return remarks

    def lines(self, scores: Scores) -> Iterator[str]:
        for name, accuracy in sorted(scores["per_class"].items(), key=lambda item: item[1]):
            yield f"{accuracy:8.1%}  {name}"
        yield "Means over the classes: precision {precision:.1%}, recall {recall:.1%}, F1 {f1:.1%}".format_map(scores)
        names = self.task.scored_names
        if len(names) <= LARGEST_PRINTED_MATRIX:
            yield "Confusion matrix. True classes run down, and predicted ones across in the same order:"
            yield from charts.text_table(
                [[name, *map(str, row)] for name, row in zip(names, scores["confusion"], strict=True)]
            )

    def near_chance(self, answers: Array, y: Array) -> str | None:
        """It goes by the balanced accuracy, since always naming the largest class can score high."""
        scores = self.task.score(answers, y)
        present = len(np.unique(y))
        chance = 1 / (present if present > 1 else len(self.task.names))
        luck = min(3 * math.sqrt(chance * (1 - chance) / len(y)), (1 - chance) / 3)
        if scores["balanced_accuracy"] > chance + max(luck, min(0.6 * chance, 0.1)):
            return None
        key = "balanced_accuracy" if scores["uneven_classes"] else "accuracy"
        return f"its {key.replace('_', ' ')} of {scores[key]:.1%} is near chance, which is {chance:.1%}"

    def _confusions(self, answers: Array, y: Array) -> str:
        names = self.task.names
        pairs = Counter(zip(y.tolist(), answers["said"].tolist(), strict=True))
        worst = [[names[true], names[said], str(count)] for (true, said), count in pairs.most_common() if true != said]
        table = charts.table([["Class", "Taken for", "Images"], *worst[:10]]) if worst and len(names) > 20 else ""
        if len(names) > LARGEST_MATRIX:
            return table
        about = "<p>True classes run down, predicted ones across. Mistakes are red, on a scale of their own.</p>"
        return f'{about}<div class="wide">{charts.confusion(names, self.task.matrix(answers, y))}</div>{table}'

    def page(self, answers: Array, y: Array, figure: Figure, targets: Mapping[str, Array]) -> str:
        said = answers["said"]
        sure = answers["probability"]
        names = [html_text(name) for name in self.task.names]
        wrong = np.flatnonzero(said != y)
        mistakes = "".join(
            figure(row, f"is {names[y[row]]}<br><b>{names[said[row]]}</b> {sure[row]:.0%}")
            for row in wrong[np.argsort(-sure[wrong], kind="stable")][:MISTAKES]
        )
        counts = {split: np.bincount(labels, minlength=len(names)) for split, labels in targets.items()}
        return f"""<h2>Accuracy of each class</h2>{charts.class_bars(self.task.names, *self.task.counts(answers, y))}
<h2>Confusion matrix</h2>{self._confusions(answers, y)}
<h2>The most confident mistakes</h2>{mistakes or "<p>There were none.</p>"}
{self._counts_table("class", counts)}"""
