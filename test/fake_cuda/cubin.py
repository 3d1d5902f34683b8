"""Reads what a kernel needs from its machine code."""

import struct
from typing import NamedTuple

_PARAMETER_BYTES, _THREADS, _REGISTERS, _FRAME = 0x19, 0x10, 0x2F, 0x11  # NVIDIA's numbers for these attributes


class Needs(NamedTuple):
    parameter_bytes: int
    threads: tuple
    registers: int
    spilled: int  # bytes for each thread


def _sections(code):
    start, size, count, of_names = *struct.unpack_from("<Q", code, 0x28), *struct.unpack_from("<3H", code, 0x3A)
    headers = [struct.unpack_from("<IIQQQQ", code, start + number * size) for number in range(count)]
    names = code[headers[of_names][4] :]
    return {names[at : names.index(0, at)].decode(): code[offset:][:length] for at, _, _, _, offset, length in headers}


def _attributes(section):
    at = 0
    while at < len(section):
        form, attribute, value = struct.unpack_from("<BBH", section, at)
        length = value if form == 4 else 0  # then the value follows
        yield attribute, section[at + 4 :][:length] if length else value
        at += 4 + length


def instructions(code, name):
    return _sections(code)[f".text.{name}"]


def needs(code, name):
    sections = _sections(code)
    own, of_all = dict(_attributes(sections[f".nv.info.{name}"])), dict(_attributes(sections[".nv.info"]))
    (_, registers), (_, spilled) = (struct.unpack("<II", of_all[key]) for key in (_REGISTERS, _FRAME))
    return Needs(own[_PARAMETER_BYTES], struct.unpack("<3I", own[_THREADS]), registers, spilled)
