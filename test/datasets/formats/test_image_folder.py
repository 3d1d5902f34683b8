import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image, JpegImagePlugin

from datasets import DatasetError, load
from extra.trainer.images.preparation import Preparation
from test.support.plans import plan_of
from test.support.processes import python
from test.support.sources import arrays, assert_holds, image_folder, snapshot, write

SPLITS, CLASSES = arrays((3, 10, 14), (12, 6), 3), ("bus", "cat", "train")


def test_clutter_is_passed_over_and_other_files_are_counted(capsys):
    expected = image_folder("set", SPLITS, CLASSES)
    first = min(Path("set/train/cat").iterdir())
    clutter = ".DS_Store", "train/cat/._0.png", "train/cat/Thumbs.db", "__MACOSX/train/cat/0.png"
    write("set", dict.fromkeys([*clutter, "train/a.txt", "train/bus/b.txt"], b"junk"))
    write("set", {"train/.ipynb_checkpoints/0.png": first.read_bytes()})
    first.rename(first.with_suffix(".PNG"))
    Path("set/train/empty").mkdir()
    before = snapshot("set")
    for source in ("set", shutil.make_archive("set", "zip", ".", "set"), shutil.make_archive("set", "gztar", "set")):
        assert_holds(data := load(source), expected)
        said = capsys.readouterr().err
        assert data.classes == CLASSES and "ignored 2 files that are not images (2 .txt)" in said and "empty" in said
    assert snapshot("set") == before


@pytest.mark.parametrize(("name", "split"), [("valid", "val"), ("Validation", "val"), ("TEST", "test")])
def test_names_of_splits(name, split):
    expected = image_folder("set", {"Train": SPLITS["train"], name: SPLITS["test"]})
    assert_holds(load("set"), {"train": expected["Train"], split: expected[name]})


def test_with_no_split_folders_a_class_may_be_called_train():
    expected = image_folder("set", {"": SPLITS["train"]}, CLASSES)
    assert_holds(data := load("set"), {"train": expected[""]})
    assert data.classes == CLASSES


def test_one_class_list_serves_all_splits():
    image_folder("set", {"train": SPLITS["train"]}, ["10", "9", "2"])
    image_folder("set", {"test": (SPLITS["test"][0], np.zeros(6, int))}, ["10"])
    data = load("set")
    assert data.classes == ("2", "9", "10") and set(data.test.y) == {2}


def test_both_unicode_forms_are_one_class():
    for split, form in (("train", "NFD"), ("test", "NFC")):
        image_folder("set", {split: SPLITS[split]}, [unicodedata.normalize(form, n) for n in ("a", "café", "z")])
    assert load("set").classes == ("a", "café", "z")


def test_a_test_folder_with_no_classes_is_left_out(capsys):
    image_folder("set", {"train": SPLITS["train"]})
    image_folder("set", {"test": SPLITS["test"]}, [""] * 3)
    assert load("set").test is None and "left out the folder test (6 images)" in capsys.readouterr().err


def two_classes(images, **options):
    for number, (name, image) in enumerate(images.items()):
        Path("set", "ab"[number > 0]).mkdir(parents=True, exist_ok=True)
        image.save(Path("set", "ab"[number > 0], f"{number}{name}"), **options)


def test_every_mode():
    colour = Image.new("RGB", (8, 8), (200, 100, 50))
    images = {
        "grey.png": (Image.new("L", (8, 8), 90), (90, 90, 90)),
        "palette.png": (colour.quantize(), (200, 100, 50)),
        "rgba.png": (colour.convert("RGBA"), (200, 100, 50)),
        "clear.png": (Image.new("RGBA", (8, 8)), (255, 255, 255)),
        "cmyk.jpg": (colour.convert("CMYK"), (200, 100, 50)),
        "deep.png": (Image.fromarray(np.full((8, 8), 90 * 257, np.uint16)), (90, 90, 90)),
        "bits.bmp": (Image.new("1", (8, 8), 1), (255, 255, 255)),
    }
    two_classes({name: image for name, (image, _) in images.items()})
    np.testing.assert_allclose(load("set").train.x.mean((2, 3)), [pixel for _, pixel in images.values()], atol=1)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
def test_exif_rotation(suffix):
    upright, exif = np.kron(np.array([[0, 60], [120, 180], [240, 30]]), np.ones((8, 8))).astype(np.uint8), Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    two_classes(dict.fromkeys([f"a{suffix}", f"b{suffix}"], Image.fromarray(np.rot90(upright))), exif=exif)
    np.testing.assert_allclose(load("set").train.x[0, 0], upright, atol=2)


def test_mixed_sizes_are_resized_and_cropped_about_the_centre(capsys):
    wide = np.kron(np.array([[0, 200, 200, 0]]), np.ones((100, 100))).astype(np.uint8)
    two_classes({"wide.png": Image.fromarray(wide)} | {f"{i}.png": Image.new("L", (9, 9)) for i in range(3)})
    x = load("set").train.x
    assert x.shape == (4, 1, 64, 64) and (x[0] == 200).all() and "64 x 64" in capsys.readouterr().err
    assert load("set", size=20).train.x.shape == (4, 1, 20, 20)


