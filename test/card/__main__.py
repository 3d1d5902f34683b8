import argparse
import contextlib
import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from test import card
from test.speed import twins
from test.support.processes import ROOT

BUDGET = 525  # seconds for all the stages together
# The most seconds that each may take, while the budget lasts.
USUAL = {"values": 100, "sanitizer": 60, "profile": 90, "convolutions": 100, "94": 150, "eager": 90, "resume": 60}
USUAL |= {"compiled": 200}
OTHERS = {"cases": 500, "gpt": 110, "gpt-command": 200}
TWINS = {f"{kind}:{net}": 300 for kind in ("twin", "portable") for net in twins.LARGE}
LIMITS = USUAL | OTHERS | TWINS


def run_stage(name, flags, scratch, limit):
    command = [*card.python(), "-m", "test.card.stages", name, scratch, flags.data, *["small"] * flags.small]
    path = os.pathsep.join(filter(None, (str(ROOT), os.environ.get("PYTHONPATH"))))  # tinygrad may be found by it
    env = os.environ | {"TINYFEED_OFFLINE": "1", "PYTHONPATH": path}
    started, pipes = time.perf_counter(), {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=env, errors="replace", start_new_session=True, **pipes) as process:
        try:
            out, err = process.communicate(timeout=max(0, limit))
            failure = (err[-2000:] or f"status {process.returncode}") if process.returncode else None
        except subprocess.TimeoutExpired:
            failure = f"It had {max(0, limit):.0f} s, and did not end. On a slow device, give --patience 10."
        finally:
            with contextlib.suppress(ProcessLookupError):  # with all that it has started
                os.killpg(process.pid, signal.SIGKILL)
    found = {"ok": False, "error": failure} if failure else json.loads(out.splitlines()[-1])
    return {"name": name, **found, "seconds": round(time.perf_counter() - started, 1)}


def ratios(stages):
    """Ours over PyTorch's, for each of its runs that there is."""
    found = {stage["name"]: stage for stage in stages if stage["ok"]}
    peers = {name: found[name]["pytorch"] for name in ("eager", "compiled") if found.get(name, {}).get("pytorch")}
    figures = "images_per_second", "command_seconds", "peak_bytes"
    return {
        name: {figure: found["94"][figure] / theirs[figure] for figure in figures if theirs.get(figure)}
        for name, theirs in (peers if "94" in found else {}).items()
    }


def write(report, out):
    partial = out.with_name(f".{out.name}.part")
    partial.write_text(json.dumps(report | {"ours over PyTorch's": ratios(report["stages"])}, indent=2) + "\n")
    partial.replace(out)


def main():
    parser = argparse.ArgumentParser(description=card.__doc__)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE")
    parser.add_argument("--small", action="store_true", help="tiny sizes, which only show that each stage works")
    parser.add_argument("--data", default="cifar10", metavar="NAME|PATH", help="CIFAR-10, for the `94` preset")
    parser.add_argument("--patience", type=float, default=1, help="multiplies the time limits")
    parser.add_argument("--stages", nargs="+", choices=LIMITS, default=USUAL)
    flags = parser.parse_args()
    patience = flags.patience * (4 if flags.small else 1)  # which is meant for slow devices
    deadline = time.perf_counter() + BUDGET * patience
    with tempfile.TemporaryDirectory() as scratch:
        opened = run_stage("backend", flags, scratch, 120 * patience)
        report = {key: opened.get(key) for key in ("backend", "hardware", "renderer", "kernels")}
        report |= {"small": flags.small, "pytorch installed": bool(importlib.util.find_spec("torch"))}
        report["stages"] = [] if opened["ok"] else [opened]
        write(report, flags.out)
        print(json.dumps(opened), flush=True)
        for name in flags.stages if opened["ok"] else ():
            limit = min(LIMITS[name] * patience, deadline - time.perf_counter())
            report["stages"].append(run_stage(name, flags, scratch, limit))
            write(report, flags.out)
            print(json.dumps(report["stages"][-1]), flush=True)
    print(f"Wrote {flags.out}")
    sys.exit(not all(stage["ok"] for stage in report["stages"]))


if __name__ == "__main__":
    main()
