"""COCO CSE, as DeepPrivacy2 lays it out: `images/ID.png`, `embedding/ID.npy` and one `embed_map.npy`."""

import hashlib
import io
import operator
import os
import tokenize
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np

from extra.data import images
from extra.data.dataset import Array
from extra.errors import DatasetError
from extra.system.cache import cache_roots, writable, writing
from extra.system.files import StrPath, write_whole

from .. import cache
from ..members import damaged, reading

Sample = dict[str, Any]
STATISTICS_VERSION = 1


def _read_npy(path: Path) -> Array:
    """Reads an .npy file. Mapping it first checks its header against its length, and refuses pickles."""
    with reading(path):
        try:
            return np.array(np.lib.format.open_memmap(path, "r"))
        except (ValueError, SyntaxError, OverflowError, tokenize.TokenError) as error:
            raise damaged(path, f"it is not a whole .npy file of plain numbers ({str(error)[:80]})") from None


def _saved(statistics: dict[str, Array], roots: list[Path]) -> Path:
    content = io.BytesIO()
    np.savez(content, version=STATISTICS_VERSION, **statistics)  # type: ignore[arg-type]
    name = hashlib.sha256(content.getvalue()).hexdigest()[:16]
    for path in (root / cache.STATISTICS / name / "statistics.npz" for root in roots):
        if os.access(path, os.R_OK) and path.read_bytes() == content.getvalue():
            return path
    folder = writable(roots, cache.STATISTICS, name)
    with writing(folder):
        write_whole(folder / "statistics.npz", content.getvalue())
    return folder / "statistics.npz"


class CocoCSE(Sequence[Sample]):
    """What `fetch_coco_cse` returns. A sample's files are read when it is asked for."""

    def __init__(
        self, folder: Path, transform: Callable[[Sample], Sample] | None, normalize: bool, roots: list[Path]
    ) -> None:
        if absent := [name for name in ("images", "embedding", "embed_map.npy") if not (folder / name).exists()]:
            raise DatasetError(f"{folder} lacks {', '.join(absent)}. Give the folder of one split of COCO CSE.")
        self._folder, self._transform = folder, transform
        with reading(folder):
            found, embeddings = sorted(os.listdir(folder / "images")), set(os.listdir(folder / "embedding"))
        self._names = [
            name for name in found if not images.is_clutter(name) and Path(name).suffix.lower() in images.SUFFIXES
        ]
        if not self._names:
            raise DatasetError(f"{folder / 'images'} holds no images. Give the folder of one split of COCO CSE.")
        if lacking := [name for name in self._names if f"{Path(name).stem}.npy" not in embeddings]:
            raise DatasetError(
                f"{folder / 'embedding'} has no .npy file for {len(lacking)} of the images ({', '.join(lacking[:5])}). "
                "Copy the split again, or remove those images."
            )
        self.fingerprint = "/".join(self._names)  # by which a loader's state knows this split
        raw = _read_npy(folder / "embed_map.npy")
        if raw.ndim != 2 or raw.dtype.kind not in "uif" or not raw.size:
            raise damaged(folder / "embed_map.npy", f"it is {raw.dtype}{list(raw.shape)}, not vertices by channels")
        mean, rstd = raw.mean(0, np.float64), (raw.var(0, np.float64) + 1e-8) ** -0.5
        self.embed_mean, self.embed_rstd = mean.astype(np.float32), rstd.astype(np.float32)
        self.embed_map = ((raw - mean) * rstd if normalize else raw).astype(np.float32)
        self.embed_map.flags.writeable = False  # every sample has this one array
        self.stats_path = _saved(
            {name: getattr(self, name) for name in ("embed_map", "embed_mean", "embed_rstd")}, roots
        )

    def __len__(self) -> int:
        return len(self._names)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> list[Sample]: ...
    def __getitem__(self, index: int | slice) -> Sample | list[Sample]:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        picture = self._folder / "images" / self._names[operator.index(index)]
        with reading(picture):
            content = picture.read_bytes()
        try:
            with images.opened(content) as image:
                pixels = images.to_pixels(image, (3, *images.natural_shape(image)[1:])).copy()
        except images.UnreadableError as error:
            raise damaged(picture, str(error)) from None
        embedding = _read_npy(path := self._folder / "embedding" / f"{picture.stem}.npy")
        if embedding.shape != (*pixels.shape[1:], 3) or embedding.dtype.kind not in "uif":
            raise damaged(
                path, f"it is {embedding.dtype}{list(embedding.shape)}, and its image needs {[*pixels.shape[1:], 3]}"
            )
        vertices, mask, border = np.split(embedding.transpose(2, 0, 1), 3)
        mask, border = mask.astype(np.float32, order="C"), border.astype(np.float32, order="C")
        sample = {"img": pixels, "vertices": vertices.astype(np.int64, order="C"), "mask": mask, "border": border}
        sample |= {"E_mask": 1 - mask - border, "embed_map": self.embed_map}
        return self._transform(sample) if self._transform else sample


def fetch_coco_cse(
    path: StrPath,
    *,
    transform: Callable[[Sample], Sample] | None = None,
    normalize: bool = True,
    cache_dir: StrPath | None = None,
) -> CocoCSE:
    """Opens one split of COCO CSE as a sequence of dicts, in the order of the image names. See docs/data.md.

    people = fetch_coco_cse("coco_cse/val")
    print(people[0]["img"].shape)
    """
    return CocoCSE(Path(path).expanduser(), transform, normalize, cache_roots(cache_dir))
