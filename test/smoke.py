"""Tries an installed tinyfeed briefly, with nothing of the tests' own. `.ci/smoke` names each install's checks."""

import json
import re
import struct
import subprocess
import sys
import time
import zlib
from importlib import metadata
from pathlib import Path

import numpy as np
from PIL import Image

import tinyfeed

X = np.random.default_rng(0).integers(0, 256, (16, 3, 8, 8), np.uint8)
Y = np.arange(16) // 8
SHORT = {"widths": (8,), "steps": 2, "batch_size": 8, "precision": "float32", "flip": False, "tta": False}


def pictures(folder, suffix, **options):
    for number, (x, y) in enumerate(zip(X, Y, strict=True)):
        Path(folder, str(y)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(x.transpose(1, 2, 0)).save(f"{folder}/{y}/{number:02}.{suffix}", **options)
    return folder


def deep_png(pixels):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    header = struct.pack(">IIBB3x", pixels.shape[1], len(pixels), 16, 2)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def load():
    np.testing.assert_equal(tuple(tinyfeed.load(pictures("png", "png")).train), (X, Y))
    assert tinyfeed.load(pictures("avif", "avif")).train.x.shape == X.shape
    Path("png/README.md").write_text("---\nconfigs:\n- config_name: all\n  data_files: '**'\n---\n")
    Path("png/labels.csv").write_text("file,label\n00.png,café\n08.png,thé\n", "cp1252")
    assert tinyfeed.load("png", labels="png/labels.csv").classes == ("café", "thé")
    Path("deep/a").mkdir(parents=True)
    Path("deep/a/0.png").write_bytes(deep_png(np.arange(1000, 1192).reshape(8, 8, 3)))
    assert len(np.unique(tinyfeed.load("deep").train.x)) == 192
    x, y, *_ = tinyfeed.fetch_fashion_mnist(tensors=True, source="sample")
    assert x.shape == (4000, 1, 28, 28) and y.numpy().max() == 9
    np.savez("photos.npz", x_train=X.repeat(4, 2).repeat(4, 3), y_train=Y, x_test=X.repeat(4, 2).repeat(4, 3), y_test=Y)
    assert tinyfeed.fetch_cifar(source="photos.npz")[1].to(None).tolist() == Y.tolist()
    x, y = next(iter(tinyfeed.loaders("sample", batch_size=4, shuffle=False, val_size=0).train))
    np.testing.assert_allclose(x.numpy(), tinyfeed.load("sample").train.x[:4] / 255, 1e-6)
    Path("a.txt").write_text("some text\n" * 9)
    assert tinyfeed.fetch_tokens("a.txt").vocab_size == 8


def trained(**more):
    return tinyfeed.fit((X, Y), test=(X, Y), **SHORT, **more)


def train():
    run = trained(out="run")
    np.testing.assert_allclose(tinyfeed.load_run("run").logits(X), run.logits(X), atol=1e-5)


def heic():
    import pillow_heif

    pillow_heif.register_heif_opener()
    assert tinyfeed.load(pictures("heic", "heic")).train.x.shape == X.shape


def parquet():
    import pyarrow.parquet

    images = [path.read_bytes() for path in sorted(Path(pictures("rows", "png")).glob("*/*"))]
    pyarrow.parquet.write_table(pyarrow.table({"image": images, "label": Y, "text": ["ab"] * 16}), "set.parquet")
    np.testing.assert_equal(tuple(tinyfeed.load("set.parquet").train), (X, Y))
    assert len(tinyfeed.fetch_tokens("set.parquet").whole) == 47


def onnx():
    import onnx

    onnx.checker.check_model(trained().export("model.onnx"))


def tensorboard():
    assert list(trained(tensorboard=True).path.rglob("events.out.*"))


def tokenizers():
    vocabulary = {word: number for number, word in enumerate(["<unk>", "<eos>", "red", "kite"])}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    described = {
        "version": "1.0",
        "truncation": {"direction": "Right", "max_length": 1, "strategy": "LongestFirst", "stride": 0},
        "added_tokens": [{"id": 1, "content": "<eos>", "special": True, **flags}],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "<unk>"},
    }
    Path("tokenizer.json").write_text(json.dumps(described))
    Path("rows.jsonl").write_text('{"text": "red kite"}\n' * 100)
    tokens = tinyfeed.fetch_tokens("rows.jsonl", tokenizer="tokenizer.json")
    assert tokens.train[:5].tolist() == [2, 3, 1, 2, 3] and tokens.decode([3, 1]) == "kite <eos>"
    run = tinyfeed.fit(tokens, widths=(32,), steps=2, context=8, precision="float32")
    assert tinyfeed.load_run(run.path).generate("red", 3, temperature=0).split()


def mpi():
    code = "from extra.system.world import world; import numpy; assert world().total(numpy.ones(1)) == 2"
    subprocess.run(["mpiexec", "-n", "2", sys.executable, "-c", code], check=True, timeout=100)


def cuda():
    """With no GPU, this shows only that Triton has all that our kernels import."""
    from extra.kernels.triton.device import attention, convolution, matmul

    assert all(
        any(hasattr(value, "arg_names") for value in vars(own).values()) for own in (attention, convolution, matmul)
    )


def floors():
    """Prints each requirement at its floor. Training needs the newest tinygrad, and the slow tests try Triton's."""
    for requirement in metadata.requires("tinyfeed"):
        floor = re.match(r"([\w-]+)[^;]*>=([\d.]+)", requirement)
        if not re.search(r"^tinygrad|extra == .(test|bench|lint|cuda)", requirement):
            print(f"{floor[1]}=={floor[2]}" if floor else requirement.partition(";")[0])


if __name__ == "__main__":
    for check in sys.argv[1:]:
        started = time.monotonic()
        globals()[check]()
        print(f"{Path.cwd().name}: {check} passed in {time.monotonic() - started:.0f} s", file=sys.stderr)
