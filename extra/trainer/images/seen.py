"""Which images a run was trained on, by hashes of their pixels."""

import base64
import contextlib
from dataclasses import replace
from typing import Any

import numpy as np

from extra.data.dataset import Array
from extra.errors import UsageError
from extra.trainer.images.preparation import Preparation
from extra.trainer.images.rows import Images, image_hashes

MOST_RECORDED = 8_000_000  # training images whose hashes fit in the 100 MB of a safetensors header


def _pixels_of(preparation: Preparation) -> Preparation:
    """Without what does not change the pixels."""
    return replace(preparation, mean=None, std=None, rule=replace(preparation.rule, settled=True))


def _hashes(preparation: Preparation, images: Images, unprepared: bool) -> Array:
    pieces = (preparation.batch(piece, unprepared) for piece in images.pieces())
    return np.frombuffer(b"".join(image_hashes(pieces)), "<u8")


class Seen:
    """The hashes by the preparation that made the pixels. The runs that a run continues from may have had others."""

    def __init__(self, hashes: dict[Preparation, Array]) -> None:
        self._hashes = hashes

    def with_images(self, preparation: Preparation, images: Images) -> "Seen":
        key = _pixels_of(preparation)
        new = _hashes(preparation, images, False)
        return Seen(self._hashes | {key: np.union1d(self._hashes.get(key, new), new)})

    def among(self, images: Images, loaded_for: Preparation | None = None, unprepared: bool = False) -> Array:
        """A mask of the images. For a preparation that they were not `loaded_for`, their files are read again."""
        seen = np.zeros(len(images), bool)
        for key, hashes in self._hashes.items():
            own = images
            raw = unprepared
            if images.dataset and key != (loaded_for and _pixels_of(loaded_for)):
                data, raw = key.dataset(images.dataset)
                own = images.with_pixels(data)
            with contextlib.suppress(UsageError):  # images that an earlier run would refuse are none of its own
                seen |= np.isin(_hashes(key, own, raw), hashes)
        return seen

    def to_json(self, preparation: Preparation) -> dict[str, Any]:
        """The fields of a model's metadata."""
        if sum(map(len, self._hashes.values())) > MOST_RECORDED:
            return {"trained_on": None}
        texts = {key: base64.b64encode(hashes.tobytes()).decode() for key, hashes in self._hashes.items()}
        own = texts.pop(_pixels_of(preparation))
        return {"trained_on": own, "earlier": [{"input": key.to_json(), "trained_on": t} for key, t in texts.items()]}

    @classmethod
    def from_json(cls, about: dict[str, Any], preparation: Preparation) -> "Seen | None":
        if about["trained_on"] is None:
            return None
        texts = {Preparation.from_json(each["input"]): each["trained_on"] for each in about["earlier"]}
        texts[_pixels_of(preparation)] = about["trained_on"]
        return cls({key: np.frombuffer(base64.b64decode(text), "<u8") for key, text in texts.items()})
