"""Half precision, laid out for a GPU's tensor cores. Arguments, results, weights and sums stay float32.

tinygrad gives a tensor core the last axes of a product. In its own convolution those are the taps and the pixels of a
row, too few to fill one. Here images lie as (height, width, images, channels), in both gradients as well.
"""

from collections.abc import Callable

from tinygrad import Tensor, nn

from extra.graph.reroute import Declined, as_stock
from extra.kernels.convolution import Convolution
from extra.kernels.kinds import stock_activation
from extra.kernels.precision import LARGEST_HALF
from extra.kernels.window import stock_padding

NARROWEST = 16  # of a weight that fills a tensor core


def _stored(x: Tensor) -> Tensor:
    """Both it and its gradient are written to memory, so that a product has plain half operands in each direction."""
    return x.half().contiguous().contiguous_backward()


def _saturated(x: Tensor) -> Tensor:
    """One infinity would turn a whole batch into NaN. The gradient passes as it is, and so needs no `x`."""
    return x.clip(-LARGEST_HALF, LARGEST_HALF).detach() + (x - x.detach())


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    with as_stock():
        return _stored(_stored(a) @ _stored(b)).float()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[:1] or min(map(int, weight.shape)) < NARROWEST:
        raise Declined
    y = _matmul(x.reshape(-1, x.shape[-1]), weight).reshape(*x.shape[:-1], -1)
    return y if bias is None else y + bias


def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, dropout: float) -> Tensor:
    """The softmax is taken in float32. The queries are scaled first, so that the scores stay in range."""
    if mask is not None or causal or dropout or min(q.ndim, k.ndim, v.ndim) < 2:
        raise Declined
    scores = _matmul(q * int(q.shape[-1]) ** -0.5, k.transpose(-1, -2))
    return _matmul(scores.softmax(), v)


def _pooled(y: Tensor) -> Tensor:
    """On a large map, the gradient of tinygrad's pool sums nine terms a pixel, which took 38% of a step on an H100."""
    height, width, images, channels = map(int, y.shape)
    return y.reshape(height // 2, 2, width // 2, 2, images, channels).max((1, 3))


def convolve(c: Convolution, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if c.groups > 1 or c.dilation != (1, 1):
        raise Declined
    w = c.window
    left, right, top, bottom = stock_padding(w)
    padded = _stored(x.permute(1, 2, 0, 3)).pad(((top, bottom), (left, right), None, None))
    windows = padded.unfold(0, w.y.taps, w.y.stride).unfold(1, w.x.taps, w.x.stride)
    if (w.y.stride, w.x.stride) != (1, 1):  # or the input's gradient would be no plain product
        windows = _stored(windows)
    filters = _stored(weight.permute(2, 3, 0, 1))
    y = (windows.permute(4, 5, 0, 1, 2, 3).unsqueeze(5) * filters[:, :, None, None, None]).sum(
        (0, 1, 6), dtype="float32"
    )
    y = _stored(_saturated(y if bias is None else y + bias))
    y = _pooled(y) if c.pool else y
    return y.float().permute(2, 0, 1, 3)


def _by_pixels(layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """A layer that treats all pixels alike, in the layout of the convolutions.

    tinygrad stores a result in the order of its axes, so given whole images, the layer would transpose them twice.
    """
    with as_stock():
        if x.ndim != 4 or not isinstance(x.device, str):  # sharded images cannot share an axis with their pixels
            return layer(x)
        pixels = x.permute(2, 3, 0, 1)
        return layer(pixels.flatten(0, 2)).reshape(pixels.shape).permute(2, 3, 0, 1)


def batch_norm(layer: nn.BatchNorm, x: Tensor) -> Tensor:
    return _by_pixels(lambda pixels: nn.BatchNorm.__call__(layer, pixels), x)


def activate(x: Tensor, kind: int) -> Tensor:
    if x.ndim != 4:
        raise Declined
    return _by_pixels(lambda pixels: stock_activation(pixels, kind), x)
