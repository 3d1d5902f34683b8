"""The tests give the same results on a machine that has been used as on a new one."""

from pathlib import Path

import pytest

from test.support.needs import some_slow
from test.support.processes import python

HUB_CACHES = {"XDG_CACHE_HOME": "huggingface/hub", "HF_HOME": "hub", "HF_HUB_CACHE": "", "HUGGINGFACE_HUB_CACHE": ""}
AS_A_TEST = "import test.conftest; "


@pytest.mark.parametrize("variable", some_slow(HUB_CACHES, "HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"))
def test_no_test_finds_what_the_user_downloaded_from_the_hub(variable, hub, tmp_path):
    hub.models["some/model"] = tmp_path
    Path("tokenizer.json").write_text("{}")
    code = "from extra.system import hub; print(hub.model_file('some/model', 'tokenizer.json', None))"
    used = {"HF_HOME": None, "HF_ENDPOINT": hub.base, variable: tmp_path / "used"}
    downloaded = python(code, env=used | {"TINYFEED_OFFLINE": 0}).stdout
    assert Path(downloaded.strip()).is_relative_to(tmp_path / "used" / HUB_CACHES[variable])
    assert python(code, env=used).stdout == downloaded
    assert "is not in the hub's cache" in python(AS_A_TEST + code, env=used, status=1).stderr


def test_no_test_has_the_settings_of_the_user():
    own = ["TINYFEED_ACCELERATE", "TINYFEED_MAX_GB", "TINYFEED_MIRRORS", "HF_TOKEN", "KERAS_HOME", "https_proxy"]
    env = dict.fromkeys([*own, "TINYFEED_TEST_DEV"], "mine")
    code = "import os; print(*sorted(name for name in os.environ if os.environ[name] == 'mine'))"
    assert python(AS_A_TEST + code, env=env).stdout.split() == ["DEV", "TINYFEED_TEST_DEV"]
