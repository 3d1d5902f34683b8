"""Runs the manual's Slurm script around a real training. The test plays Slurm, as its manual pages describe it."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
[SCRIPT] = re.findall(r"^```sh\n(#!/bin/bash\n#SBATCH.*?)^```", (ROOT / "docs/parallel.md").read_text(), re.S | re.M)
OPTIONS = dict(re.findall(r"--([\w-]+)=?(\S*)", " ".join(re.findall("^#SBATCH.*", SCRIPT, re.M))))
JOB = "4711"
FOLDER = Path("runs", JOB)
LOG = Path(f"slurm-{JOB}.out")
SMALL = "--data sample --size 8 --batch-size 32 --set widths=64"
STAND_INS = {
    "module": "",
    "scontrol": 'echo "$*" >> requests',
    # Each task notes its process, for `scancel`. The shell that waits for them gives 128 and the number of a signal.
    "srun": """
        while [[ $1 == -* ]]; do shift; done
        $LAUNCHER bash -c 'echo $$ >> tasks; exec "$@"' task ${PROGRAM:-"$@" $FLAGS}
        exit $?
    """,
    "scancel": '[[ $2 == "$SLURM_JOB_ID" ]] && kill -s "${1#--signal=}" $(< tasks)',
}


def wait_until(condition, job):
    deadline = time.monotonic() + 300
    while not condition():
        assert job.poll() is None and time.monotonic() < deadline, LOG.read_text()
        time.sleep(0.02)


@pytest.fixture
def sbatch(tmp_path):
    """Starts the script. Its tasks get more `FLAGS`, are started by a `LAUNCHER`, or are another `PROGRAM`."""
    Path("examples").symlink_to(ROOT / "examples")
    Path("bin").mkdir()
    for name, code in STAND_INS.items():
        Path("bin", name).write_text(f"#!/bin/bash\n{code}\n")
        Path("bin", name).chmod(0o755)
    path = os.pathsep.join([str(tmp_path / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    slurm = {"PATH": path, "SLURM_JOB_ID": JOB, "SLURM_CPUS_PER_TASK": OPTIONS["cpus-per-task"]}
    jobs = []

    def start(**variables):
        Path("tasks").unlink(missing_ok=True)
        with LOG.open("a" if OPTIONS.get("open-mode") == "append" else "w") as log:
            env = os.environ | slurm | variables
            jobs.append(subprocess.Popen(["bash", "-c", SCRIPT], env=env, stdout=log, stderr=log, process_group=0))
        return jobs[-1]

    yield start
    for job in jobs:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)
        job.wait()


def near_the_limit(job):
    """With B:, the signal goes to the script alone."""
    name = re.fullmatch(r"B:(\w+)@\d+", OPTIONS["signal"])[1]
    job.send_signal(signal.Signals[f"SIG{name}"])


def requests():
    return Path("requests").read_text().splitlines() if Path("requests").exists() else []


def steps_done():
    metrics = FOLDER / "metrics.jsonl"
    return metrics.read_text().count("\n") if metrics.exists() else 0


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["", "mpiexec -n 2"], ids=["one rank", "two ranks"])
def test_a_job_goes_on_after_its_time_limit(sbatch, launcher):
    variables = {"LAUNCHER": launcher, "FLAGS": f"{SMALL} --steps 600"}
    job = sbatch(**variables)
    wait_until(lambda: steps_done() >= 3, job)
    near_the_limit(job)
    assert job.wait(300) == 143, LOG.read_text()
    assert "requeue" in OPTIONS and requests() == [f"requeue {JOB}"]
    saved = int(re.search(r"step (\d+) is saved", LOG.read_text())[1])
    assert 3 <= saved < 600

    assert sbatch(**variables).wait(300) == 0, LOG.read_text()
    assert json.loads((FOLDER / "result.json").read_text())["resumed_from_step"] == saved
    assert steps_done() == 600 and len(requests()) == 1
    assert f"step {saved} is saved" in LOG.read_text()


def started_task(sbatch, on_sigterm):
    """A job whose one task does this on SIGTERM."""
    Path("task").write_text(f"trap '{on_sigterm}' TERM; touch ready; while sleep 0.02; do :; done")
    job = sbatch(PROGRAM="bash task")
    wait_until(Path("ready").exists, job)
    return job


@pytest.mark.parametrize(("status", "requeued"), [(143, True), (137, True), (0, False), (1, False)])
def test_near_the_limit_only_a_stopped_task_is_requeued_and_only_once_it_has_saved(sbatch, status, requeued):
    job = started_task(sbatch, f"sleep 0.2; echo saved >> requests; exit {status}")
    near_the_limit(job)
    assert job.wait(60) == status
    assert requests() == (["saved", f"requeue {JOB}"] if requeued else ["saved"])


@pytest.mark.parametrize("status", [0, 1, 137, 143])
def test_a_job_that_ends_before_the_limit_keeps_its_status_and_is_not_requeued(sbatch, status):
    Path("task").write_text(f"exit {status}")
    assert sbatch(PROGRAM="bash task").wait(60) == status
    assert requests() == []


@pytest.mark.parametrize("warned", [False, True])
def test_a_cancelled_job_is_not_requeued(sbatch, warned):
    """Cancelling sends SIGTERM to the script and to its tasks."""
    job = started_task(sbatch, "touch saving")
    if warned:
        near_the_limit(job)
        wait_until(Path("saving").exists, job)
    os.killpg(job.pid, signal.SIGTERM)
    assert job.wait(60) == -signal.SIGTERM
    assert requests() == []
