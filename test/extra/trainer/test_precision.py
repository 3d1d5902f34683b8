from dataclasses import replace

import numpy as np
import pytest

from datasets import load
from extra.kernels.cpu import precision as measured
from extra.nets.contract import contract
from extra.trainer import fit
from extra.trainer.precision import choose_precision
from test.support.processes import python
from test.support.runs import RECIPE, assert_same_run, interrupted, losses, result


@pytest.fixture
def gain(monkeypatch):
    return lambda value: monkeypatch.setattr(measured, "gain", lambda _: value)


@pytest.mark.slow
def test_auto_follows_the_measurement_and_a_resumed_run_keeps_its_choice(gain):
    data, recipe = load("sample", size=8), replace(RECIPE, precision="auto", scales=(0.75, 1))
    for out, value in (("bfloat16", 1.9), ("float32", 1.1)):
        gain(value)
        assert fit(data, recipe=recipe, out=out).result["precision"] == out
    assert losses("bfloat16") != losses("float32")
    np.testing.assert_allclose(losses("bfloat16"), losses("float32"), rtol=0.05)
    gain(1.9)
    interrupted(data, recipe=recipe, out="cut", checkpoint_every=23)
    gain(1.1)
    fit(data, recipe=recipe, out="cut", resume=True)
    assert result("cut")["precision"] == "bfloat16"
    assert_same_run("cut", "bfloat16")


def test_asking_for_a_slow_or_absent_precision_gets_a_note(gain, capsys):
    gain(0.5)
    net = contract(None)
    assert choose_precision(replace(RECIPE, precision="bfloat16"), net, "CPU") == "bfloat16"
    assert choose_precision(replace(RECIPE, precision="bfloat16"), net, "NULL") == "float32"
    said = capsys.readouterr().err
    assert "slower in bfloat16" in said and "has no effect" in said


def test_the_measurement_is_made_once_and_emulation_never_pays(tmp_path):
    code = "from extra.kernels.cpu.precision import *; print(gain('bfloat16'), measured('bfloat16').pays('CPU'))"
    env = {"CACHEDB": tmp_path / "cache.db"}
    assert python(code, env=env).stdout == python(code, env=env).stdout
    if "x86_64" in measured.program.target():
        assert python(code, env=env | {"DEV": "CPU:CLANG:x86_64,x86-64"}).stdout.endswith("False\n")
