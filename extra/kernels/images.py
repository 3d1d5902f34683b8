"""The stages from a set of uint8 images to a model's input, and the fusion that takes them all in one launch.

In their order: picking the batch's rows, flipping, shifting, and normalising. None has a gradient.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tinygrad import Tensor, dtypes

from extra.graph.launch import Launch, fusion, launch, made_by
from extra.graph.reroute import Declined
from extra.kernels.shapes import channels_first, sizes

MOST_CHANNELS = 64
STAGES = "pick", "flip", "shift", "normalize"
NUMBERS = {"pick": 1, "flip": 1, "shift": 2, "normalize": 0}  # of integers that each stage takes for an image


class Stages(NamedTuple):
    """Its inputs are NCHW images and the stages' integers. The result has the channels last if it is normalised."""

    names: tuple[str, ...]
    size: tuple[int, ...]  # of the result: images, channels, height and width
    offset: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()


def picked(x: Tensor, positions: Tensor) -> Tensor:
    return x[positions].contiguous()


def flipped(x: Tensor, which: Tensor) -> Tensor:
    return which.reshape(-1, 1, 1, 1).where(x.flip(3), x)


def _reflected(size: int, count: int, offsets: Tensor) -> Tensor:
    """For each offset, `count` positions from there on, folded back at both ends of an axis of `size`."""
    period = max(1, 2 * (size - 1))
    positions = (Tensor.arange(count) + offsets.reshape(-1, 1)).abs() % period
    return positions.minimum(period - positions).contiguous()


def shifted(x: Tensor, rows: Tensor, columns: Tensor, size: tuple[int, ...]) -> Tensor:
    """A window of `size` on each image, from `rows` pixels down and `columns` right, reflected at the edges."""
    n, c, h, w = sizes(x)
    height, width = size
    # One axis at a time: tinygrad would split a gather from the flat batch into partial sums.
    x = x.contiguous().gather(2, _reflected(h, height, rows)[:, None, :, None].expand(n, c, height, w)).contiguous()
    return x.gather(3, _reflected(w, width, columns)[:, None, None, :].expand(n, c, height, width)).contiguous()


def normalized(x: Tensor, offset: Sequence[float], scale: Sequence[float]) -> Tensor:
    # These are constants in the kernel. Tensors made from lists would be copied to the device at each step.
    offsets, scales = (
        Tensor.stack(*(Tensor(value, dtype=dtypes.float32) for value in values)).reshape(1, -1, 1, 1)
        for values in (offset, scale)
    )
    return (x.float() - offsets) * scales


def _stock(s: Stages, x: Tensor, *numbers: Tensor) -> Tensor:
    """A launch has one stage until it is fused."""
    [name] = s.names
    if name == "normalize":
        return normalized(x, s.offset, s.scale).permute(0, 2, 3, 1)
    if name == "shift":
        return shifted(x, numbers[0], numbers[1], s.size[2:])
    return picked(x, numbers[0]) if name == "pick" else flipped(x, numbers[0] != 0)


def launched(s: Stages, *inputs: Tensor) -> Tensor:
    if "normalize" not in s.names:
        return launch("images", [s.size], inputs, s, dtype=inputs[0].dtype, stock=_stock)[0]
    images, channels, height, width = s.size
    return launch("images", [(images, height, width, channels)], inputs, s, stock=_stock)[0]


def _stage(name: str, size: tuple[int, ...], x: Tensor, *numbers: Tensor) -> Tensor:
    if len(size) != 4 or size[1] > MOST_CHANNELS or any(each.shape != size[:1] for each in numbers):
        raise Declined
    return launched(Stages((name,), size), x, *(each.cast(dtypes.int32) for each in numbers))


def pick(x: Tensor, positions: Tensor) -> Tensor:
    """Of images, or of a column of labels or row numbers."""
    images = x if x.ndim == 4 else x.reshape(-1, 1, 1, 1)
    return _stage("pick", (*sizes(positions), *sizes(images)[1:]), images, positions).reshape(-1, *x.shape[1:])


def flip(x: Tensor, which: Tensor) -> Tensor:
    return _stage("flip", sizes(x), x, which)


def shift(x: Tensor, rows: Tensor, columns: Tensor, size: tuple[int, ...]) -> Tensor:
    return _stage("shift", (*sizes(x)[:2], *size), x, rows, columns)


def normalize(x: Tensor, offset: tuple[float, ...], scale: tuple[float, ...]) -> Tensor:
    if not len(offset) == len(scale) == x.shape[1]:
        raise Declined
    return channels_first(launched(Stages(("normalize",), sizes(x), offset, scale), x))


@fusion("images")
def _with_earlier_stages(this: Launch) -> Sequence[Tensor] | None:
    x, *numbers = this.inputs
    earlier = made_by(x, "images")
    if not earlier or earlier.shapes[0] != x.shape:
        return None
    if STAGES.index(earlier.settings.names[-1]) >= STAGES.index(this.settings.names[0]):
        return None
    both = this.settings._replace(names=earlier.settings.names + this.settings.names)
    return [launched(both, *earlier.inputs, *numbers)]
