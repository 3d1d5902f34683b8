"""torchvision's `training.pt` and `test.pt`: a `torch.save` of (images, labels), as a zip or in the legacy layout."""

import contextlib
import mmap
import struct
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from extra.data.dataset import SPLITS, Array
from extra.errors import DatasetError

from ..archives import is_zip, list_archives
from ..layout.file_splits import split_of
from ..members import Member, damaged
from ..naming import split_named
from .arrays import add_split, pieces
from .pickles import unpickle
from .roles import by_role
from .sink import Sink

NAME = "torch.save files"
_MAGIC = b"\x8a\x0a" + (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_TYPES = {
    "Byte": "u1",
    "Char": "i1",
    "Short": "i2",
    "Int": "i4",
    "Long": "i8",
    "Half": "f2",
    "Float": "f4",
    "Double": "f8",
}


class _Storage(NamedTuple):
    key: str
    dtype: str


class _View(NamedTuple):
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


_ALLOWED: dict[str, Any] = {
    **{f"torch.{name}Storage": dtype for name, dtype in _TYPES.items()},
    **dict.fromkeys(("torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2"), lambda *a: _View(*a[:4])),
    "collections.OrderedDict": lambda *_: {},
}


def claims(member: Member) -> bool:
    """A model's checkpoint has the same layout, so among other files one must be named after a split."""
    saved = _MAGIC in member.head[:32] or (is_zip(member) and b"/data.pkl" in member.head)
    return saved and (
        split_named(member.name) is not None or member.where.endswith(member.name) == (len(member.parts) == 1)
    )


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _views(stream: IO[bytes], member: Member) -> list[_View]:
    def storage(identifier: Any) -> _Storage:
        if identifier[1] not in _TYPES.values() or any(identifier[5:]):
            raise ValueError("an unknown kind of storage")
        return _Storage(_text(identifier[2]), identifier[1])

    found = unpickle(stream, member, _ALLOWED, storage)
    if type(found) not in (tuple, list) or len(found) != 2 or not all(isinstance(view, _View) for view in found):
        raise DatasetError(f"{member} does not hold a pair of tensors. Save it as torch.save((images, labels), path).")
    return list(found)


def _mapped(file: IO[bytes]) -> Array:
    with contextlib.suppress(ValueError):  # an empty file cannot be mapped
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
    return np.empty(0, np.uint8)


def _read_zip(member: Member, sink: Sink) -> tuple[list[_View], dict[str, Array], str]:
    with contextlib.ExitStack() as stack:
        inside = list_archives(member.where, [member], sink.spool, stack).members
        files = {"/".join(file.parts[len(member.parts) + 1 :]): file for file in inside}

        def content(name: str) -> Iterator[bytes]:
            with files[name].open(unpack=False) as stream:
                yield from iter(lambda: stream.read(1 << 22), b"")

        with files["data.pkl"].open() as stream:
            views = _views(stream, files["data.pkl"])
        order = ">" if "byteorder" in files and files["byteorder"].head == b"big" else "<"
        return views, {v.storage.key: _mapped(sink.spool(content(f"data/{v.storage.key}"))) for v in views}, order


def _read_legacy(member: Member, sink: Sink) -> tuple[list[_View], dict[str, Array], str]:
    """Five pickles (magic, version, system, the object, storage keys), then for each key a count and the elements."""
    with member.open() as stream:
        for _ in range(3):
            unpickle(stream, member, {})
        views = _views(stream, member)
        keys, at = unpickle(stream, member, {}), stream.tell()
    content, storages = _mapped(sink.spool(member.blocks())), {}
    sizes = {view.storage.key: np.dtype(view.storage.dtype).itemsize for view in views}
    for key in map(_text, keys):
        end = at + 8 + struct.unpack_from("<Q", content.data, at)[0] * sizes[key]
        if end > len(content):
            raise damaged(member, "it is cut short, or claims more elements than it holds")
        storages[key], at = content[at + 8 : end], end
    return views, storages, "<"


def _array(view: _View, content: Array, order: str, member: Member) -> Array:
    dtype = np.dtype(order + view.storage.dtype)
    if not view.shape or min(view.offset, *view.strides, *view.shape) < 0:
        raise ValueError("a tensor has no rows, or a negative size or stride")
    # numpy refuses a view that leaves its buffer.
    array: Array = np.ndarray(
        view.shape, dtype, content, view.offset * dtype.itemsize, [s * dtype.itemsize for s in view.strides]
    )
    if array.nbytes > max(len(content), 1 << 24):
        member.check_claim(array.nbytes)  # a stride of 0 repeats a few bytes any number of times
    return array


def read(members: list[Member], sink: Sink) -> None:
    files = by_role(members, split_of)
    for split in filter(files.__contains__, SPLITS):
        member = files[split]
        try:
            views, storages, order = (_read_zip if is_zip(member) else _read_legacy)(member, sink)
            x, y = (_array(view, storages[view.storage.key], order, member) for view in views)
        except (KeyError, ValueError, TypeError, AttributeError, OverflowError, struct.error) as error:
            raise damaged(member, f"its tensors do not fit their storage ({error})") from None
        add_split(sink, split, (member, pieces(x)), (member, pieces(y)))
