"""report.html: one page that needs nothing else to show a run."""

import base64
import io
from collections import Counter
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from extra.data.dataset import Array
from extra.data.images import to_picture
from extra.trainer.evaluate import probabilities
from extra.trainer.inputs import Inputs
from extra.trainer.report import charts

MISTAKES = 24
LARGEST_MATRIX = 200  # classes; beyond that only the commonest confusions are listed
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2530; background: #fff;
       max-width: 1000px; margin: 24px auto; padding: 0 16px }
h1 { font-size: 26px; margin-bottom: 4px; overflow-wrap: anywhere } h2 { font-size: 18px; margin: 28px 0 8px }
p { color: #55616e; margin: 4px 0 10px; overflow-wrap: anywhere }
svg { font-size: 12px; fill: #1c2530; max-width: 100%; height: auto; vertical-align: top }
.title { font-weight: 600; font-size: 13px } .end { text-anchor: end } .middle { text-anchor: middle }
.grid, .frame { stroke: #dde2e8; fill: none } .track { fill: #eef1f4 } .bar { fill: #2a6fb8 } .wrong { fill: #c8402e }
.line { fill: none; stroke: #2a6fb8; stroke-width: 1.6; stroke-linejoin: round; stroke-linecap: round }
.mark { stroke: #c8402e; stroke-dasharray: 5 4 }
.marked { fill: #c8402e } .light { fill: #fff } .count { pointer-events: none }
figure { display: inline-block; width: 112px; margin: 0 10px 12px 0; vertical-align: top;
         font-size: 12px; overflow-wrap: anywhere }
img { width: 112px; image-rendering: pixelated; display: block } figure b { color: #c8402e }
td, th { text-align: left; padding: 2px 18px 2px 0; overflow-wrap: anywhere }
"""


def _mistakes(inputs: Inputs, shares: Array) -> str:
    said, labels, names = shares.argmax(1), inputs.scored.labels, inputs.classes
    wrong = np.flatnonzero(said != labels)
    rows, figures = wrong[np.argsort(-shares[wrong, said[wrong]], kind="stable")][:MISTAKES], []
    for row, image in zip(rows, inputs.scored.images(rows), strict=True):
        picture, content = to_picture(image), io.BytesIO()
        picture.thumbnail((128, 128))
        picture.save(content, "PNG")
        encoded = base64.b64encode(content.getvalue()).decode()
        figures.append(
            f'<figure><img alt="row {row}" title="row {row}" src="data:image/png;base64,{encoded}">'
            f"<figcaption>is {escape(names[labels[row]])}<br><b>{escape(names[said[row]])}</b> "
            f"{shares[row, said[row]]:.0%}</figcaption></figure>"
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
    return about + charts.confusion(names, matrix) + table * (len(names) > 20)


def render(result: dict[str, Any], inputs: Inputs, history: Array, logits: Array) -> str:
    """`history` has each step's loss and accuracy, and `logits` a row for each scored image."""
    labels, said, names = inputs.scored.labels, logits.argmax(1), inputs.classes
    right, counts = (np.bincount(found, minlength=len(names)) for found in (labels[said == labels], labels))
    title = escape(f"{result['accuracy']:.2%} on {Path(inputs.name).name}")
    about = (
        f"{result['test_images']:,} {inputs.scored_on} images; "
        f"{result['accuracy_no_tta']:.2%} without test-time views. "
        f"Preset {result['preset']}, seed {result['seed']}: {result['steps']:,} steps "
        f"in {result['train_seconds']:.0f} s on {result['backend']}, "
        f"{result['images_per_second']:,.0f} images a second."
    )
    final = f"{inputs.scored_on}, at the end: {result['accuracy']:.1%}", 100 * result["accuracy"]
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,"><title>{title}</title><style>{_STYLE}</style>
<h1>{title}</h1><p>{escape(about)}</p>
{charts.curve("Training loss", history[:, 0])}{charts.curve("Training accuracy, %", 100 * history[:, 1], final)}
<h2>Accuracy of each class</h2>{charts.class_bars(names, right, counts)}
<h2>Confusion matrix</h2>{_confusions(names, Counter(zip(labels.tolist(), said.tolist(), strict=True)))}
<h2>The most confident mistakes</h2>{_mistakes(inputs, probabilities(logits))}
</html>
"""
