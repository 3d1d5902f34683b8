#!/usr/bin/env python3
"""usage: tinyfeed run SCRIPT [ARG...]

Run any tinygrad script, unedited, on tinyfeed's CPU kernels and with GPU=1 and its kin working.
The script runs in this process, so it gets the signals, and its exit status is the command's.

TINYFEED_PROFILE=1 prints where the time went, and which operations stayed on stock kernels.
TINYFEED_ACCELERATE=0 leaves all of them there."""

import os
import runpy
import sys
from pathlib import Path

ROOT = str(Path(__file__).resolve().parents[1])
sys.path.insert(0, ROOT)  # so that a clone works without being installed


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] in ("-h", "--help"):
        print(__doc__)
        sys.exit(2 * (len(sys.argv) < 2))
    if not os.path.exists(script := sys.argv[1]):
        print(f"error: there is no script {script!r}. Give the path of a Python file.", file=sys.stderr)
        sys.exit(2)
    from extra.nn import accelerate

    accelerate()
    # As under `python SCRIPT`, and with ours last, so that the script's own modules and Hugging Face's `datasets` win.
    others = [entry for entry in sys.path if entry not in (ROOT, os.path.join(ROOT, "examples"))]
    sys.path[:] = [os.path.dirname(os.path.realpath(script)), *others, ROOT]
    sys.argv.pop(0)
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    main()
