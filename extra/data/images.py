"""Decoding and resizing of images: the one rule that both the folder reader and prediction follow."""

import contextlib
import functools
import io
import math
import threading
import warnings
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from extra.data import deep_colour
from extra.errors import UsageError
from extra.system.options import option

Pixels = NDArray[np.uint8]
Shape = tuple[int, ...]  # channels, height, width

SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .bmp .gif .tif .tiff .webp .ppm .pgm .pbm .pnm .avif .heic .heif".split()  # noqa: SIM905
)
FILTERS = ("nearest", "box", "bilinear", "hamming", "bicubic", "lanczos")
RESIZES = ("crop", "pad", "squash")
LARGEST_FILE = 1 << 28  # bytes of one picture
LARGEST_PHOTO = 260_000_000  # pixels of a JPEG or HEIC. Other formats keep Pillow's limit, of 179 million
_ORIENTATION = 0x0112
_METADATA = "exif", "xmp", "XML:com.adobe.xmp", "Raw profile type exif"
_pillows_limit = threading.Lock()


@dataclass(frozen=True, kw_only=True)
class Rule:
    """All that decides how a picture becomes pixels of a given shape. docs/data.md repeats it in plain Pillow.

        Rule()                                               # cover the shape, and crop about the centre
        Rule(crop=224 / 256, filter="bicubic", draft=False)  # as transformers prepares pictures for DINOv2
        Rule(squash=True, draft=False)                       # and for ViT
        Rule(pad=True)                                       # fit the whole picture in, between black bars

    `dataclasses.asdict(rule)` can be saved as JSON, and `Rule(**fields)` reads it back.
    """

    # The share of the shorter side that is kept: the picture is resized to `size / crop`, and `size` whole pixels are
    # cut from its centre. None keeps all of that side, and resizes and crops in one step, as `ImageOps.fit` does.
    crop: float | None = None
    filter: str = "bilinear"  # one of `FILTERS`
    squash: bool = False  # resize each side on its own, so that proportions change and the longer side is not cut
    centre: str = "floor"  # how half of an odd margin is rounded: "floor" as transformers does, or "round" as timm does
    draft: bool = True  # let a JPEG of four times the size shrink as it is decoded: much faster, and slightly different
    levels: tuple[int, int] | None = None  # the 16-bit values that become 0 and 255; None keeps the top byte
    ground: int = 255  # the grey that shows through transparency
    settled: bool = False  # if not, `load` changes `levels` and `ground` where their defaults would lose the picture
    pad: bool = False  # keep the whole picture and its proportions, and fill the rest with black

    def __post_init__(self) -> None:
        if self.levels is not None:
            object.__setattr__(self, "levels", tuple(self.levels))  # JSON gives a list
        for name, right, wanted in (
            ("crop", self.crop is None or 0 < self.crop <= 1, "a share above 0 and up to 1, or None"),
            ("filter", self.filter in FILTERS, f"one of {', '.join(FILTERS)}"),
            ("centre", self.centre in ("floor", "round"), "floor or round"),
            ("levels", not self.levels or self.levels[0] < self.levels[-1], "(lowest, highest), or None"),
            ("pad", not (self.pad and (self.squash or self.crop)), "it without `crop` and `squash`"),
            ("ground", self.ground in range(256), "a grey from 0 to 255"),
        ):
            if not right:
                raise UsageError(f"The rule's `{name}` is {getattr(self, name)!r}. Give {wanted}.")

    @property
    def keeps_all(self) -> bool:
        """Whether every part of any picture shows in its pixels."""
        return self.pad or (self.squash and self.crop in (None, 1))

    def by(self, resize: "Rule | str") -> "Rule":
        """This rule, changed to one of `RESIZES`. Another rule stays as it is."""
        if isinstance(resize, Rule):
            return resize
        if resize not in RESIZES:
            raise UsageError(f"{option('resize')} is {resize!r}. Give crop, pad or squash.")
        return replace(
            self, crop=self.crop if resize == "crop" else None, squash=resize == "squash", pad=resize == "pad"
        )

    def for_cache(self) -> dict[str, Any]:
        """Its fields, without one that an earlier version lacks, so that a set keeps its folder in the cache."""
        return {name: value for name, value in asdict(self).items() if name != "pad" or value}


DEFAULT_RULE = Rule()


class UnreadableError(Exception):
    """Why an image cannot be read, in a few words."""


def too_large(size: int) -> str:
    return f"{size / 1e6:,.0f} MB, over the limit of {LARGEST_FILE / 1e6:.0f} MB for one picture"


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


def _open(content: bytes) -> Image.Image:
    """Pillow refuses a phone's largest photos by a setting of the whole process, which is put back at once."""
    deep_colour.check_bands(content)
    with _pillows_limit:
        usual = Image.MAX_IMAGE_PIXELS
        if usual and (content.startswith(b"\xff\xd8\xff") or content[4:8] == b"ftyp"):
            Image.MAX_IMAGE_PIXELS = max(usual, LARGEST_PHOTO)
        try:
            image = Image.open(io.BytesIO(content), formats=_formats())
        finally:
            Image.MAX_IMAGE_PIXELS = usual
    if image.width * image.height > LARGEST_PHOTO:
        raise ValueError(f"{image.width} x {image.height} pixels, over the limit of {LARGEST_PHOTO // 10**6} million")
    deep_colour.attach(image, content)
    return image


