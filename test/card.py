"""Checks and times the backend that GPU=1 and its kin choose: python -m test.card [--small] --out FILE.

Each stage runs in a process of its own, and FILE is rewritten as JSON after each. It needs no network: the `94` preset
trains on --data, or on CIFAR-10 if that is in the cache, or else on made-up patterns, which it must learn. The last
stage trains it again under BEAM=2.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from test.processes import ROOT

# The most seconds that each may take. Together they stay under twelve minutes, but for the search for kernels.
STAGES = {"gradients": 80, "resume": 80, "94": 200, "resnet": 110, "vit": 110, "gpt": 110, "beam": 200}
SEARCH = 3600  # seconds more for a stage that runs under BEAM


def run_stage(name, flags, scratch):
    command = [sys.executable, "-m", "test.card_stages", name, scratch, flags.data, *["small"] * flags.small]
    path = os.pathsep.join(filter(None, (str(ROOT), os.environ.get("PYTHONPATH"))))  # tinygrad may be found by it
    env = os.environ | {"TINYFEED_OFFLINE": "1", "PYTHONPATH": path} | ({"BEAM": "2"} if name == "beam" else {})
    searches = env.get("BEAM", "0") != "0"
    started, limit = time.perf_counter(), (STAGES.get(name, 120) + SEARCH * searches) * flags.patience
    try:
        done = subprocess.run(command, env=env, capture_output=True, errors="replace", timeout=limit)
        if done.returncode:
            found = {"ok": False, "error": done.stderr[-2000:] or f"status {done.returncode}"}
        else:
            found = json.loads(done.stdout.splitlines()[-1])
    except subprocess.TimeoutExpired:
        found = {"ok": False, "error": f"It took over {limit:g} s. On a slow device, give --patience 10."}
    return {"name": name, **found, "seconds": round(time.perf_counter() - started, 1)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE")
    parser.add_argument("--small", action="store_true", help="tiny sizes, which only show that each stage works")
    parser.add_argument("--data", default="cifar10", metavar="NAME|PATH", help="CIFAR-10, for the `94` preset")
    parser.add_argument("--patience", type=float, default=1, help="multiplies each stage's time limit")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    flags = parser.parse_args()
    flags.patience *= 4 if flags.small else 1  # it is meant for slow devices
    with tempfile.TemporaryDirectory() as scratch:
        opened = run_stage("backend", flags, scratch)
        report = {key: opened.get(key) for key in ("backend", "hardware", "renderer")} | {"small": flags.small}
        report |= {
            "pytorch installed": bool(importlib.util.find_spec("torch")),
            "stages": [] if opened["ok"] else [opened],
        }
        for name in [*flags.stages, None] if opened["ok"] else [None]:
            (partial := flags.out.with_name(f".{flags.out.name}.part")).write_text(json.dumps(report, indent=2) + "\n")
            partial.replace(flags.out)
            if name:
                report["stages"].append(run_stage(name, flags, scratch))
            print(json.dumps(report["stages"][-1]) if name or not opened["ok"] else f"Wrote {flags.out}", flush=True)
    sys.exit(not all(stage["ok"] for stage in report["stages"]))


if __name__ == "__main__":
    main()
