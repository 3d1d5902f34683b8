import gzip
import io
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

from datasets import DatasetError, load
from test.support.processes import python
from test.support.sources import arrays, assert_holds, idx, idx_files, pictures_at, snapshot, write

SPLITS = arrays()
FILES = idx_files(SPLITS)


def test_members_are_never_extracted_or_followed(tmp_path):
    Path("inner").mkdir()
    with tarfile.open("inner/set.tar", "w") as tar:
        for prefix, (name, content) in zip(("../", f"{tmp_path}/", "./", "a/../../"), FILES.items(), strict=True):
            (info := tarfile.TarInfo(prefix + name)).size = len(content)
            tar.addfile(info, io.BytesIO(content))
        link = tarfile.TarInfo("val-images-idx3-ubyte")
        link.type, link.linkname = tarfile.SYMTYPE, str(write(".", {"private": FILES[name]}).absolute() / "private")
        tar.addfile(link)
    before = snapshot(".")
    assert_holds(load("inner/set.tar"), SPLITS)
    assert snapshot(".") == before


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_a_cut_archive(kind):
    path = Path(shutil.make_archive("set", kind, write("set", FILES)))
    path.write_bytes(path.read_bytes()[:30_000])
    with pytest.raises(DatasetError, match=f"{path.name} is damaged: .* Download or copy it again"):
        load(path)


def test_claims_beyond_the_file_or_the_limit(monkeypatch):
    (info := tarfile.TarInfo("train-images")).size = 10**12
    write(".", {"claims.tgz": gzip.compress(info.tobuf() + bytes(2048))})
    with pytest.raises(DatasetError, match="header claims"):
        load("claims.tgz")
    with zipfile.ZipFile("zeros.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("train-images", bytes(3_000_000))
    monkeypatch.setenv("TINYFEED_MAX_GB", "0.002")
    with pytest.raises(DatasetError, match=r"over the limit of 0\.002 GB.*TINYFEED_MAX_GB"):
        load("zeros.zip")


@pytest.mark.parametrize(
    ("name", "head", "megabytes", "message"),
    [
        ("a/1.png", b"", 1100, "over the limit of 1 GB"),
        ("a/1.png", b"", 300, "over the limit of 268 MB for one picture"),
        ("train-images", b"\0\0\x08\3\0\0\0\1\0\0\x44\0\0\0\x44\0", 300, "over the limit of 268 MB"),
    ],
)
def test_a_member_that_unpacks_to_far_more_is_refused_in_little_memory(name, head, megabytes, message):
    with zipfile.ZipFile("set.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("train-labels", idx(np.zeros(1, np.uint8)) if head else b"")
        with archive.open(name, "w") as member:
            for block in (head, *[bytes(1 << 20)] * megabytes):
                member.write(block)
    code = "import datasets, tracemalloc; tracemalloc.start()\ntry: datasets.load('set.zip')\n"
    code += "except datasets.DatasetError as error: print(error, tracemalloc.get_traced_memory()[1])"
    said = python(code).stdout
    assert message in said and int(said.split()[-1]) < 50e6


def test_more_archives_than_a_process_may_have_open_files():
    for n in range(120):
        shutil.make_archive(f"set/c{n}", ["zip", "tar", "gztar"][n % 3], pictures_at(f"made/{n}", f"{n}.png"))
    shutil.make_archive("outer", "zip", "set")
    code = "import resource, datasets; resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))\n"
    code += "print(*(datasets.load(source).fingerprint for source in ('set', 'outer.zip')))"
    assert python(code).stdout.split() == [load("set").fingerprint] * 2 and len(load("set").classes) == 120


@pytest.mark.parametrize("source", ["set", "set/loop"])
def test_a_link_to_itself(source):
    (write("set", FILES) / "loop").symlink_to("loop")
    with pytest.raises(DatasetError, match="loop is a link that leads back to itself"):
        load(source)
