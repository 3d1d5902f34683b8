"""Binds the kernels of BatchNorm and GroupNorm."""

import math

from tinygrad import UOp

from extra.graph.backends import Binding
from extra.kernels.cpu.launch import WIDEST_PANEL, dense_inputs, run
from extra.kernels.shapes import round_up

CHUNK_FLOATS = 1 << 15  # 128 kB, which stays in L2 between two passes
CHUNK_ROWS = 1024  # the most numbers that are summed in single precision
_SCRATCH = {"moments": (0, 3), "normalize": (4, 0), "normalize_grad": (4, 2)}  # per-channel arrays: fixed, and a chunk


def bind(b: Binding) -> list[UOp]:
    s = b.settings
    chunk = min(CHUNK_ROWS, math.ceil(CHUNK_FLOATS / s.channels))
    padded = round_up(s.channels, WIDEST_PANEL)
    fixed, for_each_chunk = _SCRATCH[b.name]
    scratch = s.matrices * (fixed + for_each_chunk * math.ceil(s.rows / chunk)) * padded
    settings = s.matrices, s.rows, s.channels, s.group, chunk, padded, s.activation, s.statistics, s.eps
    return run(b.name, b.shapes, dense_inputs(b), settings, scratch=scratch)
