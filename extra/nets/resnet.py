"""ResNet (He and others, arXiv 1512.03385), with the stride of a bottleneck in its 3x3 convolution."""

from collections.abc import Sequence
from typing import Any, cast

from tinygrad import Tensor, nn

from extra.nets.backbone import Backbone
from extra.nets.layers import Conv2d


class ConvNorm:
    def __init__(self, inputs: int, outputs: int, taps: int, stride: int = 1) -> None:
        self.conv, self.norm = Conv2d(inputs, outputs, taps, stride), nn.BatchNorm(outputs)

    @property
    def channels(self) -> int:
        return int(self.conv.weight.shape[0])

    def __call__(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x))


class Residual:
    """Two 3x3 convolutions, or a bottleneck of three, whose result is added to the input."""

    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        if bottleneck:
            inner = width // 4
            self.layers = [ConvNorm(inputs, inner, 1), ConvNorm(inner, inner, 3, stride), ConvNorm(inner, width, 1)]
        else:
            self.layers = [ConvNorm(inputs, width, 3, stride), ConvNorm(width, width, 3)]
        self.shortcut = ConvNorm(inputs, width, 1, stride) if inputs != width or stride != 1 else None

    def __call__(self, x: Tensor) -> Tensor:
        y = x
        for layer in self.layers[:-1]:
            y = layer(y).relu()
        return (self.layers[-1](y) + (x if self.shortcut is None else self.shortcut(x))).relu()


class ResNet(Backbone):
    """A 7x7 convolution and a pool, then stages of blocks. The features are each channel's mean over the last map."""

    family = "resnet"

    def __init__(
        self, *, stem: int, widths: Sequence[int], depths: Sequence[int], bottleneck: bool, **common: Any
    ) -> None:
        shape = {"stem": stem, "widths": list(widths), "depths": list(depths), "bottleneck": bottleneck}
        super().__init__(shape, widths[-1], **common)
        self.stem = ConvNorm(len(self.mean), stem, 7, 2)
        self.stages = [
            [Residual(inputs, width, 2 if stage else 1, bottleneck)]
            + [Residual(width, width, 1, bottleneck) for _ in range(depth - 1)]
            for stage, (inputs, width, depth) in enumerate(zip([stem, *widths[:-1]], widths, depths, strict=True))
        ]

    def kept_floats(self, height: int, width: int) -> int:
        results = self.stem.channels / 4 + sum(
            layer.channels / 16 / 4**number
            for number, stage in enumerate(self.stages)
            for block in stage
            for layer in filter(None, [*block.layers, block.shortcut])
        )
        return int(3 * results * height * width)

    def body(self, x: Tensor) -> Tensor:
        x = cast(Tensor, self.stem(x).relu().max_pool2d((3, 3), stride=2, padding=1))
        return x.sequential([block for stage in self.stages for block in stage]).mean((2, 3))
