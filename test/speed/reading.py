"""Planning, first loads and tokenising, beside a checkout of an earlier version. The two take turns."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet

from datasets import load
from test.speed import formats, planning
from test.speed.earlier import in_turns
from test.speed.harness import parser, run_parts, verdict
from test.support.processes import ROOT
from test.support.sources import write

TIMED = """
import json, sys, time, datasets
started = time.perf_counter()
getattr(datasets, sys.argv[1])(sys.argv[2], **json.loads(sys.argv[3]))
print(time.perf_counter() - started)
"""
PEAK = TIMED + "print(next(int(line.split()[1]) / 1e3 for line in open('/proc/self/status') if 'VmHWM' in line))"


def last_number(checkout, flags, code, *arguments):
    """It starts with an empty cache."""
    with tempfile.TemporaryDirectory(dir=flags.scratch) as cache:
        command = sys.executable, "-c", code, *map(str, arguments)
        env = os.environ | {"TINYFEED_CACHE": cache}
        return float(subprocess.run(command, cwd=checkout, env=env, capture_output=True, check=True).stdout.split()[-1])


def race(flags, what, code, *arguments):
    turns = (lambda own=own: last_number(own, flags, code, *arguments) for own in (ROOT, flags.checkout))
    pairs = in_turns(flags.rounds, *turns)
    now, before = map(statistics.median, zip(*pairs, strict=True))
    ratio = statistics.median(ours / theirs for ours, theirs in pairs)
    verdict(f"{what}: {now:.3g} s, and {before:.3g} s before; median ratio", ratio, 1, at_most=True)


def million(flags):
    for layout in planning.LAYOUTS:
        folder = planning.laid_out(layout, 1_000_000, flags.scratch)
        race(flags, f"planning {layout.__name__}", f"from test.speed.planning import plan; plan('{folder}')")


def first_loads(flags):
    formats.write_cifar(flags)
    x, y = load(flags.cifar).test
    rows = ([label, *image.ravel().tolist()] for image, label in zip(x, y, strict=True))
    lines = [["label", *(f"pixel{n}" for n in range(x[0].size))], *rows]
    write(flags.scratch, {"pixels/a.csv": "".join(",".join(map(str, line)) + "\n" for line in lines).encode()})
    for kind in ("parquet", "webdataset", "pixels"):
        race(flags, f"the first load of {kind}", TIMED, "load", f"{flags.scratch}/{kind}", "{}")


def tokenising(flags):
    """Each document ends its line, so that both versions make the same tokens."""
    text = Path(flags.text).read_text()
    rows = [{"id": number, "text": speech + "\n"} for number, speech in enumerate(text.split("\n\n") * 10)]
    files = {"small.txt": text, "large.txt": text * 30, "rows.jsonl": "".join(json.dumps(row) + "\n" for row in rows)}
    files |= {f"files/{row['id']}.txt": row["text"] for row in rows[:5000]}
    write(flags.scratch, {name: content.encode() for name, content in files.items()})
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), f"{flags.scratch}/rows.parquet")
    for name in ("small.txt", "large.txt", "rows.jsonl", "rows.parquet", "files"):
        for tokenizer in ("characters", flags.tokenizer):
            options = json.dumps({"tokenizer": tokenizer})
            race(flags, f"{name} as {Path(tokenizer).name}", TIMED, "fetch_tokens", f"{flags.scratch}/{name}", options)


def long_row(flags):
    text = Path(flags.text).read_text() * 10
    write(flags.scratch, {"a.txt": text.encode(), "a.jsonl": json.dumps({"text": text}).encode()})
    options = json.dumps({"tokenizer": flags.tokenizer})
    plain, row, before = (
        last_number(checkout, flags, PEAK, "fetch_tokens", f"{flags.scratch}/{name}", options)
        for checkout, name in ((ROOT, "a.txt"), (ROOT, "a.jsonl"), (flags.checkout, "a.jsonl"))
    )
    verdict(
        f"one row of 11 MB: {row:.0f} MB, {before:.0f} MB before, and {plain:.0f} MB as .txt; ratio",
        row / plain,
        1,
        True,
    )


if __name__ == "__main__":
    options = parser(__doc__, "cifar")
    options.add_argument("--checkout", required=True, help="the absolute path of a checkout of the earlier version")
    options.add_argument("--text", required=True, help="tiny Shakespeare's input.txt")
    options.add_argument("--tokenizer", required=True, help="the absolute path of GPT-2's tokenizer.json")
    options.add_argument("--rounds", type=int, default=5)
    run_parts(options, million, first_loads, tokenising, long_row)
