"""A small GPT, with what the nanoGPT speedruns found (Keller Jordan and others, modded-nanogpt).

That is rotary positions, RMSNorm with no weights, normalised queries and keys, squared ReLU, output layers that start
at zero, and Muon. The token shift is RWKV's (Peng and others, arXiv 2305.13048).
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from tinygrad import Context, Tensor, dtypes, nn
from tinygrad.nn.optim import AdamW
from tinygrad.nn.state import get_parameters, get_state_dict

from extra.errors import UsageError
from extra.nets.contract import Group, Model, Trainable
from extra.nets.layers import Embedding, Linear
from extra.nets.weights import digest, set_values
from extra.optim import Muon
from extra.runtime.randomness import host_generator

HEAD = 32  # channels of each head of attention
_LONGEST_WAVE = 1000  # of the rotary positions, in tokens for each radian
_SHARPNESS = 1.5  # of attention. Normalised queries and keys alone leave it too flat


@functools.lru_cache(16)
def _rotations(device: str | tuple[str, ...] | None, length: int) -> Tensor:
    """For each position, the cosines and the signed sines. A JIT that captured their sending would repeat it."""
    angles = np.arange(length)[:, None, None] * _LONGEST_WAVE ** -np.linspace(0, 1, HEAD // 2, endpoint=False)
    table = np.stack([np.tile(np.cos(angles), 2), np.concatenate([-np.sin(angles), np.sin(angles)], -1)])
    with Context(CAPTURING=0):
        return Tensor((table * math.sqrt(_SHARPNESS)).astype(np.float32), device).realize()


def _norm(x: Tensor) -> Tensor:
    return nn.RMSNorm(int(x.shape[-1]), elementwise_affine=False)(x)


def _activation(x: Tensor) -> Tensor:
    return x.relu().square()


class Window:
    """How a place learns of the earlier ones, where all the tokens are given at once."""

    def rotated(self, x: Tensor) -> Tensor:
        (cos, sin), (first, second) = self._rotation(x), x.chunk(2, -1)
        return (x * cos + second.cat(first, dim=-1) * sin).contiguous()

    def _rotation(self, x: Tensor) -> Sequence[Tensor]:
        table = _rotations(x.device, int(x.shape[1]))
        return table[0], table[1]

    def before(self, x: Tensor) -> Tensor:
        """At each place, the value of the place before."""
        return x.pad((None, (1, 0), None))[:, :-1]

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return q.transpose(1, 2).scaled_dot_product_attention(k.transpose(1, 2), v.transpose(1, 2), is_causal=True)


class Cache(Window):
    """The same for one token at a time, up to `length`. It keeps the keys, the values, and what the shifts read."""

    def __init__(self, net: "GPT", length: int) -> None:
        device, half, heads = net.head.weight.device, (net.width // 2,), (net.width // HEAD, HEAD)
        shapes = [half, heads, heads, half] * len(net.blocks)  # in the order in which a pass asks for them
        self._kept = [Tensor.zeros(1, length, *shape).clone(device) for shape in shapes]
        self._place, self._length, self._asked = Tensor([0], device, dtypes.int32), length, 0
        Tensor.realize(self._place, *self._kept)

    def _with(self, x: Tensor) -> Tensor:
        kept, self._asked = self._kept[self._asked], (self._asked + 1) % len(self._kept)
        is_new = (Tensor.arange(self._length) == self._place).reshape(-1, *[1] * (x.ndim - 2))
        return kept.assign(is_new.where(x, kept))

    def _rotation(self, x: Tensor) -> Sequence[Tensor]:
        table = _rotations(x.device, self._length)[:, self._place]
        return table[0], table[1]

    def before(self, x: Tensor) -> Tensor:
        return self._with(x)[:, (self._place - 1).maximum(0)] * (self._place > 0)

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        keys, values = (self._with(x).transpose(1, 2) for x in (k, v))
        return q.transpose(1, 2).scaled_dot_product_attention(keys, values, Tensor.arange(self._length) <= self._place)

    def advanced(self, logits: Tensor) -> Tensor:
        """Computes the logits, and moves on to the next place."""
        Tensor.realize(logits := logits.contiguous(), *self._kept)
        self._place.assign(self._place + 1).realize()
        return logits


class Block:
    """Attention and then a two-layer net. Each reads half of its channels from the token before."""

    def __init__(self, width: int, dropout: float) -> None:
        self.query, self.key, self.value, self.mix = (Linear(width, width, bias=False) for _ in range(4))
        self.up, self.down = Linear(width, 4 * width, bias=False), Linear(4 * width, width, bias=False)
        self.dropout = dropout

    def __call__(self, x: Tensor, past: Window) -> Tensor:
        def shifted(x: Tensor) -> Tensor:
            own, earlier = _norm(x).chunk(2, -1)
            return own.cat(past.before(earlier), dim=-1).contiguous()  # or a GPU would compute it anew in each product

        seen = shifted(x)
        q, k, v = (layer(seen).unflatten(-1, (-1, HEAD)) for layer in (self.query, self.key, self.value))
        attended = past.attend(past.rotated(_norm(q)), past.rotated(_norm(k)), v)
        x = x + self.mix(attended.transpose(1, 2).flatten(2)).dropout(self.dropout)
        return x + self.down(_activation(self.up(shifted(x)))).dropout(self.dropout)


class GPT(Trainable):
    """From rows of tokens, of any length, to the logits of the next token at each place.

        model = GPT(tokens.vocab_size, width=128, depth=4, dropout=0.1)
        logits = model(Tensor([[5, 0, 7]]))  # of the shape (1, 3, vocab_size)

    `fit` gives it first weights from the run's seed, unless they were loaded or trained.
    """

    family, main_rate, stateless = "gpt", "muon_lr", True
    recipe_fields = "muon_lr", "embedding_lr", "head_lr", "weight_decay"

    def __init__(self, vocab_size: int, width: int = 128, depth: int = 3, dropout: float = 0) -> None:
        if width % HEAD or min(vocab_size, width, depth) < 1:
            raise UsageError(
                f"A GPT cannot have {depth} blocks of width {width}. Give a multiple of {HEAD} as the width."
            )
        self.vocab_size, self.width, self.dropout = int(vocab_size), int(width), float(dropout)
        self.embedding, self.head = Embedding(self.vocab_size, self.width), Linear(self.width, self.vocab_size, False)
        self.blocks = [Block(self.width, self.dropout) for _ in range(depth)]
        self._draw(host_generator())
        self._marks = digest(self)

    def _draw(self, rng: np.random.Generator) -> None:
        values = {}
        for name, weight in get_state_dict(self).items():
            layer, (rows, columns) = name.split(".")[-2], map(int, weight.shape)
            deviation = {"embedding": 1, "head": 0, "mix": 0, "down": 0}.get(layer, (3 * columns) ** -0.5)
            values[name] = deviation * rng.standard_normal((rows, columns), np.float32)
        set_values(self, values)

    @property
    def needs_first_weights(self) -> bool:
        return digest(self) == self._marks

    def initialize(self, seed: int, images: object = None) -> None:
        self._draw(np.random.default_rng(seed))
        self._marks = digest(self)

    @property
    def architecture(self) -> dict[str, Any]:
        return {"vocab_size": self.vocab_size, "width": self.width, "depth": len(self.blocks), "dropout": self.dropout}

    def describe(self) -> str:
        weights = sum(int(tensor.numel()) for tensor in get_parameters(self))
        return f"a GPT of {len(self.blocks)} blocks of width {self.width}, with {weights:,} weights"

    def groups(self, recipe: Any) -> list[Group]:
        """Muon for the blocks, and Adam for the embedding and the head."""
        muon = Muon(get_parameters(self.blocks), recipe.muon_lr, 0.9, 5, weight_decay=recipe.weight_decay)
        ends = (self.embedding.weight, recipe.embedding_lr), (self.head.weight, recipe.head_lr)
        return [Group(muon, recipe.muon_lr), *(Group(AdamW([w], lr, 0.9, 0.95, weight_decay=0), lr) for w, lr in ends)]

    def stepper(self, length: int) -> Model:
        cache = Cache(self, length)
        return lambda token: cache.advanced(self._logits(token, cache))

    def _logits(self, tokens: Tensor, past: Window) -> Tensor:
        x = _norm(self.embedding(tokens))
        for block in self.blocks:
            x = block(x, past)
        return self.head(_norm(x))

    def __call__(self, tokens: Tensor) -> Tensor:
        return self._logits(tokens, Window())
