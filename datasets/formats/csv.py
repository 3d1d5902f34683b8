"""CSV as Kaggle gives MNIST and FER2013: a row for each image, with its pixels, one label and perhaps its split."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from extra.data.dataset import SPLITS, Array
from extra.errors import DatasetError
from extra.system.progress import progress

from ..layout.cells import PREVIEW
from ..layout.columns import split_in_cell, unknown_split
from ..layout.naming import examples, has_picture_suffix, normal, sorted_classes
from ..layout.picture_index import key_of
from ..layout.spelling import merged_cases
from ..members import Member
from .arrays import flat_image_shape, unflattened
from .csv_layout import NUMBER, Layout, cells_of, filled_lines, find_layout, first_rows
from .roles import by_role, split_of
from .sink import Sink
from .targets import Targets
from .text import is_text

NAME = "CSV"
OPTIONS = "label_column", "task"


def claims(member: Member) -> bool:
    """Small tables beside images are their metadata, so among other files a table needs 64 pixels in a row."""
    preview = is_text(member.head) and first_rows(member, 20)
    return bool(preview and (len(preview[1][preview[2]][1]) >= 64 or len(member.parts) == 1))


def names_any(member: Member, keys: set[str]) -> bool:
    """Whether a cell of its first rows names one of some pictures, or it is Kaggle's sample submission."""
    _, rows, start = first_rows(member, 20) or ("", [], 0)
    texts = (cell for _, cells in rows[start:] for cell in cells if not NUMBER.fullmatch(cell))
    return "submission" in member.name.lower() or any(has_picture_suffix(t) or key_of(t) in keys for t in texts)


def _fault(member: Member, layout: Layout, group: list[tuple[int, str]], required: Sequence[int]) -> DatasetError:
    """Finds the line that the fast reader failed on."""
    for number, line in group:
        cells = cells_of(line, layout.delimiter)
        if len(cells) != layout.width:
            return DatasetError(
                f"{member} has {len(cells)} values in line {number}, not {layout.width}. Mend or remove that line."
            )
        for i in (*layout.pixels, *required):
            if not (cells[i] if i in required else NUMBER.fullmatch(cells[i])):
                wanted = "label" if i in required else "number"
                return DatasetError(
                    f"{member} has {cells[i]!r} in line {number}, column {i + 1}. Put a {wanted} there."
                )
    return DatasetError(
        f"{member} has a value that is no plain number in lines {group[0][0]} to {group[-1][0]}. Mend it."
    )


def _rows(member: Member, layout: Layout, sink: Sink) -> Iterator[tuple[str, Array, list[Any]]]:
    """Pieces of the file: each a split, its images and their labels.

    An image's tags or numbers come as its file, its line, and its cells by their titles.
    """
    data, shape = (
        (row for row in filled_lines(member) if row[0] >= layout.first_line),
        flat_image_shape(len(layout.pixels)),
    )
    assert shape is not None
    required, labels = [] if sink.options.has_columns else [*layout.labels], list[Any]()
    marks: list[str] = []  # of the split

    def take_label(cell: str) -> float:
        labels.append(normal(cell.strip().strip('"').strip()))
        return 0 if labels[-1] else np.nan

    converters: Any = dict.fromkeys(set(range(layout.width)) - set(layout.pixels), lambda _: 0.0)
    converters |= dict.fromkeys(required, take_label)
    if layout.split is not None:
        converters[layout.split] = lambda cell: marks.append(cell.strip(' "')) or 0.0  # type: ignore[func-returns-value]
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
                raise _fault(member, layout, group, required) from None
            if table.shape != (len(group), layout.width) or not np.isfinite(table).all():
                raise _fault(member, layout, group, required)
            for number, line in () if required else group:
                cells = cells_of(line, layout.delimiter)
                labels.append((member, f"line {number}", {title: cells[i] for i, title in layout.labels.items()}))
            x, splits = unflattened(table[:, layout.pixels], shape, sink), [split_of(member)] * len(group)
            for row, mark in enumerate(marks):
                if not (split := split_in_cell(mark, layout.split_name)):
                    raise unknown_split(member, mark, f"line {group[row][0]}")
                splits[row] = split
            for split in dict.fromkeys(splits):
                chosen = np.array(splits) == split
                yield split, x[chosen], list(itertools.compress(labels, chosen))
            labels.clear()
            marks.clear()
            bar.update(len(group))


def _add_images(
    files: dict[str, Member], layouts: dict[Member, Layout], sink: Sink, as_bytes: bool
) -> dict[str, list[Any]] | None:
    """Returns each split's labels, or None if the pixels turn out not to be bytes."""
    labels: dict[str, list[Any]] = {}
    for member in (files[split] for split in SPLITS if split in files):
        for split, x, y in _rows(member, layouts[member], sink):
            if as_bytes and not ((x >= 0) & (x <= 255) & (x == np.floor(x))).all():
                return None
            sink.add_images(split, x.astype(np.uint8) if as_bytes else x, member)
            labels.setdefault(split, []).extend(y)
    return labels


def _add_targets(rows: dict[str, list[Any]], member: Member, layout: Layout, sink: Sink) -> Sequence[str]:
    first = next(iter(rows.values()))[:PREVIEW]
    titles = [layout.labels.get(place, "") for place in range(layout.width)]
    targets = Targets({t: [cells.get(t) for *_, cells in first] for t in layout.labels.values()}, titles, member, sink)
    numbers = {
        split: np.array([targets.number(file, where, [*map(cells.get, targets.titles)]) for file, where, cells in own])
        for split, own in rows.items()
    }
    return targets.add(numbers, layout.delimiter == ";")


def read(members: list[Member], sink: Sink) -> Sequence[str] | None:
    layouts = {member: find_layout(member, sink) for member in members}
    files = by_role([member for member in members if layouts[member].labels], split_of)
    for member in (member for member in members if not layouts[member].labels):
        if not files:
            raise DatasetError(
                f"{member} has {len(layouts[member].pixels)} pixels in a row and no labels. Add a `label` column."
            )
        sink.note(f"left out {member.name}, which has no labels")
    others = [m.name for m in sink.listing.members if m.name.lower().endswith(".csv") and m not in layouts]
    if others:
        sink.note(f"left out {examples(others)}, with no rows of pixels")
    if (labels := _add_images(files, layouts, sink, as_bytes=True)) is None:
        sink.reset()
        labels = _add_images(files, layouts, sink, as_bytes=False) or {}
    first = next(iter(files.values()))
    if sink.options.has_columns:
        return _add_targets(labels, first, layouts[first], sink)
    names = Counter(itertools.chain(*labels.values()))
    numbers = {name: float(name.replace(",", ".")) for name in names if NUMBER.fullmatch(name)}
    if len(numbers) > len(names) - len(numbers) > 0:
        split, odd = next((split, name) for split, found in labels.items() for name in found if name not in numbers)
        raise DatasetError(
            f"{files.get(split, first)} has the label {odd!r} among class numbers. Mend or remove that row."
        )
    are_names = len(numbers) < len(names) or (sink.options.task and any(value % 1 for value in numbers.values()))
    spelling = merged_cases(names, sink.note) if are_names else {}
    classes = list(sorted_classes(spelling.values())) or None
    index = numbers if classes is None else {label: float(classes.index(name)) for label, name in spelling.items()}
    for split, found in labels.items():
        sink.add_labels(split, np.array([index[name] for name in found]), files.get(split, first))
    return classes
