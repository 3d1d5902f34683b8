import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from test.support.processes import (
    CLI,
    MPIEXEC,
    NO_CHOICE,
    ROOT,
    finish,
    python,
    refusal,
    run,
    start,
    tinyfeed,
    wait_for,
)
from test.support.runs import SMALL, assert_same_run, checkpoints, losses, metrics, noise, result, weights
from test.support.texts import TINY_FLAGS, written

TWO = MPIEXEC, "-n", 2, sys.executable
ENV = NO_CHOICE | {"CPU": 1, "PYTHONPATH": ROOT, "NUM_CPU_THREADS": None}
# Each rank works in a folder of its own, as on machines that share no files.
SCRIPT = """
import os, sys, dataclasses, numpy as np
from tinygrad.nn.state import get_state_dict
from datasets import load
from extra import nn
from extra.trainer import fit
from extra.system.world import world
from test.support.runs import RECIPE

class Plain:
    def __init__(self):
        self.conv, self.head, rng = nn.Conv2d(1, 8, 3), nn.Linear(288, 10), np.random.default_rng(0)
        for tensor in get_state_dict(self).values():
            tensor.replace(type(tensor)(rng.normal(0, 0.1, tensor.shape).astype(np.float32)))
    def __call__(self, x):
        return self.head(nn.gelu(self.conv(x)).flatten(1))

name, kind, devices = sys.argv[1:]
os.makedirs(folder := f"{name}-{world().rank}")
os.chdir(folder)
data, recipe = load("sample", size=8), dataclasses.replace(RECIPE, flip=True)
test = data.test.x[:333], data.test.y[:333]
model = Plain() if kind == "plain" else None
run = fit(data, test=test, recipe=recipe, model=model, out="run", devices=int(devices))
np.savez("state.npz", **{name: tensor.numpy() for name, tensor in get_state_dict(run.model).items()})
assert run.result["accuracy"] == (run.logits(test[0]).argmax(1) == test[1]).mean()
"""


def assert_alike(a, b, tolerance):
    np.testing.assert_allclose(losses(a), losses(b), tolerance)
    for name, values in weights(a).items():
        np.testing.assert_allclose(values, weights(b)[name], atol=10 * tolerance, err_msg=name)


@pytest.mark.slow
def test_the_ranks_end_with_identical_weights_and_statistics():
    said = run(*TWO, "-c", SCRIPT, "job", "net", 1, env=ENV).stderr
    np.testing.assert_equal(*(dict(np.load(f"job-{rank}/state.npz")) for rank in (0, 1)))
    found = result("job-0/run")
    assert (found["world_size"], found["test_images"]) == (2, 333) and found["accuracy"] > 0.5
    assert os.listdir("job-1") == ["state.npz"] and said.count("2 ranks") == 1


@pytest.mark.slow
def test_without_batch_norm_two_ranks_match_one_process():
    python(SCRIPT, "one", "plain", 1, env=ENV)
    run(*TWO, "-c", SCRIPT, "two", "plain", 1, env=ENV)
    assert_alike("one-0/run", "two-0/run", 1e-5)


HOOKED = """
import sys
from extra.errors import Interrupted
from extra.trainer import fit, loop
from test.extra.trainer.test_hooks import SPLITS, everything

options = {"devices": int(sys.argv[1])}
whole = fit(SPLITS["train"], out="whole", **options, **everything())
assert whole.history[-1]["loss"] < whole.history[0]["loss"]
save = loop.Loop._save
loop.Loop._save = lambda self: save(self) or self._folder.stop(2)
try:
    fit(SPLITS["train"], out="broken", **options, **everything())
except Interrupted:
    loop.Loop._save = save
assert fit(SPLITS["train"], out="broken", resume=True, **options, **everything()).result["resumed_from_step"] == 20
"""


@pytest.mark.slow
@pytest.mark.parametrize(("launcher", "devices"), [(TWO, 1), (TWO[-1:], 2)], ids=["ranks", "devices"])
def test_a_users_parts_and_dropout_resume_exactly(launcher, devices):
    run(*launcher, "-c", HOOKED, devices, env=ENV)
    assert_same_run("whole", "broken")


