"""Whatever is done to a file's bytes, `load` gives a set or an error of ours that names the file."""

import bz2
import gzip
import io
import lzma
import random
import re
import struct
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
import torch

from datasets import DatasetError, load
from test.support.sources import arrays, assert_holds, cifar_files, idx_files, npz, parquet, png, shard, write

SPLITS = arrays((1, 4, 4), (4, 2), 2)
X, Y = SPLITS["train"]
IDX = {f"é/{name}": gzip.decompress(content) for name, content in idx_files(SPLITS).items()}
SAMPLES = {f"é{i}.{end}": content for i in range(4) for end, content in (("png", png(X[i])), ("cls", b"%d" % Y[i]))}


def tar(files, format=tarfile.PAX_FORMAT, prefix=""):
    """Each name is long or not ASCII, so each member has an extended header."""
    shard("made", [(prefix + name, content) for name, content in files.items()], format, 1234567890.1234567)
    return Path("made").read_bytes()


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return file.getvalue()


def saved(**options):
    """The legacy layout names each storage by its address in memory, and writes them in the order of their names."""
    blanks = [torch.zeros(X.size, dtype=torch.uint8) for _ in range(2)]
    first, second = sorted(blanks, key=lambda blank: str(blank.untyped_storage()._cdata))
    x, y = first.view(X.shape), second.view(torch.int64)[: len(Y)]
    torch.save((x.copy_(torch.tensor(X)), y.copy_(torch.tensor(Y))), file := io.BytesIO(), **options)
    keys = {}

    def renamed(found):
        return b"X\1\0\0\0%d" % keys.setdefault(found[0], len(keys))

    return re.sub(rb"X.\0\0\0\d{6,}", renamed, file.getvalue(), flags=re.DOTALL)


def table():
    parquet("made", list(map(png, X)), Y.tolist(), ["a", "b"])
    return Path("made").read_bytes()


# No clock, owner or address is in these bytes, so a seed does the same damage each time. A folder's first file gets it.
SOURCES = {
    "set.npz": lambda: npz("set.npz", SPLITS).read_bytes(),
    "training.pt": saved,
    "test.pt": lambda: saved(_use_new_zipfile_serialization=False),
    "set.zip": lambda: zipped(IDX),
    "lzma.zip": lambda: zipped(IDX, zipfile.ZIP_LZMA),
    "set.tar": lambda: tar(IDX),
    "gnu.tar": lambda: tar(IDX, tarfile.GNU_FORMAT, "long" * 30),
    "set.tar.gz": lambda: gzip.compress(tar(IDX), mtime=0),
    "set.tar.bz2": lambda: bz2.compress(tar(IDX)),
    "set.tar.xz": lambda: lzma.compress(tar(IDX)),
    "train.tar": lambda: tar(SAMPLES),
    "train.parquet": table,
    "idx": lambda: IDX,
    "cifar": lambda: cifar_files(arrays((3, 32, 32), (5, 1))),
}


@pytest.mark.parametrize("trials", [60, pytest.param(1500, marks=pytest.mark.slow)])
@pytest.mark.parametrize("source", SOURCES)
def test_any_damage_gives_a_set_or_our_own_error(source, trials):
    made = SOURCES[source]()
    files = {f"{source}/{name}": content for name, content in made.items()} if type(made) is dict else {source: made}
    (name, whole), rng, refused = min(files.items()), random.Random(0), 0
    used = [place for place, byte in enumerate(whole) if byte]  # most of a small tar is padding
    write(".", files)
    assert next(iter(load(source).splits.values())).x.size
    for _ in range(trials):
        content = bytearray(whole)
        for _ in range(rng.randint(1, 3)):
            content[rng.choice(rng.choice([used, range(len(whole))]))] = rng.choice([0, rng.randrange(256)])
        Path(name).write_bytes(content[: rng.choice([len(content), len(content), rng.randrange(len(content))])])
        try:
            load(source)
        except DatasetError as error:
            assert source in str(error) and "permissions" not in str(error)
            refused += 1
    assert refused > trials / (3 if type(made) is dict else 2)  # no checksum covers the pixels in a folder


