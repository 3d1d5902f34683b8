"""The report's drawings, as inline SVG, and its tables."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from extra.data.dataset import Array
from extra.errors import html_text
from extra.trainer.runs.history import Metric

# For elements of the class "tinyfeed", so that a notebook's own page is left alone.
STYLE = """
.tinyfeed svg { font-size: 12px; fill: #1c2530; background: #fff; max-width: 100%; height: auto; vertical-align: top }
.tinyfeed .title { font-weight: 600; font-size: 13px }
.tinyfeed .end { text-anchor: end } .tinyfeed .middle { text-anchor: middle }
.tinyfeed .grid, .tinyfeed .frame { stroke: #dde2e8; fill: none } .tinyfeed .track { fill: #eef1f4 }
.tinyfeed .bar { fill: #2a6fb8 } .tinyfeed .wrong { fill: #c8402e } .tinyfeed .dot { fill: #d9822b }
.tinyfeed .line { fill: none; stroke: #2a6fb8; stroke-width: 1.6; stroke-linejoin: round; stroke-linecap: round }
.tinyfeed .validation { stroke: #d9822b; stroke-width: 2 } .tinyfeed .mark { stroke: #c8402e; stroke-dasharray: 5 4 }
.tinyfeed .point { fill: #2a6fb8; opacity: .4 }
.tinyfeed .light { fill: #fff } .tinyfeed .count { pointer-events: none }
"""
_COLOURS = ("#2a6fb8", "#d9822b", "#2f9e6b", "#c8402e", "#8559b5", "#8a6240", "#d165ad", "#55616e")  # of compared runs
STYLE += "".join(
    f".tinyfeed .run{n} {{ stroke: {colour}; color: {colour} }} .tinyfeed .dot.run{n} {{ fill: {colour} }}\n"
    for n, colour in enumerate(_COLOURS)
)
Line = tuple[Array, Array]  # steps and values
_POINTS = 400  # of a curve; longer runs are averaged down to this
_DOTS = 2000  # of a scatter plot
MOST_ROWS = 1000  # of a table


def _short(name: str, length: int = 22) -> str:
    return html_text(name if len(name) <= length else name[: length - 1] + "…")


def _ems(text: str) -> float:
    """About how wide it is, in units of the font's size."""
    return sum(1 if letter in "mwMW" or ord(letter) > 0x2E7F else 0.72 if letter.isupper() else 0.6 for letter in text)


def _svg(width: float, height: float, title: str, parts: Sequence[str]) -> str:
    size = f'viewBox="0 0 {width:.0f} {height:.0f}" width="{width:.0f}" height="{height:.0f}"'
    return f'<svg {size} role="img" aria-label="{html_text(title)}">{"".join(parts)}</svg>'


def _ticks(low: float, high: float) -> Array:
    """Round numbers that cover the range."""
    span = high - low or abs(high) or 1
    step = min(s for m in (1, 2, 5, 10) if (s := m * 10.0 ** math.floor(math.log10(span / 5))) >= span / 5)
    first = math.floor(low / step)
    return np.arange(first, max(first + 1, math.ceil(high / step)) + 1) * step


def _averaged(steps: Array, values: Array) -> tuple[list[float], list[float]]:
    groups = np.array_split(np.arange(len(values)), min(_POINTS, len(values)))
    return [float(steps[group].mean()) for group in groups], [float(values[group].mean()) for group in groups]


def _chart(title: str, lines: dict[str, Line], mark: tuple[str, float] | None = None, has_legend: bool = True) -> str:
    """The names of the `lines` are their styles, and stand in a legend above the plot. `mark` is a named level."""
    drawn = {name: _averaged(*line) for name, line in lines.items() if len(line[0])}
    levels = [y for _, ys in drawn.values() for y in ys] + ([mark[1]] if mark else [])
    steps = max(line[0][-1] for line in lines.values() if len(line[0]))
    ticks = _ticks(min(levels), max(levels))
    left = 46
    top = 46
    width = 420
    height = 200

    def at(x: float, y: float) -> tuple[str, str]:
        return f"{left + width * x / steps:.1f}", f"{top + height * (ticks[-1] - y) / (ticks[-1] - ticks[0]):.1f}"

    def level(y: float, style: str) -> str:
        return f'<path class="{style}" d="M{left} {at(0, y)[1]}h{width}"/>'

    parts = [f'<text class="title" x="{left}" y="14">{html_text(title)}</text>']
    for y in ticks:
        parts += [level(y, "grid"), f'<text class="end" x="{left - 6}" y="{at(0, y)[1]}" dy="4">{y:.4g}</text>']
    for x in _ticks(0, max(5, steps)):
        if x <= steps:
            parts.append(f'<text class="middle" x="{at(x, 0)[0]}" y="{top + height + 16}">{x:.0f}</text>')
    parts.append(f'<text class="middle" x="{left + width / 2}" y="{top + height + 32}">step</text>')
    legend = {name: f"line {name}" for name in drawn} | ({mark[0]: "mark"} if mark else {})
    for place, (name, style) in enumerate(legend.items() if has_legend else ()):
        x = left + 90 * place + 10 * (place > 1)
        parts.append(f'<path class="{style}" d="M{x} 28h18"/><text x="{x + 23}" y="32">{html_text(name)}</text>')
    for name, (xs, ys) in drawn.items():
        points = [at(x, y) for x, y in zip(xs, ys, strict=True)]
        parts.append(f'<polyline class="line {name}" points="{" ".join(map(",".join, [points[0], *points]))}"/>')
        is_validation = name == "validation" or lines[name][0][0] > 1
        if is_validation and len(points) <= 40:
            parts += [f'<circle class="dot {name}" cx="{x}" cy="{y}" r="2.6"/>' for x, y in points]
    return _svg(left + width + 18, top + height + 38, title, parts + ([level(mark[1], "mark")] if mark else []))


def _line(rows: Sequence[dict[str, Any]], key: str, metric: Metric | None = None) -> Line:
    scale = 100 if metric and metric.in_percent else 1
    steps, values = np.reshape([(row["step"], scale * row[key]) for row in rows if key in row], (-1, 2)).T
    return steps, values


def _has_points(lines: dict[str, Line]) -> bool:
    return any(len(steps) for steps, _ in lines.values())


def _axis_title(metric: Metric) -> str:
    return f"{metric.title}, %" if metric.in_percent else metric.title


def curves(rows: Sequence[dict[str, Any]], metric: Metric, final: tuple[str, float] | None = None) -> str:
    """The loss and the metric against the step, from the rows of metrics.jsonl. `final` is a named score."""
    if not rows:
        return ""
    loss = _chart("Loss", {"train": _line(rows, "loss"), "validation": _line(rows, "val_loss")})
    lines = {
        "train": _line(rows, f"train_{metric.key}", metric),
        "validation": _line(rows, f"val_{metric.key}", metric),
    }
    if metric.key == "loss" or not _has_points(lines):
        return loss
    mark = final and (final[0], 100 * final[1] if metric.in_percent else final[1])
    return loss + _chart(_axis_title(metric).capitalize(), lines, mark)


def overlaid(histories: Sequence[tuple[str, Sequence[dict[str, Any]]]], metrics: Sequence[Metric]) -> str:
    """The curves of several named runs, each in its colour. A chart that none of them has a curve for is left out."""
    styles = [f"run{number % len(_COLOURS)} n{number}" for number in range(len(histories))]
    shown: dict[str, tuple[str, Metric | None]] = {
        "loss": ("Training loss", None),
        "val_loss": ("Validation loss", None),
    }
    for metric in metrics:
        shown.setdefault(f"train_{metric.key}", (f"Training {_axis_title(metric)}", metric))
        shown.setdefault(f"val_{metric.key}", (f"Validation {_axis_title(metric)}", metric))
    shown["lr"] = "Learning rate", None
    legend = (f'<b class="{style}">━ {html_text(name)}</b>' for style, (name, _) in zip(styles, histories, strict=True))
    parts = [f"<h2>Curves</h2><p>{' &emsp; '.join(legend)}</p>"]
    for key, (title, of_metric) in shown.items():
        lines = {style: _line(rows, key, of_metric) for style, (_, rows) in zip(styles, histories, strict=True)}
        if _has_points(lines):
            parts.append(_chart(title, lines, has_legend=False))
    return "".join(parts)


def scatter(name: str, true: Array, predicted: Array) -> str:
    """Predicted values run up, and true ones across, on one scale."""
    every = -(-len(true) // _DOTS)
    left = 76
    top = 26
    side = 360
    ticks = _ticks(float(min(true.min(), predicted.min())), float(max(true.max(), predicted.max())))

    def at(value: float) -> float:
        return float(side * (value - ticks[0]) / (ticks[-1] - ticks[0]))

    parts = [f'<text class="title" x="{left}" y="14">{_short(name, 50)}</text>']
    for tick in ticks:
        x, y = f"{left + at(tick):.1f}", f"{top + side - at(tick):.1f}"
        parts.append(f'<path class="grid" d="M{left} {y}h{side}M{x} {top}v{side}"/>')
        parts.append(f'<text class="end" x="{left - 6}" y="{y}" dy="4">{tick:.7g}</text>')
        parts.append(f'<text class="middle" x="{x}" y="{top + side + 16}">{tick:.7g}</text>')
    parts.append(f'<text class="middle" x="{left + side / 2}" y="{top + side + 32}">true</text>')
    parts.append(f'<text class="middle" transform="translate(12 {top + side / 2}) rotate(-90)">predicted</text>')
    parts.append(f'<path class="mark" d="M{left} {top + side}l{side} -{side}"/>')
    for across, up in zip(true[::every], predicted[::every], strict=True):
        parts.append(f'<circle class="point" cx="{left + at(across):.1f}" cy="{top + side - at(up):.1f}" r="2.6"/>')
    return _svg(left + side + 30, top + side + 40, f"{name}, predicted against true", parts)


def table(rows: Sequence[Sequence[str]], bars: int | None = None) -> str:
    """The first row is the header. The shares in the column `bars` are drawn too."""

    def cell(text: str, place: int) -> str:
        bar = f' <meter value="{text}"></meter>' if place == bars and text else ""
        return f"<td>{html_text(text)}{bar}"

    body = "".join("<tr>" + "".join(map(cell, row, range(len(row)))) for row in rows[1 : MOST_ROWS + 1])
    more = f"<p>result.json has the other {len(rows) - 1 - MOST_ROWS:,}.</p>" if len(rows) > MOST_ROWS + 1 else ""
    header = "".join(f"<th>{html_text(text)}" for text in rows[0])
    return f'<div class="wide"><table><tr>{header}{body}</table></div>{more}'


def text_table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """For a terminal. Each row's name goes last, since it may be of any length."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        yield "".join(f"{text:>{width + 2}}" for text, width in zip(cells, widths[1:], strict=True)) + f"  {name}"


def class_bars(names: Sequence[str], right: Array, counts: Array) -> str:
    """Each class that was scored, the weakest first, in columns of 25 that wrap."""
    order = sorted(np.flatnonzero(counts).tolist(), key=lambda label: right[label] / counts[label])
    columns = []
    for start in range(0, len(order), 25):
        parts = []
        for place, label in enumerate(order[start : start + 25]):
            y = 18 * place
            share = right[label] / counts[label]
            parts.append(
                f"<g><title>{html_text(names[label])}: {right[label]} of {counts[label]}</title>"
                f'<text class="end" x="150" y="{y + 13}">{_short(names[label])}</text>'
                f'<rect class="track" x="156" y="{y + 3}" width="240" height="12"/>'
                f'<rect class="bar" x="156" y="{y + 3}" width="{240 * share:.1f}" height="12"/>'
                f'<text x="402" y="{y + 13}">{share:.1%}</text></g>'
            )
        columns.append(_svg(460, 18 * len(parts) + 6, "Accuracy of each class", parts))
    return "".join(columns)


def confusion(names: Sequence[str], matrix: Array) -> str:
    """True classes run down, and predicted ones across. Right answers are blue, and mistakes red."""
    count = len(names)
    digits = len(str(matrix.max()))
    cell = max(14, 5.2 * digits + 2, min(44, 620 / count))  # never too small for its count: a large matrix scrolls
    letters = min(12, cell - 3)
    figures = min(12, (cell - 2) / (0.58 * digits), cell - 4)
    margin = 10 + letters * max(_ems(name[:22]) for name in names)
    shares = matrix / np.maximum(1, matrix.sum(1, keepdims=True))
    worst = (shares - np.diag(np.diag(shares))).max() or 1
    parts = [f'<g style="font-size:{letters:.1f}px" transform="translate({margin:.0f} {margin:.0f})">']
    parts.append(f'<rect class="frame" width="{count * cell:.1f}" height="{count * cell:.1f}"/>')
    for label, name in enumerate(names):
        middle = f"{(label + 0.5) * cell:.1f}"
        parts.append(f'<text class="end" x="-5" y="{middle}" dy=".35em">{_short(name)}</text>')
        parts.append(f'<text transform="translate({middle} -5) rotate(-90)" dy=".35em">{_short(name)}</text>')
    parts.append(f'<g style="font-size:{figures:.1f}px">')
    for true, said in np.argwhere(matrix):
        strength = 0.12 + 0.88 * shares[true, said] / (1 if true == said else worst)
        place = f'x="{(said + 0.5) * cell:.1f}" y="{(true + 0.5) * cell:.1f}" dy=".35em"'
        parts.append(
            f'<rect class="{"bar" if true == said else "wrong"}" x="{said * cell:.1f}" y="{true * cell:.1f}" '
            f'width="{cell:.1f}" height="{cell:.1f}" opacity="{strength:.2f}">'
            f"<title>{html_text(names[true])} taken for {html_text(names[said])}: {matrix[true, said]}</title></rect>"
            f'<text class="middle count{" light" if strength > 0.6 else ""}" {place}>{matrix[true, said]}</text>'
        )
    return _svg(margin + count * cell + 4, margin + count * cell + 4, "Confusion matrix", [*parts, "</g></g>"])
