"""Prints the first losses of a small twin on the default device: python -m test.support.first_losses NET PRECISION.

Of a net that only predicts, it prints the logits.
"""

import json
import sys

import numpy as np
from tinygrad import Tensor

from extra.nn import accelerate
from test.speed import twins

STEPS = 4  # the last two are replayed

if __name__ == "__main__":
    net, precision = sys.argv[1:]
    Tensor.manual_seed(0)
    with accelerate(precision):
        step = twins.new_step("tinygrad", f"small-{net}")
        print(json.dumps(np.ravel([step() for _ in range(STEPS)]).tolist()))
