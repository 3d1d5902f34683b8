from pathlib import Path

import numpy as np
import pytest
from PIL import Image

COLOURS = {"red": (190, 60, 60), "green": (60, 190, 60), "<blue>": (60, 60, 190)}


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """The folders of two tiny pretrained models."""
    from test.support.hub import write_model

    folder = tmp_path_factory.mktemp("models")
    return {kind: str(write_model(kind, folder / kind)) for kind in ("dinov2", "resnet")}


@pytest.fixture
def photos():
    """Smooth blotches over each class's colour."""
    rng = np.random.default_rng(0)
    for split, count in (("train", 12), ("test", 4)):
        for name, colour in COLOURS.items():
            Path("photos", split, name).mkdir(parents=True)
            for number in range(count):
                small = Image.fromarray((rng.integers(-50, 50, (5, 6, 1)) + colour).astype(np.uint8))
                small.resize((120, 100), Image.Resampling.BICUBIC).save(f"photos/{split}/{name}/{number}.png")
    return Path("photos")
