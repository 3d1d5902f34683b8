import random
import re

import pytest

from datasets import DatasetError
from datasets.formats import text
from datasets.members import list_path
from test.support.sources import write


def lines(content):
    return list(text.lines(list_path(write("set", {"a.txt": content}))[0].members[0]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_lines_do_not_depend_on_where_a_block_ends(encoding, monkeypatch):
    rng = random.Random(0)
    for _ in range(200):
        monkeypatch.setattr(text, "BLOCK", rng.randint(1, 20))
        typed = "a" + "".join(rng.choices(["a,b", "é", "\n", "\r\n", "\r", "\x1a", "\n\ufeff", "\u2028"], k=12))
        expected = re.split("\r\n|\r|\n", re.sub(r"(\r\n|\r|\n)\Z", "", typed, count=1))
        assert lines(typed.encode(encoding)) == [line.rstrip("\x1a").removeprefix("\ufeff") for line in expected]


@pytest.mark.parametrize("before", [b"", b"a\n", b"a\n" * 4096])
def test_the_limit_is_on_one_line(before, monkeypatch):
    monkeypatch.setattr(text, "LONGEST_LINE", 10_000)
    assert lines(before + b"b" * 9999 + b"\nc")[-2:] == ["b" * 9999, "c"]
    with pytest.raises(DatasetError, match="a line of over 10,000 characters"):
        lines(before + b"b" * 10_001 + b"\nc")
