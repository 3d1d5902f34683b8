"""A frozen model's features of images, computed once and kept in the cache.

They are kept by the images' content, in blocks that are written whole. So moving a picture to another class costs
nothing, and a pass that is killed loses only its last few seconds.
"""

import contextlib
import hashlib
import io
import time
import zipfile
from pathlib import Path

import numpy as np
from tinygrad import Tensor

from extra.data.dataset import Array, rows_per_chunk
from extra.errors import TrainingError
from extra.nets.backbone import Backbone
from extra.nets.contract import Trainable
from extra.system.cache import FEATURES, cache_roots, writable, writing
from extra.system.files import write_whole
from extra.system.options import option
from extra.system.progress import note, progress
from extra.system.world import World
from extra.trainer import weights
from extra.trainer.evaluate import PLAIN, Evaluator
from extra.trainer.labelled import Images
from extra.trainer.preparation import Preparation

VERSION = 1
SAVE_SECONDS = 5


class _Body(Trainable):
    stateless = takes_half = True

    def __init__(self, net: Backbone) -> None:
        self.net, self.size = net, net.size if net.resizes else None

    def __call__(self, x: Tensor) -> Tensor:
        return self.net.features(x)


def _folder_name(net: Backbone, preparation: Preparation, precision: str) -> str:
    shape = {key: value for key, value in net.architecture.items() if key not in ("classes", "origin", "rule")}
    about = VERSION, weights.digest(net.body_weights()), shape, preparation.shape, preparation.normalization, precision
    return hashlib.sha256(ascii(about).encode()).hexdigest()[:16]


def _read(folders: list[Path], places: dict[bytes, int], features: Array) -> Array:
    """Fills in what the cache has, and says which rows those are. A damaged block is computed again."""
    found = np.zeros(len(features), bool)
    for path in (path for folder in folders for path in folder.glob("*.npz")):
        with contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(path) as block:
            rows = np.array([places.get(key.tobytes(), -1) for key in block["keys"]])
            if (rows >= 0).any():
                features[rows[rows >= 0]] = block["features"][rows >= 0]
                found[rows[rows >= 0]] = True
    return found


def _write(name: str, keys: list[bytes], features: Array) -> None:
    folder, content = writable(cache_roots(None), FEATURES, name), io.BytesIO()
    np.savez(content, keys=np.frombuffer(b"".join(keys), np.uint8).reshape(len(keys), -1), features=features)
    with writing(folder):
        write_whole(folder / f"{hashlib.sha256(content.getvalue()).hexdigest()[:32]}.npz", content.getvalue())


def features_of(
    net: Backbone, preparation: Preparation, splits: list[Images], ranks: World, precision: str
) -> list[Array]:
    """A row for each image of each split. The ranks share the work, and all get the whole result."""
    sources: dict[bytes, tuple[Images, int]] = {}
    keyed = []
    for images in splits:
        pieces = images.pieces(rows_per_chunk(images.x))
        keyed.append([hashlib.sha256(image.tobytes()).digest()[:16] for piece in pieces for image in piece])
        sources |= {key: (images, position) for position, key in enumerate(keyed[-1])}
    keys, name = list(sources), _folder_name(net, preparation, precision)
    places, features = {key: row for row, key in enumerate(keys)}, np.zeros((len(keys), net.width), np.float32)
    known = _read([root / FEATURES / name for root in cache_roots(None)] * (ranks.rank == 0), places, features)
    missing = np.flatnonzero(~ranks.first(known))
    if known.any():
        note(f"The features of {known.sum():,} of {len(keys):,} images are in the cache.")
    mine, evaluator = (
        np.array_split(missing, ranks.size)[ranks.rank],
        Evaluator(_Body(net), preparation, net.width, precision),
    )
    saved, due = 0, time.monotonic() + SAVE_SECONDS
    with progress("features", len(mine), "images") as bar:
        for start in range(0, len(mine), evaluator.batch_size):
            rows, end = mine[start : start + evaluator.batch_size], min(len(mine), start + evaluator.batch_size)
            piece = np.concatenate([images.images(np.array([at])) for images, at in (sources[keys[r]] for r in rows)])
            features[rows] = next(evaluator.logits([piece], PLAIN)).plain
            if not np.isfinite(features[rows]).all():
                other = f", or try {option('precision', 'float32')}" * (precision == "half")
                raise TrainingError(f"{net.describe()} gives NaN features. Check the images for huge values{other}.")
            if time.monotonic() >= due or end == len(mine):
                _write(name, [keys[row] for row in mine[saved:end]], features[mine[saved:end]])
                saved, due = end, time.monotonic() + SAVE_SECONDS
            bar.update(len(rows))
    features = ranks.total(features)  # each row is zero on all ranks but one
    return [features[[places[key] for key in listed]] for listed in keyed]
