import json
import os
import re
import resource
import shlex
import shutil
import signal
import sys
from pathlib import Path

import pytest

from datasets import load
from test.support.processes import CLI, finish, python, refusal, run, start, tinyfeed, wait_for
from test.support.runs import SMALL, assert_same_run, checkpoints, metrics, result
from test.support.sources import arrays, npz, snapshot

pytestmark = pytest.mark.xdist_group("resume")
FLAGS = *SMALL, "--steps", 500, "--flip"  # four epochs
OFTEN = *FLAGS, "--out", "run", "--resume", "--checkpoint-every"


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """An unbroken run, and one that was killed while it wrote its third checkpoint."""
    folder = tmp_path_factory.mktemp("resume")
    options = {"cwd": folder, "env": {"TINYFEED_CACHE": folder / "cache"}}
    tinyfeed(*FLAGS, "--out", "whole", **options)
    code = """
        import os, runpy, sys
        replace = os.replace
        def cut(partial, path):
            if "checkpoint-0000375" in str(path):
                os.truncate(partial, 1000)
                os.kill(os.getpid(), 9)
            replace(partial, path)
        os.replace = cut
        runpy.run_path(sys.argv.pop(1), run_name="__main__")
    """
    python(code, CLI, *OFTEN, 125, status=-signal.SIGKILL, **options)
    return folder / "whole", folder / "run"


@pytest.fixture
def whole(folders):
    return folders[0]


@pytest.fixture
def killed(folders):
    return Path(shutil.copytree(folders[1], "run"))


def steps_done():
    return Path("run/metrics.jsonl").read_text().count("\n") if Path("run/metrics.jsonl").exists() else 0


def test_a_kill_during_a_checkpoint(whole, killed):
    assert list(killed.glob(".checkpoint-*.part")) and len(metrics(killed)) == 375
    tinyfeed(*OFTEN, 125)
    assert_same_run(killed, whole)
    assert result(killed)["resumed_from_step"] == 250  # the very end of an epoch
    assert sorted(os.listdir(killed)) == ["metrics.jsonl", "model.safetensors", "report.html", "result.json"]


@pytest.mark.slow
def test_kills_at_any_moment(whole):
    for step in (3, 130, 250):
        process = start(sys.executable, CLI, *OFTEN, 7)
        wait_for(lambda step=step: steps_done() >= step, process)
        process.kill()
        finish(process, -signal.SIGKILL)
    tinyfeed(*OFTEN, 7)
    assert_same_run("run", whole)
    assert result("run")["resumed_from_step"] >= 245


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_prints_the_command_that_continues(whole, number):
    command = sys.executable, CLI.with_name("train_mnist.py"), *FLAGS[1:], "--out", "run"
    process = start(*command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_for(lambda: steps_done() >= 10, process)
    process.send_signal(number)
    said = finish(process, 128 + number).stderr
    assert "Traceback" not in said and f"step {steps_done()} is saved" in said
    run("env", *shlex.split(said.splitlines()[-1]))
    assert_same_run("run", whole)
    assert result("run")["resumed_from_step"] == int(re.search(r"step (\d+) is saved", said)[1])


def test_a_damaged_checkpoint_falls_back_on_the_one_before(whole, killed):
    content = bytearray((newest := checkpoints(killed)[-1]).read_bytes())
    content[-100] ^= 1
    newest.write_bytes(content)
    assert f"{newest} is damaged" in tinyfeed(*OFTEN, 125).stderr and result(killed)["resumed_from_step"] == 125
    assert_same_run(killed, whole)


def test_a_full_disk_keeps_the_last_good_checkpoint(killed):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    load("sample", size=8)
    before = {path: path.read_bytes() for path in checkpoints(killed)}
    assert "checkpoints are intact" in refusal(*OFTEN, 125, preexec_fn=small_files)
    assert {path: path.read_bytes() for path in checkpoints(killed)} == before


def test_another_run_is_refused_by_what_differs(killed):
    before = {path: path.read_bytes() for path in checkpoints(killed)}
    said = refusal(*OFTEN, 125, "--seed", 1, "--steps", 499, "--data", npz("other.npz", arrays()))
    assert all(part in said for part in ("the data", "seed (was 0, is 1)", "was 500 steps, is 499 steps"))
    assert "Continue it with --resume" in refusal(*FLAGS, "--out", "run")
    assert {path: path.read_bytes() for path in checkpoints(killed)} == before


def test_a_finished_run_is_printed_and_never_overwritten(whole):
    before = snapshot(whole)
    assert f"accuracy {result(whole)['accuracy']:.2%}" in tinyfeed(*FLAGS, "--out", whole, "--resume").stdout
    assert "already holds a finished run" in refusal(*FLAGS, "--out", whole)
    assert snapshot(whole) == before


def test_a_folder_in_use():
    process = start(sys.executable, CLI, *OFTEN, 10**6, "--steps", 10**6)
    try:
        wait_for(Path("run/metrics.jsonl").exists, process)
        assert "in use by another run" in refusal(*OFTEN, 5)
    finally:
        process.kill()
        process.communicate()


@pytest.mark.slow
def test_several_runs_are_summarised(whole):
    said = tinyfeed(*FLAGS, "--out", "runs", "--runs", 2).stdout
    assert_same_run("runs/seed-0", whole)
    mean = sum(result(f"runs/seed-{seed}")["accuracy"] for seed in (0, 1)) / 2
    assert f"2 runs: mean {mean:.2%}, deviation" in said and "95% interval" in said
    assert json.loads(Path("runs/summary.json").read_text())["mean"] == pytest.approx(mean)
