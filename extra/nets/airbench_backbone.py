"""A trained `Net` in the form of a pretrained model, so that `finetune` can go on from it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tinygrad import Tensor

from extra.nets.airbench import Net, pooled
from extra.nets.backbone import Backbone
from extra.nets.weights import set_values, values_of


class AirbenchBackbone(Backbone):
    """The same layers and answers, but with a head that has a bias, and trained by AdamW."""

    family = "airbench backbone"

    def __init__(self, *, widths: Sequence[int], **common: Any) -> None:
        super().__init__({"widths": list(widths)}, widths[-1], **common)
        plain = Net.of(len(self.mean), widths, 1)
        self.whiten, self.blocks, self.smallest_side = plain.whiten, plain.blocks, plain.smallest_side or 1
        for norm in (norm for block in self.blocks for norm in (block.norm1, block.norm2)):
            norm.momentum = 0.1  # its batches are now small

    @classmethod
    def of(cls, net: Net, **common: Any) -> "AirbenchBackbone":
        assert net.architecture
        new, values = cls(widths=net.architecture["widths"], classes=None, **common), values_of(net)
        set_values(new, values)
        weight = values["head.linear.weight"]
        new.set_head(weight / new.width, np.zeros(len(weight)))
        return new

    def body(self, x: Tensor) -> Tensor:
        return pooled(x.sequential([self.whiten, *self.blocks]))
