"""tinygrad with private parts removed, as other versions lack them. Its own code keeps them, under other names."""

import re
import shutil
from pathlib import Path

import pytest
import tinygrad

from test.support.processes import ROOT, python

REMOVED = {
    "the next release's": ["GraphRunner", "_buf", "va_addr"],
    "all that can go": [
        *("GraphRunner", "_buf", "TinyELF", "ProgramInfo", "shape_to_shape_arg", "_opened_devices", "_select_device"),
        *("force_zero_copy", "to_program_cache", "schedule_cache", "_db_tables", "_init_worker", "_device_seeds"),
        *("MAX_BUFFER_SIZE", "HCQBuffer", "mem", "transform_to_call", "is_param_", "CapturedJit"),
    ],
}
USE = """
    import warnings
    import numpy as np
    from tinygrad import Tensor, TinyJit
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        import datasets
        from extra import nn
        from extra.runtime import keeping, internals, randomness
        from extra.errors import BackendError

        x, y = datasets.load("sample").train
        found = list(datasets.batches((Tensor(np.array(x[:6])), y[:6]), 4))
        np.testing.assert_equal(np.concatenate([batch.numpy() for batch, _ in found]), x[:6])
        scaled = next(iter(datasets.loaders("sample", shuffle=False, val_size=0).train))[0].numpy()
        np.testing.assert_allclose(scaled, x[:32] / 255, 1e-6)

        pixels = np.random.default_rng(0).integers(0, 256, (10, 3, 32, 32), np.uint8)
        np.savez("cifar.npz", x_train=pixels, y_train=np.arange(10), x_test=pixels, y_test=np.arange(10))
        np.testing.assert_equal(datasets.fetch_cifar(source="cifar.npz")[0][2:5].numpy(), pixels[2:5].reshape(3, -1))

        with keeping.keeping_kernels(), internals.largest_buffer(1 << 30):
            step = TinyJit(lambda x: nn.max_pool2d(x + 1).realize())
            for number in range(4):
                assert step(Tensor(np.full((1, 1, 2, 2), number, np.float32)).realize()).item() == number + 1
        Tensor.manual_seed(1)
        first = randomness.host_generator().random()
        Tensor.manual_seed(1)
        assert randomness.host_generator().random() == first != randomness.host_generator().random()
        try:
            randomness.RandomStream(0)
        except BackendError as error:
            print(error)
    print(*(warning.message for warning in given if warning.category is RuntimeWarning), sep="\\n")
"""


@pytest.mark.parametrize("case", REMOVED)
def test_absent_parts_cost_one_warning_or_name_the_version(case):
    shutil.copytree(Path(tinygrad.__file__).parent, "other/tinygrad", copy_function=shutil.copy2)
    words = re.compile(rf"\b({'|'.join(REMOVED[case])})\b")
    for path in Path("other").rglob("*.py"):
        if "autogen" not in path.parts and words.search(text := path.read_text(encoding="utf-8")):
            path.write_text(words.sub(r"\1_gone", text), encoding="utf-8")
    said = python(USE, env={"PYTHONPATH": f"other:{ROOT}", "DEV": "CPU", "PARALLEL": 0}).stdout
    assert said.count("falls back on its public operations") == 1
    assert ("Training needs tinygrad 0.14" in said) == ("_device_seeds" in REMOVED[case])
