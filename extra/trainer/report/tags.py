"""Tagging in words and pictures."""

from collections.abc import Iterator, Mapping

import numpy as np

from extra.data.dataset import Array
from extra.errors import html_text
from extra.trainer.report import charts
from extra.trainer.report.reporter import MISTAKES, Figure, Reporter
from extra.trainer.tasks.classes import Prediction
from extra.trainer.tasks.tags import Tags
from extra.trainer.tasks.task import Scores


def _table(scores: Scores) -> list[list[str]]:
    """The weakest tag first."""
    keys = "average_precision", "precision", "recall", "f1", "threshold"
    rows = sorted(scores["per_tag"].items(), key=lambda row: (not row[1]["images"], row[1]["average_precision"]))
    return [["Tag", "Images", "Average precision", "Precision", "Recall", "F1", "Threshold"]] + [
        [name, str(own["images"]), *("" if own[key] is None else f"{own[key]:.3f}" for key in keys)]
        for name, own in rows
    ]


class TagsReporter(Reporter[Tags]):
    def label(self, target: Array) -> str:
        return "; ".join(self.task.names[tag] for tag in np.flatnonzero(target).tolist())

    def printed(self, prediction: list[Prediction], top: int) -> tuple[list[str], Scores]:
        tags = [{"tag": name, "probability": round(probability, 6)} for name, probability in prediction]
        return [text for name, probability in prediction for text in (name, f"{probability:.1%}")], {"tags": tags}

    def remarks(self, scores: Scores) -> list[str]:
        f1 = f"F1 {scores['f1']:.3f}"
        if "cross_validated_f1" in scores:
            f1 += f", or {scores['cross_validated_f1']:.3f} with cross-validated thresholds"
        guessing = f"guessing {scores['guessing'][self.task.metric]:.3f}"
        return [guessing, f1, f"{scores['exact']:.1%} get exactly their tags"]

    def lines(self, scores: Scores) -> Iterator[str]:
        return charts.text_table(_table(scores))

    def near_chance(self, answers: Array, y: Array) -> str | None:
        """Few images give even a random ranking more than the guess, so some are measured."""
        some = slice(None, None, len(y) // 1000 + 1)
        shuffled = (np.random.default_rng(seed).permutation(answers[some]) for seed in range(10))
        guesses = [self.task.metric_of(each, y[some]) for each in shuffled]
        chance = float(np.mean(guesses))
        own = self.task.metric_of(answers[some], y[some])
        if own >= chance + np.clip(3 * np.std(guesses), 0.05 * (1 - chance), (1 - chance) / 3):
            return None
        return f"its mean average precision of {own:.3f} is near chance, which is {chance:.3f}"

    def _caption(self, true: Array, said: Array) -> str:
        lines = [html_text(self.label(true) or "no tags")]
        for word, tags in (("missed", true > said), ("added", true < said)):
            if tags.any():
                lines.append(f"<b>{word}</b> {html_text(self.label(tags))}")
        return "<br>".join(lines)

    def page(self, answers: Array, y: Array, figure: Figure, targets: Mapping[str, Array]) -> str:
        said = self.task.said(answers)
        wrong = np.flatnonzero((said != y).any(1))
        weight = (np.abs(self.task.values(answers) - y) * (said != y)).max(1)
        worst = wrong[np.argsort(-weight[wrong], kind="stable")][:MISTAKES]
        mistakes = "".join(figure(row, self._caption(y[row], said[row])) for row in worst)
        return f"""<h2>Each tag</h2>
<p>The weakest come first. An image gets a tag whose probability reaches its threshold.</p>
{charts.table(_table(self.task.score(answers, y)), bars=2)}
<h2>The most confident mistakes</h2>{mistakes or "<p>There were none.</p>"}
{self._counts_table("tag", {split: tags.sum(0, np.int64) for split, tags in targets.items()})}"""
