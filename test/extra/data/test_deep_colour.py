"""Colour of 16 bits, and TIFFs of many bands."""

import io
import struct

import numpy as np
import pytest
from PIL import Image

from datasets import DatasetError, load
from extra.trainer.images.preparation import Preparation
from test.smoke import deep_png
from test.support.plans import plan_of
from test.support.sources import write

PIXELS = np.random.default_rng(0).integers(200, 3900, (2, 6, 8, 3)).astype(np.uint16)


def tiff(pixels, order="<", planar=False, **tags):
    """Uncompressed. `tags` are further ones, each as `t` and its number."""
    height, width, bands = pixels.shape
    body = (pixels.transpose(2, 0, 1) if planar else pixels).astype(pixels.dtype.newbyteorder(order)).tobytes()
    strips = bands if planar else 1
    size = len(body) // strips
    fields = {256: [width], 257: [height], 258: [8 * pixels.itemsize] * bands, 259: [1], 262: [2], 277: [bands]}
    fields |= {273: [8 + n * size for n in range(strips)], 278: [height], 279: [size] * strips, 284: [1 + planar]}
    fields |= {int(name[1:]): values for name, values in tags.items()}
    entries = b""
    for tag, values in sorted(fields.items()):
        packed = struct.pack(f"{order}{len(values)}H", *values)
        if len(packed) > 4:
            packed, body = struct.pack(f"{order}I", 8 + len(body)), body + packed
        entries += struct.pack(f"{order}HHI", tag, 3, len(values)) + packed.ljust(4, b"\0")
    start = (b"II*\0" if order == "<" else b"MM\0*") + struct.pack(f"{order}I", 8 + len(body))
    return start + body + struct.pack(f"{order}H", len(fields)) + entries + bytes(4)


WRITERS = {
    "a.png": deep_png,
    "a.tif": tiff,
    "big-endian.tif": lambda pixels: tiff(pixels, ">"),
    "planar.tif": lambda pixels: tiff(pixels, planar=True),
    "turned.tif": lambda pixels: tiff(np.rot90(pixels), t274=[6]),
    "alpha.tif": lambda pixels: tiff(np.dstack([pixels, np.full((6, 8), 65535, np.uint16)]), t338=[2]),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_narrow_band_is_stretched_and_predict_reads_it_alike(name):
    data = load(write("set", {f"{n}/{name}": WRITERS[name](pixels) for n, pixels in enumerate(PIXELS)}))
    expected = (PIXELS - PIXELS.min()) / np.ptp(PIXELS) * 255
    np.testing.assert_allclose(data.train.x.transpose(0, 2, 3, 1), expected, atol=0.51)
    preparation = Preparation.from_json(plan_of(data, test=data.train).preparation.to_json())
    with Image.open(f"set/0/{name}") as opened:
        for given in (f"set/0/{name}", opened):
            np.testing.assert_array_equal(preparation.image(given), data.train.x[0])


def test_a_wide_band_keeps_its_top_byte():
    data = load(write("set", {f"{n}/a.png": deep_png(pixels * 16) for n, pixels in enumerate(PIXELS)}))
    np.testing.assert_array_equal(data.train.x.transpose(0, 2, 3, 1), PIXELS >> 4)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (tiff(PIXELS[0].repeat(4, 2), t262=[1], t338=[0] * 11), "it has 12 bands"),
        (tiff(PIXELS[0].repeat(2, 2)[..., :4].astype(np.uint8), t338=[0]), "it has 4 bands"),
        (tiff(PIXELS[0].astype(np.float32), t339=[3] * 3), "a TIFF of 3 bands with 32 bits"),
    ],
    ids=["many", "near infrared", "floats"],
)
def test_what_is_not_read_is_refused_for_that_cause(content, cause):
    with pytest.raises(DatasetError, match=cause):
        load(write("set", {"a/0.tif": content}))


@pytest.mark.parametrize("mode", ["RGBA", "CMYK", "LA", "P", "YCbCr", "1"])
def test_a_tiff_of_any_usual_mode_has_no_band_too_many(mode):
    Image.new("RGB", (4, 4), "white").convert(mode).save(content := io.BytesIO(), "TIFF", compression="tiff_lzw")
    assert load(write("set", {"a/0.tif": content.getvalue()})).train.x.min() > 250
