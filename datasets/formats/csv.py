"""CSV as Kaggle gives MNIST and FER2013: a row for each image, with its pixels, its labels and perhaps its split."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from extra.data.dataset import SPLITS, Array
from extra.errors import DatasetError
from extra.system.progress import progress

from ..layout.file_splits import split_of
from ..layout.picture_index import key_of
from ..members import Member
from ..naming import examples, has_picture_suffix
from ..tables.classes import class_in, class_marked
from ..tables.delimited import Delimited
from ..tables.fates import Fates
from ..tables.numbers import is_number, number_in
from ..tables.table import Row
from .arrays import flat_image_shape, unflattened
from .labelled_rows import LabelledRows
from .pixel_columns import first_rows, pixel_table, values_in_a_row
from .roles import by_role
from .sink import Sink
from .text import is_text

NAME = "CSV"
OPTIONS = "label_column", "group_column", "task"
_BLOCK = 1 << 20  # values
_LONGEST_CELL = 100  # lines
Block = tuple[Array, list[Row]]  # some rows' pixels, and their cells in the other columns that are wanted


def claims(member: Member) -> bool:
    """Small tables beside images are their metadata, so among other files a table needs 64 pixels in a row."""
    is_alone = len(member.parts) == 1
    if not is_text(member) or (member.size < 128 and not is_alone) or member.head.lstrip()[:1] == b"{":
        return False
    return values_in_a_row(first_rows(member, 40)) >= (4 if is_alone else 64)


def names_any(member: Member, keys: set[str]) -> bool:
    """Whether a cell of its first rows names one of some pictures, or it is Kaggle's sample submission."""
    texts = (cell for cells in first_rows(member, 40).preview[1:] for cell in cells if not is_number(cell))
    return "submission" in member.name.lower() or any(has_picture_suffix(t) or key_of(t) in keys for t in texts)


def _cells_of(line: str, table: Delimited) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=table.separator, skipinitialspace=True))]


def _fault(table: Delimited, width: int, block: list[tuple[int, str]]) -> DatasetError:
    """Finds the line that the fast reader failed on."""
    width = max(width, table.width)
    for number, line in block:
        cells = _cells_of(line, table)
        if len(cells) != width:
            return DatasetError(
                f"{table.origin} has {len(cells)} values in line {number}, not {width}. Mend that line."
            )
        if odd := [place for place in table.pictures if not is_number(cells[place])]:
            where = f"line {number}, column {odd[0] + 1}"
            return DatasetError(f"{table.origin} has {cells[odd[0]]!r} in {where}. Put a number there.")
    return DatasetError(
        f"{table.origin} has a value that is no plain number in lines {block[0][0]} to {block[-1][0]}. Mend it."
    )


def _filled_lines(table: Delimited) -> Iterator[tuple[int, str]]:
    """Those of the data, with their numbers. A line break inside quotes becomes a space."""
    lines = itertools.islice(enumerate(table.lines(), 1), max(0, table.first_line - 1), None)
    for number, line in lines:
        for _, more in itertools.islice(lines, _LONGEST_CELL) if line.count('"') % 2 else ():
            line += " " + more
            if more.count('"') % 2:
                break
        if line.strip(' \t,;|"\xa0'):
            yield number, line


