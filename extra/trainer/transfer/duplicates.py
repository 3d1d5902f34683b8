"""Finds pictures that are copies of each other, also resized or saved again, with no matrix of all pairs."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from extra.data.dataset import Array
from extra.trainer.images.rows import Images

BLOCK = 2048  # images that are compared with as many others at a time
# Correlations from which a pair counts. Small thumbnails find the candidates. Their detail then tells a copy from
# another shot of the same scene, and the model's features from another object on the same ground.
OUTLINE, DETAIL, FEATURES = 0.97, 0.9, 0.6
_SIDE = 32


def thumbnails(images: Images) -> Array:
    """Grey, at 32 x 32 pixels."""
    found = [
        np.asarray(Image.fromarray(grey).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))
        for piece in images.pieces()
        for grey in piece.mean(1, dtype=np.float32)
    ]
    return np.stack(found)


def _unit(x: Array) -> Array:
    """Rows whose products are correlations. Two rows that do not vary count as alike."""
    rows = x.reshape(len(x), -1) - x.reshape(len(x), -1).mean(1, keepdims=True)
    rows = np.c_[rows, np.full(len(x), 1e-3, np.float32)]
    found: Array = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return found


def _detail(thumbs: Array) -> Array:
    return _unit(np.concatenate([np.diff(thumbs, axis=axis).reshape(len(thumbs), -1) for axis in (1, 2)], 1))


def pairs(thumbs: Array, features: Array, groups: Array) -> Iterator[tuple[int, int, float]]:
    """For each row, its closest earlier copy in each group that has one, and how alike they are.

    `groups` numbers the rows' splits, in rising order.
    """
    outlines = _unit(thumbs.reshape(len(thumbs), _SIDE // 2, 2, _SIDE // 2, 2).mean((2, 4)))
    meanings = features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-12)
    for start in range(0, len(thumbs), BLOCK):
        rows = np.arange(start, min(len(thumbs), start + BLOCK))
        for group in np.unique(groups[: rows[-1] + 1]):
            best = np.full(len(rows), OUTLINE)
            twins = np.full(len(rows), -1)
            members = np.flatnonzero(groups == group)
            for others in np.split(members, range(BLOCK, len(members), BLOCK)):
                if others[0] < rows[-1]:
                    alike = np.where(others < rows[:, None], outlines[rows] @ outlines[others].T, 0)
                    closer = alike.max(1) > best
                    best[closer] = alike.max(1)[closer]
                    twins[closer] = others[alike.argmax(1)[closer]]
            if (found := twins >= 0).any():
                a, b = rows[found], twins[found]
                detail = np.sum(_detail(thumbs[a]) * _detail(thumbs[b]), 1)
                sure = (detail > DETAIL) & (np.sum(meanings[a] * meanings[b], 1) > FEATURES)
                sure &= np.abs(thumbs[a].mean((1, 2)) - thumbs[b].mean((1, 2))) <= 0.05 * np.ptp(thumbs[[0, *a, *b]])
                yield from zip(a[sure].tolist(), b[sure].tolist(), detail[sure].clip(0, 1).tolist(), strict=True)
