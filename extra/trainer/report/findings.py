"""The audit's page: each finding as pictures with their paths."""

from html import escape
from pathlib import Path
from typing import Any

from extra.data.dataset import Dataset
from extra.trainer.report import markup

MOST = 2000  # findings of one kind that get pictures
_KINDS = {
    "label": ("Likely wrong labels", "Under each picture stand its label and, in red, the class that it looks like."),
    "leak": ("Leaks between splits", "A copy in another split makes the score look better than it is."),
    "duplicate": ("Near duplicates", "These are copies within one split."),
}


def count_in_words(findings: list[dict[str, Any]]) -> str:
    counts = {issue: sum(finding["issue"] == issue for finding in findings) for issue in _KINDS}
    return f"{counts['label']:,} likely wrong labels, {counts['leak']:,} leaks, {counts['duplicate']:,} near duplicates"


def _shown(finding: dict[str, Any], data: Dataset) -> str:
    image, label = data.splits[finding["split"]].x[finding["row"]], escape(finding["label"])
    if finding["issue"] == "label":
        return markup.figure(image, f"{label}<br><b>{escape(finding['suggested'])}</b>", finding["path"])
    twin = data.splits[finding["other_split"]].x[finding["other_row"]]
    other = markup.figure(twin, escape(finding["other_label"]), finding["other"])
    return f'<div class="pair">{markup.figure(image, label, finding["path"])}{other}</div>'


def render(findings: list[dict[str, Any]], data: Dataset) -> str:
    parts = [f"<p>{count_in_words(findings)}. The most suspect of each kind come first.</p>"]
    for issue, (title, about) in _KINDS.items():
        found = [finding for finding in findings if finding["issue"] == issue]
        more = f"<p>and {len(found) - MOST:,} more, which the command lists.</p>" * (len(found) > MOST)
        parts.append(f"<h2>{title}</h2><p>{about if found else 'There are none.'}</p>")
        parts += [*(_shown(finding, data) for finding in found[:MOST]), more]
    return markup.document(f"Audit of {Path(data.name).name}", "".join(parts))
