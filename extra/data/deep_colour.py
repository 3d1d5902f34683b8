"""Pictures that Pillow reads only in part: it keeps the top byte of 16-bit colour, and drops a TIFF's further bands."""

import contextlib
import io
import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_TIFF = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
_BITS, _PHOTOMETRIC, _ORIENTATION, _SAMPLES, _PLANAR, _EXTRA = 258, 262, 274, 277, 284, 338
_RGB = 2
_COLOUR_BANDS = {0: 1, 1: 1, 3: 1, 5: 4}  # by the photometric interpretation: grey, a palette, CMYK. Others have three
_ATTRIBUTE = "tinyfeed_deep_colour"


class Deep(NamedTuple):
    colour: NDArray[np.uint16]  # (H, W, 3), or (H, W, 1) beside an alpha
    alpha: NDArray[np.uint16] | None
    orientation: int | None  # of a TIFF, whose tag Pillow removes as it turns its own pixels


def _tags(content: bytes) -> dict[int, Any]:
    """Those of a TIFF's first picture, each as a tuple. Any other file has none, and nor has a damaged one."""
    if not content.startswith(_TIFF):
        return {}
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        tags = ImageFileDirectory_v2(content[: 16 if b"+" in content[:4] else 8])
        file = io.BytesIO(content)
        file.seek(tags.next)
        tags.load(file)
        wanted = (tag for tag in (_BITS, _PHOTOMETRIC, _ORIENTATION, _SAMPLES, _PLANAR, _EXTRA) if tag in tags)
        return {tag: tags[tag] if isinstance(tags[tag], tuple) else (tags[tag],) for tag in wanted}
    return {}


def kind_of_tiff(content: bytes) -> str | None:
    tags = _tags(content)
    return f"a TIFF of {tags.get(_SAMPLES, [1])[0]} bands with {tags[_BITS][0]} bits" if _BITS in tags else None


def check_bands(content: bytes) -> None:
    """One band beside the colours may be an alpha, unless the file says that it is something else."""
    if tags := _tags(content):
        bands = tags.get(_SAMPLES, [1])[0]
        further = bands - _COLOUR_BANDS.get(tags.get(_PHOTOMETRIC, [_RGB])[0], 3)
        if further > 1 or (further == 1 and 0 in tags.get(_EXTRA, ())):
            raise ValueError(f"it has {bands} bands, and only grey or RGB is read; save three, or all as an .npz")


def is_deep(content: bytes) -> bool:
    if content.startswith(b"\x89PNG"):
        return content[24:26] in (b"\x10\x02", b"\x10\x04", b"\x10\x06")
    tags = _tags(content)
    return tags.get(_PHOTOMETRIC) == (_RGB,) and set(tags.get(_BITS, ())) == {16}


def _decode(content: bytes) -> Deep:
    import imagecodecs

    tags = _tags(content)
    pixels = imagecodecs.tiff_decode(content, index=0) if tags else imagecodecs.png_decode(content)
    if tags.get(_PLANAR) == (2,):
        pixels = pixels.transpose(1, 2, 0)
    orientation = tags.get(_ORIENTATION, [1])[0] if tags else None
    if pixels.shape[2] in (2, 4):
        return Deep(pixels[..., :-1], pixels[..., -1], orientation)
    return Deep(pixels, None, orientation)


def attach(image: Image.Image, content: bytes) -> None:
    """Keeps all the bits of the file that `image` was opened from, if it is of 16-bit colour."""
    if is_deep(content):
        setattr(image, _ATTRIBUTE, _decode(content))


def of(image: Image.Image) -> Deep | None:
    """An image that a user has opened is read again from its file."""
    name = getattr(image, "filename", "")
    if name and image.format in ("PNG", "TIFF") and not hasattr(image, _ATTRIBUTE) and os.path.isfile(name):
        attach(image, Path(name).read_bytes())
    return getattr(image, _ATTRIBUTE, None)
