"""CSV as Kaggle gives MNIST: a row for each image, with its pixels and one label."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from extra.data.dataset import SPLITS, Array
from extra.errors import DatasetError
from extra.system.progress import progress

from ..members import Member
from .arrays import flat_image_shape
from .naming import by_role, normal, sorted_classes, split_of
from .sink import Sink
from .text import is_text, lines

NAME = "CSV"
_LABELS = ("label", "labels", "class", "target", "digit", "category", "y")
_ROW_NUMBERS = ("", "id", "index", "imageid", "unnamed:0")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_PREVIEW = 300  # rows by which the layout is judged


class _Layout(NamedTuple):
    delimiter: str
    first_line: int  # of the data
    width: int
    label: int | None  # None if the rows have no labels
    pixels: list[int]


def _cells(line: str, delimiter: str) -> list[str]:
    if '"' not in line:
        return [cell.strip() for cell in line.split(delimiter)]
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _filled(member: Member) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in enumerate(lines(member), 1) if line.strip(' \t,;|"\xa0'))


def _is_data(cells: list[str]) -> bool:
    return len(cells) >= 4 and sum(_NUMBER.fullmatch(cell) is not None for cell in cells) >= max(4, 0.7 * len(cells))


def _preview(member: Member, rows: int) -> tuple[str, list[tuple[int, list[str]]], int] | None:
    """The delimiter, the first rows, and the place of the first that is numbers; None if this is no table of pixels."""
    found = list(itertools.islice(_filled(member), rows))
    for place, (_, line) in enumerate(found[:20]):
        for delimiter in (mark for mark in "\t;|," if line.count(mark) >= 3):
            if _is_data(cells := _cells(line, delimiter)) and any(flat_image_shape(len(cells) - n) for n in range(4)):
                return delimiter, [(number, _cells(text, delimiter)) for number, text in found], place
    return None


def claims(member: Member) -> bool:
    """Small tables beside images are their metadata, so among other files a table needs 64 pixels in a row."""
    preview = is_text(member.head) and _preview(member, 20)
    return bool(preview and (len(preview[1][preview[2]][1]) >= 64 or len(member.parts) == 1))


def _could_be_labels(column: list[str], neighbour: list[str]) -> bool:
    """A corner pixel is nearly always the same, or much like the pixel beside it."""
    if not all(map(_NUMBER.fullmatch, column)):
        return True
    values, beside = (
        np.array([float(v.replace(",", ".")) if _NUMBER.fullmatch(v) else 0 for v in c]) for c in (column, neighbour)
    )
    if (values % 1).any() or values.min() == values.max():
        return False
    if len(values) < 20:
        return True
    usual = np.unique(values, return_counts=True)[1].max() / len(values)
    return usual < 0.9 and (beside.min() == beside.max() or np.corrcoef(values, beside)[0, 1] < 0.7)


def _guess_label(member: Member, rows: list[list[str]]) -> int:
    columns = [list(column) for column in zip(*rows, strict=False)]
    ends = [end for end, beside in ((0, 1), (len(columns) - 1, -2)) if _could_be_labels(columns[end], columns[beside])]
    if len(ends) == 2:  # class numbers stay far below the range of pixels
        tops = [max(float(v.replace(",", ".")) if _NUMBER.fullmatch(v) else 0 for v in columns[end]) for end in ends]
        ends = [end for end, top in zip(ends, tops, strict=True) if top < max(tops) / 2 and max(tops) > 127]
    if len(ends) != 1:
        raise DatasetError(
            f"{member} does not say whether its first or its last column holds the labels, and the values do not show "
            "it. Add a header row that names that column `label`."
        )
    return ends[0]


def _layout(member: Member, sink: Sink) -> _Layout:
    preview = _preview(member, _PREVIEW)
    assert preview is not None
    delimiter, rows, start = preview
    first = rows[start][1]
    counting = [cell for cell in first if cell.isdecimal()]
    # pandas names unnamed columns 0, 1, 2...; pixels might count up too, but not beyond 255, nor beside "label".
    if list(map(int, counting)) in (list(range(n, n + len(counting))) for n in (0, 1)) and start + 1 < len(rows):
        start += len(counting) > 256 or any(cell.lower() in _LABELS + _ROW_NUMBERS for cell in first)
    data = [cells for _, cells in rows[start:]]
    width = len(data[0])
    above = rows[start - 1][1] if start else []
    header = above if sum(map(bool, above)) > width / 2 else []  # else it is a title
    names = [re.sub(r"[\s_]", "", name.lower()) for name in header]
    if header and len(names) not in (width - 1, width, width + 1):
        raise DatasetError(
            f"{member} has {len(names)} names in its header and {width} values in line {rows[start][0]}. Mend the file."
        )
    filled = [i for i in range(width) if any(cells[i : i + 1] not in ([], [""]) for cells in data)]
    columns = [i for i in filled if not (names[i : i + 1] and i == filled[0] and names[i] in _ROW_NUMBERS)]
    label = next((i for name in _LABELS for i in columns if names[i : i + 1] == [name]), None)
    kinds = {i: re.sub(r"\d+", "0", names[i]) for i in columns if i < len(names)}  # pixel0, pixel1... are one kind
    counts = Counter(kinds.values())
    odd = [i for i, kind in kinds.items() if counts[kind] == 1]
    if label is None and not flat_image_shape(len(columns)) and flat_image_shape(len(columns) - 1):
        whole = [[cells[i] for i in columns] for cells in data if len(cells) == width]
        label = odd[0] if len(odd) == 1 else columns[_guess_label(member, whole)]
    pixels = [i for i in columns if i != label]
    if not flat_image_shape(len(pixels)) and label in odd and flat_image_shape(len(columns) - len(odd)):
        sink.note(f"left out the columns {', '.join(header[i] for i in odd if i != label)} of {member.name}")
        pixels = [i for i in columns if i not in odd]
    if not flat_image_shape(len(pixels)):
        raise DatasetError(
            f"{member} has {len(pixels)} values in a row{' beside the label' * (label is not None)}, which is "
            "no square image. Keep only the label and the pixels, or save other shapes as an .npz."
        )
    return _Layout(delimiter, rows[start][0], width, label, pixels)


def _fault(member: Member, layout: _Layout, group: list[tuple[int, str]]) -> DatasetError:
    """Finds the line that the fast reader failed on."""
    for number, line in group:
        cells = _cells(line, layout.delimiter)
        if len(cells) != layout.width:
            return DatasetError(
                f"{member} has {len(cells)} values in line {number}, not {layout.width}. Mend or remove that line."
            )
        for i in (*layout.pixels, layout.label or 0):
            if not cells[i] or (i != layout.label and i in layout.pixels and not _NUMBER.fullmatch(cells[i])):
                wanted = "label" if i == layout.label else "number"
                return DatasetError(
                    f"{member} has {cells[i]!r} in line {number}, column {i + 1}. Put a {wanted} there."
                )
    return DatasetError(
        f"{member} has a value that is no plain number in lines {group[0][0]} to {group[-1][0]}. Mend it."
    )


def _rows(member: Member, layout: _Layout) -> Iterator[tuple[Array, list[str]]]:
    data, shape = (row for row in _filled(member) if row[0] >= layout.first_line), flat_image_shape(len(layout.pixels))
    assert shape is not None and layout.label is not None
    labels: list[str] = []

    def take_label(cell: str) -> float:
        labels.append(normal(cell.strip().strip('"').strip()))
        return 0 if labels[-1] else np.nan

    converters: Any = dict.fromkeys(set(range(layout.width)) - set(layout.pixels), lambda _: 0.0) | {
        layout.label: take_label
    }
    with progress(f"reading {member.name}", None, "rows", delay=1) as bar:
        while group := list(itertools.islice(data, max(1, (1 << 20) // layout.width))):
            # Where commas do not separate, they are decimal commas.
            texts = [
                line if layout.delimiter == "," else re.sub(r"(?<=\d),(?=\d)", ".", line) if "," in line else line
                for _, line in group
            ]
            try:
                table = np.loadtxt(texts, np.float32, None, layout.delimiter, converters, ndmin=2, quotechar='"')
            except ValueError:
                raise _fault(member, layout, group) from None
            if table.shape != (len(group), layout.width) or not np.isfinite(table).all():
                raise _fault(member, layout, group)
            yield table[:, layout.pixels].reshape(-1, *shape), labels.copy()
            labels.clear()
            bar.update(len(group))


def _add_images(
    files: dict[str, Member], layouts: dict[Member, _Layout], sink: Sink, as_bytes: bool
) -> dict[str, list[str]] | None:
    """Returns each split's labels, or None if the pixels turn out not to be bytes."""
    labels: dict[str, list[str]] = {}
    for split in filter(files.__contains__, SPLITS):
        for x, y in _rows(files[split], layouts[files[split]]):
            if as_bytes and not ((x >= 0) & (x <= 255) & (x == np.floor(x))).all():
                return None
            sink.add_images(split, x.astype(np.uint8) if as_bytes else x, files[split])
            labels.setdefault(split, []).extend(y)
    return labels


