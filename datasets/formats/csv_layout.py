"""Works out how a CSV of pixels is laid out: its delimiter, its header, and what each column holds."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from extra.errors import DatasetError
from extra.system.options import option

from ..layout.columns import LABELS, ROW_NUMBERS, chosen_column, holds_splits, plain, which_column
from ..members import Member
from .arrays import flat_image_shape
from .sink import Sink
from .text import lines

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_PACKED = re.compile(r'"?\[? *((?:[-\d.]+ +){15,}[-\d.]+) *\]?"?')  # all pixels in one cell
_PREVIEW = 300  # rows by which the layout is judged


class Layout(NamedTuple):
    delimiter: str
    first_line: int  # of the data
    width: int
    labels: dict[int, str]  # their columns with the titles: none if the rows have no labels, and one for classes
    pixels: list[int]  # in the image's order
    split: int | None
    split_name: str


def cells_of(line: str, delimiter: str) -> list[str]:
    if '"' not in line:
        return [cell.strip() for cell in line.split(delimiter)]
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def filled_lines(member: Member) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers. A cell that holds all the pixels is spread over columns."""
    found = ((number, line) for number, line in enumerate(lines(member), 1) if line.strip(' \t,;|"\xa0'))
    first = list(itertools.islice(found, 20))
    cases = (
        (at, mark) for at, (_, line) in enumerate(first) if line.count(" ") >= 15 for mark in "\t;|," if mark in line
    )
    for at, mark in cases:
        cells = cells_of(first[at][1], mark)
        if len(cells) < 20 and (packed := [i for i, cell in enumerate(cells) if _PACKED.fullmatch(cell)]):
            column, count = packed[0], len(cells[packed[0]].strip("[] ").split())
            for place, (number, line) in enumerate(itertools.chain(first, found)):
                cells = [f'"{cell}"' if mark in cell else cell for cell in cells_of(line, mark)]
                if len(cells) > column:
                    values = (f"pixel{i}" for i in range(count)) if place < at else cells[column].strip("[] ").split()
                    cells[column : column + 1] = values if place >= at or len(cells) > 1 else cells[column:]
                yield number, mark.join(cells)
            return
    yield from itertools.chain(first, found)


def _is_data(cells: list[str]) -> bool:
    return len(cells) >= 4 and sum(NUMBER.fullmatch(cell) is not None for cell in cells) >= max(4, 0.7 * len(cells))


def first_rows(member: Member, rows: int) -> tuple[str, list[tuple[int, list[str]]], int] | None:
    """The delimiter, the first rows, and the place of the first that is numbers; None if this is no table of pixels."""
    found = list(itertools.islice(filled_lines(member), rows))
    for place, (_, line) in enumerate(found[:20]):
        for delimiter in (mark for mark in "\t;|," if line.count(mark) >= 3):
            if _is_data(cells := cells_of(line, delimiter)) and any(flat_image_shape(len(cells) - n) for n in range(6)):
                return delimiter, [(number, cells_of(text, delimiter)) for number, text in found], place
    return None


