"""Finds the kernels' C files by name, in any family's folder."""

import functools
import re
from collections.abc import Callable
from pathlib import Path

from extra.kernels.cpu import program

FOLDER = Path(__file__).parent
WITH_BFLOAT16 = {"attention", "attention_grad", "matmul", "peak", "winograd", "winograd_grad"}  # see pairs.h


@functools.cache
def _files() -> dict[str, Path]:
    return {path.name: path for path in FOLDER.rglob("*.[ch]")}


@functools.cache
def source(name: str, bfloat16: bool = False, definitions: str = "") -> str:
    """`name`.c after `definitions`. Its headers are written out, so that the compile cache sees a change to any."""
    seen = set()

    def expand(file: str) -> str:
        if file in seen:
            return ""
        seen.add(file)
        text = _files()[file].read_text(encoding="utf-8")
        return re.sub(r'^#include "(.+)"$', lambda include: expand(include[1]), text, flags=re.MULTILINE)

    return "#define BFLOAT16\n" * (bfloat16 and name in WITH_BFLOAT16) + definitions + expand(f"{name}.c")


def load_function(name: str, bfloat16: bool = False, definitions: str = "") -> Callable[..., None]:
    """The entry point of `name`.c as a plain function of ctypes values. It releases the GIL while it runs."""
    return program.load_function(name, source(name, bfloat16, definitions))
