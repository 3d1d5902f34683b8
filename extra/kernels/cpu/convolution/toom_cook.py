"""The matrices of Winograd's transforms for a tile of any size, as C for winograd.h."""

import functools

import numpy as np
from numpy.polynomial import polynomial

# For m outputs the polynomials are taken at m + 2 points: these with both signs, zero where m is even, and infinity.
# A search chose those that lose the fewest digits. The relative error is about 1e-6 at 4, and doubles with each size.
PAIRS = {
    3: (0.375, 1.25),
    4: (0.625, 1.5),
    5: (0.3125, 0.875, 1.75),
    6: (0.5, 1, 2),
    7: (0.25, 0.6875, 1.125, 2.125),
}


@functools.cache
def definitions(m: int) -> str:
    """Each matrix has a row for each point. The two rows of a pair differ only in the signs of their odd columns."""
    points = [sign * point for point in PAIRS[m] for sign in (1, -1)] + [0] * (m % 2 == 0)
    inputs, filters, outputs = (np.zeros((m + 2, columns)) for columns in (m + 2, 3, m))
    for row, point in enumerate(points):
        others = polynomial.polyfromroots(points[:row] + points[row + 1 :])
        inputs[row, :-1], outputs[row] = others, float(point) ** np.arange(m)
        filters[row] = outputs[row, :3] / polynomial.polyval(point, others)
    inputs[-1], filters[-1, -1], outputs[-1, -1] = polynomial.polyfromroots(points), 1, 1
    lines = [f"#define M {m}"]
    for name, matrix in (("BT", inputs), ("G", filters), ("A", outputs)):
        rows = ", ".join("{" + ", ".join(f"{value:.9g}" for value in row) + "}" for row in matrix)
        lines.append(f"static const float {name}[M + 2][M + 2] = {{{rows}}};")
    return "\n".join(lines) + "\n"