def _could_be_labels(column: list[str], neighbour: list[str]) -> bool:
    """A corner pixel is nearly always the same, or much like the pixel beside it."""
    if not all(map(NUMBER.fullmatch, column)):
        return True
    values, beside = (
        np.array([float(v.replace(",", ".")) if NUMBER.fullmatch(v) else 0 for v in c]) for c in (column, neighbour)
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
        tops = [max(float(v.replace(",", ".")) if NUMBER.fullmatch(v) else 0 for v in columns[end]) for end in ends]
        ends = [end for end, top in zip(ends, tops, strict=True) if top < max(tops) / 2 and max(tops) > 127]
    if len(ends) != 1:
        raise DatasetError(
            f"{member} does not say whether its first or its last column holds the labels, and the values do not show "
            f"it. Add a header row that names that column `label`, or give its number as {option('label_column')}."
        )
    return ends[0]


def _is_numbered_header(first: list[str], later: list[list[str]]) -> bool:
    """pandas names unnamed columns 0, 1, 2 and so on. Pixels might count up too, but not in the first row alone."""

    def counts(cells: list[str]) -> bool:
        numbers = sorted(int(cell) for cell in cells if cell.isdecimal())
        return len(numbers) >= max(4, len(cells) - 3) and numbers in (list(range(n, n + len(numbers))) for n in (0, 1))

    titled = any(plain(cell) in LABELS + ROW_NUMBERS[1:] for cell in first)
    return counts(first) and (titled or len(first) > 256 or (len(first) > 16 and not any(map(counts, later))))


def _in_named_order(pixels: list[int], names: list[str], member: Member, sink: Sink) -> list[int]:
    """Obeys the numbers in names such as pixel12, 3x14 or r_5."""
    if len(names) <= max(pixels):
        return pixels
    kinds = {i: re.sub(r"\d+", "", names[i]) for i in pixels}
    numbers = {i: tuple(map(int, re.findall(r"\d+", names[i]))) for i in pixels}
    colours = {kind: re.sub(r"pixel|px|ed$|reen$|lue$|red(?=.)", "", kind)[:1] for kind in set(kinds.values())}
    coloured = sorted(colours.values()) == ["b", "g", "r"]
    if not all(numbers.values()) or (len(colours) > 1 and not coloured):
        return pixels
    keys = {i: ("rgb".index(colours[kinds[i]]) if coloured else 0, numbers[i]) for i in pixels}
    if len(set(keys.values())) < len(pixels):
        twice = next(i for i in pixels if list(keys.values()).count(keys[i]) > 1)
        raise DatasetError(f"{member} has two columns named {names[twice]}. Give each pixel its own number.")
    if coloured:
        sink.interleaved = False
    elif pixels == sorted(pixels, key=lambda i: numbers[i][::-1]):  # x0y0, x1y0 and so on are in order too
        return pixels
    if (ordered := sorted(pixels, key=keys.__getitem__)) != pixels:
        sink.note(f"the pixels of {member.name} are put in the order that its header gives")
    return ordered


def find_layout(member: Member, sink: Sink) -> Layout:
    preview = first_rows(member, _PREVIEW)
    assert preview is not None
    delimiter, rows, start = preview
    start += _is_numbered_header(rows[start][1], [cells for _, cells in rows[start + 1 :]])
    if not (data := [cells for _, cells in rows[start:]]):
        raise DatasetError(f"{member} has a header and no rows. Add a row for each image, or export it again.")
    width, above = len(data[0]), rows[start - 1][1] if start else []
    header = above if sum(map(bool, above)) > width / 2 else []  # else it is a title
    names = [plain(name) for name in header]
    if header and len(names) not in (width - 1, width, width + 1):
        raise DatasetError(
            f"{member} has {len(names)} names in its header and {width} values in line {rows[start][0]}. Mend the file."
        )
    filled = [i for i in range(width) if any(cells[i : i + 1] not in ([], [""]) for cells in data)]
    if header and len(names) == width - 1 and filled[-1] == width - 1:  # R names no column of row numbers
        header, names = ["", *header], ["", *names]
    whole = [cells for cells in data if len(cells) == width]
    texts = (i for i in filled if not NUMBER.fullmatch(data[0][i]) or names[i : i + 1] == ["isvalid"])
    split = next((i for i in texts if holds_splits("".join(names[i : i + 1]), [cells[i] for cells in whole])), None)
    columns = [
        i for i in filled if i != split and not (i == filled[0] and names[i : i + 1] and names[i] in ROW_NUMBERS)
    ]
    label = next((i for name in LABELS for i in columns if names[i : i + 1] == [name]), None)
    chosen = [chosen_column(given, header, width, member) for given in sink.options.label_columns]
    label, columns = next(iter(chosen), label), [i for i in columns if i not in chosen[1:]]
    kinds = {i: re.sub(r"\d+", "0", names[i]) for i in columns if i < len(names)}  # pixel0, pixel1... are one kind
    counts = Counter(kinds.values())
    odd = [i for i, kind in kinds.items() if counts[kind] == 1]
    if sink.options.has_columns and not chosen and len(odd) > 1 and flat_image_shape(len(columns) - len(odd)):
        label, chosen, columns = odd[0], odd, [i for i in columns if i not in odd[1:]]
    if label is None and not flat_image_shape(len(columns)) and flat_image_shape(len(columns) - 1):
        label = odd[0] if len(odd) == 1 else columns[_guess_label(member, [[c[i] for i in columns] for c in whole])]
    pixels = [i for i in columns if i != label]
    if not flat_image_shape(len(pixels)) and len(odd) > 1 and flat_image_shape(len(columns) - len(odd)):
        if label is None:
            raise which_column(member, [header[i] for i in odd])
        sink.note(f"left out the columns {', '.join(header[i] for i in odd if i != label)} of {member.name}")
        pixels = [i for i in columns if i not in odd]
    if not flat_image_shape(len(pixels)):
        raise DatasetError(
            f"{member} has {len(pixels)} values in a row{' beside the label' * (label is not None)}, which is "
            "no square image. Keep only the label and the pixels, or save other shapes as an .npz."
        )
    labels = {i: header[i] if i < len(header) else str(i + 1) for i in chosen or ([] if label is None else [label])}
    if label is not None:
        sink.describe("labels", f"the column {labels[label]}")
    pixels, split_name = (
        _in_named_order(pixels, names, member, sink),
        "" if split is None else "".join(names[split:][:1]),
    )
    return Layout(delimiter, rows[start][0], width, labels, pixels, split, split_name)
