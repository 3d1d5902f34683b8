"""A formula over arrays, as the source of a Triton kernel.

A program computes `block` results. Where each is a sum, it takes `summed_block` terms of each at a time.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

_OPERATIONS = {
    "ADD": "{} + {}",
    "MUL": "{} * {}",
    "MAX": "tl.where({0} < {1}, {1}, {0})",
    "CMPLT": "({} < {}).to(tl.float32)",
    "CMPNE": "({} != {}).to(tl.float32)",
    "WHERE": "tl.where({} != 0, {}, {})",
    "RECIPROCAL": "1 / {}",
    "SQRT": "tl.sqrt_rn({})",
    "ACTIVATE": "activated({}, {kind})",
    "SLOPE": "back_through({}, {}, {kind})",
}


class Array(NamedTuple):
    pointer: str
    offset: int
    kept: tuple[int, ...]  # its strides in those loops
    summed: tuple[int, ...]


def _index(flat: str, sizes: tuple[int, ...], strides: tuple[int, ...]) -> Iterator[str]:
    for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        inner = math.prod(sizes[axis + 1 :])
        position = f"{flat} // {inner}" if inner > 1 else flat
        if stride:
            yield f"({position} % {size}) * {stride}" if axis else f"({position}) * {stride}"


class Formula(NamedTuple):
    kept: tuple[int, ...]  # the sizes of the loops over the results
    summed: tuple[int, ...]  # and of those over a result's terms
    # Each is an Array to load, a constant, or an operation followed by the numbers of the steps that it takes.
    steps: tuple[Any, ...]
    outputs: tuple[tuple[int, Array], ...]
    block: int
    summed_block: int
    moves_bits: bool  # whether it only copies whole numbers, which float32 could not hold

    @property
    def loads(self) -> list[Array]:
        return [step for step in self.steps if isinstance(step, Array)]

    @property
    def pointers(self) -> list[str]:
        return list(dict.fromkeys(array.pointer for array in (*self.loads, *(array for _, array in self.outputs))))

    def _address(self, array: Array) -> str:
        """An array that does not move is still given the block's shape."""
        kept = [*_index("result", self.kept, array.kept)] or ["result * 0"]
        return " + ".join([array.pointer, str(array.offset), *kept, *_index("term", self.summed, array.summed)])

    def _value(self, step: Any, mask: str) -> str:
        if isinstance(step, Array):
            return f"{'tl.load' if self.moves_bits else 'load'}({self._address(step)}, {mask})"
        if isinstance(step, float):
            with np.errstate(over="ignore"):
                return f"tl.full((), float('{float(np.float32(step))}'), tl.float32)"
        name, kind = (step[0], None) if isinstance(step[0], str) else step[0]
        return _OPERATIONS[name].format(*(f"v{number}" for number in step[1:]), kind=kind)

    def _steps(self, mask: str) -> list[str]:
        return [f"v{number} = {self._value(step, mask)}" for number, step in enumerate(self.steps)]

    def _lines(self) -> Iterator[str]:
        yield f"result = (program * {self.block} + tl.arange(0, {self.block})){'[:, None]' if self.summed else ''}"
        yield f"is_result = result < {math.prod(self.kept)}"
        if self.summed:
            [(last, _)] = self.outputs
            yield f"total = tl.zeros(({self.block}, {self.summed_block}), tl.float32)"
            yield f"for start in range(0, {math.prod(self.summed)}, {self.summed_block}):"
            yield f"    term = (start + tl.arange(0, {self.summed_block}))[None, :]"
            yield f"    is_term = is_result & (term < {math.prod(self.summed)})"
            yield from (f"    {line}" for line in self._steps("is_term"))
            yield f"    total += tl.where(is_term, v{last}, 0.0)"
            yield f"v{last} = tl.sum(total, 1)[:, None]"
        else:
            yield from self._steps("is_result")
        if {load.pointer for load in self.loads} & {array.pointer for _, array in self.outputs}:
            yield "tl.debug_barrier()"  # several threads may load a value that one of them overwrites
        for number, array in self.outputs:
            yield f"store({self._address(array)}, v{number}, is_result)"

    def source(self, name: str) -> str:
        body = "".join(f"    {line}\n" for line in self._lines())
        return f"@triton.jit\ndef {name}(program, {', '.join(self.pointers)}):\n{body}"
