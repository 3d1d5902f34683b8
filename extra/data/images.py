"""Decoding and resizing of images: the one rule that both the folder reader and prediction follow."""

import contextlib
import functools
import io
import math
import warnings
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

Pixels = NDArray[np.uint8]
Shape = tuple[int, ...]  # channels, height, width

SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .bmp .gif .tif .tiff .webp .ppm .pgm .pbm .pnm .avif .heic .heif".split()  # noqa: SIM905
)
_ORIENTATION = 0x0112


class UnreadableError(Exception):
    """Why an image cannot be read, in a few words."""


def is_clutter(name: str) -> bool:
    """Files and folders that systems and editors leave about, and that nobody means as data."""
    return name.startswith(".") or name.lower() in ("__macosx", "thumbs.db", "desktop.ini", "__pycache__", "@eadir")


def looks_like_image(head: bytes) -> bool:
    return head.startswith((b"\xff\xd8\xff", b"\x89PNG\r\n", b"GIF87a", b"GIF89a")) or head[8:12] == b"WEBP"


@functools.cache
def _formats() -> tuple[str, ...]:
    """Pillow would also hand PostScript to an interpreter; we open plain picture formats only."""
    with contextlib.suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
    Image.init()
    return tuple(
        name for name in ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "HEIF") if name in Image.OPEN
    )


@contextlib.contextmanager
def opened(content: bytes) -> Iterator[Image.Image]:
    """The image in a file's bytes. Whatever goes wrong while the block decodes it becomes `UnreadableError`."""
    try:
        yield Image.open(io.BytesIO(content), formats=_formats())
    except UnidentifiedImageError:
        if content[4:8] == b"ftyp" and "HEIF" not in _formats():
            raise UnreadableError('HEIC needs the heic extra: pip install ".[heic]" in tinyfeed\'s folder') from None
        raise UnreadableError("not an image" if content else "an empty file") from None
    except Exception as error:  # Pillow's decoders raise nearly every kind on damaged files
        raise UnreadableError(str(error) or type(error).__name__) from None


def _orientation(image: Image.Image) -> int:
    if image.format == "JPEG" and "exif" not in image.info and "xmp" not in image.info:
        return 1  # the common case, in which asking costs as much as decoding a small image
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # damaged EXIF data spoils no pixels
        return int(image.getexif().get(_ORIENTATION) or 1)


def natural_shape(image: Image.Image) -> Shape:
    """The shape of the image when it is upright: one channel if it is grey, else three."""
    width, height = image.size[::-1] if _orientation(image) in (5, 6, 7, 8) and image.format != "TIFF" else image.size
    grey = Image.getmodebase(image.mode) == "L" and image.mode not in ("P", "PA")
    if image.mode in ("P", "PA"):
        pixels = np.asarray(image.convert("RGBA"))[..., :3]
        grey = bool((pixels == pixels[..., :1]).all())
    return 1 if grey else 3, height, width


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F":
        raise UnreadableError("floating-point pixels have no known range; save it with 8 or 16 bits")
    elif image.has_transparency_data:  # show it as a viewer would: what lies under transparency is arbitrary
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def to_pixels(image: Image.Image, shape: Shape, *, shrink: bool = True) -> Pixels:
    """The image upright, as CHW of `shape`: resized until it just covers that, and cropped about its centre.

    `shrink` may change an `image` that is not yet decoded, and so is not for one that belongs to a user.
    """
    channels, height, width = shape
    if shrink and min(image.size) >= 4 * max(height, width):
        # JPEG can shrink by up to 8 as it decodes. Twice the size is kept, so that resizing still averages.
        image.draft(None, (2 * max(height, width),) * 2)
    if _orientation(image) != 1:
        image = ImageOps.exif_transpose(image)
    image = _in_mode(image, "L" if channels == 1 else "RGB")
    if image.size != (width, height):
        image = ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)
    return np.frombuffer(image.tobytes(), np.uint8).reshape(height, width, channels).transpose(2, 0, 1)


def resize(x: NDArray[np.generic], height: int, width: int) -> NDArray[np.generic]:
    """NCHW arrays by the rule of `to_pixels`. uint8 stays uint8; other types become float32."""
    planes = x.reshape(math.prod(x.shape[:2]), *x.shape[2:])
    planes = planes if x.dtype == np.uint8 else planes.astype(np.float32)
    fitted = [ImageOps.fit(Image.fromarray(plane), (width, height), Image.Resampling.BILINEAR) for plane in planes]
    return np.array(fitted).reshape(*x.shape[:2], height, width)


def to_picture(x: NDArray[np.generic]) -> Image.Image:
    """A CHW array of any type, to look at. Types other than uint8 are stretched over their own range."""
    if x.dtype != np.uint8:
        values = x.astype(np.float64) - x.astype(np.float64).min()
        x = (values * (255 / (values.max() or 1))).astype(np.uint8)
    return Image.fromarray(x[:3].transpose(1, 2, 0) if len(x) >= 3 else x[0])
