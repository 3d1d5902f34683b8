"""The search for the temperature under which held-out labels are likeliest (Guo and others, 2017)."""

from collections.abc import Callable

import numpy as np

_COLDEST, _HOTTEST = 0.05, 20.0


def temperature_where(expected: Callable[[float], float], wanted: float) -> float:
    """The logit that is `expected` falls as the temperature rises, and at the best one it is the labels' own."""
    low, high = np.log([_COLDEST, _HOTTEST])
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (middle, high) if expected(float(np.exp(middle))) > wanted else (low, middle)
    return round(float(np.exp((low + high) / 2)), 4)
