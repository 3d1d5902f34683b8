"""Augmentation of NCHW batches on the device. All of it may run under TinyJit.

There is no random state: a draw is a hash of the seed, the step and the image's row, so it can be made again.
"""

import zlib
from collections.abc import Sequence

from tinygrad import Tensor, dtypes

from extra.data.normalization import Normalization
from extra.errors import UsageError
from extra.kernels import images
from extra.kernels.operations import call
from extra.runtime import backend  # noqa: F401  (chooses the device)

__all__ = [
    "Draws",
    "alternating_flip",
    "color_jitter",
    "cutmix",
    "cutout",
    "mixup",
    "normalize",
    "random_flip",
    "random_resized_crop",
    "random_shift",
]


def _hash(z: Tensor) -> Tensor:
    """MurmurHash3's 32-bit finaliser (Austin Appleby, public domain)."""
    z = (z ^ z >> 16) * 0x85EBCA6B
    z = (z ^ z >> 13) * 0xC2B2AE35
    return z ^ z >> 16


def _counter(value: Tensor, name: str) -> Tensor:
    if not isinstance(value, Tensor):
        raise UsageError(
            f"{name} is {value!r}, which TinyJit would freeze. Pass Tensor([{name}]) into the jitted function."
        )
    return value


class Draws:
    """Gives a batch its random numbers, from its `rows` (see `batches(indices=True)`), a `step` and a `seed`.

        draws = Draws(rows, Tensor([step]))
        angles = draws.uniform("angle", -15, 15)

    `step` is a Tensor of one integer, since TinyJit would freeze a Python number and repeat its draws.
    """

    def __init__(self, rows: Tensor, step: Tensor, seed: Tensor | int = 0) -> None:
        self._rows, self._step = rows.cast(dtypes.uint32), _counter(step, "step").cast(dtypes.uint32)
        self._seed = seed.cast(dtypes.uint32) if isinstance(seed, Tensor) else seed % 2**32

    def bits(self, purpose: str, *, each_step: bool = True) -> Tensor:
        """32 bits for each image. Draws with different `purpose`s are independent."""
        z = _hash(_hash(self._rows ^ zlib.crc32(purpose.encode())) + self._seed)
        return _hash(z + self._step) if each_step else z

    def integers(self, purpose: str, low: int, high: int) -> Tensor:
        """For each image, an integer from `low` to `high`, both included."""
        return (self.bits(purpose) % (high - low + 1)).cast(dtypes.int32) + low

    def uniform(self, purpose: str, low: float = 0, high: float = 1) -> Tensor:
        """For each image, a float from `low` up to `high`."""
        return (self.bits(purpose) >> 8).float() * ((high - low) / 2**24) + low


def _per_image(values: Tensor) -> Tensor:
    return values.reshape(-1, 1, 1, 1)


