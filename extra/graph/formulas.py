"""An array as a formula over arrays in memory, so that one pass can compute a chain of views and arithmetic.

Padding and concatenation cut an array into boxes, and each box has steps of its own. So a formula is a list of pieces.
Nothing here knows tinygrad's graph; memory.py makes formulas from it.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from extra.graph.views import Shape, Strided, dense_strides, picked

# An array to load, a constant, or an operation's name followed by the numbers of the steps that it takes.
Step = Strided | float | tuple[Any, ...]
_FOLDS: dict[str, Callable[..., Any]] = {
    "ADD": operator.add,
    "MUL": operator.mul,
    "MAX": max,
    "CMPLT": operator.lt,
    "CMPNE": operator.ne,
    "RECIPROCAL": np.reciprocal,
    "SQRT": np.sqrt,
}
ARITHMETIC = {*_FOLDS, "WHERE"}  # as tinygrad names them. True is 1, and false is 0


class Piece(NamedTuple):
    """A box of an array, whose values are those of the last step."""

    start: Shape
    shape: Shape
    steps: tuple[Step, ...]

    @property
    def loads(self) -> list[Strided]:
        return [step for step in self.steps if isinstance(step, Strided)]

    @property
    def constant(self) -> float | None:
        return self.steps[-1] if isinstance(self.steps[-1], float) else None

    def moved(self, start: Shape, shape: Shape, view: Callable[[Strided], Any]) -> "Piece":
        return Piece(start, shape, tuple(view(step) if isinstance(step, Strided) else step for step in self.steps))

    def part(self, start: Shape, shape: Shape) -> "Piece":
        if shape == self.shape:
            return self
        inside = tuple(map(operator.sub, start, self.start))
        return self.moved(start, shape, lambda load: load.part(inside, shape))


Formula = list[Piece]


def whole(shape: Shape, step: Step) -> Formula:
    return [Piece((0,) * len(shape), shape, (step,))]


def plain(formula: Formula) -> Step | None:
    """The one array or constant that it is, if it is no more than that."""
    return formula[0].steps[0] if len(formula) == 1 and len(formula[0].steps) == 1 else None


def only_adds_and_activates(piece: Piece) -> bool:
    """Then its values are of the size of those that it loads."""
    operations = (step[0] for step in piece.steps if type(step) is tuple)
    has_constant = any(isinstance(step, float) and step for step in piece.steps)
    return not has_constant and all(operation == "ADD" or isinstance(operation, tuple) for operation in operations)


def _overlap(piece: Piece, start: Shape, shape: Shape) -> tuple[Shape, Shape] | None:
    if (start, shape) == piece[:2]:
        return start, shape
    low = tuple(map(max, piece.start, start))
    ends = map(min, map(operator.add, piece.start, piece.shape), map(operator.add, start, shape))
    sizes = tuple(map(operator.sub, ends, low))
    return (low, sizes) if min(sizes) > 0 else None


def permute(formula: Formula, order: Shape) -> Formula:
    view = operator.methodcaller("permute", order)
    return [piece.moved(picked(piece.start, order), picked(piece.shape, order), view) for piece in formula]


def flip(formula: Formula, shape: Shape, flipped: Sequence[bool]) -> Formula:
    def start(piece: Piece) -> Shape:
        axes = zip(piece.start, piece.shape, shape, flipped, strict=True)
        return tuple(total - at - size if flips else at for at, size, total, flips in axes)

    return [piece.moved(start(piece), piece.shape, lambda load: load.flip(flipped)) for piece in formula]


def shrink(formula: Formula, start: Shape, shape: Shape) -> Formula:
    parts = [piece.part(*box) for piece in formula if (box := _overlap(piece, start, shape))]
    return [part._replace(start=tuple(map(operator.sub, part.start, start))) for part in parts]


def pad(formula: Formula, inner: Shape, start: Shape, shape: Shape) -> Formula:
    """An array of `shape` that holds the formula's, of the shape `inner`, from `start` on, and zeros around it."""
    pieces = [piece._replace(start=tuple(map(operator.add, piece.start, start))) for piece in formula]
    for axis, (at, size, total) in enumerate(zip(start, inner, shape, strict=True)):
        for low, length in ((0, at), (at + size, total - at - size)):
            corner = *start[:axis], low, *[0] * (len(shape) - axis - 1)
            pieces += [Piece(corner, (*inner[:axis], length, *shape[axis + 1 :]), (0.0,))] * (length > 0)
    return pieces


