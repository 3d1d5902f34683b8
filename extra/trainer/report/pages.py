"""The pages: a run's report, its summary in a notebook, and an audit's findings. Each needs nothing else."""

import base64
import io
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from extra.data.dataset import Array, Dataset
from extra.data.images import to_picture
from extra.errors import html_text
from extra.trainer.recipe import setting
from extra.trainer.report import charts
from extra.trainer.report.reporter import Reporter
from extra.trainer.runs.history import Metric

MOST_FINDINGS = 300  # in one part of the audit's page, so that a browser opens it quickly
_KINDS = {
    "label": ("Likely wrong labels", "Under each picture stand its label and, in red, what it looks like."),
    "unsure": ("Unsure", "The model would answer otherwise here, but most of these labels are right."),
    "leak": ("Leaks between splits", "A copy in another split makes the score look better than it is."),
    "duplicate": ("Near duplicates", "These are copies within one split."),
}
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2530; background: #fff;
       max-width: 1000px; margin: 24px auto; padding: 0 16px }
h1 { font-size: 26px; margin-bottom: 4px; overflow-wrap: anywhere } h2 { font-size: 18px; margin: 28px 0 8px }
p { color: #55616e; margin: 4px 0 10px; overflow-wrap: anywhere }
figure { display: inline-block; width: 112px; margin: 0 10px 12px 0; vertical-align: top;
         font-size: 12px; overflow-wrap: anywhere }
img { width: 112px; display: block } .small { image-rendering: pixelated }
figure b { color: #c8402e } figure small { color: #55616e; font-size: 11px }
td, th { text-align: left; padding: 2px 18px 2px 0; overflow-wrap: anywhere }
pre { white-space: pre-wrap; overflow-wrap: anywhere; background: #f6f8fa; padding: 12px 16px }
hr { margin: 24px 0 0; border: 0; border-top: 2px solid #1c2530 } meter { width: 110px }
.wide { overflow-x: auto } .tinyfeed .wide svg { max-width: none }
.fields { columns: 200px } .fields span { display: block; color: #55616e } .fields b { color: #1c2530 }
.pair { display: inline-block; margin: 0 10px 12px 0; padding: 8px 0 0 10px; border: 1px solid #dde2e8;
        vertical-align: top }
"""


def document(title: str, body: str) -> str:
    """A page that needs nothing else. `title` is plain text, and `body` HTML."""
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,"><title>{html_text(title)}</title><style>{_STYLE}{charts.STYLE}</style>
<body class="tinyfeed"><h1>{html_text(title)}</h1>{body}
</html>
"""


def figure(image: Array, caption: str, where: str) -> str:
    """A CHW image with a `caption`, which is HTML, and under that its file or row as plain text."""
    picture = to_picture(image)
    content = io.BytesIO()
    small = max(picture.size) <= 64
    picture.thumbnail((160, 160))
    kind = "png" if small else "jpeg"
    picture.save(content, kind, quality=85)
    source = f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
    return (
        f'<figure><img class="{"small" if small else ""}" alt="{html_text(where)}" src="{source}">'
        f"<figcaption>{caption}<br><small>{html_text(where)}</small></figcaption></figure>"
    )


def _how_it_was_made(result: dict[str, Any]) -> str:
    command = f"<h2>The command</h2><pre>{html_text(result['command'])}</pre>" if result["command"] else ""
    fields = (f"<span>{name} <b>{html_text(setting(value))}</b></span>" for name, value in result["recipe"].items())
    return f'{command}<h2>The recipe</h2><div class="fields">{"".join(fields)}</div>'


def run_report(
    result: dict[str, Any], history: list[dict[str, Any]], reporter: Reporter[Any], warning: str, parts: str
) -> str:
    """`parts` is the task's HTML."""
    metric = reporter.metric
    score = reporter.result_in_words(result).replace(metric.title, f"{metric.title} is", 1)
    origin = f" from {result['model']['name']}" if result["model"] else ""
    about = (
        f"The {score}. Preset {result['preset']}{origin}, seed {result['seed']}: {result['steps']:,} steps "
        f"in {result['train_seconds']:.0f} s on {result['backend']}, "
        f"{reporter.speed(result):,.0f} {reporter.unit} a second."
    )
    body = [f"<p>{html_text(about)}</p>"]
    if warning:
        body.append(f"<p><b>{html_text(warning)}</b></p>")
    if result["preset"] != "head" or len(history) > 2:  # a squared error is solved at once, which leaves no curve
        final = f"{result['scored_on']}, at the end: {metric.text(result[metric.key])}", result[metric.key]
        body.append(charts.curves(history, metric, final))
    title = f"{metric.text(result[metric.key], 2)} on {Path(result['dataset']).name}"
    if not metric.in_percent:
        title = f"{metric.title[:1].upper()}{metric.title[1:]} {title}"
    return document(title, "\n".join([*body, parts, _how_it_was_made(result)]))


def run_summary(score: str, lines: Sequence[str], history: list[dict[str, Any]], metric: Metric) -> str:
    return (
        f'<div class="tinyfeed"><style>{charts.STYLE}</style><p><b>Run: {html_text(score)}</b><br>'
        f"{'<br>'.join(map(html_text, lines))}</p>{charts.curves(history, metric)}</div>"
    )


def _part_of(finding: dict[str, Any]) -> str:
    return str(finding["issue"]) if finding["likely"] else "unsure"


def count_in_words(findings: list[dict[str, Any]]) -> str:
    counts = Counter(map(_part_of, findings))
    return (
        f"{counts['label']:,} likely wrong labels and {counts['unsure']:,} unsure ones, {counts['leak']:,} leaks, "
        f"{counts['duplicate']:,} near duplicates"
    )


def _shown(finding: dict[str, Any], data: Dataset) -> str:
    image = data.splits[finding["split"]].x[finding["row"]]
    label = html_text(finding["label"] or "no tags")
    if finding["issue"] == "label":
        return figure(image, f"{label}<br><b>{html_text(finding['suggested'] or 'no tags')}</b>", finding["path"])
    twin = data.splits[finding["other_split"]].x[finding["other_row"]]
    other = figure(twin, html_text(finding["other_label"]), finding["other"])
    return f'<div class="pair">{figure(image, label, finding["path"])}{other}</div>'


def audit_page(findings: list[dict[str, Any]], data: Dataset) -> str:
    parts = [f"<p>{count_in_words(findings)}. The most suspect of each kind come first.</p>"]
    for issue, (title, about) in _KINDS.items():
        listed = [finding for finding in findings if _part_of(finding) == issue]
        hidden = len(listed) - MOST_FINDINGS
        more = f"<p>and {hidden:,} more, which the command lists.</p>" if hidden > 0 else ""
        if issue == "unsure":
            parts.append("<hr>")
        parts.append(f"<h2>{title}</h2><p>{about if listed else 'There are none.'}</p>")
        parts += [*(_shown(finding, data) for finding in listed[:MOST_FINDINGS]), more]
    return document(f"Audit of {Path(data.name).name}", "".join(parts))
