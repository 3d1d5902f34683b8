"""Whether a flipped image keeps its label, by the pictures themselves.

A quick classifier, ridge regression on random convolutional features, scores each of some images and its mirror image
without having seen it. If mirroring leaves the pictures of a class as they are, the two scores are equally likely to be
the higher. Flips are off where some class or tag loses most of its lead, by more than luck would explain.
"""

import numpy as np
from PIL import Image

from extra.data.dataset import Array
from extra.trainer.images import sampling
from extra.trainer.images.rows import Images

MOST_IMAGES = 1000
_SIDE = 32  # the most that the thumbnails have
_FILTERS = 96
_PATCH = 5
_SURE = 3  # standard errors
_LOST = 0.5  # the share of its lead over the other images that a class must lose


def _thumbnails(x: Array) -> Array:
    """As NHWC."""
    if max(x.shape[2:]) > _SIDE:
        size = min(_SIDE, x.shape[3]), min(_SIDE, x.shape[2])
        planes = (Image.fromarray(plane.astype(np.float32)) for image in x for plane in image)
        small = np.stack([np.asarray(plane.resize(size, Image.Resampling.BOX)) for plane in planes])
        x = small.reshape(*x.shape[:2], *small.shape[1:])
    return x.transpose(0, 2, 3, 1).astype(np.float32)


def _features(x: Array) -> Array:
    """Each filter's mean in each quarter of the image, which tells where things are, and its overall maximum."""
    patch = [min(_PATCH, side) for side in x.shape[1:3]]
    filters = np.random.default_rng(0).normal(size=(x.shape[3] * patch[0] * patch[1], _FILTERS)).astype(np.float32)
    filters[:, 8:] -= filters[:, 8:].mean(0)  # all but a few are blind to brightness
    rows = []
    for piece in np.array_split(x, len(x) // 32 + 1):
        windows = np.lib.stride_tricks.sliding_window_view(piece, patch, axis=(1, 2))[:, ::2, ::2]
        maps = np.maximum(windows.reshape(*windows.shape[:3], -1) @ filters, 0)
        quarters = [part for half in np.array_split(maps, 2, 1) for part in np.array_split(half, 2, 2) if part.size]
        rows.append(np.concatenate([*(part.mean((1, 2)) for part in quarters), maps.max((1, 2))], 1))
    return np.concatenate(rows)


def _left_out_scores(plain: Array, mirrored: Array, y: Array) -> tuple[Array, Array]:
    """The scores of each image and of its mirror image, from a ridge regression on all the other images."""
    both = np.concatenate([plain, mirrored])
    plain, mirrored = np.split((both - both.mean(0)) / (both.std(0) + 1e-6), 2)
    width = plain.shape[1]
    influence = plain @ np.linalg.inv(plain.T @ plain + width / 4 * np.eye(width, dtype=np.float32))
    centred = y - y.mean(0)
    weights = influence.T @ centred
    left_out_errors = (centred - plain @ weights) / (1 - np.sum(influence * plain, 1, keepdims=True))

    def scores(features: Array) -> Array:
        found: Array = features @ weights - np.sum(influence * features, 1, keepdims=True) * left_out_errors
        return found

    return scores(plain), scores(mirrored)


def _is_lost(drops: Array, lead: float) -> bool:
    return bool(drops.sum() > _SURE * np.sqrt(np.square(drops).sum()) and drops.mean() > _LOST * lead > 0)


def _sample(images: Images, strata: Array) -> Images:
    """Equally many of each stratum. A copy, or another picture of its group, would give an image's label away."""
    some = images.take(np.unique(sampling.balanced(strata, 0, 0)[:MOST_IMAGES]))
    groups = some.groups_with_copies()
    if groups is None:
        return some
    return some.take(np.unique(np.c_[groups, some.targets], axis=0, return_index=True)[1])


def keep_their_labels(images: Images, strata: Array) -> bool:
    """For classes or tags."""
    some = _sample(images, strata)
    if len(some) < _SURE**2:
        return True
    targets = some.targets
    has = targets > 0 if targets.ndim == 2 else targets[:, None] == np.unique(targets)
    has = has[:, has.any(0) & ~has.all(0)]
    x = np.concatenate([_thumbnails(piece) for piece in some.pieces()])
    if not has.size or not np.abs(x).max() < 1e15:  # training will name such values
        return True
    x = (x - x.mean()) / (x.std() or 1)
    plain, mirrored = _left_out_scores(_features(x), _features(x[:, :, ::-1]), has.astype(np.float32))
    leads = np.array([scores[own].mean() - scores[~own].mean() for scores, own in zip(plain.T, has.T, strict=True)])
    drops = plain - mirrored
    each = (_is_lost(drops[own, column], leads[column]) for column, own in enumerate(has.T))
    return not (any(each) or _is_lost(drops[has], leads.mean()))
