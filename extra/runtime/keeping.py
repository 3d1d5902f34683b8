"""Keeps on disk what tinygrad works out before it runs a step, so that a second run starts sooner.

tinygrad itself caches only machine code, by its source. Scheduling a step and writing that source take most of a start.
"""

import contextlib
import dataclasses
import functools
import hashlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tinygrad import UOp, helpers

from extra.runtime import parts, patches
from extra.runtime.nodes import Ops

_FEWEST_KERNELS = 16  # of a schedule that is worth keeping
_HARMLESS = {"TRAINING", "ALLOW_DEVICE_USAGE", "MAX_BUFFER_SIZE", "DEBUG", "PARALLEL", "NUM_CPU_THREADS", "DEV"}


@functools.cache
def _code_generator() -> str:
    """Changes with tinygrad's source, with our changes to its generator, or the variables that make its code unsafe."""
    root = Path(helpers.__file__).parent
    folders = "codegen", "mixin", "renderer", "schedule", "uop"
    files = [*root.glob("*.py"), *(path for folder in folders for path in (root / folder).rglob("*.py"))]
    source = b"".join(map(Path.read_bytes, [*sorted(files), Path(__file__).with_name("generating.py")]))
    return repr([hashlib.sha256(source).hexdigest(), os.environ.get("ALIGNED"), os.environ.get("THREADS")])


def _settings() -> object:
    return sorted(
        (name, repr(variable.value)) for name, variable in helpers.ContextVar._cache.items() if name not in _HARMLESS
    )


class _Kept(dict[Any, UOp]):
    """One of tinygrad's tables, backed by its compile cache. `context` is what a value depends on besides its key.

    `stored` gives what is to be kept of a value, or None if it is not worth keeping.
    """

    def __init__(self, table: str, context: Callable[[], object], stored: Callable[[UOp], UOp | None]) -> None:
        self._table, self._context, self._stored = table, context, stored

    def _place(self, key: Any) -> tuple[str, str]:
        return self._table, hashlib.sha256(repr([key, _code_generator(), self._context()]).encode()).hexdigest()

    def __contains__(self, key: Any) -> bool:
        if not super().__contains__(key) and (found := helpers.diskcache_get(*self._place(key))) is not None:
            super().__setitem__(key, found)
        return super().__contains__(key)

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __setitem__(self, key: Any, value: UOp) -> None:
        stored = self._stored(value)
        super().__setitem__(key, value if stored is None else helpers.diskcache_put(*self._place(key), stored))


@parts.or_else(lambda program: program)
def _without_steps(program: UOp) -> UOp:
    """A launch needs only a program's parameters and its code. A JIT would walk the rest several times over."""
    sink, steps, *code = program.src
    if program.arg.local_size is None:  # which tinygrad will search for
        return program
    parameters = tuple(step for step in steps.src if step.op is Ops.PARAM)
    return program.replace(src=(sink.replace(src=()), steps.replace(src=parameters), *code))


def _without_values(linear: UOp) -> UOp | None:
    """tinygrad numbers a schedule's own buffers from zero, so one may be the very node of a live Tensor.

    A pickle would take that Tensor's values along, and hand them to another in the process that loads it.
    """
    if len(linear.src) < _FEWEST_KERNELS:
        return None
    own = [node for node in linear.toposort(enter_calls=False) if node.op is Ops.BUFFER and node.device]
    renumbered = {node: node.replace(arg=dataclasses.replace(node.arg, slot=-2 - node.arg.slot)) for node in own}
    linear = linear.substitute(renumbered, walk=True)
    return None if any(node.op is Ops.BUFFER and node.realized for node in linear.toposort()) else linear


def _schedule(function: UOp) -> UOp | None:
    linear: UOp | None = parts.find("schedule.lower_sink_to_linear")(function)
    return linear


@functools.cache
def _scheduler() -> Any:
    """tinygrad's own rule copies its globals when it is first used, so after that it would never see our table."""
    pattern = parts.find("uop.ops.UPat")(Ops.SINK, name="function")
    return parts.find("uop.ops.PatternMatcher")([(pattern, _schedule)])


programs = _Kept("tinyfeed_programs", lambda: None, _without_steps)
schedules = _Kept("tinyfeed_bare_schedules", _settings, _without_values)
_TABLES = {"engine.realize.to_program_cache": programs, "schedule.schedule_cache": schedules}


def recall(table: str, key: str) -> Any:
    """What `keep` was given with this compiler and this CPU's features, or None."""
    return helpers.diskcache_get(f"tinyfeed_{table}", key)


def keep(table: str, key: str, value: Any) -> Any:
    return helpers.diskcache_put(f"tinyfeed_{table}", key, value)


def remembered(question: str, measure: Callable[[], float]) -> float:
    """What `measure` gave when this was first asked."""
    found = recall("measurements", question)
    return float(keep("measurements", question, measure()) if found is None else found)


def _is_wanted() -> bool:
    if parts.find("schedule.schedule_cache") is schedules:  # an outer block has put them in place
        return False
    needed = "helpers.CCACHE", "helpers.BEAM", "helpers.diskcache_get", "helpers.ContextVar._cache"
    scheduling = "schedule.pm_schedule", "schedule.lower_sink_to_linear"
    return bool(parts.has(*_TABLES, *needed, *scheduling) and helpers.CCACHE and not helpers.BEAM)


@contextlib.contextmanager
def keeping_kernels() -> Iterator[None]:
    """Inside this block tinygrad uses our tables, unless its cache is off or it searches for kernels."""
    with contextlib.ExitStack() as stack:
        if _is_wanted():
            for path, table in (_TABLES | {"schedule.pm_schedule": _scheduler()}).items():
                stack.callback(patches.put, path, patches.put(path, table))
        yield
