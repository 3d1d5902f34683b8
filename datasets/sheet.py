"""A picture of a set: a row of images for each class, tag or number, with its name."""

import contextlib
import math
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from extra.data.dataset import Split
from extra.data.images import to_picture
from extra.data.summary import rows_showing

MOST_CLASSES = 200
_CELL, _NAME, _GAP = 64, 150, 4


def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Pillow's own font has few letters beyond ASCII, so a system's comes first."""
    for name in ("DejaVuSans.ttf", "Arial Unicode.ttf", "Arial.ttf"):
        with contextlib.suppress(OSError):
            return ImageFont.truetype(name, 13)
    return ImageFont.load_default(13)


def contact_sheet(split: Split, classes: Sequence[str]) -> Image.Image:
    """Many classes are set in several columns, with fewer images each."""
    classes, font = classes[:MOST_CLASSES], _font()
    columns = math.ceil(len(classes) / 25)
    rows, shown = math.ceil(len(classes) / columns), max(2, 10 // columns)
    scale = _CELL / max(split.x.shape[2:])
    height, width = (max(1, round(side * (math.floor(scale) or scale))) for side in split.x.shape[2:])
    pitch, column = max(height, 18) + _GAP, _NAME + shown * (width + _GAP)
    sheet = Image.new("RGB", (columns * column, rows * pitch + _GAP), "white")
    draw = ImageDraw.Draw(sheet)
    for label, name in enumerate(classes):
        left, top, text = (
            label // rows * column + _NAME,
            label % rows * pitch + _GAP,
            ascii(name) if not name.isprintable() else name,
        )
        while draw.textlength(text, font) > _NAME - 12:
            text = text[:-2] + "…"
        draw.text((left - 8, top + (pitch - _GAP) / 2), text, "black", font, "rm")
        for place, row in enumerate(rows_showing(split.y, label, shown)):
            how = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.BILINEAR
            sheet.paste(to_picture(split.x[row]).resize((width, height), how), (left + place * (width + _GAP), top))
    return sheet
