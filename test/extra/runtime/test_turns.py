import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from datasets import batches
from extra.runtime.turns import lend, turn


def test_one_thread_has_the_turn_at_a_time_and_may_nest_it():
    inside, most = [], []

    @turn()
    def visit(_):
        inside.append(1)
        with turn():
            time.sleep(0.001)
        most.append(len(inside))
        inside.pop()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(visit, range(40)))
    assert most == [1] * 40


def test_a_lent_turn_comes_back_only_when_its_taker_has_finished():
    events, begun = [], threading.Event()

    @turn()
    def take():
        begun.set()
        time.sleep(0.05)
        events.append("taker")

    with turn():
        (taker := threading.Thread(target=take)).start()
        assert not begun.wait(0.05)
        with lend():
            assert begun.wait(60)
        events.append("lender")
    taker.join()
    assert events == ["taker", "lender"]


def test_an_error_ends_the_turn():
    with pytest.raises(KeyError), turn():
        raise KeyError
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(turn()(lambda: 1)).result(60) == 1


def test_a_fork_waits_for_another_threads_turn():
    begun, finished = threading.Event(), []

    @turn()
    def compute():
        begun.set()
        time.sleep(0.05)
        finished.append(1)

    (thread := threading.Thread(target=compute)).start()
    begun.wait()
    if not (child := os.fork()):
        with turn():
            os._exit(0 if finished else 1)
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_loaders_in_several_threads():
    x = np.arange(4000, dtype=np.float32).reshape(1000, 4)

    def read(size):
        loader = batches(x, size)
        return np.concatenate([turn()(batch.numpy)() for batch in loader])

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(read, (10, 20, 25, 50))), [x] * 4)
