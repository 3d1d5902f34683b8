"""A moving average of a model's weights, which is what a run with `average` validates and keeps."""

import contextlib
import math
from collections.abc import Iterator

from tinygrad import Tensor


class Average:
    """Each step counts `decay` times as much as the next, and the first weights count for nothing."""

    def __init__(self, weights: dict[str, Tensor], decay: float) -> None:
        self._weights = weights if decay else {}
        self._decay = decay
        self.means = {name: tensor.detach().clone().is_param_(False) for name, tensor in self._weights.items()}

    def update(self, done: Tensor) -> None:
        """Inside the JIT, once the weights have had the step that makes so many `done`."""
        if self.means:
            share = ((1 - self._decay) / (1 - (done.float() * math.log(self._decay)).exp())).minimum(1).reshape(())
            Tensor.realize(
                *(
                    mean.assign(mean.lerp(self._weights[name].detach(), share.to(mean.device)).cast(mean.dtype))
                    for name, mean in self.means.items()
                )
            )

    def put_in_place(self) -> None:
        for name, mean in self.means.items():
            self._weights[name].replace(mean)

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        """Afterwards the model has its very buffers again, which the JIT has captured."""
        with contextlib.ExitStack() as stack:
            for tensor in self._weights.values():
                stack.callback(tensor.replace, Tensor(tensor.uop))
            self.put_in_place()
            yield