def normalize(x: Tensor, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    """Returns `(x - mean) / std` for each channel, as float32. uint8 is first brought to 0..1.

    x = normalize(x, data.mean, data.std)
    """
    if not len(mean) == len(std) == x.shape[1]:
        raise UsageError(
            f"There are {len(mean)} means and {len(std)} deviations for {x.shape[1]} channels. Give one each."
        )
    return normalized(x, Normalization.of(mean, std, uint8=x.dtype == dtypes.uint8))


def normalized(x: Tensor, by: Normalization) -> Tensor:
    scale = tuple(1 / divisor for divisor in by.divisor)
    return call("normalize_images", x, by.offset, scale, stock=images.normalized)


def pick(x: Tensor, positions: Tensor) -> Tensor:
    """These rows of a column that lies on the device."""
    return call("pick_images", x, positions, stock=images.picked)


def flip(x: Tensor, which: Tensor) -> Tensor:
    return call("flip_images", x, which, stock=images.flipped)


def random_flip(x: Tensor, draws: Draws) -> Tensor:
    """Flips each image left to right with probability one half.

    x = random_flip(x, draws)
    """
    return flip(x, draws.bits("random flip") >> 31 == 1)


def alternating_flip(x: Tensor, draws: Draws, epoch: Tensor) -> Tensor:
    """Flips a random half of the images in even epochs and the other half in odd ones, so both views are seen.

    x = alternating_flip(x, draws, Tensor([epoch]))
    """
    return flip(x, ((draws.bits("flip", each_step=False) >> 31).cast(dtypes.int32) + _counter(epoch, "epoch")) % 2 == 1)


def shift(x: Tensor, rows: Tensor, columns: Tensor, size: tuple[int, int] | None = None) -> Tensor:
    """A window of `size` on each image, from `rows` pixels down and `columns` right, reflected at the edges."""
    return call("shift_images", x, rows, columns, size or tuple(map(int, x.shape[2:])), stock=images.shifted)


def random_shift(x: Tensor, draws: Draws, pixels: int, size: int | tuple[int, int] | None = None) -> Tensor:
    """Pads each image with `pixels` of its reflection, and takes a random crop of `size` or else of its own size.

    x = random_shift(x, draws, 2)
    """
    h, w = map(int, x.shape[2:])
    height, width = (size, size) if isinstance(size, int) else (size or (h, w))
    if pixels < 0 or not (0 < height <= h + 2 * pixels and 0 < width <= w + 2 * pixels):
        raise UsageError(
            f"A crop of {height} x {width} does not fit {h} x {w} padded by {pixels}. Give a smaller size."
        )
    rows, columns = (
        draws.integers("rows", -pixels, h + pixels - height),
        draws.integers("columns", -pixels, w + pixels - width),
    )
    return shift(x, rows, columns, (height, width))


def _stretched(x: Tensor, axis: int, first: Tensor, share: Tensor, length: int) -> Tensor:
    """Stretches a `share` of one axis of each image, from the share `first` on, to `length` pixels, linearly."""
    size, shape = int(x.shape[axis]), (x.shape[0], 1, *((-1, 1) if axis == 2 else (1, -1)))
    step = (share if length == size else share * (size / length)).reshape(-1, 1)
    at = (first.reshape(-1, 1) * size + (Tensor.arange(length) + 0.5) * step - 0.5).clip(0, size - 1)
    below, stretched = at.cast(dtypes.int32).contiguous(), (*x.shape[:axis], length, *x.shape[axis + 1 :])
    low, high = (
        x.gather(axis, index.reshape(shape).expand(stretched)).contiguous().float()
        for index in (below, (below + 1).minimum(size - 1).contiguous())
    )
    return low.lerp(high, (at - below).contiguous().reshape(shape)).contiguous()


def random_resized_crop(
    x: Tensor,
    draws: Draws,
    scale: float = 0.35,
    ratio: float = 4 / 3,
    *,
    size: tuple[int, int] | None = None,
    aspects: Tensor | None = None,
) -> Tensor:
    """Cuts a random box out of each image, and resizes it to the image's size, or to `size`, by bilinear interpolation.

        x = random_resized_crop(x, draws, scale=0.5)

    The box has from `scale` to all of the area, and its proportions differ from the image's by up to `ratio`.
    For pictures that were squashed, `aspects` has each one's true width over its height. Area and proportions then
    count from the largest box that the result shows undistorted, and the box lies anywhere in the picture.
    """
    if not 0 < scale <= 1 <= ratio:
        raise UsageError(f"`scale` is {scale} and `ratio` {ratio}. Give a share above 0 and up to 1, and 1 or more.")
    side, skew = draws.uniform("crop area", scale, 1).sqrt(), ratio ** draws.uniform("crop ratio", -0.5, 0.5)
    (height, width), y, shares = size or map(int, x.shape[2:]), x.contiguous(), [side / skew, side * skew]
    if aspects is not None:
        wider = aspects * (height / width)
        shares = [shares[0] * wider.minimum(1), shares[1] / wider.maximum(1)]
    for axis, length in ((2, height), (3, width)):
        share = shares[axis - 2].minimum(1).contiguous()
        y = _stretched(y, axis, (draws.uniform(f"crop {axis}") * (1 - share)).contiguous(), share, length)
    return (y.round() if x.dtype == dtypes.uint8 else y).cast(x.dtype)


def _boxes(x: Tensor, draws: Draws, purpose: str, heights: Tensor | int, widths: Tensor | int) -> Tensor:
    """A mask with one box on each image, wholly inside it and at a random place."""
    inside = []
    for axis, length in ((2, heights), (3, widths)):
        size = int(x.shape[axis])
        first = (draws.uniform(f"{purpose} {axis}") * (size + 1 - length)).cast(dtypes.int32)
        at = Tensor.arange(size).reshape(1, 1, *((-1, 1) if axis == 2 else (1, -1)))
        inside.append((at >= _per_image(first)) & (at < _per_image(first + length)))
    return inside[0] & inside[1]


def cutout(x: Tensor, draws: Draws, size: int, fill: float = 0) -> Tensor:
    """Sets a random square of `size` pixels in each image to `fill`.

    x = cutout(x, draws, 8)
    """
    heights, widths = (min(size, int(side)) for side in x.shape[2:])
    return _boxes(x, draws, "cutout", heights, widths).where(x.full_like(fill), x)


def color_jitter(
    x: Tensor, draws: Draws, brightness: float = 0.2, contrast: float = 0.2, saturation: float = 0.2
) -> Tensor:
    """Scales brightness, contrast and saturation by random factors within so much of 1. Use it before `normalize`.

    x = color_jitter(x, draws, brightness=0.1, contrast=0.1, saturation=0)
    """

    def factor(purpose: str, spread: float) -> Tensor:
        return _per_image(draws.uniform(purpose, 1 - spread, 1 + spread))

    y = x.float() * factor("brightness", brightness)
    y = y.mean((1, 2, 3), keepdim=True).lerp(y, factor("contrast", contrast))
    y = y.mean(1, keepdim=True).lerp(y, factor("saturation", saturation))
    return (y.round().clip(0, 255) if x.dtype == dtypes.uint8 else y).cast(x.dtype)


def _mixed_targets(y: Tensor, classes: int, own_share: Tensor) -> Tensor:
    targets = y.one_hot(classes).float() if y.ndim == 1 else y
    return targets.roll(1, 0).lerp(targets, own_share.reshape(-1, 1))


def mixup(x: Tensor, y: Tensor, draws: Draws, classes: int) -> tuple[Tensor, Tensor]:
    """Blends each image with the one before it, by a uniform share. Returns float32 images and (N, classes) targets.

    x, targets = mixup(x, y, draws, 10)
    """
    share = draws.uniform("mixup")
    return x.float().roll(1, 0).lerp(x.float(), _per_image(share)), _mixed_targets(y, classes, share)


def cutmix(x: Tensor, y: Tensor, draws: Draws, classes: int) -> tuple[Tensor, Tensor]:
    """Pastes a box from the batch's previous image. Returns images, and (N, classes) targets mixed by area.

    x, targets = cutmix(x, y, draws, 10)
    """
    side = draws.uniform("cutmix").sqrt()
    heights, widths = ((side * size).round().cast(dtypes.int32) for size in map(int, x.shape[2:]))
    own_share = 1 - (heights * widths).float() / int(x.shape[2] * x.shape[3])
    return _boxes(x, draws, "cutmix", heights, widths).where(x.roll(1, 0), x), _mixed_targets(y, classes, own_share)
