"""Nets as users write them, from plain layers and with no thought for our layouts, in tinygrad and in PyTorch."""

from types import SimpleNamespace

from tinygrad import Context, Device, Tensor, TinyJit
from tinygrad.nn import optim, state

from examples.own_loop import Model
from extra import nn
from test.speed.harness import torch_device


class ResNet:
    """Three stages, with a stride of 2 and a 1x1 shortcut between them. `layers` is extra.nn or its PyTorch twin."""

    def __init__(self, layers):
        def unit(inputs, width, size, stride):
            return [layers.Conv2d(inputs, width, size, stride, size // 2, bias=False), layers.BatchNorm(width)]

        self.stem, self.head = unit(3, 32, 3, 1), layers.Linear(128, 10)
        self.stages = [
            [unit(a, b, 3, b // a), unit(b, b, 3, 1), unit(a, b, 1, 2) if a != b else []]
            for a, b in ((32, 32), (32, 64), (64, 128))
        ]

    def __call__(self, x):
        def through(unit, x):
            return unit[1](unit[0](x)) if unit else x

        x = through(self.stem, x).relu()
        for first, second, shortcut in self.stages:
            x = (through(second, through(first, x).relu()) + through(shortcut, x)).relu()
        return self.head(x.mean((2, 3)))


def ours_step(net, x, y):
    model = ResNet(nn) if net == "resnet" else Model(1, 10)
    optimizer = optim.Adam(state.get_parameters(model))

    @TinyJit
    @Context(TRAINING=1)
    def step(x, y):
        optimizer.zero_grad()
        return model(x).sparse_categorical_crossentropy(y).backward().realize(*optimizer.schedule_step())

    x, y = Tensor(x).realize(), Tensor(y).realize()
    return lambda: step(x, y), Device.default.synchronize


def pytorch_step(net, x, y):
    import torch
    from torch import nn as tnn

    device, made = torch_device(), tnn.ModuleList()

    def kept(kind):
        return lambda *args, **kwargs: made.append(kind(*args, **kwargs))[-1]

    if net == "resnet":
        model = ResNet(
            SimpleNamespace(Conv2d=kept(tnn.Conv2d), BatchNorm=kept(tnn.BatchNorm2d), Linear=kept(tnn.Linear))
        )
    else:
        stages = [
            (tnn.Conv2d(a, b, 3, padding=1), tnn.BatchNorm2d(b), tnn.GELU(), tnn.MaxPool2d(2))
            for a, b in ((1, 32), (32, 64))
        ]
        model = kept(tnn.Sequential)(*stages[0], *stages[1], tnn.Flatten(), tnn.Linear(64 * 7 * 7, 10))
    optimizer = torch.optim.Adam(made.to(device, memory_format=torch.channels_last).parameters())
    x, y = torch.tensor(x).to(device, memory_format=torch.channels_last), torch.tensor(y, device=device)

    def step():
        optimizer.zero_grad()
        tnn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()

    return step, getattr(torch, device).synchronize
