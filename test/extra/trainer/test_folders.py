"""A run destroys no file of the user's, and its own files can be given to others."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from test.support.processes import python, refusal, tinyfeed
from test.support.runs import RECIPE, SMALL, result
from test.support.sources import arrays, snapshot, write
from tinyfeed import DatasetError, UsageError, fetch_tokens, fit, windows

pytestmark = pytest.mark.usefixtures("plain_kernels")
OPTIONS = arrays((1, 8, 8), (64, 8)) | {"recipe": RECIPE, "steps": 2}
THEIRS = {
    "report.html": b"<!doctype html><title>Mine</title>",
    "metrics.jsonl": b'{"step": 1, "loss": 0.5}\n',
    "result.json": b'{"accuracy": 0.9}',
    "model.safetensors": b"\x02\0\0\0\0\0\0\0{}",
    "checkpoint-500.safetensors": b"\x02\0\0\0\0\0\0\0{}",
    ".lock": b"mine",
    ".replacement/notes.txt": b"mine",
}


@pytest.mark.parametrize("name", THEIRS)
@pytest.mark.parametrize("how", [{}, {"overwrite": True}, {"resume": True}], ids=["new", "overwrite", "resume"])
def test_a_users_file_with_the_name_of_a_runs_is_never_replaced(name, how):
    write("results", {name: THEIRS[name]})
    before = snapshot("results")
    with pytest.raises(UsageError, match=f"{Path(name).name} was not written by a run"):
        fit(**OPTIONS, out="results", **how)
    assert snapshot("results") == before


def test_a_users_summary_is_never_replaced():
    write("results", {"summary.json": b"{}"})
    assert "summary.json was not written by a run" in refusal(*SMALL, "--runs", 2, "--out", "results")


def test_a_run_that_left_only_its_metrics_may_start_again():
    with pytest.raises(ZeroDivisionError):
        fit(**OPTIONS, out="run", callbacks=[lambda row: 1 / 0])
    assert os.listdir("run") == ["metrics.jsonl"] and fit(**OPTIONS, out="run").result["steps"] == 2


@pytest.mark.slow
def test_resume_starts_an_overwrite_that_was_killed_before_its_first_checkpoint():
    fit(**OPTIONS, out="run")
    code = """
        import os
        from tinyfeed import fit
        from test.extra.trainer.test_folders import OPTIONS
        fit(**OPTIONS, out="run", overwrite=True, seed=1, callbacks=[lambda row: os.kill(os.getpid(), 9)])
    """
    python(code, status=-signal.SIGKILL)
    assert result("run")["seed"] == 0
    assert fit(**OPTIONS, out="run", resume=True, seed=1).result["seed"] == result("run")["seed"] == 1


def test_no_file_of_a_run_holds_an_absolute_path(models, photos, tmp_path):
    model = shutil.copytree(models["resnet"], tmp_path / "model")
    tinyfeed("finetune", photos.absolute(), f"--model={model}", "--size", 32, "--out", tmp_path / "first")
    Path("photos/train/red/0.png").rename("photos/test/red/moved.png")
    flags = "--mode", "full", "--steps", 1, "--tensorboard", "--out", tmp_path / "second"
    tinyfeed("finetune", photos.absolute(), "--model", tmp_path / "first", *flags)
    files = [path for folder in ("first", "second") for path in Path(folder).rglob("*") if path.is_file()]
    assert len(files) == 9 and [path for path in files if bytes(tmp_path) in path.read_bytes()] == []
    assert result("first")["command"] == "tinyfeed finetune photos --model=model --size 32 --out first"
    assert (result("second")["dataset"], result("second")["goes_on_from"]) == ("photos", "first")


@pytest.mark.parametrize("kind", ["tokens", "windows of a slice", "shards"])
def test_token_files_that_are_written_again_stop_a_run(kind):
    def prepare(step):
        for name in ("train.bin", "val.bin") if kind != "shards" else ("train_1.bin", "train_2.bin", "val.bin"):
            (np.arange(2000) * step % 50).astype(np.uint16).tofile(Path("bins", name))

    Path("bins").mkdir()
    prepare(1)
    tokens = fetch_tokens("bins", tokenizer="bytes")
    data = windows(tokens.train[:1500], 16) if "slice" in kind else tokens
    options = {"widths": (32,), "context": 16, "batch_size": 8, "steps": 12, "precision": "float32"}
    with pytest.raises(DatasetError, match="while it was in use"):
        fit(data, callbacks=[lambda row: row["step"] == 3 and prepare(7)], **options)
