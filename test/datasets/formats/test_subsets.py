"""Repositories with a card, in a folder and on the hub."""

import hashlib
import json
import shutil
import urllib.parse
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from datasets import DatasetError, load
from extra.errors import UsageError
from test.support.processes import python
from test.support.server import Server
from test.support.sources import arrays, assert_holds, by_path, parquet, pictures_at, png, write

SETS = {"blurred": arrays((3, 4, 4), (6, 3), 3, seed=1), "sharp": arrays((3, 4, 4), (6, 3), 3)}
CARD = """---
license: mit
configs:
- config_name: blurred
  data_files:
  - {split: train, path: "data/a_blurred-*"}
  - {split: test, path: [data/b_blurred-0.parquet]}
- config_name: sharp
  default: true
  data_dir: data
  data_files: {training: "**/a_sharp-[0-9].parquet", test: b_sharp*, extra: a_blurred*}
---
# A set
"""


@pytest.fixture
def repository():
    for name, splits in SETS.items():
        for part, (x, y) in zip("ab", splits.values(), strict=True):
            parquet(f"set/data/{part}_{name}-0.parquet", list(map(png, x)), y.tolist())
    return write("set", {"README.md": CARD.encode()})


def test_the_card_decides_the_subsets_and_the_splits(repository, capsys):
    for source in (repository, shutil.make_archive("set", "zip", ".", "set")):
        assert_holds(load(source), SETS["sharp"])
        said = capsys.readouterr().err
        assert "config='blurred' (--config blurred) takes another" in said and "left out the split extra" in said
        assert_holds(load(source, config="blurred"), SETS["blurred"])
    with pytest.raises(UsageError, match="Leave `config` out"):
        load("sample", config="sharp")


@pytest.mark.parametrize(
    ("old", "new", "config", "message"),
    [
        ("default: true", "", None, "no default. Choose one: config='blurred' or config='sharp'"),
        ("", "", "dull", "no subset 'dull'"),
        ("a_sharp", "c_sharp", None, "c_sharp.* but there is no such file"),
        ("b_sharp", "a_sharp", None, "in both"),
        ("path: [", "paths: [", None, "`configs` of .* cannot be read"),
        ("license: mit", "license: [", None, "is no YAML"),
        ("configs", "nothing", "dull", "no card with `configs`"),
    ],
)
def test_a_card_that_does_not_decide(old, new, config, message, repository):
    with pytest.raises(DatasetError, match=message):
        load(write(repository, {"README.md": CARD.replace(old, new).encode()}), config=config)


def test_a_card_for_folders_of_pictures():
    card = "---\r\nconfigs:\r\n- config_name: default\r\n  data_files: {train: seen/**, test: unseen/**}\r\n---\r\n"
    data = load(write(pictures_at("set", "seen/a/ seen/b/ unseen/a/0.png old/a/"), {"README.md": card.encode()}))
    assert len(rows := by_path(data)) == 5 and (rows["unseen/a/0.png"], rows["seen/b/1.png"]) == (
        ("test", "a"),
        ("train", "b"),
    )


class Hub(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        files, commit, path = self.server.files, "a" * 40, self.path.partition("?")[0]
        self.server.requests.append(urllib.parse.unquote(path))
        tree = [
            {"type": "file", "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
            for name, content in files.items()
        ]
        about = {"id": "me/toy", "sha": commit, "siblings": [{"rfilename": name} for name in files]}
        content = files.get(path.partition(f"/resolve/{commit}/")[2])
        content = content or json.dumps(tree if "/tree/" in path else about).encode()
        self.send_response(200)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha1(content).hexdigest())
        self.send_header("Content-Length", len(content))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


def on_the_hub(folder, calls, home):
    """What each call of `load` gives, offline or not, and the requests that were made."""
    code = f"""
        import os
        from datasets import DatasetError, load
        for os.environ["TINYFEED_OFFLINE"], address, config in {calls}:
            try:
                print(load("hf://datasets/me/toy" + address, config=config).fingerprint)
            except DatasetError as error:
                print(error)
    """
    with Server(handler=Hub) as hub:
        hub.files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.*")}
        env = {"HF_ENDPOINT": hub.base, "HF_HOME": home}
        return python(code, env=env).stdout.splitlines(), hub.requests


def test_only_the_chosen_subset_is_downloaded_and_then_opens_offline(repository, tmp_path):
    offline = ("1", "", "blurred")
    assert (said := on_the_hub(repository, [offline], tmp_path / "hub"))[1] == [] and "OFFLINE=1 forbids" in said[0][0]
    said, requests = on_the_hub(repository, [("0", "", "blurred"), offline, ("1", "", "sharp")], tmp_path / "hub")
    assert said[:2] == [load(repository, config="blurred").fingerprint] * 2 and "OFFLINE=1 forbids" in said[2]
    assert not [path for path in requests if "sharp" in path]
    assert on_the_hub(repository, [offline], tmp_path / "hub") == (said[:1], [])


def test_the_hubs_conversion_to_parquet_is_a_revision(tmp_path):
    for split, (x, y) in SETS["sharp"].items():
        parquet(f"set/plain/{split}/0000.parquet", list(map(png, x)), y.tolist())
    calls = [(offline, f"@refs/convert/parquet{inside}", None) for offline in "01" for inside in ("", "/plain")]
    said, requests = on_the_hub(Path("set"), calls, tmp_path / "hub")
    assert said == [load("set").fingerprint] * 4 and "/api/datasets/me/toy/revision/refs/convert/parquet" in requests
