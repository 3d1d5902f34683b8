"""The report's drawings, as inline SVG."""

import math
from collections.abc import Sequence
from html import escape

import numpy as np

from extra.data.dataset import Array

_POINTS = 400  # of a curve; longer runs are averaged down to this


def _short(name: str, length: int = 22) -> str:
    return escape(name if len(name) <= length else name[: length - 1] + "…")


def _svg(width: float, height: float, title: str, parts: Sequence[str]) -> str:
    size = f'viewBox="0 0 {width:.0f} {height:.0f}" width="{width:.0f}" height="{height:.0f}"'
    return f'<svg {size} role="img" aria-label="{escape(title)}">{"".join(parts)}</svg>'


def _ticks(low: float, high: float) -> Array:
    """Round numbers that cover the range."""
    span = high - low or abs(high) or 1
    step = min(s for m in (1, 2, 5, 10) if (s := m * 10.0 ** math.floor(math.log10(span / 5))) >= span / 5)
    first = math.floor(low / step)
    return np.arange(first, max(first + 1, math.ceil(high / step)) + 1) * step


def curve(title: str, values: Array, mark: tuple[str, float] | None = None) -> str:
    """`values` against the step. `mark` is a named level, drawn as a dashed line."""
    groups = np.array_split(np.arange(len(values)), min(_POINTS, len(values)))
    xs, ys = [group.mean() + 1 for group in groups], [float(values[group].mean()) for group in groups]
    levels = [*ys, mark[1]] if mark else ys
    ticks, left, top, width, height = _ticks(min(levels), max(levels)), 46, 28, 420, 200

    def at(x: float, y: float) -> tuple[str, str]:
        return f"{left + width * x / len(values):.1f}", f"{top + height * (ticks[-1] - y) / (ticks[-1] - ticks[0]):.1f}"

    def level(y: float, style: str) -> str:
        return f'<path class="{style}" d="M{left} {at(0, y)[1]}h{width}"/>'

    parts = [f'<text class="title" x="{left}" y="14">{escape(title)}</text>']
    for y in ticks:
        parts += [level(y, "grid"), f'<text class="end" x="{left - 6}" y="{at(0, y)[1]}" dy="4">{y:.4g}</text>']
    for x in _ticks(0, max(5, len(values))):
        if x <= len(values):
            parts.append(f'<text class="middle" x="{at(x, 0)[0]}" y="{top + height + 16}">{x:.0f}</text>')
    parts.append(f'<text class="middle" x="{left + width / 2}" y="{top + height + 32}">step</text>')
    points = [",".join(at(x, y)) for x, y in zip(xs, ys, strict=True)]
    parts.append(f'<polyline class="line" points="{" ".join([points[0], *points])}"/>')
    if mark:
        line = float(at(0, mark[1])[1])
        y = line - 5 if line > top + 10 else line + 14  # above the curve, where the title leaves room
        label = f'<text class="marked" x="{left + 6}" y="{y:.1f}">{escape(mark[0])}</text>'
        parts += [level(mark[1], "mark"), label]
    return _svg(left + width + 18, top + height + 38, title, parts)


def class_bars(names: Sequence[str], right: Array, counts: Array) -> str:
    """Each class that was scored, the weakest first, in columns of 25 that wrap."""
    order = sorted(np.flatnonzero(counts).tolist(), key=lambda label: right[label] / counts[label])
    columns = []
    for start in range(0, len(order), 25):
        parts = []
        for place, label in enumerate(order[start : start + 25]):
            y, share = 18 * place, right[label] / counts[label]
            parts.append(
                f"<g><title>{escape(names[label])}: {right[label]} of {counts[label]}</title>"
                f'<text class="end" x="150" y="{y + 13}">{_short(names[label])}</text>'
                f'<rect class="track" x="156" y="{y + 3}" width="240" height="12"/>'
                f'<rect class="bar" x="156" y="{y + 3}" width="{240 * share:.1f}" height="12"/>'
                f'<text x="402" y="{y + 13}">{share:.1%}</text></g>'
            )
        columns.append(_svg(460, 18 * len(parts) + 6, "Accuracy of each class", parts))
    return "".join(columns)


def confusion(names: Sequence[str], matrix: Array) -> str:
    """True classes down, predicted across. Right answers are blue, and mistakes red on a scale of their own."""
    count, margin = len(names), 150 if len(names) <= 30 else 110
    cell = max(8.5, min(44, 620 / count))
    shares = matrix / np.maximum(1, matrix.sum(1, keepdims=True))
    worst = (shares - np.diag(np.diag(shares))).max() or 1
    parts = [f'<g style="font-size:{min(12, cell - 0.5):.1f}px" transform="translate({margin} {margin})">']
    parts.append(f'<rect class="frame" width="{count * cell:.1f}" height="{count * cell:.1f}"/>')
    for label, name in enumerate(names):
        middle = f"{(label + 0.5) * cell:.1f}"
        parts.append(f'<text class="end" x="-5" y="{middle}" dy=".35em">{_short(name)}</text>')
        parts.append(f'<text transform="translate({middle} -5) rotate(-90)" dy=".35em">{_short(name)}</text>')
    for true, said in np.argwhere(matrix):
        strength = 0.12 + 0.88 * shares[true, said] / (1 if true == said else worst)
        parts.append(
            f'<rect class="{"bar" if true == said else "wrong"}" x="{said * cell:.1f}" y="{true * cell:.1f}" '
            f'width="{cell:.1f}" height="{cell:.1f}" opacity="{strength:.2f}">'
            f"<title>{escape(names[true])} taken for {escape(names[said])}: {matrix[true, said]}</title></rect>"
        )
        if cell >= 28:
            place = f'x="{(said + 0.5) * cell:.1f}" y="{(true + 0.5) * cell:.1f}" dy=".35em"'
            parts.append(
                f'<text class="middle count{" light" * int(strength > 0.6)}" {place}>{matrix[true, said]}</text>'
            )
    return _svg(margin + count * cell + 4, margin + count * cell + 4, "Confusion matrix", [*parts, "</g>"])
