"""When a convolution goes by Winograd's method, and how its scratch is laid out."""

import math
from typing import NamedTuple

from tinygrad import UOp

from extra.graph.backends import Binding
from extra.kernels.cpu.convolution import toom_cook
from extra.kernels.cpu.launch import TILE_ROWS, WIDEST_PANEL, dense_inputs, run
from extra.kernels.cpu.threading import threads
from extra.kernels.shapes import round_up
from extra.kernels.window import Window

LINE = 16  # floats in a cache line, and in the widest vector
FEWEST_CHANNELS, FEWEST_FILTERS = 8, 16  # the transforms take half a vector of the first, and a whole one of the second
FEWEST_TILES = 24  # with fewer, transforming the filters costs more than the method saves
BLOCK = 4 * TILE_ROWS  # tiles that go through the three stages together. So few keep the planes near the core
CACHED_FLOATS = 1 << 20
LARGE_TILES = 5, 6, 7  # these need up to a third fewer products than 3 and 4, and lose up to one more digit
LARGE_WORK = 10**8  # multiplications. A layer with fewer would not repay compiling the kernels for another size
FILTERS_COST = 60  # transforming the filters takes about as long as the products of so many tiles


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
    def definitions(self) -> str:
        return toom_cook.definitions(self.m)

    @property
    def points(self) -> int:
        return (self.m + 2) ** 2

    @property
    def tiles(self) -> int:
        w = self.window
        return w.images * math.ceil(w.y.outputs / self.m) * math.ceil(w.x.outputs / self.m)

    @property
    def products(self) -> int:
        """Multiplications for each pair of a channel and a filter. A tile over the map's edge skips one point."""
        w, m = self.window, self.m
        return w.images * math.prod(math.ceil(a.outputs / m) * (m + 2) - (a.outputs % m > 0) for a in (w.y, w.x))

    @property
    def straddles(self) -> bool:
        """Whether a pool's windows lie across tiles. Then a block must hold whole images."""
        return self.pool and self.m % 2 == 1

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


def _backward_blocks(s: Settings) -> int:
    """The sums of dw run over a block's tiles, and must be long enough to repay loading and storing dw.

    That costs more where dw is too large to stay in the caches. But the planes of large tiles would push it out.
    """
    floats = s.window.channels * s.filters * s.points
    if s.m in LARGE_TILES:
        return 4 if floats > 2 * CACHED_FLOATS else 1
    return 4 if floats > CACHED_FLOATS else 2


def _laid_out(s: Settings, backward: bool) -> Settings:
    channels, filters, by_panels = s.window.channels, s.filters, _goes_by_panels(s)
    if by_panels:
        shares, block = threads.pool().threads, round_up(s.tiles, TILE_ROWS)
        depth, columns = max(channels, filters), WIDEST_PANEL
    else:
        block = BLOCK * (_backward_blocks(s) if backward else 1)
        shares = min(threads.pool().threads, s.window.images if backward else math.ceil(s.tiles / TILE_ROWS))
        block = min(block, round_up(math.ceil(s.tiles / shares), BLOCK if s.straddles else TILE_ROWS))
        depth, columns = channels, filters
    x_row, y_row = _odd_lines(channels), _odd_lines(filters)
    x_plane, y_plane = (_odd_lines((block + 1) * row) for row in (x_row, y_row))  # with the spare row
    sheet = _odd_lines(round_up(round_up(depth, TILE_ROWS), LINE) * round_up(columns, LINE))
    spare = (x_plane + y_plane) * (backward and s.bfloat16)
    own = sheet if by_panels else x_plane + y_plane + sheet * backward
    share_size = round_up(s.points * own + spare, WIDEST_PANEL)
    return Settings(*s[:6], by_panels, shares, block, x_row, x_plane, y_row, y_plane, sheet, share_size, s.bfloat16)


def _with_large_tiles(usual: Settings, pool: bool) -> Settings:
    def can_run(s: Settings) -> bool:
        return not s.straddles or (BLOCK % (s.tiles // s.window.images) == 0 and not _goes_by_panels(s))

    if usual.products * usual.window.channels * usual.filters < LARGE_WORK:
        return usual
    choices = filter(can_run, (usual._replace(m=m, pool=pool) for m in LARGE_TILES))
    return min(usual, *choices, key=lambda s: s.products + FILTERS_COST * s.points)


def plan(
    w: Window, filters: int, *, has_bias: bool, pool: bool, bfloat16: bool = False, large_tiles: bool = False
) -> Settings | None:
    """The tile size with the fewest products, or None where the direct kernels are the choice."""
    if (w.y.taps, w.x.taps, w.y.stride, w.x.stride) != (3, 3, 1, 1):
        return None
    if w.channels < FEWEST_CHANNELS or filters < FEWEST_FILTERS:
        return None
    choices = (Settings(w, filters, m, has_bias, pool and m > 3, bfloat16=bfloat16) for m in (4, 3))
    best = min(choices, key=lambda s: (s.products, s.m))
    if best.tiles < FEWEST_TILES or min(w.y.outputs, w.x.outputs) < 3:
        return None
    return _with_large_tiles(best, pool) if large_tiles and not bfloat16 else best


def bind(b: Binding) -> list[UOp]:
    """It gives no sums and no activation."""
    s = _laid_out(b.settings.plan, backward=False)
    chosen_shape = (math.ceil(math.prod(b.shapes[0]) / 4) if s.pool else 1,)  # bytes, in a buffer of floats
    y, chosen = run("winograd", [b.shapes[0], chosen_shape], dense_inputs(b), s, scratch=s.scratch)
    return [y, chosen, chosen, y]


def bind_gradient(b: Binding) -> list[UOp]:
    """A gradient that nothing reads gets no room."""
    s = _laid_out(b.settings.plan._replace(wanted=sum(1 << number for number in b.wanted)), backward=True)
    shapes = [shape if number in b.wanted else (1,) for number, shape in enumerate(b.shapes)]
    return run("winograd_grad", shapes, dense_inputs(b), s, scratch=s.scratch)
