"""Checks and times the backend that GPU=1 and its kin choose: python -m test.card [--small] --out FILE.

It ends within nine minutes. Each stage runs in a process of its own, the most useful first, and FILE is rewritten as
JSON after each. The yardstick is PyTorch, so the usual stages need no C compiler. Nor do they need a network: the `94`
preset trains on --data, or on CIFAR-10 if that is in the cache, or else on made-up patterns, which it must learn.
"""

import os
import sys
from pathlib import Path
from typing import NamedTuple


class Setting(NamedTuple):
    """What each stage is given."""

    scratch: Path  # a folder that they share
    data: str
    small: bool


def python():
    """The command that starts another Python, on the stand-in driver if this one is."""
    return [sys.executable, *["-m", "test.fake_cuda"] * ("FAKE_CUDA" in os.environ)]
