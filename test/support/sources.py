"""Writes small sets in each format, by the formats' published descriptions and with none of the product's code."""

import gzip
import hashlib
import io
import json
import pickle
import struct
import tarfile
from pathlib import Path

import numpy as np
from PIL import Image

from datasets.catalog import CATALOG, Entry, File


def arrays(shape=(1, 28, 28), rows=(40, 20), classes=10, seed=0):
    """Random images by split, with every class in each."""
    rng = np.random.default_rng(seed)
    return {
        split: (rng.integers(0, 256, (n, *shape), np.uint8), rng.permutation(n) % classes)
        for split, n in zip(("train", "test"), rows, strict=False)
    }


def assert_holds(data, expected):
    assert data.splits.keys() == expected.keys()
    for split, (x, y) in expected.items():
        np.testing.assert_array_equal(data.splits[split].x, x)
        np.testing.assert_array_equal(data.splits[split].y, y)
        assert (data.splits[split].x.dtype, data.splits[split].y.dtype) == (x.dtype, np.int64)


def write(folder, files):
    for name, content in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return Path(folder)


def idx(array):
    kind = {"uint8": 8, "int8": 9, "int16": 11, "int32": 12, "float32": 13, "float64": 14}[array.dtype.name]
    header = struct.pack(f">HBB{array.ndim}I", 0, kind, array.ndim, *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def idx_files(splits):
    files = {}
    for split, (x, y) in splits.items():
        stem = "t10k" if split == "test" else split
        files[f"{stem}-images-idx3-ubyte.gz"] = gzip.compress(idx(x[:, 0]), mtime=0)
        files[f"{stem}-labels-idx1-ubyte.gz"] = gzip.compress(idx(y.astype(np.uint8)), mtime=0)
    return files


def cifar_files(splits, *, binary=False, hundred=False):
    """CIFAR-100's coarse label is here the fine one over 5."""
    (x, y), test = splits["train"], splits["test"]
    fifths = {f"data_batch_{i + 1}": (np.split(x, 5)[i], np.split(y, 5)[i]) for i in range(5)}
    parts = {"train": (x, y), "test": test} if hundred else fifths | {"test_batch": test}
    counts, files = {"coarse_": 20, "fine_": 100} if hundred else {"": 10}, {}
    for name, (x, y) in parts.items():
        labels, rows = {kind: y // 5 if kind == "coarse_" else y for kind in counts}, x.reshape(len(x), -1)
        if binary:
            files[f"{name}.bin"] = np.column_stack([*labels.values(), rows]).astype(np.uint8).tobytes()
        else:
            batch = {f"{kind}labels".encode(): found.tolist() for kind, found in labels.items()}
            files[name] = pickle.dumps(batch | {b"data": rows}, 4)
    names = {kind: [f"{kind}class{i}" for i in range(count)] for kind, count in counts.items()}
    if binary:
        for kind, listed in names.items():
            files[f"{kind}label_names.txt" if kind else "batches.meta.txt"] = "\n".join([*listed, "", ""]).encode()
    else:
        files["meta" if hundred else "batches.meta"] = pickle.dumps({f"{k}label_names": v for k, v in names.items()}, 4)
    return files


def npz(path, splits, **others):
    columns = {f"{name}_{split}": pair[i] for split, pair in splits.items() for i, name in enumerate("xy")}
    np.savez(path, **columns, **others)
    return Path(path)


def picture(x):
    return Image.fromarray(x[0] if len(x) == 1 else x.transpose(1, 2, 0))


def png(x):
    picture(x).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def pictures_at(folder, paths):
    """A small picture of its own at each path. A word that ends in a slash is a folder of two."""
    listed = [word + name for word in paths.split() for name in (["0.png", "1.png"] if word[-1] == "/" else [""])]
    return write(
        folder,
        {path: png(np.frombuffer(hashlib.md5(path.encode()).digest(), np.uint8).reshape(1, 4, 4)) for path in listed},
    )


def by_path(data):
    """Each file's split and class."""
    return {
        path: (split, data.classes[label])
        for split, (_, y) in data.splits.items()
        for path, label in zip(data.paths[split], y, strict=True)
    }


def parquet(path, contents, labels, names=None, **others):
    """As the hub holds a set: a struct of bytes and path, and the features in the schema."""
    import pyarrow.parquet

    features = {"img": {"_type": "Image"}} | ({"kind": {"_type": "ClassLabel", "names": list(names)}} if names else {})
    kind = pyarrow.struct({"bytes": pyarrow.binary(), "path": pyarrow.string()})
    images = pyarrow.array([{"bytes": content, "path": None} for content in contents], kind)
    columns = {"img": images, "kind" if names else "label": labels}
    table = pyarrow.table(columns | others, metadata={"huggingface": json.dumps({"info": {"features": features}})})
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(table, path, row_group_size=1000)


def shard(path, files, format=tarfile.PAX_FORMAT, mtime=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz" if str(path).endswith("gz") else "w", format=format) as tar:
        for name, content in files:
            (info := tarfile.TarInfo(name)).size, info.mtime = len(content), mtime
            tar.addfile(info, io.BytesIO(content))


def image_folder(folder, splits, classes=None):
    """Returns the splits in the order in which a folder is read: by class, then by name."""
    for split, (x, y) in splits.items():
        for row, label in enumerate(y):
            (inside := Path(folder, split, classes[label] if classes else str(label))).mkdir(
                parents=True, exist_ok=True
            )
            picture(x[row]).save(inside / f"{row:05}.png")
    return {split: (x[np.argsort(y, kind="stable")], np.sort(y)) for split, (x, y) in splits.items()}


def coco(folder, count=5):
    """Returns each sample's image and embedding, and the map."""
    rng, samples = np.random.default_rng(0), []
    for name in ("images", "embedding"):
        Path(folder, name).mkdir(parents=True)
    for i in range(count):
        image, kind = rng.integers(0, 256, (3, 18, 10), np.uint8), rng.integers(0, 3, (18, 10))
        samples.append((image, np.stack([rng.integers(0, 50, (18, 10)), kind == 1, kind == 2], -1).astype(np.int32)))
        picture(image).save(Path(folder, "images", f"{i}.png"))
        np.save(Path(folder, "embedding", f"{i}.npy"), samples[-1][1])
    np.save(Path(folder, "embed_map.npy"), embed_map := rng.normal(3, 2, (50, 16)).astype(np.float32))
    return samples, embed_map


def publish(monkeypatch, name, files, **fields):
    """Makes these the published files of a named set."""
    listed = tuple(File(file, len(content), hashlib.sha256(content).hexdigest()) for file, content in files.items())
    monkeypatch.setitem(CATALOG, name, Entry(about="a test", files=listed, **fields))


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}