@pytest.mark.slow
def test_two_devices_match_one():
    for devices in (1, 2):
        flags = "--steps", 4, "--devices", devices, "--precision", "float32", "--out", devices
        assert tinyfeed(*noise(), *flags, env=ENV).stderr.count("start ranks with mpiexec") == devices - 1
    assert result("2")["devices"] == ["CPU", "CPU:1"]
    assert_alike("1", "2", 1e-5)


@pytest.mark.slow
def test_on_text_two_ranks_and_two_devices_match_one():
    flags = "train-gpt", "--data", written("a.txt"), *TINY_FLAGS, "--steps", 6
    tinyfeed(*flags, "--out", "one", env=ENV)
    tinyfeed(*flags, "--out", "devices", "--devices", 2, env=ENV)
    run(*TWO, CLI, *flags, "--out", "ranks", env=ENV)
    assert (result("ranks")["world_size"], len(result("devices")["devices"])) == (2, 2)
    for other in ("ranks", "devices"):
        assert_alike("one", other, 1e-4)
        np.testing.assert_allclose(*([result(out)[key] for key in ("loss", "tokens")] for out in ("one", other)), 1e-4)


@pytest.mark.slow
def test_a_killed_rank_ends_the_job_and_one_process_continues_it():
    flags = *SMALL, "--steps", 500, "--out", "run", "--resume", "--checkpoint-every", 20
    code = "import os, runpy, sys; print(os.getpid(), file=open(os.environ['PMI_RANK'], 'w'), flush=True); "
    job = start(*TWO, "-c", code + "runpy.run_path(sys.argv.pop(1), run_name='__main__')", CLI, *flags, env=ENV)
    wait_for(lambda: checkpoints("run"), job)
    os.kill(int(Path("1").read_text()), signal.SIGKILL)
    ended = finish(job, None)
    assert "Killed" in ended.stdout + ended.stderr and not Path("run/result.json").exists()
    tinyfeed(*flags, env=ENV)
    assert [row["step"] for row in metrics("run")] == list(range(1, 501))
    assert result("run")["resumed_from_step"] >= 20 and result("run")["accuracy"] > 0.7


@pytest.mark.slow
def test_the_ranks_wait_for_a_slow_checkpoint_after_a_signal():
    code = """if True:
        import os, runpy, signal, sys, time
        from extra.trainer.runs import files, folder
        write, record = files.write_checkpoint, folder.Folder.write_metrics
        files.write_checkpoint = lambda *given: time.sleep(5) or write(*given)
        def write_metrics(self, rows, anew=False):
            record(self, rows, anew)
            if rows and rows[-1]["step"] == 3:
                os.kill(os.getpid(), signal.SIGTERM)
        folder.Folder.write_metrics = write_metrics
        runpy.run_path(sys.argv.pop(1), run_name="__main__")
    """
    run(*TWO, "-c", code, CLI, *SMALL, "--out", "run", env=ENV, status=None)
    assert [path.name for path in Path("run").glob("checkpoint-*")] == ["checkpoint-0000004.safetensors"]


def test_a_rank_that_hangs_ends_the_job():
    code = """if True:
        import time
        from extra.system.command import as_command
        from extra.system.world import world
        with as_command(ranks=True):
            time.sleep(400) if world().rank else world().gather(1)
    """
    assert "has died or hangs" in run(*TWO, "-c", code, env=ENV | {"TINYFEED_MPI_TIMEOUT": 1}, status=None).stderr


def test_ranks_share_the_cores_and_an_error_is_said_once():
    code = "from extra.system import limits, world; n = limits.usable_cores(); world.world(); "
    run(*TWO, "-c", code + "assert limits.usable_cores() == max(1, n // 2)", env=ENV)
    said = run(*TWO, CLI, *SMALL, "--batch-size", 33, env=ENV, status=None).stderr
    assert said.count("cannot share a batch of 33") == 1 and "Traceback" not in said


@pytest.mark.parametrize("variable", ["OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"])
def test_copies_that_would_each_train_alone_are_refused(variable):
    assert "MPI's world size is 1" in refusal(*SMALL, env={variable: 2})
    Path("mpi4py.py").write_text("raise ImportError('absent')")
    assert 'pip install ".[mpi]"' in refusal(*SMALL, env={variable: 2, "PYTHONPATH": Path.cwd()})
