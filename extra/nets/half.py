"""Products in half precision, laid out for a GPU's tensor cores. Trained weights and sums stay float32."""

from collections.abc import Callable

from tinygrad import Tensor


def _stored(x: Tensor) -> Tensor:
    """Both it and its gradient are written to memory, so that a product has plain half operands in each direction."""
    return x.contiguous().contiguous_backward()


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` for a half-precision `a`."""
    return _stored(_stored(a) @ _stored(b.cast(a.dtype)))


def conv2d(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, pad: int) -> Tensor:
    """A square convolution of half-precision images.

    tinygrad gives a tensor core the last axes of a product. In its own convolution those are the taps and the pixels of
    a row, too few to fill one. Here they are the images and the channels, in both gradients as well.
    """
    taps = int(weight.shape[2])
    x, weight = (_stored(tensor.permute(2, 3, 0, 1)) for tensor in (x, weight.cast(x.dtype)))
    windows = x.pad(((pad, pad), (pad, pad), None, None)).unfold(0, taps, stride).unfold(1, taps, stride)
    windows = windows if stride == 1 else _stored(windows)  # or the input's gradient would be no plain product
    y = (windows.permute(4, 5, 0, 1, 2, 3).unsqueeze(5) * weight[:, :, None, None, None]).sum((0, 1, 6))
    return _stored(y if bias is None else y + bias.cast(x.dtype)).permute(2, 3, 0, 1)


def max_pool2d(x: Tensor) -> Tensor:
    """Of 2x2 windows, in the layout of `conv2d`.

    On a large map, the gradient of tinygrad's pool sums nine terms a pixel, which took 38% of a step on an H100.
    """
    images, channels, down, across = *x.shape[:2], x.shape[2] // 2, x.shape[3] // 2
    windows = x.permute(2, 3, 0, 1)[: 2 * down, : 2 * across].reshape(down, 2, across, 2, images, channels)
    return windows.max((1, 3)).permute(2, 3, 0, 1)


def by_channel(layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """A float32 layer that treats all pixels alike, such as BatchNorm, in the layout of `conv2d`.

    tinygrad stores a result in the order of its axes, so given whole images, the layer would transpose them twice.
    """
    if not isinstance(x.device, str):  # sharded images cannot share an axis with their pixels
        return layer(x.float()).half()
    pixels = x.permute(2, 3, 0, 1)
    return layer(pixels.flatten(0, 2).float()).half().reshape(pixels.shape).permute(2, 3, 0, 1)


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """The softmax is taken in float32. The queries are scaled first, so that the scores stay in range."""
    scores = matmul(q * int(q.shape[-1]) ** -0.5, k.transpose(-1, -2))
    return matmul(scores.float().softmax().cast(q.dtype), v)
