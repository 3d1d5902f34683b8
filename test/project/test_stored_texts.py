"""Texts that release 0.3 cached or trained on. It put nothing between documents, and guessed the end token."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from datasets import fetch_tokens
from extra.errors import UsageError
from extra.trainer import fit, load_run
from test.support.runs import interrupted, losses
from test.support.sources import snapshot
from test.support.texts import TINY, whole

pytestmark = pytest.mark.usefixtures("plain_kernels")


@pytest.fixture(autouse=True)
def _stored():
    shutil.copytree(Path(__file__).with_name("stored") / "v3-documents", ".", dirs_exist_ok=True)


def checksum(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def cached(name, cache):
    """The cache is tied to the source's path and times, so it is filed anew as the release would file it."""
    about = Path(name).stat()
    key = checksum([str(Path(name).resolve()), "tokens", 1, [None, None]])
    folder = shutil.copytree(f"caches/{name}", cache / "sets" / f"{name}-{key[:16]}")
    manifest = json.loads((folder / "manifest.json").read_text())
    stamp = f"{(name,)!a}{(about.st_size, about.st_mtime_ns, about.st_ctime_ns)}"
    manifest["signature"] = hashlib.sha256(stamp.encode()).hexdigest()
    del manifest["checksum"]
    (folder / "manifest.json").write_text(json.dumps(manifest | {"checksum": checksum(manifest)}))
    return manifest["fingerprint"]


def test_a_text_that_was_read_rightly_is_checked_once_and_kept(cache, monkeypatch):
    fingerprint = cached("book.txt", cache)
    monkeypatch.delattr("datasets.store.Writer.commit")
    tokens = fetch_tokens("book.txt")
    assert tokens.fingerprint == fingerprint and len(tokens.notes) == 1
    before = snapshot(cache)
    monkeypatch.delattr("datasets.tokenising.tokenise")
    assert whole(fetch_tokens("book.txt")) == whole(tokens) and snapshot(cache) == before


def test_one_that_is_now_read_otherwise_keeps_its_earlier_tokens(cache, monkeypatch):
    fingerprint = cached("rows.jsonl", cache)
    tokens = fetch_tokens("rows.jsonl")
    assert tokens.decode(tokens.train[:16]) == "red kite red\nred"
    monkeypatch.delattr("datasets.tokenising.tokenise")
    assert fetch_tokens("rows.jsonl").earlier().fingerprint == fingerprint != tokens.fingerprint


@pytest.mark.parametrize(("name", "tokenizer"), [("characters", None), ("subwords", "words")])
def test_a_run_resumes_on_the_tokens_that_it_began_with(name, tokenizer):
    tokens = fetch_tokens("rows.jsonl", tokenizer=tokenizer)
    options = TINY | {"steps": 6, "out": name, "resume": True}
    interrupted(tokens, checkpoint_every=1, **options)  # now it is in today's format
    run = fit(tokens, **options)
    assert run.result["resumed_from_step"] == 5 and load_run(name).tokenizer.differs_from(tokens.tokenizer)
    np.testing.assert_allclose(losses(name), np.load(f"{name}.npy"), 1e-4)
    if name == "characters":  # which have no line break
        for text in (
            tokens,
            fetch_tokens("rows.jsonl", tokenizer=run),
            fetch_tokens("rows.jsonl", tokenizer=name + "/"),
        ):
            assert run.evaluate(text)["loss"] == pytest.approx(run.result["loss"])
    Path("rows.jsonl").write_text(Path("rows.jsonl").read_text().replace("kite", "red", 1))
    with pytest.raises(UsageError, match="the text"):
        fit(fetch_tokens("rows.jsonl", tokenizer=tokenizer), **options)
