from extra.runtime import compiler
from test.support.needs import opencl
from test.support.processes import NO_CHOICE, ROOT, python

RUN = ROOT / "test/project/stored/v1/finished"


def test_threads_and_forked_workers_get_the_logits_of_one_thread():
    code = """
        import multiprocessing, sys
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np
        from extra.trainer import load_run

        run, x = load_run(sys.argv[1]), np.random.default_rng(0).integers(0, 256, (60, 40, 1, 6, 6), np.uint8)

        def logits(number):
            return run.logits(x[number], tta=True)

        with ThreadPoolExecutor(4) as threads:
            first = list(threads.map(logits, range(60)))  # before anything is traced
            right = [logits(number) for number in range(60)]
            meanwhile = threads.map(logits, range(60))
            with multiprocessing.get_context("fork").Pool(3) as workers:
                forked = workers.map(logits, range(60), 1)
        assert len({found.tobytes() for found in right}) == 60
        np.testing.assert_equal([first, list(meanwhile), forked], [right] * 3)
    """
    python(code, RUN, env={"DEV": "CPU"})


def test_a_child_leaves_its_parents_tensors_alone():
    code = """
        import os
        from tinygrad import Tensor
        early = (Tensor([1, 2]) + 1).realize()
        import datasets
        late = (Tensor([3, 4]) + 1).realize()
        if not os.fork():
            print([tensor.assign(tensor + 1).tolist() for tensor in (early, late)], flush=True)
            raise SystemExit
        os.wait()
        print([early.tolist(), late.tolist()])
    """
    done = python(code, env={"DEV": "CPU", "CC": compiler.prepare()})
    assert (done.stdout, done.stderr) == ("[[3, 4], [5, 6]]\n[[2, 3], [4, 5]]\n", "")


@opencl
def test_a_backend_that_cannot_survive_a_fork_is_an_error_and_arrays_still_work():
    code = """
        import os
        import numpy as np
        from datasets import batches
        x = np.arange(4, dtype=np.int32)
        next(iter(batches(x, 2)))
        if not os.fork():
            print(next(iter(batches(x, 2, tensors=False))), flush=True)
            next(iter(batches(x, 2)))
        os.wait()
        print(next(iter(batches(x, 2))).tolist())
    """
    done = python(code, env=NO_CHOICE | {"CL": 1})
    assert done.stdout == "[0 1]\n[0, 1]\n" and "opened the CL backend, which cannot survive a fork" in done.stderr
