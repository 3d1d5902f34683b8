"""For tests: runs a script on the stand-in driver."""

import json
import sys
import textwrap
from pathlib import Path

from test.support.needs import YARDSTICKS
from test.support.processes import NO_CHOICE, ROOT, run

OLDEST_TRITON = {"PYTHONPATH": f"{YARDSTICKS / 'triton-3.6'}:{ROOT}"}
COMPILED = {"FAKE_CUDA_COMPILE": 1}


def on_stand_in(*words, env=None, status=0):
    """Nothing is compiled, unless `env` has COMPILED. The result also has the `launches` that were counted."""
    usual = {"GPU": 1, "PYTHONPATH": ROOT, "FAKE_CUDA_COMPILE": 0, "NOOPT": 1}
    done = run(sys.executable, "-m", "test.fake_cuda", *words, env=NO_CHOICE | usual | (env or {}), status=status)
    done.launches = json.loads(done.stderr.splitlines()[-1])
    return done


def script(*pieces):
    Path("script.py").write_text("\n".join(map(textwrap.dedent, pieces)))
    return "script.py"
