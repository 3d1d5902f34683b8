"""Batches that are copied on a stream of their own, on the stand-in driver, which puts off work as long as it may."""

import pytest

from test.fake_cuda.running import on_stand_in, script
from test.support import needs
from test.support.runs import assert_same_run, losses, result

pytestmark = [pytest.mark.slow, needs.triton]
HEAD = """
    import gc
    import numpy as np
    from tinygrad import Tensor
    from tinygrad.runtime.autogen import cuda
    from extra.runtime import uploads

    def skip(name, when=lambda *_: True):
        usual = getattr(cuda, name)
        setattr(cuda, name, lambda *given: 0 if when(*given) else usual(*given))

    def calls(name, place):
        noted = []
        skip(name, lambda *given: noted.append(given[place]))
        return noted

    batches = [(np.full((2, 3), number, np.uint8), np.full(2, 100 * number, np.int32)) for number in range(1, 10)]
"""
PROGRAM = """
    expected = [206 * number for number in range(1, 10)]
    read_at_once = [(x.sum() + y.sum()).item() for x, y in uploads.overlapped(batches, "CUDA")]
    read_later = [(x.sum() + y.sum()).realize() for x, y in uploads.overlapped(batches, "CUDA")]
    assert read_at_once == [total.item() for total in read_later] == expected, "a wrong value"

    freed = Tensor(np.full((2, 3), 7, np.uint8)).realize()
    other = uploads.overlapped(batches, "CUDA")  # while it is open, the stand-in puts off the kernels
    next(other)
    earlier = (freed.sum() + 1).realize()
    address = freed.uop.buffer._buf.value
    del freed
    gc.collect()
    left_early = zip(range(4), uploads.overlapped(batches, "CUDA"))
    assert address in [x.uop.buffer._buf.value for _, (x, _) in left_early], "the freed buffer was not reused"
    del left_early
    assert earlier.item() == 43, "a wrong value"
"""
NO_FIRST_RELEASE = """
    start = uploads._Slot.__init__

    def start_unreleased(self, *given):
        self.release = lambda: None
        start(self, *given)
        del self.release

    uploads._Slot.__init__ = start_unreleased
"""
FAULTS = {
    "the host's for a copy": ("skip('cuEventSynchronize')", "a wrong value"),
    "a copy's for the kernels": ("skip('cuStreamWaitEvent', lambda stream, *_: bool(stream))", "a wrong value"),
    "the kernels' for a copy": ("skip('cuStreamWaitEvent', lambda stream, *_: not stream)", "a wrong value"),
    "the first copy's for older kernels": (NO_FIRST_RELEASE, "a wrong value"),
    "the last": ("skip('cuStreamSynchronize')", "A buffer is not allocated"),
}
FIT = """
    from extra.trainer import Recipe, fit
    from extra.trainer.images import feed
    from test.support.runs import interrupted
    from test.support.sources import arrays

    class Flat:
        def __init__(self):
            self.weight = Tensor(np.random.default_rng(0).normal(0, 0.1, (48, 3)).astype(np.float32))

        def __call__(self, x):
            return x.flatten(1) @ self.weight

    splits = arrays((3, 4, 4), (40, 6), 3)
    recipe = Recipe(steps=14, batch_size=4, shift=1, tta=False, precision="float32", accumulate=%d)

    def train(out, call=fit, **options):
        call(splits["train"], test=splits["test"], model=Flat(), recipe=recipe, out=out, **options)

    train("resident")
    feed.RESIDENT_BYTES = 0
"""
PORTABLE = {"TINYFEED_KERNELS": "portable"}


def test_each_batch_arrives_whole():
    on_stand_in(script(HEAD, PROGRAM))


@pytest.mark.parametrize("wait", FAULTS)
def test_a_missing_wait_is_caught(wait):
    plant, said = FAULTS[wait]
    assert said in on_stand_in(script(HEAD, plant, PROGRAM), status=1).stderr


def test_the_next_batch_is_on_its_way_through_the_same_pinned_memory():
    code = """
        pinned, freed = calls("cuMemHostAlloc", 1), calls("cuMemFreeHost", 0)
        flags, streams = calls("cuStreamCreate", 1), calls("cuMemcpyHtoDAsync_v2", 3)
        queued = [len(streams) // 2 for _ in uploads.overlapped(batches, "CUDA")]
        assert queued == [2, 3, 4, 5, 6, 7, 8, 9, 9] and all(streams) and flags == [cuda.CU_STREAM_NON_BLOCKING]
        assert pinned == [6, 8, 6, 8] and len(freed) == 4
    """
    on_stand_in(script(HEAD, code))


@pytest.mark.parametrize(("accumulate", "env"), [(1, {}), (2, PORTABLE)])
def test_a_streamed_run_has_the_resident_runs_bits_and_resumes_to_them(accumulate, env):
    code = f"""
        sizes, streams = calls("cuMemcpyHtoDAsync_v2", 2), calls("cuMemcpyHtoDAsync_v2", 3)
        train("streamed")
        overlapped = sum(size for size, stream in zip(sizes, streams) if stream)
        assert overlapped == (14 + 1) * {accumulate} * 4 * (48 + 4 + 4)  # pixels as bytes, a label and a row's number
        train("resumed", interrupted, checkpoint_every=3)
        train("resumed", resume=True)
    """
    on_stand_in(script(HEAD, FIT % accumulate, code), env=env)
    assert (result("streamed")["backend"], result("resumed")["resumed_from_step"]) == ("CUDA", 3)
    assert_same_run("resident", "streamed")
    assert_same_run("resident", "resumed")


@pytest.mark.parametrize("wait", list(FAULTS)[:3])
def test_a_missing_wait_changes_a_runs_losses(wait):
    on_stand_in(script(HEAD, FIT % 1, FAULTS[wait][0], 'train("streamed")'), env=PORTABLE)
    assert losses("streamed") != losses("resident")