def test_one_colour_image_late_among_grey_ones():
    grey = image_folder("set", arrays((1, 6, 6), (600,), 2))["train"][0]
    Image.new("RGB", (6, 6), (1, 2, 3)).save("set/train/1/last.png")
    x = load("set").train.x
    np.testing.assert_array_equal(x[:-1], grey.repeat(3, 1))
    assert x[-1, :, 0, 0].tolist() == [1, 2, 3]


def test_large_photos_shrink_as_they_decode(monkeypatch):
    two_classes(dict.fromkeys(["a.jpg", "b.jpg"], Image.new("RGB", (1600, 1200), "red")))
    sizes, read = [], JpegImagePlugin.JpegImageFile.load_read
    monkeypatch.setattr(JpegImagePlugin.JpegImageFile, "load_read", lambda im, n: sizes.append(im.size) or read(im, n))
    assert load("set").train.x[:, 0].min() > 250 and set(sizes) == {(200, 150)}


def test_unreadable_images_are_all_named_or_skipped(capsys):
    expected = image_folder("set", SPLITS)
    cut = min(Path("set/train/0").iterdir()).read_bytes()[:200]
    write("set", {"train/0/cut.png": cut, "train/1/empty.jpg": b"", "test/2/page.jpg": b"<html>"})
    with pytest.raises(DatasetError, match=r"(?s)3 of the images.*cut\.png.*empty\.jpg.*page\.jpg.*--skip-unreadable"):
        load("set")
    assert_holds(load("set", skip_unreadable=True), expected)
    assert "skipped 3 unreadable images" in capsys.readouterr().err


def test_heic_with_and_without_its_extra():
    two_classes({f"{i}.HEIC": pillow_heif.from_pillow(Image.new("RGB", (64, 64), (200, 100, 50))) for i in "ab"})
    without = "import sys; sys.modules['pillow_heif'] = None; from datasets import load; load('set')"
    assert "HEIC needs the heic extra" in python(without, status=1).stderr
    np.testing.assert_allclose(load("set").train.x.mean((0, 2, 3)), (200, 100, 50), atol=4)


def test_worker_processes_keep_the_order(monkeypatch):
    monkeypatch.setattr("datasets.formats.pictures.WORKER_FILES", 10)
    monkeypatch.setattr("datasets.formats.pictures.GROUP_FILES", 7)
    monkeypatch.setenv("NUM_CPU_THREADS", "3")
    expected = image_folder("set", arrays((3, 5, 5), (100, 30)))
    assert_holds(load("set"), expected)


@pytest.mark.parametrize(("low", "high", "hot"), [(51250, 52150, False), (0, 255, False), (900, 1900, True)])
def test_a_narrow_band_of_16_bits_survives_and_predict_reads_it_alike(low, high, hot, capsys):
    ramp = np.linspace(low, high, 1024).reshape(32, 32).astype(np.uint16)
    ramp[0, 0] = 65535 if hot else low
    two_classes({"down.png": Image.fromarray(ramp), "across.png": Image.fromarray(ramp.T.copy())})
    data = load("set")
    assert len(np.unique(data.train.x[0])) > 250 and "stretched" in capsys.readouterr().err
    preparation = Preparation.from_json(plan_of(data, test=data.train).preparation.to_json())
    np.testing.assert_array_equal(preparation.image("set/a/0down.png"), data.train.x[0])


@pytest.mark.parametrize(("inks", "ground"), [((255, 255), 0), ((255, 0), 128), ((0, 90), 255)])
def test_strokes_on_a_transparent_ground_survive(inks, ground):
    pixels = np.zeros((2, 8, 8, 4), np.uint8)
    pixels[0, 4], pixels[1, :, 4] = ((ink, ink, ink, 255) for ink in inks)
    two_classes({f"{n}.png": Image.fromarray(image) for n, image in enumerate(pixels)})
    x = load("set").train.x
    assert (x[:, 0, 4, 4].tolist(), x[:, 0, 0, 0].tolist()) == (list(inks), [ground] * 2)


def test_pictures_that_all_come_out_alike():
    wide = np.zeros((2, 200, 600), np.uint8)
    wide[0, :, :50] = wide[1, :, -50:] = 255
    two_classes({f"{n}.png": Image.fromarray(image) for n, image in enumerate(wide)})
    with pytest.raises(DatasetError, match="differ as files, but all come out alike"):
        load("set")


def test_a_photo_of_200_megapixels():
    two_classes({"large.jpg": Image.new("L", (16320, 12240), 200), "small.jpg": Image.new("L", (8, 8))})
    limit = Image.MAX_IMAGE_PIXELS
    assert load("set").train.x.mean((1, 2, 3)).tolist() == [200, 0] and limit == Image.MAX_IMAGE_PIXELS
