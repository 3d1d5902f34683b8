"""numpy's arrays: an .npz with `x_train`, `y_train` and so on, one .npz for each split, or loose .npy files."""

import math
import tokenize
from collections.abc import Iterator

import numpy as np
from numpy.lib import format as npy

from extra.data.dataset import Array
from extra.errors import DatasetError

from ..layout.file_splits import split_of
from ..members import Member, damaged
from ..naming import normal, splits_in, words
from .arrays import add_split, pieces, stream_rows
from .roles import pairs
from .sink import Sink

NAME = "numpy arrays (.npz)"
OPTIONS = ("task",)
_ROLES = {
    "y": {"y", "label", "labels", "target", "targets", "tags"},
    "x": {"x", "image", "images", "img", "imgs", "data", "features"},
}
_CLASS_WORDS = {
    "classes",
    "names",
    "name",
    "class",
    "label",
    "labels",
    "target",
    "category",
    "y",
    "list",
    "arr",
    "fine",
}


def claims(member: Member) -> bool:
    return member.head.startswith(npy.MAGIC_PREFIX)


def _role(member: Member) -> str | None:
    """Tells what an array holds from its name, or where that is numpy's `arr_0`, from the archive's."""
    for name in member.parts[::-1][: 2 if member.name.startswith("arr_") else 1]:
        own = set(words(name)) - {"npy", "npz"}
        if own & {"classes", "names", "name"}:  # `feature_names` and `image_names` are no classes
            return "classes" if own <= _CLASS_WORDS else None
        if role := next((role for role, known in _ROLES.items() if known & own), None):
            return role
    return None


def has_images(members: list[Member]) -> bool:
    return {"x", "y"} <= set(map(_role, members))


def _rows(member: Member, sink: Sink) -> Iterator[Array]:
    with member.open() as stream:
        try:
            read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
            shape, fortran, dtype = read_header(stream)
        except (ValueError, SyntaxError, TypeError, tokenize.TokenError) as error:
            raise damaged(member, f"its header is broken ({str(error)[:80]})") from None
        if dtype.hasobject:
            raise DatasetError(
                f"{member} holds pickled objects, which could run code. Save it as plain numbers or strings."
            )
        if not fortran or not math.prod(shape):
            yield from stream_rows(stream, member, dtype, shape)
            return
        file = sink.spool(piece.tobytes() for piece in stream_rows(stream, member, dtype, [math.prod(shape)]))
    yield from pieces(np.memmap(file, dtype, "r", shape=shape, order="F"))


def read(members: list[Member], sink: Sink) -> list[str] | None:
    roles = {member: _role(member) for member in members}
    if "x" not in roles.values():
        found = ", ".join(member.name.removesuffix(".npy") for member in members[:8])
        raise DatasetError(
            f"{sink.listing.where} has the arrays {found}, "
            "and none is named as images. Name them x_train, y_train, x_test and y_test."
        )
    unknown = [member.name for member, role in roles.items() if role is None]
    one_split = len({split_of(member) for member, role in roles.items() if role == "x"}) == 1
    marks = [
        name
        for name in unknown
        if splits_in(name) - {"train"}
        or "split" in name
        or ({"is", "idx", "indices", "mask"} & {*words(name)} and splits_in(name))
    ]
    if marks and one_split:
        raise DatasetError(
            f"{sink.listing.where} has {marks[0]}, which looks like splits, but all its images are in one array. "
            "Save each split apart, as x_train, y_train, x_test and y_test."
        )
    if unknown:
        sink.note(f"left out {', '.join(unknown[:8])}, named as neither images nor labels")
    for split, (x, y) in pairs([m for m in members if roles[m] in ("x", "y")], lambda m: roles[m] == "y", sink).items():
        add_split(sink, split, (x, _rows(x, sink)), (y, _rows(y, sink)))
    for member in (member for member, role in roles.items() if role == "classes"):
        names = [name for piece in _rows(member, sink) for name in piece.ravel().tolist()]
        return [normal(name.decode(errors="replace") if isinstance(name, bytes) else str(name)) for name in names]
    return None
