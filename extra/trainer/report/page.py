"""report.html: one page that needs nothing else to show a run."""

from collections import Counter
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from extra.trainer.inputs import Inputs
from extra.trainer.report import charts, markup
from extra.trainer.runs.metrics import History
from extra.trainer.scoring import Answers, in_words

MISTAKES = 24
LARGEST_MATRIX = 200  # classes; beyond that only the commonest confusions are listed


def _mistakes(inputs: Inputs, answers: Answers) -> str:
    labels, names = inputs.scored.labels, inputs.classes
    wrong = np.flatnonzero(answers.said != labels)
    rows = wrong[np.argsort(-answers.probability[wrong], kind="stable")][:MISTAKES]
    figures = (
        markup.figure(
            image,
            f"is {escape(names[labels[row]])}<br><b>{escape(names[answers.said[row]])}</b> "
            f"{answers.probability[row]:.0%}",
            inputs.scored.describe(row),
        )
        for row, image in zip(rows, inputs.scored.images(rows), strict=True)
    )
    return "".join(figures) or "<p>There were none.</p>"


def _confusions(names: tuple[str, ...], pairs: Counter[tuple[int, int]]) -> str:
    worst = [(pair, count) for pair, count in pairs.most_common() if pair[0] != pair[1]][:10]
    rows = "".join(f"<tr><td>{escape(names[a])}<td>{escape(names[b])}<td>{count}" for (a, b), count in worst)
    table = f"<table><tr><th>Class<th>Taken for<th>Images{rows}</table>" if worst else ""
    if len(names) > LARGEST_MATRIX:
        return table
    matrix = np.zeros((len(names), len(names)), np.int64)
    for pair, count in pairs.items():
        matrix[pair] = count
    about = "<p>True classes run down, predicted ones across. Mistakes are red, on a scale of their own.</p>"
    return f'{about}<div class="wide">{charts.confusion(names, matrix)}</div>' + table * (len(names) > 20)


def render(result: dict[str, Any], inputs: Inputs, history: History, answers: Answers) -> str:
    labels, said, names = inputs.scored.labels, answers.said, inputs.classes
    right, counts = (np.bincount(found, minlength=len(names)) for found in (labels[said == labels], labels))
    origin = f" from {result['model']['name']}" if result.get("model") else ""
    about = (
        f"The {in_words(result, result['test_images'], inputs.scored_on)}. "
        f"Preset {result['preset']}{origin}, seed {result['seed']}: {result['steps']:,} steps "
        f"in {result['train_seconds']:.0f} s on {result['backend']}, "
        f"{result['images_per_second']:,.0f} images a second."
    ).replace("The accuracy", "The accuracy is", 1)
    final = f"{inputs.scored_on}, at the end: {result['accuracy']:.1%}", 100 * result["accuracy"]
    pairs = Counter(zip(labels.tolist(), said.tolist(), strict=True))
    return markup.document(
        f"{result['accuracy']:.2%} on {Path(inputs.name).name}",
        f"""<p>{escape(about)}</p>{charts.curves(history.rows(), final)}
<h2>Accuracy of each class</h2>{charts.class_bars(names, right, counts)}
<h2>Confusion matrix</h2>{_confusions(names, pairs)}
<h2>The most confident mistakes</h2>{_mistakes(inputs, answers)}""",
    )
