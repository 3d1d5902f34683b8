import itertools
import os
import pickle
import select
import signal
import time

import numpy as np
import psutil
import pytest

from extra.data import decoders
from extra.data.images import Rule
from extra.errors import DatasetError
from test.support.sources import png


def test_a_worker_that_is_stopped_and_continued_sends_its_whole_answer(monkeypatch):
    """Ctrl-Z and `fg` cut a write to a full pipe short, and an unbuffered stdout does not write the rest."""
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    image = np.random.default_rng(0).integers(0, 256, (3, 600, 600), np.uint8)
    with decoders._worker() as worker:
        pickle.dump(([png(image)], image.shape, Rule()), worker.stdin)
        worker.stdin.flush()
        head = worker.stdout.read(100_000)  # so that it is within the pixels, and has ten times as many to go
        select.select([worker.stdout], [], [])
        worker.send_signal(signal.SIGSTOP)
        os.waitpid(worker.pid, os.WUNTRACED)
        worker.send_signal(signal.SIGCONT)
        worker.stdin.close()
        worker.stdin, content = None, head + worker.stdout.read()
    np.testing.assert_array_equal(pickle.loads(content)[0], image[None])


def test_a_worker_that_is_killed_while_it_sends_gives_a_clear_error():
    before, group = set(psutil.Process().children()), [png(np.zeros((3, 8, 8), np.uint8))]
    next(results := decoders.decode_groups(itertools.repeat(group, 9), (3, 600, 600), Rule(), 1))
    time.sleep(0.1)  # by when it has filled the pipe with a part of its next answer
    [worker] = set(psutil.Process().children()) - before
    worker.kill()
    with pytest.raises(DatasetError, match="A process that decodes images died"):
        list(results)