def _spread_blocks(table: Delimited, wanted: list[int]) -> Iterator[Block]:
    """With a column for each pixel. numpy reads the lines, since a string for each cell would take far longer."""
    filled = _filled_lines(table)
    others: dict[int, list[str]] = {place: [] for place in {*range(table.width + 1)} - {*table.pictures}}
    width = 0
    while block := list(itertools.islice(filled, max(1, _BLOCK // table.width))):
        width = width or len(_cells_of(block[0][1], table))
        keep: Any = {
            place: lambda cell, own=own: own.append(cell) or 0 for place, own in others.items() if place < width
        }
        lines = [line for _, line in block]
        if table.separator != ",":  # where a comma is decimal
            lines = [re.sub(r"(?<=\d),(?=\d)", ".", line) if "," in line else line for line in lines]
        try:
            values = np.loadtxt(lines, np.float32, None, table.separator, keep, ndmin=2, quotechar='"')
        except ValueError:
            raise _fault(table, width, block) from None
        if values.shape != (len(block), max(width, table.width)) or not np.isfinite(values).all():
            raise _fault(table, width, block)
        cells = zip(*(others[place] or [""] * len(block) for place in wanted), strict=True)
        rows = [(line[0], [cell.strip(' "') for cell in own]) for line, own in zip(block, cells, strict=True)]
        yield values.take(table.pictures, 1), rows
        for own in others.values():
            own.clear()


def _packed_blocks(table: Delimited, wanted: list[int]) -> Iterator[Block]:
    """With all the pixels in one cell."""
    rows = table.select([*table.pictures, *wanted])
    count = len(table.preview[0][table.pictures[0]].strip("[]").split())
    while block := list(itertools.islice(rows, max(1, _BLOCK // count))):
        images = []
        for number, cells in block:
            try:
                images.append(np.loadtxt([cells[0].strip("[]") or "none"], np.float32, comments=None).reshape(count))
            except ValueError:
                raise DatasetError(f"{table.origin} does not have {count} pixels in line {number}. Mend it.") from None
        yield np.array(images), [(number, cells[1:]) for number, cells in block]


def _number_of(row: Row, fates: Fates, rows: LabelledRows, by_numbers: bool) -> int | None:
    """Every row must have a class. If the first are `by_numbers`, all are."""
    line, cells = row
    origin = fates.table.origin
    if fates.asked.has_columns:
        return rows.number_of(cells, fates, origin, f"line {line}")
    if len(fates.labels) > 1:
        label = class_marked(cells[: len(fates.labels)], fates.titles, origin, f"line {line}")
    else:
        label = cells[0] if cells[0].isdecimal() else class_in(cells[0], origin, f"line {line}") or cells[0]
    if not label:
        raise DatasetError(f"{origin} has '' in line {line}, column {fates.labels[0] + 1}. Put a label there.")
    if by_numbers and (label[0] == "-" or not is_number(label)):
        raise DatasetError(f"{origin} has the label {label!r} among class numbers, in line {line}. Mend that row.")
    value = number_in(label)  # as numpy writes 7.0e+00
    return rows.number_of_class(label if value is None or value % 1 else f"{value:.0f}", cells, fates)


def _add_images(tables: dict[Member, Delimited], rows: LabelledRows, sink: Sink, as_bytes: bool) -> dict[str, Array]:
    """Returns the numbers of each split's rows, or none if the pixels turn out not to be bytes."""
    kept: dict[str, list[int | None]] = {}
    for member, table in tables.items():
        fates = rows.fates_of(table)
        first = set(table.column(fates.labels[0]))
        by_numbers = (
            2 * sum(map(is_number, first)) > len(first) and sink.options.task is None and len(fates.labels) == 1
        )
        blocks = (_packed_blocks if len(table.pictures) == 1 else _spread_blocks)(table, fates.wanted)
        with progress(f"reading {member.name}", None, "rows", delay=1) as bar:
            for values, block in blocks:
                if as_bytes and not ((values >= 0) & (values <= 255) & (values == np.floor(values))).all():
                    return {}
                if (shape := flat_image_shape(values.shape[1])) is None:
                    raise DatasetError(f"{member} has {values.shape[1]} pixels in a row, which is no square image.")
                x = unflattened(values.astype(np.uint8) if as_bytes else values, shape, sink)
                own = split_of(member)
                splits = np.array([rows.split_of(cells, fates, member, f"line {n}") or own for n, cells in block])
                numbers = np.array([_number_of(row, fates, rows, by_numbers) for row in block])
                for split in dict.fromkeys(splits.tolist()):
                    sink.add_images(split, x[splits == split], member)
                    kept.setdefault(split, []).extend(numbers[splits == split].tolist())
                bar.update(len(block))
    return {split: np.array(numbers, np.int64) for split, numbers in kept.items()}


def read(members: list[Member], sink: Sink) -> Sequence[str] | None:
    tables = {member: pixel_table(member, sink) for member in sorted(members, key=lambda m: SPLITS.index(split_of(m)))}
    rows = LabelledRows(list(tables.values()), sink, by_column=True)
    if not (rows.leader.labels or rows.leader.spare):
        count = len(rows.leader.table.pictures)
        raise DatasetError(
            f"{rows.leader.table.origin} has {count} pixels in a row and no labels. Add a `label` column."
        )
    rows.check_labelled()
    for member in [member for member, table in tables.items() if not rows.fates_of(table).labels]:
        sink.note(f"left out {member.name}, which has no labels")
        del tables[member]
    if others := [m.name for m in sink.listing.members if m.name.lower().endswith(".csv") and m not in members]:
        sink.note(f"left out {examples(others)}, with no rows of pixels")
    tables = {member: tables[member] for member in by_role(tables, split_of).values()}
    kept = _add_images(tables, rows, sink, as_bytes=True)
    if not kept:
        sink.reset()
        kept = _add_images(tables, rows, sink, as_bytes=False)
    return rows.finish(kept)
