"""IDX, the format of MNIST: two zero bytes, a type, a rank, and then big-endian sizes and data."""

import struct
from collections.abc import Iterator

import numpy as np

from extra.data.dataset import Array

from ..members import Member, damaged
from ..naming import words
from .arrays import add_split, stream_rows
from .raw import is_dump
from .roles import pairs
from .sink import Sink

NAME = "IDX"
_QMNIST = (8).to_bytes(4, "big")  # the columns of its label files
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def claims(member: Member) -> bool:
    head = member.head
    has_magic = len(head) >= 4 and head[:2] == b"\0\0" and head[2] in _TYPES and 1 <= head[3] <= 4
    headerless = is_dump(member) or (member.name.endswith(".bin") and member.size % 3074 * (member.size % 3073) == 0)
    return has_magic and not headerless  # a file with no header can begin with any bytes


def _rows(member: Member) -> Iterator[Array]:
    with member.open() as stream:
        _, kind, rank = struct.unpack(">HBB", stream.read(4))
        if len(sizes := stream.read(4 * rank)) < 4 * rank:
            raise damaged(member, "it is cut short in its header")
        yield from stream_rows(stream, member, np.dtype(_TYPES[kind]), struct.unpack(f">{rank}I", sizes))


def _is_labels(member: Member) -> bool:
    named = "labels" in words(member.name)
    return member.head[3] == 1 or (member.head[3] == 2 and (named or member.head[8:12] in (b"\0\0\0\1", _QMNIST)))


def read(members: list[Member], sink: Sink) -> None:
    for split, (x, y) in pairs(members, _is_labels, sink).items():
        labels = _rows(y)
        if y.head[2:4] == b"\x0c\2" and y.head[8:12] == _QMNIST:
            sink.note(f"{y.name} has QMNIST's eight columns, of which the first is taken as the class")
            labels = (piece[:, 0] for piece in labels)
        add_split(sink, split, (x, _rows(x)), (y, labels))
