"""What a notebook shows for a `Dataset`."""

import base64
import io
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from extra.data.images import to_picture
from extra.errors import html_text

Split = tuple[NDArray[np.generic], NDArray[np.int64]]  # images and labels
MOST_CLASSES, EXAMPLES = 20, 6


def _examples(x: NDArray[np.generic], y: NDArray[np.int64], label: int) -> str:
    tags = []
    for row in np.flatnonzero(y == label)[:EXAMPLES]:
        picture, content = to_picture(x[row]), io.BytesIO()
        picture.thumbnail((48, 48))
        picture.save(content, "PNG")
        source = f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
        tags.append(f'<img alt="row {row}" style="height:48px;display:inline;margin:0 2px" src="{source}">')
    return "".join(tags)


def as_html(title: str, classes: Sequence[str], splits: Mapping[str, Split]) -> str:
    """A table of the classes, with their counts in each split and a few of their images."""
    first, first_labels = next(iter(splits.values()))
    counts = [np.bincount(y, minlength=len(classes)) for _, y in splits.values()]
    rows = [
        f"<td>{html_text(name)}</td>{''.join(f'<td>{count[label]:,}</td>' for count in counts)}"
        f'<td style="text-align:left">{_examples(first, first_labels, label)}</td>'
        for label, name in enumerate(classes[:MOST_CLASSES])
    ]
    rows.insert(0, "".join(f"<th>{name}</th>" for name in ("class", *splits, "")))
    sizes = ", ".join(f"{len(y):,} {name}" for name, (_, y) in splits.items())
    more = len(classes) - MOST_CLASSES
    return (
        f"<div><p><b>Dataset {html_text(title)}</b>: {sizes} images of {first.dtype}, "
        f"{' x '.join(map(str, first.shape[1:]))}, in {len(classes):,} classes</p>"
        f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"
        f"{f'<p>and {more:,} more classes</p>' * (more > 0)}</div>"
    )
