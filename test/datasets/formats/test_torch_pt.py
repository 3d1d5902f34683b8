from pathlib import Path

import pytest
import torch

from datasets import DatasetError, load
from test.support.processes import python
from test.support.sources import arrays, assert_holds

SPLITS = arrays()
layouts = pytest.mark.parametrize("zipped", [True, False])


def save(zipped, view=lambda tensor: tensor):
    Path("set").mkdir()
    for name, (x, y) in zip(("training.pt", "test.pt"), SPLITS.values(), strict=True):
        pair = view(torch.tensor(x[:, 0])), view(torch.tensor(y))
        torch.save(pair, f"set/{name}", _use_new_zipfile_serialization=zipped)


@layouts
@pytest.mark.parametrize(
    "view",
    [
        lambda t: t,
        lambda t: torch.cat([t.flip(0), t])[len(t) :],
        lambda t: t.repeat_interleave(2, 0)[1::2],
        lambda t: t.transpose(0, -1).contiguous().transpose(0, -1),
    ],
    ids=["plain", "offset", "strided", "transposed"],
)
def test_strides_and_offsets_are_honoured(zipped, view):
    save(zipped, view)
    assert_holds(load("set"), SPLITS)


def test_pytorch_is_not_needed():
    save(zipped=True)
    code = "import sys; sys.modules['torch'] = None; from datasets import load; print(load('set').test.x.sum())"
    assert int(python(code).stdout) == SPLITS["test"][0].sum()


@layouts
def test_a_cut_file_and_a_foreign_global_are_refused(zipped):
    save(zipped)
    Path("set/test.pt").write_bytes(Path("set/test.pt").read_bytes()[:-100])
    with pytest.raises(DatasetError, match=r"test\.pt is damaged"):
        load("set")
    torch.save((print, print), "set/test.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(DatasetError, match=r"asks for \w+\.print"):
        load("set")
