"""`python -m test.card` works where there is no GPU to check, and each of its checks can fail."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from tinygrad.nn.optim import AdamW

from test.card import Setting, races, stages, twin_races, values
from test.card.__main__ import BUDGET, OTHERS, USUAL
from test.support.needs import any_gpu, triton
from test.support.processes import NO_CHOICE, ROOT, run

pytestmark = pytest.mark.slow
CHECK = "-m", "test.card", "--out", "card.json"
ON_GPU = NO_CHOICE | {"GPU": 1, "PYTHONPATH": ROOT, "NOOPT": 1}  # plain kernels take PoCL far less time to compile


@pytest.fixture
def small():
    return Setting(Path.cwd(), "cifar10", small=True)


def report():
    return json.loads(Path("card.json").read_text())


def verdicts():
    return [(stage["name"], stage["ok"]) for stage in report()["stages"]]


@any_gpu
def test_the_usual_stages_pass_with_no_c_compiler():
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("import sys; sys.modules['ziglang'] = None")
    env = ON_GPU | {"PYTHONPATH": f"site{os.pathsep}{ROOT}", "CC": None}
    Path("site/clang").touch(0o755)  # which hides any other, and cannot be run
    env["PATH"] = f"{Path('site').resolve()}{os.pathsep}{os.environ['PATH']}"
    assert "needs clang" in run(sys.executable, *CHECK, env=env | {"GPU": None, "CPU": 1}, status=1).stdout
    run(sys.executable, *CHECK, "--small", env=env)
    assert report()["backend"] != "CPU" and verdicts() == [(name, True) for name in USUAL] and BUDGET < 9 * 60
    assert len(report()["stages"][2]["kernels"]) > 50
    assert set(report()["ours over PyTorch's"]) == {"eager", "compiled"}
    assert all(ratio > 0 for ratio in report()["ours over PyTorch's"]["eager"].values())


@any_gpu
def test_the_other_stages_pass_and_it_goes_on_past_a_failure():
    run(sys.executable, *CHECK, "--small", "--stages", *(names := [*OTHERS, "twin:lstm", "portable:vit-s"]), env=ON_GPU)
    assert verdicts() == [(name, True) for name in names]
    *_, twin, portable = report()["stages"]
    assert list(twin["races"]) == list(twin_races.RACES) and all(
        r["ratio"] > 0 for r in [*twin["races"].values(), portable]
    )
    run(sys.executable, *CHECK, "--data", "absent", "--stages", "94", "94", env=ON_GPU, status=1)
    assert [(stage["ok"], "absent" in stage["error"]) for stage in report()["stages"]] == [(False, True)] * 2


@triton
def test_the_stages_for_the_triton_kernels_pass_on_the_stand_in_driver():
    env = ON_GPU | {"FAKE_CUDA_COMPILE": 0}
    run(sys.executable, "-m", "test.fake_cuda", *CHECK, "--small", "--stages", "values", "convolutions", env=env)
    checked, timed = report()["stages"]
    assert report()["kernels"] == "triton" and list(checked["relative errors"]) == ["float32", "half", "bfloat16"]
    table = timed["ms for convolve, input_gradient, weight_gradient"]
    assert list(table)[:2] == ["cuDNN", "the rule"] and [len(json.loads(row)) for [row] in table.values()] == [3] * 3


def test_a_stage_that_runs_out_of_time_is_ended():
    env = {"PYTHONPATH": ROOT}
    run(sys.executable, *CHECK, "--patience", 1e-4, env=env, status=1)
    assert verdicts() == [("backend", False)] and "--patience" in report()["stages"][0]["error"]


def test_it_keeps_the_users_pythonpath():
    Path("site").mkdir(), Path("site/tinygrad.py").write_text("raise SystemExit('my own tinygrad')")
    env = {"PYTHONPATH": f"site{os.pathsep}{ROOT}"}
    assert "my own tinygrad" in run(sys.executable, *CHECK, env=env, status=1).stdout


def test_a_stage_fails_where_the_triton_kernels_were_asked_for_and_did_not_run(small, monkeypatch):
    monkeypatch.setenv("TINYFEED_KERNELS", "triton")
    monkeypatch.setattr(stages.backend, "default_device", lambda: "NULL")
    found = stages.run("backend", small)
    assert not found["ok"] and "are for NVIDIA GPUs" in found["error"]


def test_the_values_fail_for_a_wrong_gradient(small, monkeypatch):
    assert values.values(small)["ok"]
    usual = values._gradients
    monkeypatch.setattr(values, "_gradients", lambda *given: {n: 1.01 * grad for n, grad in usual(*given).items()})
    assert not values.values(small)["ok"]


@pytest.mark.parametrize(("status", "ok"), [(0, True), (1, False)])
def test_the_sanitizers_verdict_counts(status, ok, small, monkeypatch):
    Path("compute-sanitizer").write_text(f'#!/bin/sh\nshift\n"$@" && echo checked && exit {status}\n')
    Path("compute-sanitizer").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setattr(values.backend, "default_device", lambda: "CUDA")
    assert values.sanitizer(small) == {"ok": ok, "ran": True, "said": "checked"}


@pytest.mark.parametrize("fault", [None, "rates", "losses"])
def test_the_preset_fails_where_nothing_is_learnt_or_the_first_losses_are_not_pytorchs(fault, small, monkeypatch):
    usual = races.first_losses_by_pytorch
    if fault == "rates":
        monkeypatch.setattr("extra.trainer.optimizers.Rates.of", lambda _, group, *__: group.optimizer.lr * 0)
        monkeypatch.setattr(races, "_gap", lambda *_: 0)
    if fault == "losses":
        monkeypatch.setattr(
            races, "first_losses_by_pytorch", lambda *given: np.multiply(usual(*given), [1, 1, 1, 1.03, 1])
        )
    assert races.preset_94(small)["ok"] is (fault is None)


@pytest.mark.parametrize("fault", [None, "rates", "losses", "cache"])
def test_the_gpt_fails_for_each_fault(fault, small, monkeypatch):
    usual = races.first_losses_on_cpu
    faults = {
        "rates": ("extra.trainer.optimizers.Rates.of", lambda _, group, *__: group.optimizer.lr * 0),
        "losses": ("test.card.races.first_losses_on_cpu", lambda plan: usual(plan) * [1, 1, 1, 1.01, 1]),
        "cache": ("extra.nets.gpt.Cache.advanced", lambda _, logits: (-logits).contiguous().realize()),
    }
    if fault:
        monkeypatch.setattr(*faults[fault])
    assert races.gpt(small)["ok"] is (fault is None)


@pytest.mark.parametrize("net", ["small-resnet", "small-vit"])
def test_a_twin_fails_where_it_does_not_learn(net, monkeypatch):
    assert twin_races.timed("float32", net, 3, 0)["ok"]
    monkeypatch.setattr("tinygrad.nn.optim.AdamW.__defaults__", (0.0, *AdamW.__defaults__[1:]))
    assert not twin_races.timed("float32", net, 3, 0)["ok"]
