"""CIFAR-10 and CIFAR-100, in the python layout (pickled dicts) and the binary one (a label or two, then 3072 bytes)."""

import re
from typing import Any

import numpy as np

from extra.data.dataset import Array
from extra.errors import DatasetError
from extra.system.progress import progress

from ..members import Member, damaged
from .pickles import unpickle
from .roles import by_role
from .sink import Sink
from .text import lines

NAME = "CIFAR batches"
OPTIONS = ("coarse",)
_PIXELS = 3 * 32 * 32
_DATA = re.compile(r"(data_batch_\d+|test_batch|train|test)(\.bin)?(\.gz)*")
_NAMES = re.compile(r"(batches\.meta|meta|batches\.meta\.txt|(fine|coarse)_label_names\.txt)(\.gz)*")


class _Pickled:
    """Stands for numpy's array and its dtype, whose real constructors would allocate whatever they were told to."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments
        self.state: Any = ()

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def array(self) -> Array:
        _, shape, dtype, fortran, content = self.state
        kind = np.dtype(_text(dtype.state[1]) + _text(dtype.arguments[0]))
        return np.frombuffer(content, kind).reshape(shape, order="F" if fortran else "C")


_ALLOWED = dict.fromkeys(
    ("numpy.ndarray", "numpy.dtype", "numpy.core.multiarray._reconstruct", "numpy._core.multiarray._reconstruct"),
    _Pickled,
)


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _role(member: Member) -> str:
    return re.sub(r"(\.gz)*$", "", member.name)


def claims(member: Member) -> bool:
    if _DATA.fullmatch(member.name) or _NAMES.fullmatch(member.name):
        return "." in _role(member) or "batch" in member.name or member.head[:1] in (b"\x80", b"(", b"}")
    return False


def _dictionary(member: Member) -> dict[str, Any]:
    with member.open() as stream:
        found = unpickle(stream, member, _ALLOWED)
    if not isinstance(found, dict):
        raise damaged(member, f"it holds a {type(found).__name__}, not a CIFAR dictionary")
    return {_text(key): value for key, value in found.items()}


def _read_python(member: Member, split: str, key: str, sink: Sink) -> None:
    batch = _dictionary(member)
    try:
        labels = batch[key].array() if isinstance(batch[key], _Pickled) else np.array(batch[key])
        x = batch["data"].array()
    except (KeyError, ValueError, TypeError, AttributeError, IndexError) as error:
        raise damaged(member, f"it has no plain 'data' and {key!r} arrays ({error})") from None
    if x.dtype != np.uint8 or x.shape[1:] != (_PIXELS,) or labels.shape[:1] != x.shape[:1]:
        raise damaged(
            member, f"it has {x.dtype}{list(x.shape)} and {labels.size} labels, not uint8 rows of 3072, each with one"
        )
    sink.add_labels(split, labels, member)
    sink.add_images(split, x.reshape(-1, 3, 32, 32), member)


def _read_binary(member: Member, split: str, labels: int, column: int, sink: Sink) -> None:
    with member.open() as stream:
        while block := stream.read(1000 * (labels + _PIXELS)):
            if len(block) % (labels + _PIXELS):
                raise damaged(member, f"its length is not a whole number of rows of {labels + _PIXELS} bytes")
            if member.is_gzipped:
                member.check_claim(stream.tell())
            rows = np.frombuffer(block, np.uint8).reshape(-1, labels + _PIXELS)
            sink.add_labels(split, rows[:, column], member)
            sink.add_images(split, rows[:, labels:].reshape(-1, 3, 32, 32), member)


def _class_names(files: dict[str, Member], kind: str, binary: bool) -> list[str] | None:
    if binary:
        member = files.get(f"{kind}label_names.txt" if kind else "batches.meta.txt")
        return [name for line in lines(member) if (name := line.strip())] if member else None
    member = files.get("meta" if kind else "batches.meta")
    names = member and _dictionary(member).get(f"{kind}label_names")
    return [_text(name) for name in names] if isinstance(names, list) else None


def read(members: list[Member], sink: Sink) -> list[str]:
    files, where = by_role(members, _role), sink.listing.where
    data = [found for name in files if (found := _DATA.fullmatch(name))]
    sets, binary = {found[1] in ("train", "test") for found in data}, all(found[2] for found in data)
    if len(sets) == 2:
        raise DatasetError(f"{where} holds both CIFAR-10 and CIFAR-100. Give the path of one of them.")
    hundred, suffix = True in sets, ".bin" if binary else ""
    if sink.options.coarse and not hundred:
        raise DatasetError(f"{where} is laid out as CIFAR-10, which has no coarse labels. Give CIFAR-100.")
    count = max(5, sum(bool(found[2]) == binary and found[1].startswith("data") for found in data))
    names = ["train", "test"] if hundred else [*(f"data_batch_{i + 1}" for i in range(count)), "test_batch"]
    if absent := [name + suffix for name in names if name + suffix not in files]:
        raise DatasetError(
            f"{where} lacks {', '.join(absent)}, or has them empty. Give the whole CIFAR folder or archive."
        )
    kind = ("coarse_" if sink.options.coarse else "fine_") if hundred else ""
    with progress("reading CIFAR", len(names), "files", delay=1) as bar:
        for name in names:
            member, split = files[name + suffix], "test" if name.startswith("test") else "train"
            if binary:
                _read_binary(member, split, 1 + hundred, int(kind == "fine_"), sink)
            else:
                _read_python(member, split, f"{kind}labels", sink)
            bar.update()
    return _class_names(files, kind, binary) or list(map(str, range({"": 10, "fine_": 100, "coarse_": 20}[kind])))
