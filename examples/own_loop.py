#!/usr/bin/env python3
"""Your own model, optimizer and loop, with tinyfeed's layers and loader: python examples/own_loop.py [NAME|PATH]"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # so that a clone works without being installed

from tinygrad import Context, Tensor, TinyJit
from tinygrad.nn import optim, state

from datasets import loaders
from extra import nn


class Model:
    def __init__(self, channels: int, classes: int) -> None:
        self.conv1, self.norm1 = nn.Conv2d(channels, 32, 3, padding=1), nn.BatchNorm(32)
        self.conv2, self.norm2 = nn.Conv2d(32, 64, 3, padding=1), nn.BatchNorm(64)
        self.head = nn.Linear(64 * 7 * 7, classes)

    def __call__(self, x: Tensor) -> Tensor:
        x = nn.max_pool2d(nn.gelu(self.norm1(self.conv1(x))))
        x = nn.max_pool2d(nn.gelu(self.norm2(self.conv2(x))))
        return self.head(x.flatten(1))


if __name__ == "__main__":
    name = sys.argv[1] if len(sys.argv) > 1 else "sample"
    data = loaders(name, batch_size=128, val_size=0, normalize=True, eval_last="pad", size=28)
    assert data.test is not None, f"{name} has no test split"
    Tensor.manual_seed(0)
    model = Model(int(next(iter(data.test))[0].shape[1]), data.num_classes)
    optimizer = optim.Adam(state.get_parameters(model))  # all of them, or BatchNorm's statistics freeze under the JIT

    @TinyJit
    @Context(TRAINING=1)
    def step(x: Tensor, y: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = model(x).sparse_categorical_crossentropy(y).backward()
        return loss.realize(*optimizer.schedule_step())

    @TinyJit
    def score(x: Tensor, y: Tensor) -> Tensor:  # padding has the label -100, so it is neither right nor counted
        return Tensor.stack((model(x).argmax(1) == y).sum(), (y >= 0).sum())

    for epoch in range(1, 4):
        losses = [step(x, y).item() for x, y in data.train]
        right, seen = sum(score(x, y).numpy() for x, y in data.test)  # type: ignore[misc]
        print(f"epoch {epoch}: loss {sum(losses) / len(losses):.3f}, test accuracy {right / seen:.2%}")
