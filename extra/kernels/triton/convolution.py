"""Plans a convolution for the Triton kernels, and fuses it with its neighbours. convolution_passes.py binds it."""

from collections.abc import Sequence

from tinygrad import Tensor

from extra.graph.backends import device_of
from extra.graph.launch import Launch
from extra.graph.launch import launch as new_launch
from extra.kernels import convolution
from extra.kernels.convolution import Convolution, in_one_launch, launched, pooled
from extra.kernels.precision import FLOATS
from extra.kernels.triton import images, launch
from extra.kernels.triton.convolution_passes import Plan, is_depthwise
from extra.kernels.window import Axis, stock_padding


def _planned(c: Convolution, plan: Plan) -> Convolution:
    w, results = c.window, plan.results
    channels, filters = (c.groups * launch.whole_loads(size // c.groups, results) for size in (w.channels, c.filters))
    if is_depthwise(c):
        channels = filters = c.filters
    launch.check_size((*w.input_shape[:3], channels), w.output_shape(filters))
    return c._replace(plan=plan)


def _with_rows_unfolded(c: Convolution, x: Tensor, weight: Tensor) -> tuple[Convolution, Tensor, Tensor]:
    """The pixels that a row of taps meets become the channels of one, or a few channels would be mostly padding."""
    w = c.window
    left, right, _, _ = stock_padding(w)
    windows = x.pad((None, None, (left, right), None)).unfold(2, w.x.taps, w.x.stride)
    unfolded = w._replace(channels=w.channels * w.x.taps, x=Axis(w.x.outputs, w.x.outputs, 1, 1, 0))
    filters = weight.permute(0, 3, 1, 2).flatten(1, 2).unsqueeze(3)
    return c._replace(window=unfolded), windows.transpose(3, 4).flatten(3), filters


def convolve(c: Convolution, x: Tensor, weight: Tensor, bias: Tensor | None, *, precision: str) -> Tensor:
    w, results = c.window, FLOATS[precision]
    plan = Plan(launch.gpu_of(device_of(x, weight)), FLOATS[c.suited(precision)], results)
    if 1 < c.groups == w.channels < c.filters:  # each channel has several filters of its own
        c = c._replace(window=w._replace(channels=c.filters), groups=c.filters)
        x = x.repeat_interleave(c.filters // w.channels, 3)
    elif c.groups == c.dilation[1] == 1 and w.x.taps > 2 and 2 * w.channels <= launch.vector(results):
        c, x, weight = _with_rows_unfolded(c, x, weight)
    c = _planned(c, plan)
    if c.pool and (c.groups > 1 or c.filters % launch.vector(results)):  # the routes would have to be padded too
        return pooled(in_one_launch(c._replace(pool=False), x, weight, bias))
    return in_one_launch(c, x, weight, bias)


def convolve_transposed(c: Convolution, y: Tensor, weight: Tensor, *, precision: str) -> Tensor:
    dtype = FLOATS[precision]
    return convolution.transposed(_planned(c, Plan(launch.gpu_of(device_of(y, weight)), dtype, dtype)), y, weight)


def from_padded_images(this: Launch) -> Sequence[Tensor] | None:
    """The kernel that makes the batch writes it as the first convolution reads it."""
    c, (x, *others) = this.settings, this.inputs
    is_forward = this.name == "convolution"
    if c.groups > 1 or (ready := images.padded(x, c.plan.operands if is_forward else c.plan.results)) is None:
        return None
    return launched(c, ready, *others) if is_forward else new_launch(this.name, this.shapes, [ready, *others], c)


def activated(layer: Launch, kind: int) -> tuple[Tensor, Tensor]:
    """For a fusion: the layer's result before an activation and after it, from one launch."""
    y, *_, after = launched(layer.settings._replace(activation=kind), *layer.inputs)
    return y, after
