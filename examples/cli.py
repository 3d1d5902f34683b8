#!/usr/bin/env python3
"""The `tinyfeed` command, which also works in a clone that is not installed: python examples/cli.py --help"""

import importlib
import sys
from pathlib import Path

ROOT = str(Path(__file__).resolve().parents[1])


def main() -> None:
    inherited = sys.path[:]
    sys.path[:] = [ROOT]
    importlib.import_module("extra.cli")  # ours, even if another `extra` has an __init__.py
    sys.path += inherited
    importlib.import_module("extra.cli.main").main()


if __name__ == "__main__":
    main()
