"""The vision transformer (Dosovitskiy and others, arXiv 2010.11929), and DINOv2's form of it (arXiv 2304.07193)."""

from typing import Any

from tinygrad import Tensor, nn

from extra.nets.backbone import Backbone
from extra.nets.layers import Linear, resized


class Layer:
    """Attention and then a two-layer net, each after a norm and added to its input. DINOv2 scales what is added."""

    def __init__(self, width: int, heads: int, hidden: int, eps: float, bias: bool, scaled: bool, gated: bool) -> None:
        self.heads, self.gated = heads, gated
        self.norm1, self.norm2 = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)
        self.query, self.key, self.value = (Linear(width, width, bias) for _ in range(3))
        self.mix, self.up, self.down = Linear(width, width), Linear(width, hidden * (1 + gated)), Linear(hidden, width)
        self.scale1, self.scale2 = (Tensor.empty(width) if scaled else None for _ in range(2))

    def __call__(self, x: Tensor, first_only: bool = False) -> Tensor:
        """With `first_only`, it gives the first token alone, which saves five sixths of the layer's work."""
        seen = self.norm1(x)
        x, asking = (x[:, :1], seen[:, :1]) if first_only else (x, seen)
        q, k, v = (
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for part in (self.query(asking), self.key(seen), self.value(seen))
        )
        y = q.scaled_dot_product_attention(k, v)
        y = self.mix(y.transpose(1, 2).flatten(2))
        x = x + (y if self.scale1 is None else y * self.scale1)
        y = self.up(self.norm2(x))
        y = self.down(y.chunk(2, -1)[0].silu() * y.chunk(2, -1)[1] if self.gated else y.gelu("none"))
        return x + (y if self.scale2 is None else y * self.scale2)


class ViT(Backbone):
    """Patches become tokens, behind a class token whose last value is the features.

    The positions were learnt on a square `grid` of patches, and are resized to fit any other. `with_mean` adds the
    mean of the patches' tokens to the features, for the heads that DINOv2's authors trained. `with_max` adds their
    maximum, in which a small thing shows.
    """

    family = "vit"

    def __init__(
        self,
        *,
        patch: int,
        grid: int,
        depth: int,
        layer: dict[str, Any],
        with_mean: bool,
        with_max: bool = False,
        **common: Any,
    ) -> None:
        width = layer["width"]
        shape = {"patch": patch, "grid": grid, "depth": depth, "layer": layer, "with_mean": with_mean}
        super().__init__(shape | ({"with_max": True} if with_max else {}), width * (1 + with_mean + with_max), **common)
        self.with_max = with_max
        self.patch, self.grid, self.with_mean, self.smallest_side = patch, grid, with_mean, patch
        self.filters, self.bias = Tensor.empty(width, len(self.mean), patch, patch), Tensor.empty(width)
        self.token, self.positions = Tensor.empty(1, 1, width), Tensor.empty(1, 1 + grid * grid, width)
        self.layers = [Layer(**layer) for _ in range(depth)]
        self.norm = nn.LayerNorm(width, layer["eps"])

    @property
    def has_wide_layers(self) -> bool:
        return int(self.bias.shape[0]) >= 192

    def pool_patches(self) -> None:
        if not self.with_max:
            self._shape, self.with_mean, self.with_max = self._shape | {"with_mean": True, "with_max": True}, True, True
            self.width, self.head, self.classes = 3 * int(self.bias.shape[0]), None, None

    def patch_positions(self, down: int, across: int) -> Tensor:
        if (down, across) == (self.grid, self.grid):
            return self.positions[:, 1:]
        square = self.positions[:, 1:].transpose(1, 2).unflatten(2, (self.grid, self.grid))
        return resized(square, down, across).flatten(2).transpose(1, 2)

    def tokens(self, x: Tensor) -> Tensor:
        images, channels, patch = x.shape[0], x.shape[1], self.patch
        down, across = int(x.shape[2]) // patch, int(x.shape[3]) // patch
        x = x[..., : down * patch, : across * patch].reshape(images, channels, down, patch, across, patch)
        x = x.permute(0, 2, 4, 1, 3, 5).reshape(images, down * across, -1).linear(self.filters.flatten(1).T, self.bias)
        positions = (self.token + self.positions[:, :1]).cat(self.patch_positions(down, across), dim=1)
        return (x.pad((None, (1, 0), None)) + positions).contiguous()

    def kept_floats(self, height: int, width: int) -> int:
        tokens, layer = 1 + (height // self.patch) * (width // self.patch), self.layers[0]
        hidden, inner = map(int, layer.up.weight.shape)
        return (len(self.layers) + 2) * tokens * (8 * inner + 2 * hidden + 2 * layer.heads * tokens)

    def body(self, x: Tensor) -> Tensor:
        x = self.tokens(x)
        for layer in self.layers:
            x = layer(x, first_only=layer is self.layers[-1] and not (self.with_mean or self.with_max))
        x = self.norm(x)
        pools = [x[:, 1:].mean(1)] if self.with_mean else []
        pools += [x[:, 1:].max(1)] if self.with_max else []
        return x[:, 0].cat(*pools, dim=1) if pools else x[:, 0]