@contextlib.contextmanager
def opened(content: bytes) -> Iterator[Image.Image]:
    """The image in a file's bytes. Whatever goes wrong while the block decodes it becomes `UnreadableError`."""
    try:
        yield _open(content)
    except UnidentifiedImageError:
        if content[4:8] == b"ftyp" and "HEIF" not in _formats():
            raise UnreadableError('HEIC needs the heic extra: pip install ".[heic]" in tinyfeed\'s folder') from None
        if kind := deep_colour.kind_of_tiff(content):
            raise UnreadableError(f"{kind}, which is not read; save it with 8 or 16 bits, in grey or RGB") from None
        raise UnreadableError("not an image" if content else "an empty file") from None
    except Exception as error:  # Pillow's decoders raise nearly every kind on damaged files
        raise UnreadableError(str(error) or type(error).__name__) from None


def _orientation(image: Image.Image) -> int:
    if image.format == "PNG":
        image.load()  # its EXIF data may follow the pixels
    if image.format in ("JPEG", "PNG") and image.info.keys().isdisjoint(_METADATA):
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


def _stretched(values: NDArray[Any], levels: tuple[int, int]) -> Pixels:
    low, high = levels
    return ((values.astype(np.float64).clip(low, high) - low) * (255 / (high - low))).round().astype(np.uint8)


def _with_colour_stretched(image: Image.Image, levels: tuple[int, int]) -> Image.Image:
    """Any image but one of 16-bit colour stays as it is."""
    if (deep := deep_colour.of(image)) is None:
        return image
    alpha = [] if deep.alpha is None else [(deep.alpha >> 8).astype(np.uint8)]
    stretched = Image.fromarray(np.dstack([_stretched(deep.colour, levels), *alpha]))
    stretched.getexif()[_ORIENTATION] = deep.orientation or _orientation(image)
    return stretched


def _in_mode(image: Image.Image, mode: str, rule: Rule) -> Image.Image:
    if image.mode.startswith("I") and rule.levels:
        image = Image.fromarray(_stretched(np.asarray(image), rule.levels))
    elif image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F":
        raise UnreadableError("floating-point pixels have no known range; save it with 8 or 16 bits")
    elif image.has_transparency_data:  # show it as a viewer would: what lies under transparency is arbitrary
        image = Image.alpha_composite(Image.new("RGBA", image.size, (rule.ground,) * 3), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _fitted(image: Image.Image, height: int, width: int, rule: Rule) -> Image.Image:
    how = Image.Resampling[rule.filter.upper()]
    if rule.pad:
        scale = min(width / image.width, height / image.height)
        wide, high = (max(1, round(side * scale)) for side in image.size)
        padded = Image.new(image.mode, (width, height))
        padded.paste(image.resize((wide, high), how), ((width - wide) // 2, (height - high) // 2))
        return padded
    if rule.crop is None and not rule.squash:
        return image if image.size == (width, height) else ImageOps.fit(image, (width, height), how)
    wide, high = (int(side / (rule.crop or 1) + 1e-6) for side in (width, height))
    if not rule.squash:
        wide, high = max(wide, high * image.width // image.height), max(high, wide * image.height // image.width)
    left, top = (round(spare / 2) if rule.centre == "round" else spare // 2 for spare in (wide - width, high - height))
    if wide * high > 64 * width * height:  # a long strip would take gigabytes if all of it were resized
        across, down = image.width / wide, image.height / high
        return image.resize(
            (width, height), how, (left * across, top * down, (left + width) * across, (top + height) * down)
        )
    return image.resize((wide, high), how).crop((left, top, left + width, top + height))


def to_pixels(image: Image.Image, shape: Shape, *, rule: Rule = DEFAULT_RULE, shrink: bool = True) -> Pixels:
    """Turns the image upright, and resizes and crops it to CHW pixels of `shape` by the `rule`.

    `shrink` may change an `image` that is not yet decoded, and so is not for one that belongs to a user.
    """
    channels, height, width = shape
    if shrink and (rule.draft or image.width * image.height > 1 << 26) and min(image.size) >= 4 * max(height, width):
        # JPEG can shrink by up to 8 as it decodes. Twice the size is kept, so that resizing still averages.
        image.draft(None, (2 * max(height, width),) * 2)
    if rule.levels:
        image = _with_colour_stretched(image, rule.levels)
    if _orientation(image) != 1:
        image = ImageOps.exif_transpose(image)
    image = _fitted(_in_mode(image, "L" if channels == 1 else "RGB", rule), height, width, rule)
    return np.frombuffer(image.tobytes(), np.uint8).reshape(height, width, channels).transpose(2, 0, 1)


def resize(x: NDArray[np.generic], height: int, width: int, *, rule: Rule = DEFAULT_RULE) -> NDArray[np.generic]:
    """Resizes NCHW arrays as `to_pixels` does pictures. uint8 stays uint8; other types become float32."""
    planes = x.reshape(math.prod(x.shape[:2]), *x.shape[2:])
    planes = planes if x.dtype == np.uint8 else planes.astype(np.float32)
    fitted = [_fitted(Image.fromarray(plane), height, width, rule) for plane in planes]
    return np.array(fitted, planes.dtype).reshape(*x.shape[:2], height, width)


def to_picture(x: NDArray[np.generic]) -> Image.Image:
    """A CHW array of any type, to look at. Types other than uint8 are stretched over their own range."""
    if x.dtype != np.uint8:
        values = x.astype(np.float64) - x.astype(np.float64).min()
        x = (values * (255 / (values.max() or 1))).astype(np.uint8)
    return Image.fromarray(x[:3].transpose(1, 2, 0) if len(x) >= 3 else x[0])
