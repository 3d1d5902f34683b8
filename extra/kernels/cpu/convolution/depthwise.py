"""The depthwise convolution and its gradients, on channels-last images."""

from typing import NamedTuple

from tinygrad import Tensor

from extra.kernels.cpu.launch import launch
from extra.kernels.cpu.threading.threads import pool
from extra.kernels.shapes import channels_last, round_up, sizes
from extra.kernels.window import Window, stock_conv

MOST_TAPS = 16  # along one axis, as in window.h


class Settings(NamedTuple):
    window: Window
    dilation: tuple[int, ...]
    backward: bool
    has_bias: bool


def _scratch(w: Window) -> int:
    return (w.y.taps * w.x.taps + 1) * round_up(w.channels, 16)


def _gradient(s: Settings, dy: Tensor, x: Tensor, weight: Tensor, _: Tensor) -> list[Tensor | None]:
    w, back = s.window, s._replace(backward=True, has_bias=False)
    shares = min(w.images * w.y.outputs, 4 * pool().threads)
    [dx] = launch("depthwise", [w.input_shape], [dy, weight, weight], back, scratch=_scratch(w))
    [dw] = launch(
        "depthwise_weight_grad", [sizes(weight)], [x, dy], (w, s.dilation, shares), scratch=shares * _scratch(w)
    )
    return [dx, dw, dy.sum((0, 1, 2)) if s.has_bias else None]


def _stock(s: Settings, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return channels_last(stock_conv(s.window, x, weight, bias if s.has_bias else None, s.dilation, s.window.channels))


def convolve(w: Window, dilation: tuple[int, ...], x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    settings, inputs = Settings(w, dilation, False, bias is not None), [x, weight, weight if bias is None else bias]
    shapes = [w.output_shape(w.channels)]
    return launch("depthwise", shapes, inputs, settings, scratch=_scratch(w), gradient=_gradient, stock=_stock)[0]
