"""Binds the kernel that picks along one axis, or scatters. The result's axes lie in memory as the input's do."""

from tinygrad import UOp

from extra.graph.backends import Binding
from extra.graph.memory import shape_of
from extra.graph.views import picked, undo
from extra.kernels.cpu.launch import run
from extra.kernels.take import picked_by_stock


def bind(binding: Binding) -> list[UOp]:
    _, s, [shape], (x, indices), _, memory, device = binding
    array, picks = memory.natural(x, device) if s.backward else memory.strided(x, device), shape_of(indices)[0]
    if array.around(s.axis) is None and s.is_sparse(picks):
        return [picked_by_stock(s, x, indices)]
    if array.around(s.axis) is None:
        array = memory.natural(x, device)
    order, three = array.order(), array.around(s.axis)
    assert three is not None
    if s.backward and three.offset:
        three = three._replace(memory=memory.store(x, device, order).memory)
    geometry = three.shape[0], s.size, three.shape[2], picks, three.offset, *three.strides[:2]
    settings = *geometry, indices.dtype.itemsize, s.wraps, s.backward
    [result] = run("take", [picked(shape, order)], [three.memory, memory.dense(indices, device)], settings)
    return [result.permute(undo(order))]
