import warnings

import pytest
from tinygrad import Tensor

from extra.errors import BackendError
from extra.runtime import parts


@pytest.fixture(autouse=True)
def _not_yet_warned(monkeypatch):
    monkeypatch.setattr(parts, "_warned", False)


def test_an_absent_part_is_false_and_raises_when_used():
    assert parts.find("tensor.Tensor.relu") is Tensor.relu
    for path in ("gone.Thing", "tensor.Gone", "tensor.Tensor.gone"):
        absent = parts.find(path)
        assert not absent
        for use in (absent, lambda absent=absent: absent.field):
            with pytest.raises(AttributeError, match=f"it has no {path}"):
                use()


def test_all_fallbacks_share_one_warning():
    halve = parts.or_else(lambda x: x / 2)(lambda x: parts.find("helpers.halve")(x))
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        assert parts.has("tensor.Tensor") and not given
        assert (halve(4), halve(6), parts.has("tensor.Tensor", "gone")) == (2, 3, False)
    assert len(given) == 1 and "it has no helpers.halve" in str(given[0].message)


@pytest.mark.filterwarnings("error")
def test_a_fault_in_the_arguments_is_not_blamed_on_tinygrad():
    with pytest.raises(TypeError, match="unsupported operand"):
        parts.or_else(lambda x: x / 2)(lambda x: x * 0.5 + 0)(None)


def test_what_has_no_fallback_names_the_version():
    parts.require("Training", "tensor.Tensor")
    with pytest.raises(BackendError, match=r"Training needs tinygrad 0\.14, and the one in use has no gone"):
        parts.require("Training", "tensor.Tensor", "gone")