def read(members: list[Member], sink: Sink) -> list[str] | None:
    layouts = {member: _layout(member, sink) for member in members}
    files = by_role([member for member in members if layouts[member].label is not None], split_of)
    for member in (member for member in members if layouts[member].label is None):
        if not files:
            raise DatasetError(
                f"{member} has {len(layouts[member].pixels)} pixels in a row and no labels. Add a `label` column."
            )
        sink.note(f"left out {member.name}, which has no labels")
    if (labels := _add_images(files, layouts, sink, as_bytes=True)) is None:
        sink.reset()
        labels = _add_images(files, layouts, sink, as_bytes=False) or {}
    names = set(itertools.chain(*labels.values()))
    numbers = {name: float(name.replace(",", ".")) for name in names if _NUMBER.fullmatch(name)}
    if len(numbers) > len(names) - len(numbers) > 0:
        split, odd = next((split, name) for split, found in labels.items() for name in found if name not in numbers)
        raise DatasetError(f"{files[split]} has the label {odd!r} among class numbers. Mend or remove that row.")
    classes = None if len(numbers) == len(names) else list(sorted_classes(names))
    index = numbers if classes is None else {name: float(i) for i, name in enumerate(classes)}
    for split, found in labels.items():
        sink.add_labels(split, np.array([index[name] for name in found]), files[split])
    return classes
