"""Binds the kernels of LayerNorm and RMSNorm."""

import math

from tinygrad import UOp

from extra.graph.backends import Binding
from extra.kernels.cpu.launch import dense_inputs, run
from extra.kernels.shapes import round_up


def bind(b: Binding) -> list[UOp]:
    s = b.settings
    chunk = max(8, math.ceil((1 << 14) / s.columns))
    scratch = 2 * math.ceil(s.rows / chunk) * round_up(s.columns, 16) if b.name == "layer_norm_grad" else 0
    settings = s.rows, s.columns, chunk, s.centres, s.has_weight, s.has_bias, s.eps
    return run(b.name, b.shapes, dense_inputs(b), settings, scratch=scratch)
