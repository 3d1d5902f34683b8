"""Softmax, and cross-entropy with labels. A program takes `block_rows` rows, `block_classes` logits at a time.

Cross-entropy stores no softmax: `sums` keeps each row's largest logit, and the logarithm of its sum of exponentials
after that. A label that is no class adds no loss of its own, as in tinygrad.
"""

import triton
import triton.language as tl

from extra.kernels.triton.device.common import load, store


@triton.jit
def _rows(program: tl.tensor, labels: tl.tensor, s: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Its rows, their labels, and whether they count."""
    rows = program * s.block_rows + tl.arange(0, s.block_rows)
    label = tl.load(labels + rows, rows < s.rows, 0).to(tl.int64)
    counts = rows < s.rows
    if s.ignores:
        counts &= label != s.ignored
    return rows, label, counts


@triton.jit
def _logits(rows: tl.tensor, start: tl.tensor, s: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Some classes, where their logits lie, and whether there are any."""
    classes = (start + tl.arange(0, s.block_classes))[None, :]
    return classes, rows[:, None] * s.classes + classes, (rows < s.rows)[:, None] & (classes < s.classes)


@triton.jit
def _top(x: tl.tensor, rows: tl.tensor, s: tl.constexpr) -> tl.tensor:
    tops = tl.full((s.block_rows, s.block_classes), -float("inf"), tl.float32)
    for start in range(0, s.classes, s.block_classes):
        _, at, inside = _logits(rows, start, s)
        tops = tl.where(inside, tl.maximum(tops, load(x + at, inside)), tops)
    return tl.max(tops, 1)


@triton.jit
def _share(classes: tl.tensor, label: tl.tensor, s: tl.constexpr) -> tl.tensor:
    """Of a row's loss, that each class has."""
    return tl.where(classes == label[:, None], 1.0 - s.smoothing, 0.0) + s.smoothing / s.classes


@triton.jit
def _all_shares(label: tl.tensor, s: tl.constexpr) -> tl.tensor:
    return tl.where((label >= 0) & (label < s.classes), 1.0, s.smoothing)


@triton.jit
def softmax(program: tl.tensor, y: tl.tensor, x: tl.tensor, s: tl.constexpr) -> None:
    rows = program * s.block_rows + tl.arange(0, s.block_rows)
    top = _top(x, rows, s)[:, None]
    odds = tl.zeros((s.block_rows, s.block_classes), tl.float32)
    for start in range(0, s.classes, s.block_classes):
        _, at, inside = _logits(rows, start, s)
        odds += tl.where(inside, tl.exp(load(x + at, inside) - top), 0.0)
    total = tl.sum(odds, 1)[:, None]
    for start in range(0, s.classes, s.block_classes):
        _, at, inside = _logits(rows, start, s)
        gap = load(x + at, inside) - top
        store(y + at, gap - tl.log(total) if s.logarithmic else tl.exp(gap) / total, inside)


@triton.jit
def softmax_grad(program: tl.tensor, dx: tl.tensor, y: tl.tensor, dy: tl.tensor, s: tl.constexpr) -> None:
    rows = program * s.block_rows + tl.arange(0, s.block_rows)
    terms = tl.zeros((s.block_rows, s.block_classes), tl.float32)
    for start in range(0, s.classes, s.block_classes):
        _, at, inside = _logits(rows, start, s)
        terms += load(dy + at, inside) if s.logarithmic else load(dy + at, inside) * load(y + at, inside)
    total = tl.sum(terms, 1)[:, None]
    for start in range(0, s.classes, s.block_classes):
        _, at, inside = _logits(rows, start, s)
        result = load(y + at, inside)
        slope = load(dy + at, inside)
        store(dx + at, slope - tl.exp(result) * total if s.logarithmic else result * (slope - total), inside)


@triton.jit
def cross_entropy(
    program: tl.tensor,
    losses: tl.tensor,
    counted: tl.tensor,
    sums: tl.tensor,
    x: tl.tensor,
    labels: tl.tensor,
    s: tl.constexpr,
) -> None:
    rows, label, counts = _rows(program, labels, s)
    top = _top(x, rows, s)
    odds = tl.zeros((s.block_rows, s.block_classes), tl.float32)
    below = tl.zeros((s.block_rows, s.block_classes), tl.float32)
    for start in range(0, s.classes, s.block_classes):
        classes, at, inside = _logits(rows, start, s)
        gap = top[:, None] - load(x + at, inside)
        odds += tl.where(inside, tl.exp(-gap), 0.0)
        share = _share(classes, label, s)
        below += tl.where(inside & (share > 0), share * gap, 0.0)
    rest = tl.log(tl.sum(odds, 1))

    loss = tl.sum(below, 1) + _all_shares(label, s) * rest
    tl.store(losses + rows, tl.where(counts, loss, 0.0), rows < s.rows)
    tl.store(counted + rows, counts.to(tl.float32), rows < s.rows)
    tl.store(sums + 2 * rows, top, rows < s.rows)
    tl.store(sums + 2 * rows + 1, rest, rows < s.rows)


@triton.jit
def cross_entropy_grad(
    program: tl.tensor,
    dx: tl.tensor,
    dy: tl.tensor,
    sums: tl.tensor,
    x: tl.tensor,
    labels: tl.tensor,
    s: tl.constexpr,
) -> None:
    rows, label, counts = _rows(program, labels, s)
    slope = load(dy + rows, counts)[:, None]
    top = load(sums + 2 * rows, counts)[:, None]
    rest = load(sums + 2 * rows + 1, counts)[:, None]
    whole = _all_shares(label, s)[:, None]
    for start in range(0, s.classes, s.block_classes):
        classes, at, inside = _logits(rows, start, s)
        gradient = slope * (whole * tl.exp(load(x + at, inside) - top - rest) - _share(classes, label, s))
        store(dx + at, tl.where(counts[:, None], gradient, 0.0), inside)
