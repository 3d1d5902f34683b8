from pathlib import Path

import numpy as np
import pytest

from datasets import DatasetError, batches, fetch_coco_cse
from test.support.sources import coco, snapshot


def test_samples():
    samples, _ = coco("val")
    data = fetch_coco_cse("val")
    for sample, (image, embedding) in zip(data, samples, strict=True):
        np.testing.assert_array_equal(sample["img"], image, strict=True)
        np.testing.assert_array_equal(sample["vertices"], embedding[None, ..., 0].astype(np.int64), strict=True)
        mask, border = (embedding[None, ..., i].astype(np.float32) for i in (1, 2))
        for key, expected in {"mask": mask, "border": border, "E_mask": 1 - mask - border}.items():
            np.testing.assert_array_equal(sample[key], expected, strict=True)
        assert sample["embed_map"] is data.embed_map
    assert fetch_coco_cse("val", transform=lambda sample: sample["img"].shape)[-1] == (3, 18, 10)


@pytest.mark.parametrize("normalize", [True, False])
def test_the_statistics_are_the_raw_maps(normalize, cache):
    raw, before = coco("val")[1].astype(np.float64), snapshot("val")
    data, centred = fetch_coco_cse("val", normalize=normalize), raw - raw.mean(0)
    rstd, saved = ((centred**2).mean(0) + 1e-8) ** -0.5, np.load(data.stats_path)
    expected = {"embed_mean": raw.mean(0), "embed_rstd": rstd, "embed_map": centred * rstd if normalize else raw}
    for name, values in expected.items():
        np.testing.assert_allclose(getattr(data, name), values, 1e-6)
        np.testing.assert_allclose(saved[name], values, 1e-6)
    assert cache in data.stats_path.parents and snapshot("val") == before


def test_a_batch_does_not_stack_the_map():
    coco("val")
    last = list(batches(fetch_coco_cse("val"), 3, last="pad"))[-1]
    assert (last["img"].shape, last["embed_map"].shape) == ((3, 3, 18, 10), (50, 16))


def test_faults_name_the_file():
    coco("val")
    np.save("val/embedding/3.npy", np.array([{}]))
    with pytest.raises(DatasetError, match=r"3\.npy is damaged.*row 3"):
        list(batches(fetch_coco_cse("val"), 2))
    Path("val/embedding/3.npy").unlink()
    with pytest.raises(DatasetError, match=r"no \.npy file for 1 of the images \(3\.png"):
        fetch_coco_cse("val")
