"""The table of patches is whole and true."""

import json

import pytest

from extra.kernels.operations import Operations
from extra.runtime import patches
from test.support.processes import python

# Compares every function and class attribute of tinygrad before and after a use of each part of tinyfeed.
USE = """
    import inspect, json, sys
    import tinygrad, tinygrad.nn, tinygrad.runtime.ops_cpu, tinygrad.engine.worker

    def state():
        for title, module in [item for item in sys.modules.items() if item[0].startswith("tinygrad.")]:
            if ".autogen" in title:  # C structs, whose fields tinygrad fills in at their first use
                continue
            classes = [kind for kind in vars(module).values() if isinstance(kind, type) and kind.__module__ == title]
            for owner in (module, *classes):
                for name, value in vars(owner).items():
                    inner = inspect.unwrap(getattr(value, "__func__", value)) if inspect.isroutine(value) else None
                    yield (title, getattr(owner, "__qualname__", ""), name), (value, getattr(inner, "__code__", None))

    before = dict(state())
    import datasets
    from extra.nn import accelerate
    from extra.runtime import disk
    with accelerate():
        (tinygrad.Tensor.rand(2, 2) @ tinygrad.Tensor.rand(2, 2)).realize()
        disk._extend_tensor()
        after = dict(state())
    changed = [key for key, (value, code) in before.items() if after[key][0] is not value or after[key][1] is not code]
    print(json.dumps(sorted({key[2] for key in changed})))
"""
TINYGRADS_OWN = {"buffer_num", "global_mem", "global_ops", "kernel_count", "mem_used", "time_sum_s"}  # counters


def test_all_that_changes_in_tinygrad_is_in_the_table():
    changed = set(json.loads(python(USE, env={"DEV": "CPU", "TINYFEED_PROFILE": 1}).stdout)) - TINYGRADS_OWN
    assert len(changed) > 35 and changed <= {path.rpartition(".")[2] for path in patches.PATCHES | patches.SWAPS}


def test_each_row_names_a_part_of_this_tinygrad_and_each_swap_an_operation():
    assert all(map(patches.is_present, patches.PATCHES | patches.SWAPS)) and not patches.is_present("tensor.Gone")
    assert all(callable(getattr(Operations("float32"), swap.operation)) for swap in patches.SWAPS.values())
    with pytest.raises(KeyError, match="not in the table"):
        patches.put("tensor.Tensor.exp", None)
