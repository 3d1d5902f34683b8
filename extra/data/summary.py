"""A `Dataset` in brief: the counts and examples that `info`, `show` and a notebook give."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from extra.data.images import to_picture
from extra.errors import html_text

Split = tuple[NDArray[np.generic], NDArray[Any]]  # images and labels
MOST_CLASSES, EXAMPLES = 20, 6
SINGULAR = {"classes": "class", "tags": "tag", "numbers": "number"}


def tallies(y: NDArray[Any], count: int) -> list[str]:
    """For each of so many classes or tags, its number of images. For a column of numbers, its range."""
    if y.dtype.kind == "f":
        return [f"{low:.4g} to {high:.4g}" for low, high in zip(y.min(0), y.max(0), strict=True)]
    return list(map(str, np.bincount(y, minlength=count) if y.ndim == 1 else y.sum(0)))


def rows_showing(y: NDArray[Any], label: int, most: int) -> NDArray[np.int64]:
    """The first rows of a class or a tag. For a column of numbers, rows from its lowest value to its highest."""
    if y.dtype.kind == "f":
        return np.argsort(y[:, label], kind="stable")[np.linspace(0, len(y) - 1, min(most, len(y))).astype(int)]
    return np.flatnonzero(y == label if y.ndim == 1 else y[:, label])[:most]


def _examples(x: NDArray[np.generic], y: NDArray[Any], label: int) -> str:
    tags = []
    for row in rows_showing(y, label, EXAMPLES):
        picture, content = to_picture(x[row]), io.BytesIO()
        picture.thumbnail((48, 48))
        picture.save(content, "PNG")
        source = f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
        tags.append(f'<img alt="row {row}" style="height:48px;display:inline;margin:0 2px" src="{source}">')
    return "".join(tags)


def as_html(title: str, task: str, classes: Sequence[str], splits: Mapping[str, Split]) -> str:
    """A table of the classes, with their counts in each split and a few of their images."""
    first, first_labels = next(iter(splits.values()))
    counts = [tallies(y, len(classes)) for _, y in splits.values()]
    rows = [
        f"<td>{html_text(name)}</td>{''.join(f'<td>{count[label]}</td>' for count in counts)}"
        f'<td style="text-align:left">{_examples(first, first_labels, label)}</td>'
        for label, name in enumerate(classes[:MOST_CLASSES])
    ]
    rows.insert(0, "".join(f"<th>{name}</th>" for name in (SINGULAR[task], *splits, "")))
    sizes = ", ".join(f"{len(y):,} {name}" for name, (_, y) in splits.items())
    more = len(classes) - MOST_CLASSES
    return (
        f"<div><p><b>Dataset {html_text(title)}</b>: {sizes} images of {first.dtype}, "
        f"{' x '.join(map(str, first.shape[1:]))}, in {len(classes):,} {task}</p>"
        f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"
        f"{f'<p>and {more:,} more {task}</p>' * (more > 0)}</div>"
    )
