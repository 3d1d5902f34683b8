"""A frozen model's features of images, computed once and kept in the cache.

They are kept by the images' content, in blocks that are written whole. So moving a picture to another class costs
nothing, and a pass that is killed loses only its last few seconds.
"""

import contextlib
import hashlib
import io
import itertools
import time
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from extra.data.dataset import Array
from extra.errors import TrainingError
from extra.nets import weights
from extra.nets.backbone import Backbone
from extra.system.cache import FEATURES, cache_roots, writable, writing
from extra.system.files import write_whole
from extra.system.options import option
from extra.system.progress import note, progress
from extra.system.world import world
from extra.trainer.images.forward import Forward
from extra.trainer.images.preparation import Preparation
from extra.trainer.images.rows import Images, image_hashes

VERSION = 1
SAVE_SECONDS = 5


def _folder_names(net: Backbone, preparation: Preparation, precision: str) -> list[str]:
    """Its own is the last. Features in float32 serve for int16 too, so those of an earlier version are still used."""
    shape = {key: value for key, value in net.architecture.items() if key not in ("classes", "origin", "rule")}
    about = VERSION, weights.digest(net.body_weights()), shape, preparation.shape, preparation.normalization
    kinds = ["float32", "int16"] if precision == "int16" else [precision]
    return [hashlib.sha256(ascii((*about, kind)).encode()).hexdigest()[:16] for kind in kinds]


def _block_name(content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()[:32]}.npz"


def _read(folders: list[Path], places: dict[bytes, int], features: Array) -> Array:
    """Fills in what the cache has, and says which rows those are. A block that does not match its name is dropped."""
    known = np.zeros(len(features), bool)
    for path in (path for folder in folders for path in folder.glob("[0-9a-f]" * 32 + ".npz")):
        with contextlib.suppress(OSError):
            if _block_name(content := path.read_bytes()) != path.name:
                note(f"{path} is damaged, so its features are computed again.")
                path.unlink()
                continue
            block = np.load(io.BytesIO(content))
            rows = np.array([places.get(key.tobytes(), -1) for key in block["keys"]])
            features[rows[rows >= 0]] = block["features"][rows >= 0]
            known[rows[rows >= 0]] = True
    return known


def _write(name: str, keys: list[bytes], features: Array) -> None:
    folder = writable(cache_roots(None), FEATURES, name)
    content = io.BytesIO()
    np.savez(content, keys=np.frombuffer(b"".join(keys), np.uint8).reshape(len(keys), -1), features=features)
    with writing(folder):
        write_whole(folder / _block_name(content.getvalue()), content.getvalue())


def _ahead(read: Callable[[int], Array], starts: range) -> Generator[Array, None, None]:
    """Gives each batch while a thread reads the next, so that the device does not wait for the disk."""
    with ThreadPoolExecutor(1, "tinyfeed-features") as reader:
        for ready, _ in itertools.pairwise(itertools.chain((reader.submit(read, at) for at in starts), [None])):
            assert ready
            yield ready.result()


def features_of(net: Backbone, preparation: Preparation, splits: list[Images], precision: str) -> list[Array]:
    """A row for each image of each split. The ranks share the work, and all get the whole result."""
    sources: dict[bytes, tuple[Images, int]] = {}
    keyed = []
    ranks = world()
    for images in splits:
        keyed.append(image_hashes(images.pieces(), 16))
        sources |= {key: (images, position) for position, key in enumerate(keyed[-1])}
    keys = list(sources)
    names = _folder_names(net, preparation, precision)
    places = {key: row for row, key in enumerate(keys)}
    features = np.zeros((len(keys), net.width), np.float32)
    folders = [root / FEATURES / name for name in names for root in cache_roots(None)]
    known = _read(folders if ranks.rank == 0 else [], places, features)
    missing = np.flatnonzero(~ranks.first(known))
    if known.any():
        note(f"The features of {known.sum():,} of {len(keys):,} images are in the cache.")
    mine = np.array_split(missing, ranks.size)[ranks.rank]
    forward = Forward.of_features(net, preparation, precision)
    saved = 0
    due = time.monotonic() + SAVE_SECONDS
    size = forward.batch_size

    def read(start: int) -> Array:
        chosen = (sources[keys[row]] for row in mine[start : start + size])
        return preparation.batch(np.concatenate([images.images(np.array([at])) for images, at in chosen]))

    starts = range(0, len(mine), size)
    with progress("features", len(mine), "images") as bar, contextlib.closing(_ahead(read, starts)) as pieces:
        for start, piece in zip(starts, pieces, strict=True):
            rows = mine[start : start + size]
            end = start + len(piece)
            features[rows] = forward(piece)
            if not np.isfinite(features[rows]).all():
                other = f", or try {option('precision', 'float32')}" if precision == "half" else ""
                raise TrainingError(f"{net.describe()} gives NaN features. Check the images for huge values{other}.")
            if time.monotonic() >= due or end == len(mine):
                _write(names[-1], [keys[row] for row in mine[saved:end]], features[mine[saved:end]])
                saved = end
                due = time.monotonic() + SAVE_SECONDS
            bar.update(len(rows))
    features = ranks.total(features)  # each row is zero on all ranks but one
    return [features[[places[key] for key in listed]] for listed in keyed]
