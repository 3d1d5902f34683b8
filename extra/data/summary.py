"""What a notebook shows for a `Dataset`."""

import base64
import io
from html import escape

import numpy as np

from extra.data.dataset import Dataset, Split
from extra.data.images import to_picture

MOST_CLASSES, EXAMPLES = 20, 6


def _examples(split: Split, label: int) -> str:
    tags = []
    for row in np.flatnonzero(split.y == label)[:EXAMPLES]:
        picture, content = to_picture(split.x[row]), io.BytesIO()
        picture.thumbnail((48, 48))
        picture.save(content, "PNG")
        source = f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
        tags.append(f'<img alt="row {row}" style="height:48px;display:inline;margin:0 2px" src="{source}">')
    return "".join(tags)


def as_html(data: Dataset) -> str:
    """A table of the classes, with their counts in each split and a few of their images."""
    first = next(iter(data.splits.values()))
    counts = [np.bincount(split.y, minlength=len(data.classes)) for split in data.splits.values()]
    rows = [
        f"<td>{escape(name)}</td>{''.join(f'<td>{count[label]:,}</td>' for count in counts)}"
        f'<td style="text-align:left">{_examples(first, label)}</td>'
        for label, name in enumerate(data.classes[:MOST_CLASSES])
    ]
    rows.insert(0, "".join(f"<th>{name}</th>" for name in ("class", *data.splits, "")))
    sizes = ", ".join(f"{len(split.y):,} {name}" for name, split in data.splits.items())
    more = len(data.classes) - MOST_CLASSES
    return (
        f"<div><p><b>Dataset {escape(data.name)}</b>: {sizes} images of {first.x.dtype}, "
        f"{' x '.join(map(str, first.x.shape[1:]))}, in {len(data.classes):,} classes</p>"
        f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"
        f"{f'<p>and {more:,} more classes</p>' * (more > 0)}</div>"
    )
