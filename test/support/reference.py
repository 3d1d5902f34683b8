"""The presets' net and recipe in PyTorch, as a yardstick for tests and benchmarks. It shares no code with ours."""

import torch
import torch.nn.functional as F
from torch import nn


class Whiten(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv = nn.Conv2d(channels, 8 * channels, 2)
        self.conv.weight.requires_grad = False

    @torch.no_grad()
    def fit(self, images):
        patches = F.unfold(images, 2).transpose(1, 2).flatten(0, 1)
        values, vectors = torch.linalg.eigh(patches.T @ patches / len(patches))
        filters = (vectors / (values + 5e-4).sqrt()).T
        self.conv.weight.copy_(torch.cat([filters, -filters]).view(self.conv.weight.shape))
        self.conv.bias.zero_()


class Block(nn.Module):
    def __init__(self, channels, width):
        super().__init__()
        self.conv1, self.conv2 = (nn.Conv2d(inputs, width, 3, padding=1, bias=False) for inputs in (channels, width))
        self.norm1, self.norm2 = (nn.BatchNorm2d(width, eps=1e-12, momentum=0.4) for _ in range(2))
        for conv, norm in ((self.conv1, self.norm1), (self.conv2, self.norm2)):
            nn.init.dirac_(conv.weight.data[: conv.in_channels])
            norm.weight.requires_grad = False


class Net(nn.Module):
    """Its state dict has the names of ours. `gelu="none"` is PyTorch's faster kind, and "tanh" is ours."""

    def __init__(self, channels, widths, classes, gelu="tanh"):
        super().__init__()
        self.whiten, self.gelu = Whiten(channels), nn.GELU(gelu)
        self.blocks = nn.ModuleList(Block(a, b) for a, b in zip([8 * channels, *widths], widths, strict=False))
        self.head = nn.ModuleDict({"linear": nn.Linear(widths[-1], classes, bias=False)})
        self.head.linear.weight.data /= self.head.linear.weight.data.std()

    def forward(self, x):
        x = self.gelu(self.whiten.conv(x))
        for block in self.blocks:
            x = self.gelu(block.norm1(F.max_pool2d(block.conv1(x), 2)))
            x = self.gelu(block.norm2(block.conv2(x)))
        return self.head.linear(F.max_pool2d(x, x.shape[2:]).flatten(1)) / x.shape[1]


def newton_schulz(matrix):
    x = matrix / (matrix.norm() + 1e-7)
    x = x.T if matrix.shape[0] > matrix.shape[1] else x
    for _ in range(3):
        gram = x @ x.T
        x = 3.4445 * x + (-4.7750 * gram + 2.0315 * gram @ gram) @ x
    return x.T if matrix.shape[0] > matrix.shape[1] else x


class Trainer:
    """`recipe` is read for its numbers alone."""

    def __init__(self, net, recipe, steps, forward=None):
        self.net, self.recipe, self.steps, self.done, self.forward = (
            net,
            recipe,
            steps,
            0,
            net if forward is None else forward,
        )
        self.filters = [p for p in net.blocks.parameters() if p.ndim == 4]
        self.velocities = [torch.zeros_like(p) for p in self.filters]
        biases = [p for p in net.blocks.parameters() if p.ndim == 1 and p.requires_grad]
        groups = [
            ([net.whiten.conv.bias], recipe.bias_lr, recipe.whiten_share),
            (biases, recipe.bias_lr, 1),
            ([net.head.linear.weight], recipe.head_lr, 1),
        ]
        decay = recipe.weight_decay * recipe.batch_size
        groups = [{"params": p, "rate": rate, "share": s, "weight_decay": decay / rate} for p, rate, s in groups]
        self.sgd = torch.optim.SGD(groups, lr=1, momentum=0.85, nesterov=True)

    def step(self, x, y):
        progress = self.done / self.steps
        self.net.whiten.conv.bias.requires_grad = progress < self.recipe.whiten_share
        loss = F.cross_entropy(
            self.forward(x).to(x.dtype), y, label_smoothing=self.recipe.label_smoothing, reduction="sum"
        )
        loss.backward()
        for group in self.sgd.param_groups:
            group["lr"] = group["rate"] * max(0, 1 - progress / group["share"])
        self.sgd.step()
        with torch.no_grad():
            for weight, velocity in zip(self.filters, self.velocities, strict=True):
                velocity.mul_(0.6).add_(weight.grad)
                update = newton_schulz((weight.grad + 0.6 * velocity).flatten(1)).view(weight.shape)
                weight.mul_(len(weight) ** 0.5 / weight.norm()).sub_(update, alpha=self.recipe.muon_lr * (1 - progress))
        self.net.zero_grad()
        self.done += 1
        return loss.detach() / len(y)


def normalizer(data, device):
    mean, std = (255 * torch.tensor(values, device=device).view(-1, 1, 1) for values in (data.mean, data.std))
    return lambda x: ((x - mean) / std).contiguous(memory_format=torch.channels_last)


def augmented_batches(data, recipe, device):
    """Without end. The set stays uint8 on the device, and a batch is augmented in a few whole-batch operations."""
    x, y = (torch.tensor(column, device=device) for column in data.train)
    normalize, (height, width), pad = normalizer(data, device), x.shape[2:], recipe.shift
    flipped = torch.rand(len(x), device=device) < 0.5
    while True:
        for rows in torch.randperm(len(x), device=device)[: len(x) - len(x) % recipe.batch_size].split(
            recipe.batch_size
        ):
            images = x[rows]
            if recipe.flip:
                images = torch.where(flipped[rows].view(-1, 1, 1, 1), images.flip(3), images)
            crops = F.pad(images, (pad,) * 4, "reflect").unfold(2, height, 1).unfold(3, width, 1)
            down, right = torch.randint(2 * pad + 1, (2, len(rows)), device=device)
            yield normalize(crops[torch.arange(len(rows), device=device), :, down, right]), y[rows]
        flipped = ~flipped


def new_net(data, recipe, device):
    net = Net(data.train.x.shape[1], recipe.widths, len(data.classes), gelu="none")
    net.whiten.fit(normalizer(data, "cpu")(torch.tensor(data.train.x[:5000])))
    return net.to(device, memory_format=torch.channels_last)


@torch.no_grad()
def logits_with_views(net, x, threshold=None, shift_threshold=None):
    """More views count in full for a lead of up to three quarters of a threshold, and not at all from it on."""

    def blend(fewer, more, threshold):
        first, second = fewer.topk(2).values.T
        return fewer.lerp(more, (4 - 4 * (first - second) / threshold).clamp(0, 1)[:, None])

    padded = F.pad(x, (1, 1, 1, 1), "reflect")
    views = (x, 1 / 4), (padded[..., :-2, :-2], 1 / 8), (padded[..., 2:, 2:], 1 / 8)
    mean = sum(weight * (net(view) + net(view.flip(3))) for view, weight in views)
    if shift_threshold:
        mean = blend((net(x) + net(x.flip(3))) / 2, mean, shift_threshold)
    return blend(net(x), mean, threshold) if threshold else mean
