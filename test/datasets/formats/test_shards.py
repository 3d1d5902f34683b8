"""Parquet and WebDataset."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest

from datasets import DatasetError, load
from test.needs import YARDSTICKS, yardstick
from test.processes import python
from test.server import Server
from test.sources import arrays, assert_holds, npz, parquet, png, shard

SPLITS, NAMES = arrays((3, 6, 5), (12, 6), 3), ("z", "a", "m")
FILES = {split: (list(map(png, x)), y.tolist()) for split, (x, y) in SPLITS.items()}


@yardstick("datasets")
def test_files_that_hugging_faces_datasets_writes():
    code = """
        import datasets, numpy as np
        given = np.load("given.npz")
        features = datasets.Features({"picture": datasets.Image(), "kind": datasets.ClassLabel(names=["z", "a", "m"])})
        for split in ("train", "test"):
            columns = {"picture": list(given[f"x_{split}"].transpose(0, 2, 3, 1)), "kind": given[f"y_{split}"]}
            whole = datasets.Dataset.from_dict(columns, features)
            for n in range(2):
                whole.shard(2, n, contiguous=True).to_parquet(f"set/data/{split}-0000{n}-of-00002.parquet")
    """
    npz("given.npz", SPLITS)
    python(code, env={"PYTHONPATH": YARDSTICKS})
    assert_holds(data := load("set"), SPLITS)
    assert data.classes == NAMES
    Path("set/data/train-00001-of-00002.parquet").unlink()
    with pytest.raises(DatasetError, match="one of 2 shards, but 1 are there"):
        load("set")


def test_unlabelled_rows_other_splits_and_configurations(capsys):
    parquet("set/plain/train-0.parquet", *FILES["train"], NAMES)
    parquet("set/plain/validation-0.parquet", FILES["test"][0], [-1] * 6, NAMES)
    parquet("set/plain/eval-0.parquet", FILES["test"][0], [2 - label for label in FILES["test"][1]], NAMES[::-1])
    parquet("set/plain/unsupervised-0.parquet", *FILES["test"], NAMES)
    assert_holds(load("set"), SPLITS)
    said = capsys.readouterr().err
    assert "6 unlabelled rows of val" in said and "left out plain/unsupervised-0.parquet" in said
    parquet("set/large/train-0.parquet", *FILES["train"], NAMES)
    with pytest.raises(DatasetError, match="several configurations: large, plain"):
        load("set")


def test_labels_as_text_as_lists_and_in_another_column():
    contents, y = FILES["train"]
    parquet("a.parquet", contents, [NAMES[label] for label in y], other=y)
    assert np.array(load("a.parquet").classes)[load("a.parquet").train.y].tolist() == [NAMES[label] for label in y]
    assert_holds(load("a.parquet", label_column="other"), {"train": SPLITS["train"]})
    parquet("b.parquet", contents, [[label, 3] for label in y])
    with pytest.raises(DatasetError, match="multi-label"):
        load("b.parquet")
    Path("c.parquet").write_bytes(Path("a.parquet").read_bytes()[:-20])
    with pytest.raises(DatasetError, match=r"c\.parquet is damaged"):
        load("c.parquet")
    without = "import sys; sys.modules['pyarrow'] = None; from datasets import load; load('b.parquet')"
    assert "needs the parquet extra" in python(without, status=1).stderr


class Hub(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        files, commit, path = self.server.files, "a" * 40, self.path.partition("?")[0]
        self.server.requests.append(path)
        tree = [
            {"type": "file", "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
            for name, content in files.items()
        ]
        about = {"id": "me/toy", "sha": commit, "siblings": [{"rfilename": name} for name in files]}
        content = (
            files.get(path.partition(f"/resolve/{commit}/")[2])
            or json.dumps(tree if "/tree/" in path else about).encode()
        )
        self.send_response(200)
        for header in {
            "X-Repo-Commit": commit,
            "ETag": hashlib.sha1(content).hexdigest(),
            "Content-Length": len(content),
        }.items():
            self.send_header(*header)
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


def test_a_set_on_the_hub_and_then_offline(tmp_path):
    code = "from datasets import load; data = load('hf://datasets/me/toy'); print(data.classes, data.fingerprint)"
    with Server(handler=Hub) as hub:
        for split, columns in FILES.items():
            parquet(name := f"plain_text/{split}-00000-of-00001.parquet", *columns, NAMES)
            hub.files[name] = Path(name).read_bytes()
        env = {"HF_ENDPOINT": hub.base, "HF_HOME": tmp_path / "hub", "HF_HUB_OFFLINE": None}
        assert "TINYFEED_OFFLINE=1 forbids" in python(code, env=env, status=1).stderr and not hub.requests
        expected = f"{NAMES} {load('plain_text').fingerprint}\n"
        assert python(code, env=env | {"TINYFEED_OFFLINE": 0}).stdout == expected
        hub.requests.clear()
        assert python(code, env=env).stdout == expected and not hub.requests


def samples(split, label=lambda y: ("cls", b"%d\n" % y), rows=slice(None)):
    for row, (content, y) in list(enumerate(zip(*FILES[split], strict=True)))[rows]:
        yield from ((f"a.b/{row}.{ending}", part) for ending, part in (label(y), ("input.png", content)))


@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
def test_webdataset(suffix):
    shard(f"set/train-2.{suffix}", samples("train", rows=slice(5)))
    shard(f"set/train-10.{suffix}", samples("train", rows=slice(5, None)))
    shard(f"set/test/0.{suffix}", samples("test", lambda y: ("json", b'{"width": 5, "label": %d}' % y)))
    Path("set/classnames.txt").write_text("\n".join(NAMES))
    assert_holds(data := load("set"), SPLITS)
    assert data.classes == NAMES and data.paths["test"][1] == f"test/0.{suffix}/a.b/1.input.png"


def test_a_cut_shard_and_a_sample_with_no_label(capsys):
    shard("train.tar", [*samples("train"), ("last.png", FILES["test"][0][0])])
    assert_holds(load("train.tar"), {"train": SPLITS["train"]})
    assert "1 samples with no label: last in train.tar" in capsys.readouterr().err
    Path("cut.tar").write_bytes(Path("train.tar").read_bytes()[: 20 * 1024])
    with pytest.raises(DatasetError, match=r"cut\.tar is damaged: it is cut short"):
        load("cut.tar")
