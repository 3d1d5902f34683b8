"""A CSV of pixels as a table: which of its columns are the pixels, and in which order."""

import functools
import re
from collections import Counter

import numpy as np

from extra.errors import DatasetError
from extra.system.options import option

from ..members import Member
from ..tables import names
from ..tables.cells import at
from ..tables.columns import split_column
from ..tables.delimited import Delimited, sniff
from ..tables.numbers import is_number, number_in
from ..tables.table import Cells, plain
from .arrays import flat_image_shape
from .sink import Sink
from .text import lines

_PACKED = re.compile(r"\[? *(?:[-\d.]+ +){15,}[-\d.]+ *\]?")  # all pixels in one cell
_PREVIEW = 200  # lines
_MOST_OTHERS = 20  # columns beside the pixels


def _packed_place(cells: Cells) -> int | None:
    return next((place for place, cell in enumerate(cells[:_MOST_OTHERS]) if _PACKED.fullmatch(cell)), None)


def _count_values(cells: Cells) -> int:
    """Of a row that may be an image's, and else 0."""
    if (place := _packed_place(cells)) is not None:
        return len(cells[place].split())
    spare = 6 if len(cells) < 64 else _MOST_OTHERS
    is_image = len(cells) >= 4 and any(flat_image_shape(len(cells) - others) for others in range(spare))
    return len(cells) if is_image and sum(map(is_number, cells)) >= max(4, 0.7 * len(cells)) else 0


def values_in_a_row(table: Delimited) -> int:
    return next(filter(None, map(_count_values, table.preview[:20])), 0)


def first_rows(member: Member, most: int) -> Delimited:
    return sniff(member, functools.partial(lines, member), values_in_a_row, "\t;|,", most=most)


def _counts_up(cells: Cells) -> bool:
    numbers = sorted(int(cell) for cell in cells if cell.isdecimal())
    return len(numbers) >= max(4, len(cells) - 3) and numbers in (list(range(n, n + len(numbers))) for n in (0, 1))


def _find_header(table: Delimited) -> None:
    """pandas names unnamed columns 0, 1, 2 and so on. Pixels might count up too, but not in the first row alone."""
    first = next(filter(_count_values, table.preview))
    is_titled = any(plain(cell) in names.LABELS + names.ROW_NUMBERS[1:] for cell in first)
    is_alone = len(first) > 16 and not any(_counts_up(cells) for cells in table.preview if cells is not first)
    numbered = first if _counts_up(first) and (is_titled or len(first) > 256 or is_alone) else None
    table.find_header(lambda cells: cells is first and not numbered, lambda cells: cells is numbered)
    if not table.header:
        table.skip_to(first)


def _could_be_labels(column: list[str], neighbour: list[str]) -> bool:
    """A corner pixel is nearly always the same, or much like the pixel beside it."""
    if not all(map(is_number, column)):
        return True
    values, beside = (np.array([number_in(cell) or 0 for cell in own]) for own in (column, neighbour))
    if (values % 1).any() or values.min() == values.max():
        return False
    if len(values) < 20:
        return True
    usual = np.unique(values, return_counts=True)[1].max() / len(values)
    return usual < 0.9 and (beside.min() == beside.max() or np.corrcoef(values, beside)[0, 1] < 0.7)


def _labelled_end(table: Delimited, places: list[int]) -> int:
    """The first or the last of these columns, if its values are none of a pixel's."""
    pairs = places[:2], places[:-3:-1]
    ends = [end for end, beside in pairs if _could_be_labels(table.column(end), table.column(beside))]
    if len(ends) == 2:  # class numbers stay far below the range of pixels
        tops = [max(number_in(cell) or 0 for cell in table.column(end)) for end in ends]
        ends = [end for end, top in zip(ends, tops, strict=True) if top < max(tops) / 2 and max(tops) > 127]
    if len(ends) != 1:
        raise DatasetError(
            f"{table.origin} does not say whether its first or its last column holds the labels, and the values do not "
            f"show it. Add a header row that names that column `label`, or give its number as {option('label_column')}."
        )
    return ends[0]


def _in_named_order(pixels: list[int], table: Delimited, sink: Sink) -> list[int]:
    """Obeys the numbers in names such as pixel12, 3x14 or r_5."""
    kinds = {place: re.sub(r"\d+", "", table.names[place]) for place in pixels}
    numbers = {place: tuple(map(int, re.findall(r"\d+", table.names[place]))) for place in pixels}
    colours = {kind: re.sub(r"pixel|px|ed$|reen$|lue$|red(?=.)", "", kind)[:1] for kind in set(kinds.values())}
    coloured = sorted(colours.values()) == ["b", "g", "r"]
    if not all(numbers.values()) or (len(colours) > 1 and not coloured):
        return pixels
    keys = {place: ("rgb".index(colours[kinds[place]]) if coloured else 0, numbers[place]) for place in pixels}
    counts = Counter(keys.values())
    if twice := [place for place in pixels if counts[keys[place]] > 1]:
        raise DatasetError(
            f"{table.origin} has two columns named {table.title(twice[0])}. Give each pixel its own number."
        )
    if coloured:
        sink.interleaved = False
    elif pixels == sorted(pixels, key=lambda place: numbers[place][::-1]):  # x0y0, x1y0 and so on are in order too
        return pixels
    ordered = sorted(pixels, key=keys.__getitem__)
    if ordered != pixels:
        sink.note(f"the pixels of {table.origin} are put in the order that its header gives")
    return ordered


def _pixels(table: Delimited, sink: Sink) -> list[int]:
    """They are the columns whose names differ only by their numbers. If that makes no image, one end is the label."""
    first = table.preview[0]
    asked = sink.options.asked
    taken = {table.place_of(given) for given in (*asked.columns, asked.group) if given}
    taken |= {place for place, name in enumerate(table.names) if name in names.LABELS}
    places = [
        place
        for place in range(table.width)
        if place not in taken and any(at(cells, place) for cells in table.preview[:20])
    ]
    texts = [place for place in places if place >= len(first) or not is_number(first[place])]
    split = split_column(table, texts)
    places = [place for place in places if place != split]
    kinds = {place: re.sub(r"\d+", "0", table.names[place]) for place in places}
    counts = Counter(kinds.values())
    alike = [place for place in places if counts[kinds[place]] > 1]
    for pixels in (alike, places):
        if flat_image_shape(len(pixels)):
            return pixels
    if taken or not flat_image_shape(len(places) - 1):
        raise DatasetError(
            f"{table.origin} has {len(places)} values in a row{' beside the label' if taken else ''}, which is no "
            "square image. Keep only the label and the pixels, or save other shapes as an .npz."
        )
    table.declared = [_labelled_end(table, places)]
    return [place for place in places if place not in table.declared]


def pixel_table(member: Member, sink: Sink) -> Delimited:
    table = first_rows(member, _PREVIEW)
    _find_header(table)
    if not table.preview:
        raise DatasetError(f"{member} has a header and no rows. Add a row for each image, or export it again.")
    width = len(table.preview[0])
    if table.header and not width <= table.width <= width + _MOST_OTHERS:
        raise DatasetError(
            f"{member} has {table.width} names in its header and {width} values in a row. Mend the file."
        )
    table.width = len(table.header) or width
    place = _packed_place(table.preview[0])
    table.pictures = _in_named_order(_pixels(table, sink), table, sink) if place is None else [place]
    return table
