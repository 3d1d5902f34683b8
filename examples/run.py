#!/usr/bin/env python3
"""usage: tinyfeed run [--precision auto|float32|bfloat16] SCRIPT [ARG...]

Run any tinygrad script, unedited, on tinyfeed's CPU kernels and with GPU=1 and its kin working.
The script runs in this process, so it gets the signals, and its exit status is the command's.

--precision bfloat16 rounds the operands of products, and auto does so where this CPU is faster for it.
The default is float32.

TINYFEED_PROFILE=1 prints where the time went, and which operations stayed on stock kernels.
TINYFEED_ACCELERATE=0 leaves all of them there."""

import os
import runpy
import sys
from pathlib import Path
from typing import NoReturn

ROOT = str(Path(__file__).resolve().parents[1])
sys.path.insert(0, ROOT)  # so that a clone works without being installed


def refuse(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)


def main() -> None:
    precision = "float32"
    while sys.argv[1:] and sys.argv[1].partition("=")[0] == "--precision":  # all after the script is the script's
        _, equals, precision = sys.argv.pop(1).partition("=")
        precision = precision if equals or not sys.argv[1:] else sys.argv.pop(1)
        if precision not in ("auto", "float32", "bfloat16"):
            refuse(f"--precision is {precision!r}. Give auto, float32 or bfloat16.")
    if len(sys.argv) < 2 or sys.argv[1] in ("-h", "--help"):
        print(__doc__)
        sys.exit(2 * (len(sys.argv) < 2))
    if not os.path.exists(script := sys.argv[1]):
        refuse(f"there is no script {script!r}. Give the path of a Python file.")
    from extra.nn import accelerate

    accelerate(precision)
    # As under `python SCRIPT`, and with ours last, so that the script's own modules and Hugging Face's `datasets` win.
    others = [entry for entry in sys.path if entry not in (ROOT, os.path.join(ROOT, "examples"))]
    sys.path[:] = [os.path.dirname(os.path.realpath(script)), *others, ROOT]
    sys.argv.pop(0)
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    main()
