"""What a notebook shows for a `Run`."""

from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

from extra.trainer.report import charts
from extra.trainer.scoring import in_words


def summary(path: Path, classes: Sequence[str], result: dict[str, Any], history: list[dict[str, Any]]) -> str:
    names = ", ".join(classes[:20]) + ", …" * (len(classes) > 20)
    lines = [f"{len(classes)} classes: {names}", f"The model and report.html are in {path}"]
    score = in_words(result, result["test_images"], result["scored_on"]) if result else "not yet scored"
    return (
        f'<div class="tinyfeed"><style>{charts.STYLE}</style><p><b>Run: {escape(score)}</b><br>'
        f"{'<br>'.join(map(escape, lines))}</p>{charts.curves(history)}</div>"
    )