def header(kind, size, name="other"):
    info = tarfile.TarInfo(name)
    info.type, info.size = kind, size
    return info.tobuf(tarfile.GNU_FORMAT)


def extended(records):
    return header(tarfile.XHDTYPE, len(records)) + records.ljust(512, b"\0")


BROKEN_HEADERS = {
    "the length of a record": extended(b"28" + b"9" * 20 + b" mtime=1\n"),
    "a negative size in a record": extended(b"14 size=-1536\n"),
    "a sparse map": extended(b"20 GNU.sparse.map=x\n"),
    "a size that leads back": header(tarfile.REGTYPE, -512),
    "a negative name": header(tarfile.GNUTYPE_LONGNAME, -1024),
    "a huge name": header(tarfile.GNUTYPE_LONGNAME, 1 << 40),
    "huge clutter": header(tarfile.REGTYPE, 1 << 62, ".DS_Store"),
    "a huge member of no known type": header(b"Z", 1 << 70),
}


@pytest.mark.parametrize("fault", BROKEN_HEADERS)
def test_a_tar_header_whose_checksum_is_right(fault):
    many = {f"{n}{name}": content for n in range(2) for name, content in SAMPLES.items()}
    for files in (IDX, many):
        members = tarfile.open(fileobj=io.BytesIO(whole := tar(files))).getmembers()  # noqa: SIM115  (in memory)
        for at in (0, members[-1].offset):
            for pack in (bytes, gzip.compress, lambda content: lzma.compress(content, preset=0)):
                Path("set.tar").write_bytes(pack(whole[:at] + BROKEN_HEADERS[fault] + whole[at:]))
                with pytest.raises(DatasetError, match=r"set\.tar (is damaged|unpacks to at least)"):
                    load("set.tar")


def test_more_extended_headers_in_a_row_than_python_has_frames():
    Path("set.tar").write_bytes(extended(b"11 mtime=1\n") * (sys.getrecursionlimit() // 2) + tar(IDX))
    with pytest.raises(DatasetError, match=r"set\.tar is damaged: it has a broken header"):
        load("set.tar")


@pytest.mark.parametrize(
    ("record", "offset", "content", "message"),
    [
        (b"PK\1\2", 46, b"\0", "table of contents is broken"),
        (b"PK\5\6", 16, struct.pack("<I", 1 << 20), "table of contents is broken"),
        (b"PK\3\4", 30, b"\xff", "is damaged: its name is broken"),
        (b"PK\1\2", 8, b"\1", r"it is encrypted or packed in a rare way, so unpack the archive first\.$"),
    ],
)
def test_a_zip_is_refused_for_its_true_cause(record, offset, content, message):
    whole = zipped(IDX)
    at = whole.index(record) + offset
    with pytest.raises(DatasetError, match=rf"set\.zip.*{message}"):
        load(write(".", {"set.zip": whole[:at] + content + whole[at + len(content) :]}) / "set.zip")


def test_a_zip_may_list_its_root_with_no_name():
    whole = zipped({"?": b""} | IDX, zipfile.ZIP_STORED)
    at = whole.index(b"PK\1\2") + 46
    assert_holds(load(write(".", {"set.zip": whole[:at] + b"\0" + whole[at + 1 :]}) / "set.zip"), SPLITS)


def test_one_broken_entry_of_a_zip_costs_one_picture():
    whole = zipped({f"{Y[i]}/{i}.png": png(X[i]) for i in range(4)})
    at = whole.index(b"PK\1\2") + 42
    Path("set.zip").write_bytes(whole[:at] + struct.pack("<I", 1 << 20) + whole[at + 4 :])
    assert set(load("set.zip", skip_unreadable=True).paths["train"]) == {f"{Y[i]}/{i}.png" for i in (1, 2, 3)}
