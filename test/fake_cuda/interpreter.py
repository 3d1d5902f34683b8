"""Triton's interpreter on raw addresses, with no PyTorch, and with each access checked. It must be imported first."""

import functools
import importlib
import os
import pkgutil
import re
import types
from unittest import mock

import numpy as np

with mock.patch.dict(os.environ, TRITON_INTERPRET="1"):
    import triton.language as tl
    from triton.runtime import interpreter

    from extra.kernels.triton import device
    from extra.kernels.triton.device import common

    for _file in pkgutil.iter_modules(device.__path__, f"{device.__name__}."):
        importlib.import_module(_file.name)

from extra.kernels.triton import worker

_spans = []  # of the running kernel's buffers: the start, the end, and whether it may be written


class FaultError(BaseException):
    """What a GPU would fail on, or get wrong in silence. It is no Exception, so that no fallback can hide it."""


def _widened(handle):
    if handle.dtype.scalar == tl.bfloat16:
        return (handle.data.astype(np.uint32) << 16).view(np.float32)
    return handle.data.astype(np.float32)


def _as_bfloat16(values):
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    nearest = np.where(np.isnan(values), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
    return interpreter.TensorHandle(nearest.astype(np.uint16).reshape(np.shape(values)), tl.bfloat16)


def _check(pointers, mask, writes):
    at = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)]
    if not at.size:
        return
    low, high = at.min(), at.max()
    if not any(start <= low and high < end and (is_written or not writes) for start, end, is_written in _spans):
        raise FaultError(f"A kernel {'writes' if writes else 'reads'} outside its buffers.")


def _permuted(a, b, selector):
    """PTX's `prmt`: each nibble picks one of the eight bytes, and its top bit asks for that byte's sign."""
    result = 0
    for place in range(4):
        nibble = selector >> 4 * place & 15
        byte = (b if nibble & 4 else a) >> 8 * (nibble & 3) & 255
        result |= ((byte >> 7) * 255 if nibble & 8 else byte) << 8 * place
    return result


_PTX = {"xor.b32": np.bitwise_xor, "and.b32": np.bitwise_and, "sub.u32": np.subtract, "prmt.b32": _permuted}


def _inline_asm(text, constraints, arguments, dtype, is_pure, pack):
    """Runs the few instructions that our kernels use, on registers that are packed as the compiler packs them."""
    arrays = np.broadcast_arrays(*(argument.handle.data for argument in arguments))
    given = [column for array in arrays for column in array.reshape(-1, pack).copy().view(np.uint32).T]
    results = constraints.count("=")
    registers = {f"${results + number}": column for number, column in enumerate(given)}
    for instruction, operands in re.findall(r"^(\w\S+) (.+);", getattr(text, "value", text), re.MULTILINE):
        target, *sources = operands.split(", ")
        values = (registers[word] if word in registers else np.uint32(int(word, 0)) for word in sources)
        registers[target] = _PTX[instruction](*values)
    packed = np.stack([registers[f"${number}"] for number in range(results)], 1)
    values = packed.view(arrays[0].dtype).reshape(arrays[0].shape)
    return tl.tensor(interpreter.TensorHandle(values, dtype), tl.block_type(dtype, list(values.shape)))


def _mend():
    """The interpreter takes bfloat16 and comparisons for integers, checks no address, and ignores TF32's rounding."""
    builder = interpreter.InterpreterBuilder
    cast, binary = builder.cast_impl, builder.binary_op
    load, store = builder.create_masked_load, builder.create_masked_store

    def cast_impl(self, source, to):
        if to.scalar == tl.bfloat16:
            return _as_bfloat16(_widened(source))
        if source.dtype.scalar == tl.bfloat16:
            source = interpreter.TensorHandle(_widened(source), tl.float32)
        return cast(self, source, to)

    def binary_op(self, left, right, operation):
        result = binary(self, left, right, operation)
        return interpreter.TensorHandle(result.data, tl.int1) if result.data.dtype == bool else result

    def create_dot(self, a, b, total, precision, *_):
        is_rounded = a.dtype.scalar == tl.float32 and precision.name == "TF32"
        a, b = ((_widened(x).view(np.uint32) & (0xFFFFE000 if is_rounded else 0xFFFFFFFF)) for x in (a, b))
        return interpreter.TensorHandle(a.view(np.float32) @ b.view(np.float32) + total.data, tl.float32)

    def create_masked_load(self, pointers, mask, *others):
        _check(pointers, mask, writes=False)
        return load(self, pointers, mask, *others)

    def create_masked_store(self, pointers, values, mask, *others):
        _check(pointers, mask, writes=True)
        return store(self, pointers, values, mask, *others)

    for function in (cast_impl, binary_op, create_dot, create_masked_load, create_masked_store):
        setattr(builder, function.__name__, function)
    builder.get_bf16 = lambda self, value: _as_bfloat16(np.float32([value]))
    object.__setattr__(interpreter.interpreter_builder.options, "sanitize_overflow", False)
    _check_hints()
    tl.inline_asm_elementwise = _inline_asm
    common.sizes = types.SimpleNamespace


def _check_hints():
    """A false promise to the compiler gives wrong values on a GPU, and none in the interpreter."""

    def promise(holds):
        def hint(values, length):
            if not holds(values.handle.data.reshape(-1, min(length, values.handle.data.size)), length):
                raise FaultError("A kernel makes the compiler a false promise.")
            return values

        return hint

    # It would patch the language anew at each call of each function, which takes most of its time.
    interpreter._patch_lang(common.load.fn)
    interpreter._patch_lang(tl.zeros.fn)
    interpreter._patch_lang = lambda _: interpreter._LangPatchScope()
    tl.max_constancy = promise(lambda runs, _: (runs == runs[:, :1]).all())
    tl.max_contiguous = promise(lambda runs, _: (np.diff(runs) == 1).all())
    tl.multiple_of = promise(lambda runs, length: not (runs[:, 0] % length).any())
    tl.tensor.__index__ = lambda self: int(self.handle.data.item())  # numpy 2.4 refuses int() of an array of one


@functools.cache
def _function(source, name):
    with mock.patch.dict(os.environ, TRITON_INTERPRET="1"):
        return worker.load(source, name)


def _pointer(address, kind):
    pointer = tl.str_to_ty(f"*{kind}", None)
    return tl.tensor(interpreter.TensorHandle(np.array([address], np.uint64), pointer), pointer)


def run(source, name, grid, buffers):
    """Each of `buffers` is an address, its bytes, the name of its type, and whether it may be written."""
    _spans[:] = [(address, address + size, is_written) for address, size, _, is_written in buffers]
    with np.errstate(all="ignore"):
        _function(source, name)[grid](*(_pointer(address, kind) for address, _, kind, _ in buffers))


_mend()
