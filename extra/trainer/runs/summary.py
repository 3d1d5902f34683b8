"""95% intervals: of the mean over several seeds, and of a score that has no formula for one."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from extra.data.dataset import Array

BLOCKS = 10  # of a jackknife
_T = (12.706, 4.303, 3.182, 2.776, 2.571)  # Student's two-sided 95% points for 1 to 5 degrees of freedom


def t_value(freedom: int) -> float:
    """Beyond the table, Fisher's expansion about the normal distribution is good to three digits."""
    z = statistics.NormalDist().inv_cdf(0.975)
    terms = (z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96, (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384
    return _T[freedom - 1] if freedom <= len(_T) else z + sum(term / freedom**n for n, term in enumerate(terms, 1))


def jackknife_interval(score: Callable[[Array], float], rows: int) -> list[float] | None:
    """From how the `score` of a mask of the rows moves when each of some blocks of them is left out."""
    count = min(BLOCKS, rows)
    if count < 3:
        return None
    blocks = np.arange(rows) % count
    without = [score(blocks != block) for block in range(count)]
    half = t_value(count - 1) * math.sqrt((count - 1) * np.var(without))
    whole = score(np.ones(rows, bool))
    return [whole - half, whole + half]


def summarize(results: Sequence[dict[str, Any]], metric: str = "accuracy") -> dict[str, Any]:
    """Of two or more runs. The interval is for the mean over seeds, and says nothing of another test set."""
    scores = [result[metric] for result in results]
    mean, deviation = statistics.mean(scores), statistics.stdev(scores)
    half = t_value(len(results) - 1) * deviation / math.sqrt(len(results))
    found = {"seeds": [result["seed"] for result in results], "accuracies" if metric == "accuracy" else metric: scores}
    return {"format": 1, **found, "mean": mean, "deviation": deviation, "interval_95": [mean - half, mean + half]}
