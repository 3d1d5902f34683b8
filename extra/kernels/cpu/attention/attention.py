"""Binds the kernels of attention. Heads are read where they lie."""

import math
from typing import NamedTuple

from tinygrad import Tensor, UOp

from extra.graph.backends import Binding
from extra.graph.memory import Memory
from extra.graph.views import Shape, Strided
from extra.kernels.attention import Attention, attention
from extra.kernels.batch import Layout, Result, batch_sizes, layout, order_like
from extra.kernels.cpu.launch import run
from extra.kernels.cpu.random.uniform import reserve
from extra.kernels.cpu.threading.threads import pool
from extra.kernels.shapes import round_up, sizes

BLOCK, CAUSAL_BLOCK = 72, 48  # queries whose scores exist at one time, in each thread. Fewer skip more masked keys
LONGEST_IN_BFLOAT16 = 16384  # of a sum, whose rounded operands lie on the stack


class Settings(NamedTuple):
    batch: Shape
    sizes: Shape
    layouts: tuple[Layout, ...]
    has_mask: bool
    causal: bool
    block: int
    shares: int
    share_size: int
    scale: float
    dropout: float
    bfloat16: bool


def _run(a: Attention, memory: Memory, device: str, inputs: list[UOp], dy: Strided | None) -> list[UOp]:
    q, k, v, *masks = (memory.strided(node, device) for node in inputs[: 3 + a.has_mask])
    (*_, queries, depth), (*_, keys, width), batch = q.shape, v.shape, q.shape[:-2]
    mask = masks[0].expand((*batch, queries, keys)) if masks else q
    shapes = [q.shape, k.shape, v.shape] if dy else [(*batch, queries, width)]
    results = [Result(shape, order_like(model, shape)) for shape, model in zip(shapes, (q, k, v), strict=False)]
    read = [q, k, v, mask, dy] if dy else [q, k, v, mask]
    layouts = *(layout(operand, batch) for operand in read), *(result.layout for result in results * 4)
    block, widest = min(CAUSAL_BLOCK if a.causal else BLOCK, queries), round_up(max(depth, width), 16)
    shares = min(math.prod(batch) * (1 if dy else math.ceil(queries / block)), 4 * pool().threads)
    share_size = 3 * widest * round_up(keys, 16) + block * (3 * (round_up(keys, 16) + 16) + widest)
    fields = a.has_mask, a.causal, block, shares, share_size, 1 / math.sqrt(depth), a.dropout, a.precision == "bfloat16"
    settings = Settings(batch_sizes(batch), (queries, keys, depth, width), layouts[:8], *fields)
    memories = [operand.memory for operand in read]
    memories[4:4] = [memory.dense(node, device) for node in inputs[-2:]] if a.dropout else [q.memory] * 2
    name, stored = "attention_grad" if dy else "attention", [result.stored for result in results]
    written = run(name, stored, memories, settings, scratch=shares * share_size)
    return [buffer.permute(result.back) for result, buffer in zip(results, written, strict=True)]


def bind(b: Binding) -> list[UOp]:
    return _run(b.settings, b.memory, b.device, b.inputs, None)


def bind_gradient(b: Binding) -> list[UOp]:
    dy, *inputs = b.inputs
    return _run(b.settings, b.memory, b.device, inputs, b.memory.strided(dy, b.device))


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, dropout: float, *, precision: str
) -> Tensor:
    if max((*sizes(k)[-2:], *sizes(v)[-1:]), default=0) > LONGEST_IN_BFLOAT16:
        precision = "float32"
    return attention(q, k, v, mask, causal, dropout, precision=precision, keeps_sums=False, reserve=reserve)
