"""Launches that are put on one level may run at one moment, so any order within the levels must give the same."""

import random

import pytest
from tinygrad import UOp, dtypes

from extra.graph import programs
from extra.graph.levels import levels
from extra.runtime.nodes import Ops


def launch(name, target, *read):
    call = programs.call(UOp(Ops.PROGRAM, arg=name), target, *read)
    return target.after(call)


def buffer():
    return UOp.new_buffer("NULL", 4, dtypes.float32)


def names(*roots):
    return [sorted(call.src[0].arg for call in level) for level in levels(UOp.sink(*roots))]


def test_chains_meet_at_their_ends_and_what_needs_nothing_is_first():
    long = launch("c", buffer(), launch("b", buffer(), launch("a", buffer(), buffer())))
    short = launch("y", buffer(), launch("x", buffer(), buffer()))
    assert names(long, short) == [["a", "x"], ["b"], ["c", "y"]]


def test_a_writer_comes_after_a_reader_also_through_tinygrads_own_kernels():
    state, other = buffer(), buffer()
    assert names(launch("write", state), launch("read", buffer(), state)) == [["read"], ["write"]]
    overwritten = state.after(state.store(other + 1))  # which must wait for "read", and reads what "write" replaces
    assert names(launch("write", other), overwritten, launch("read", buffer(), state)) == [["read"], ["write"]]


@pytest.mark.parametrize("seed", range(30))
def test_random_programs_keep_their_meaning(seed):
    rng, states = random.Random(seed), [buffer() for _ in range(8)]
    accesses, roots = [], []
    for number in range(14):
        target, *read = rng.sample(range(len(states)), rng.randint(1, 3))
        states[target] = launch(number, states[target], *(states[each] for each in read))
        accesses.append((target, {target, *read}))
        roots.append(states[target])
    level_of = {number: at for at, level in enumerate(names(*roots)) for number in level}
    for later, (target, touched) in enumerate(accesses):
        for earlier, (its_target, it_touched) in enumerate(accesses[:later]):
            if target in it_touched or its_target in touched:
                assert level_of[earlier] < level_of[later]
