"""When a convolution goes by Winograd's method, and how its scratch is laid out."""

import math
from typing import NamedTuple, cast

from tinygrad import Tensor

from extra.kernels.launch import FILL_IN, TILE_ROWS, WIDEST_PANEL, channels_last, launch, round_up
from extra.kernels.threading import threads
from extra.kernels.window import Window, stock_conv

LINE = 16  # floats in a cache line, and in the widest vector
FEWEST_CHANNELS, FEWEST_FILTERS = 8, 16  # the transforms take half a vector of the first, and a whole one of the second
FEWEST_TILES = 24  # with fewer, transforming the filters costs more than the method saves
# Tiles in a block. Going forward, few keep the planes in L2. Going backward they are the length of dw's sums, which
# must repay loading and storing dw: twice as many do, and four times where dw is too large to stay in the caches.
BLOCK = 4 * TILE_ROWS
CACHED_FLOATS = 1 << 20


class Settings(NamedTuple):
    """Must match `arguments` in winograd.h."""

    window: Window
    filters: int
    m: int
    has_bias: bool
    pool: bool
    wanted: int = 0  # going backward, 1 for dx and 2 for dw
    by_panels: bool = False
    shares: int = 0
    block: int = 0
    x_row: int = 0
    x_plane: int = 0
    y_row: int = 0
    y_plane: int = 0
    sheet: int = 0
    share_size: int = 0
    bfloat16: bool = False

    @property
    def points(self) -> int:
        return (self.m + 2) ** 2

    @property
    def tiles(self) -> int:
        w = self.window
        return w.images * math.ceil(w.y.outputs / self.m) * math.ceil(w.x.outputs / self.m)

    @property
    def products(self) -> int:
        """Multiplications for each pair of a channel and a filter, with those that edge tiles skip."""
        return self.tiles * self.points

    @property
    def scratch(self) -> int:
        return (
            self.points * (self.x_plane + self.y_plane if self.by_panels else self.sheet)
            + self.shares * self.share_size
        )


def _odd_lines(floats: int) -> int:
    """Rows or planes that lie an odd number of cache lines apart spread over all the sets of a cache."""
    return (math.ceil(floats / LINE) | 1) * LINE


def _goes_by_panels(s: Settings) -> bool:
    """Where the transformed filters outgrow the caches, are about as large as the tiles, and give each thread work."""
    weights, depth = s.window.channels * s.filters, s.window.channels + s.filters
    is_heavy = weights * s.points > CACHED_FLOATS and s.tiles * depth <= 1.5 * weights
    return is_heavy and min(s.window.channels, s.filters) >= WIDEST_PANEL * threads.pool().threads


def _laid_out(s: Settings, backward: bool) -> Settings:
    channels, filters, by_panels = s.window.channels, s.filters, _goes_by_panels(s)
    if by_panels:
        shares, block = threads.pool().threads, round_up(s.tiles, TILE_ROWS)
        depth, columns = max(channels, filters), WIDEST_PANEL
    else:
        block = BLOCK * (1 if not backward else 4 if channels * filters * s.points > CACHED_FLOATS else 2)
        shares = min(threads.pool().threads, s.window.images if backward else math.ceil(s.tiles / TILE_ROWS))
        block = min(block, round_up(math.ceil(s.tiles / shares), TILE_ROWS))
        depth, columns = channels, filters
    x_row, y_row = _odd_lines(channels), _odd_lines(filters)
    x_plane, y_plane = (_odd_lines((block + 1) * row) for row in (x_row, y_row))  # with the spare row
    sheet = _odd_lines(round_up(round_up(depth, TILE_ROWS), LINE) * round_up(columns, LINE))
    spare = (x_plane + y_plane) * (backward and s.bfloat16)
    own = sheet if by_panels else x_plane + y_plane + sheet * backward
    share_size = round_up(s.points * own + spare, WIDEST_PANEL)
    return Settings(*s[:6], by_panels, shares, block, x_row, x_plane, y_row, y_plane, sheet, share_size, s.bfloat16)


def plan(w: Window, filters: int, *, has_bias: bool, pool: bool, bfloat16: bool = False) -> Settings | None:
    """The tile size with the fewest products, or None where the direct kernels are the choice."""
    if (w.y.taps, w.x.taps, w.y.stride, w.x.stride) != (3, 3, 1, 1):
        return None
    if w.channels < FEWEST_CHANNELS or filters < FEWEST_FILTERS:
        return None
    # A pool's windows would straddle tiles of 3.
    choices = (Settings(w, filters, m, has_bias, pool and m == 4, bfloat16=bfloat16) for m in (4, 3))
    best = min(choices, key=lambda s: s.products)
    return best if best.tiles >= FEWEST_TILES and min(w.y.outputs, w.x.outputs) >= 3 else None


def _gradient(s: Settings, dy: Tensor, x: Tensor, weight: Tensor, _: Tensor, chosen: Tensor) -> list[Tensor | None]:
    s = _laid_out(s._replace(wanted=FILL_IN), backward=True)
    shapes = [s.window.input_shape, (s.filters, s.window.channels, 3, 3)]
    dx, dw = launch("winograd_grad", shapes, [x, weight, dy, chosen], s, scratch=s.scratch)
    return [dx, dw, dy.sum((0, 1, 2)) if s.has_bias else None]


def _stock(s: Settings, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    y = stock_conv(s.window, x, weight, bias if s.has_bias else None)
    return channels_last(cast(Tensor, y.max_pool2d()) if s.pool else y)


def convolve(s: Settings, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    s, (images, height, width, filters) = _laid_out(s, backward=False), s.window.output_shape(s.filters)
    shape = images, height >> s.pool, width >> s.pool, filters
    chosen = (math.ceil(math.prod(shape) / 4) if s.pool else 1,)  # bytes, in a buffer of floats
    return launch(
        "winograd", [shape, chosen], [x, weight, bias], s, scratch=s.scratch, gradient=_gradient, stock=_stock
    )[0]