def stack(formulas: Sequence[Formula]) -> Formula:
    return [
        piece.moved((number, *piece.start), (1, *piece.shape), lambda load: load.expand((1, *load.shape)))
        for number, formula in enumerate(formulas)
        for piece in formula
    ]


def _reshaped(piece: Piece, old: Shape, new: Shape) -> Piece | None:
    start, shape = (0,) * len(new), new
    if piece.shape != old:  # its box must be a box of the new shape too
        box = Strided.dense(None, old).part(piece.start, piece.shape)  # type: ignore[arg-type]
        last = box.part(tuple(size - 1 for size in piece.shape), piece.shape).offset
        start, end = (tuple(map(int, np.unravel_index(at, new))) for at in (box.offset, last))
        shape = tuple(high - low + 1 for low, high in zip(start, end, strict=True))
        if min(shape) < 1 or math.prod(shape) != math.prod(piece.shape):
            return None
        if box.reshape(shape) != box._replace(offset=0, strides=dense_strides(new)).part(start, shape):
            return None
    moved = piece.moved(start, shape, lambda load: load.reshape(shape))
    return None if None in moved.steps else moved


def reshape(formula: Formula, old: Shape, new: Shape) -> Formula | None:
    """None if that takes a copy."""
    pieces = [moved for piece in formula if (moved := _reshaped(piece, old, new))]
    return pieces if len(pieces) == len(formula) else None


def merged(lists: Sequence[Sequence[Step]], known: dict[Step, int] | None = None) -> tuple[list[Step], list[int]]:
    """The steps of several pieces with none twice, and the number of each piece's last.

    `known` has steps whose values are those of the piece with that number.
    """
    places: dict[Step, int] = {}
    lasts: list[int] = []
    for steps in lists:
        numbers: list[int] = []
        for step in steps:
            if type(step) is tuple:
                step = (step[0], *(numbers[earlier] for earlier in step[1:]))
            is_known = known and known.get(step, len(lasts)) < len(lasts)
            numbers.append(lasts[known[step]] if known and is_known else places.setdefault(step, len(places)))
        lasts.append(numbers[-1])
    return list(places), lasts


def _applied(operation: Any, pieces: list[Piece]) -> Piece:
    constants = [piece.constant for piece in pieces]
    if operation in _FOLDS and None not in constants:
        with np.errstate(all="ignore"):
            return pieces[0]._replace(steps=(float(_FOLDS[operation](*constants)),))
    if operation == "WHERE" and constants[0] is not None:
        return pieces[1 if constants[0] else 2]
    if operation == "MUL" and 0 in constants:  # as in tinygrad, whatever the other factor is
        return pieces[constants.index(0)]
    if operation in ("ADD", "MUL") and (neutral := float(operation == "MUL")) in constants:
        return pieces[1 - constants.index(neutral)]
    steps, lasts = merged([piece.steps for piece in pieces])
    return pieces[0]._replace(steps=(*steps, (operation, *lasts)))


def _cells(formulas: Sequence[Formula], start: Shape, shape: Shape) -> Iterator[list[Piece]]:
    """Cuts a box into those in which each formula has one piece, and gives those pieces."""
    for piece in formulas[0]:
        if box := _overlap(piece, start, shape):
            for others in _cells(formulas[1:], *box) if formulas[1:] else [[]]:
                yield [piece.part(*(others[0][:2] if others else box)), *others]


def apply(operation: Any, shape: Shape, operands: Sequence[Formula]) -> Formula:
    return [_applied(operation, pieces) for pieces in _cells(operands, (0,) * len(shape), shape)]
