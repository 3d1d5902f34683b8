// Winograd's minimal filtering for 3x3 convolutions of stride 1 (Lavin and Gray, 2015): the shared parts.
//
// An M x M tile of output is  At [(G w Gt) * (Bt x B)] A,  where * is taken point by point on (M + 2)^2 points. Summed
// over channels, each point is one matrix product: 36 of them for 16 outputs where M is 4, against 144 done directly.
// A thread takes a block of tiles through all three stages, so the transformed data stays in its caches.
// Where the filters outweigh the tiles, the work goes `by_panels` instead: all the tiles are one block, and a thread
// takes a panel of filters through its transform and its products. So the transformed filters never go out to memory.
#include "threads.h"
#include "tile.h"
#include "transforms.h"
#include "transpose.h"
#include "window.h"

// Must match winograd.py.
typedef struct {
  pool *pool;
  window w;
  long filters, m, has_bias, pools, wanted;  // going backward, `wanted` has 1 for dx and 2 for dw
  long by_panels, shares, block;  // tiles in a block
  // Scratch, in floats. A plane has one point of a block, a row for each tile; a sheet has one point of the filters.
  long x_row, x_plane, y_row, y_plane, sheet, share_size;
} arguments;

enum { POOLS = M > 3 };  // whether this build can pool

// Steps c over `count` channels, `step` at a time. There are at least so many, and the last two steps may overlap.
#define EACH_STEP(c, count, step) \
  PLAIN_LOOP for (long from = 0, end_ = (count), c = 0; from < end_; from += (step), c = min(from, end_ - (step)))
#define EACH_VECTOR(c, count) EACH_STEP(c, count, LANES)
#define VEC(pointer) (*(vec *)(pointer))

// A net's first layer may have fewer channels than a 512-bit vector has lanes. Its input is taken in half vectors.
#if LANES == 16
typedef float half_vec __attribute__((vector_size(32), aligned(4), may_alias));
#define LOWER 0, 1, 2, 3, 4, 5, 6, 7
INLINE vec get(const float *from, const int step) {
  if (step == LANES) return VEC(from);
  return __builtin_shufflevector(*(const half_vec *)from, (half_vec){0}, LOWER, 8, 9, 10, 11, 12, 13, 14, 15);
}
INLINE void put(float *to, vec value, const int step) {
  if (step == LANES) VEC(to) = value;
  else *(half_vec *)to = __builtin_shufflevector(value, value, LOWER);
}
#else
INLINE vec get(const float *from, const int step) { return VEC(from); }
INLINE void put(float *to, vec value, const int step) { VEC(to) = value; }
#endif

// A large tile has more planes than the processor follows by itself, so each is asked for so many floats ahead.
enum { AHEAD = 32 };

INLINE vec get_product(const float *from, const int step) {
  if (M > 4) __builtin_prefetch(from + AHEAD);
  return get(from, step);
}

// Writes `step` numbers of a product's operand from column c on. In bfloat16 they fill only the first half of the row.
INLINE void put_operand(float *row, long c, vec value, const int step) {
  if (M > 4) __builtin_prefetch(row + c + AHEAD, 1);
#ifdef BFLOAT16
  const bfloats few = rounded(value);
  __builtin_memcpy((bfloat *)row + c, &few, 2 * step);
#else
  put(row + c, value, step);
#endif
}

// Calls a function with one more argument, a constant: the channels in a step over the input.
#define WITH_STEP(is, function, ...) \
  (LANES == 16 && (is)->w.channels < LANES ? function(__VA_ARGS__, 8) : function(__VA_ARGS__, LANES))

// Where a tile lies on a map: its first pixel's offset, which may be outside, and a bit for each row and column inside.
typedef struct {
  long at, row, pixel;
  unsigned rows, columns;
} place;
#define INSIDE(p, r, s) ((p).rows >> (r) & (p).columns >> (s) & 1)
#define OFFSET(p, r, s) ((p).at + (r) * (p).row + (s) * (p).pixel)

INLINE unsigned inside(long first, long length) {
  return ((1u << max(0, min(SIDE, length - first))) - 1) & -(1u << min(SIDE, max(0, -first)));
}

INLINE place locate(long image, long y, long x, long height, long width, long channels) {
  const long at = ((image * height + y) * width + x) * channels;
  return (place){at, width * channels, channels, inside(y, height), inside(x, width)};
}

typedef struct {
  long image, y, x;  // of a tile's first output pixel
} corner;

INLINE long tiles_per_image(const arguments *is) { return ceil_div(is->w.y.out, M) * ceil_div(is->w.x.out, M); }

INLINE long all_tiles(const arguments *is) { return is->w.images * tiles_per_image(is); }

INLINE corner corner_of(const arguments *is, long tile) {
  long across = ceil_div(is->w.x.out, M), each = tiles_per_image(is);
  return (corner){tile / each, tile % each / across * M, tile % across * M};
}

INLINE void advance(const arguments *is, corner *c) {
  if ((c->x += M) < is->w.x.out) return;
  c->x = 0;
  if ((c->y += M) >= is->w.y.out) c->y = 0, c->image++;
}

#define EACH_TILE(is, t, c, first, count) \
  for (corner c = corner_of(is, first), *once_ = &c; once_; once_ = 0) \
    for (long t = 0; t < (count); t++, advance(is, &c))

INLINE place input_place(const arguments *is, corner c) {
  const window *w = &is->w;
  return locate(c.image, c.y - w->y.pad, c.x - w->x.pad, w->y.in, w->x.in, w->channels);
}

// With pooling, this is on the pooled map.
INLINE place output_place(const arguments *is, corner c) {
  const long by = is->pools;
  return locate(c.image, c.y >> by, c.x >> by, is->w.y.out >> by, is->w.x.out >> by, is->filters);
}

// A tile of odd size may begin in the middle of a pool's window: this gives how far down and across, 0 or 1.
INLINE corner into_window(corner c) { return (corner){0, M % 2 & c.y, M % 2 & c.x}; }

// The point at infinity, the last along each axis, serves only a tile's last row or column of output. A tile that hangs
// over the map's edge does without it, which saves a sixth of the products on a 7 x 7 map. So there are four kinds of
// plane, and each has rows only for the tiles that need it. The others are given a spare row after the block's.
typedef struct {
  long of[4];
} by_kind;
#define KIND(r, s) (2 * ((r) == SIDE - 1) + ((s) == SIDE - 1))

INLINE long at_point(const by_kind *rows, long point) { return rows->of[KIND(point / SIDE, point % SIDE)]; }

// Where a block's next tile lies in planes whose rows have so many floats. `used` counts the rows given out.
INLINE by_kind next_rows(const arguments *is, corner c, by_kind *used, long row) {
  const int overhang = 2 * (c.y + M > is->w.y.out) + (c.x + M > is->w.x.out);
  by_kind at;
  UNROLLED(kind, 4) at.of[kind] = row * (kind & overhang ? is->block : used->of[kind]++);
  return at;
}

// The rows that the tiles before `end` take, where all are one block.
FUNCTION by_kind rows_before(const arguments *is, long end) {
  by_kind used = {0};
  EACH_TILE(is, t, tile, 0, end) next_rows(is, tile, &used, 0);
  return used;
}

#define POINT(at, r, s, plane) ((at).of[KIND(r, s)] + ((r) * SIDE + (s)) * (plane))

// The part of a map that a block of tiles touches, as cache lines to ask for at each point. The products need no
// memory of their own, so asking between them hides the wait for the pixels. Asking beyond the map's end is harmless.
typedef struct {
  long at, lines;
} stretch;

INLINE stretch stretch_of(const arguments *is, long first, const int of_output) {
  const corner a = corner_of(is, first), b = corner_of(is, first + is->block - 1);
  const place from = of_output ? output_place(is, a) : input_place(is, a);
  const place to = of_output ? output_place(is, b) : input_place(is, b);
  const long rows = of_output ? (M + is->pools) >> is->pools : SIDE;
  return (stretch){from.at, ceil_div(to.at + rows * to.row - from.at, 16 * POINTS)};
}

INLINE void prefetch(const float *map, stretch s, long point) {
  PLAIN_LOOP for (long i = 0; i < s.lines; i++) __builtin_prefetch(map + s.at + 16 * (point * s.lines + i), 0, 2);
}

// Which of its window's four pixels was the largest: a byte for each pooled value.
typedef signed char choices __attribute__((vector_size(LANES), aligned(1), may_alias));

INLINE by_kind transform_inputs_by(const arguments *is, float *v, const float *x, long first, long count, by_kind used,
                                   const int step) {
  const long plane = is->x_plane;
  EACH_TILE(is, t, tile, first, count) {
    const place p = input_place(is, tile);
    const by_kind at = next_rows(is, tile, &used, is->x_row);
    EACH_STEP(c, is->w.channels, step)
    TRANSFORM(to_points, BT, SIDE, SIDE, INSIDE(p, r, s) ? get(x + OFFSET(p, r, s) + c, step) : (vec){0},
              UNROLLED(s, SIDE) put_operand(v + POINT(at, r, s, plane), c, line[s], step))
  }
  return used;
}

// Bt x B for `count` tiles from `first` on, after the rows that are `used`. Returns the rows that the planes then have.
FUNCTION by_kind transform_inputs(const arguments *is, float *v, const float *x, long first, long count, by_kind used) {
  return WITH_STEP(is, transform_inputs_by, is, v, x, first, count, used);
}

// Writes row d of a panel at its step. In bfloat16 an odd row joins the even one that is there.
INLINE void put_filters(float *to, long d, vec value) {
#ifdef BFLOAT16
  value = (vec)(d % 2 ? *(words *)to | widened(rounded(value)) << 16 : widened(rounded(value)));
#endif
  VEC(to) = value;
}

enum { TOGETHER = 16 };  // channels whose taps are transposed at one time: whole vectors on any CPU

// G w Gt for the panel that starts at `column`, packed as tile.h wants it. Going `backward` its columns are channels.
FUNCTION void transform_filters(const arguments *is, float *u, const float *weight, long column, long backward) {
  const long channels = is->w.channels, depth = backward ? is->filters : channels, filter = 9 * channels;
  const long left = min(COLUMNS, (backward ? channels : is->filters) - column), width = panel_width(left);
  const long sheet = is->sheet;
  float room[9 * TOGETHER][COLUMNS] __attribute__((aligned(64))), (*taps)[COLUMNS] = room;
  clear(room[0], 9 * COLUMNS);
  for (long d = 0; d < depth; d++) {
    if (backward) {
      const float *from = weight + d * filter + 9 * column;
      PLAIN_LOOP for (long i = 0; i < left; i++) {
        __builtin_prefetch(from + 2 * filter + 9 * i);
        UNROLLED(tap, 9) taps[tap][i] = from[9 * i + tap];
      }
    } else {
      const float *from = weight + column * filter + 9 * d;
      for (long i = 0; d % TOGETHER == 0 && i < width; i += LANES)
        transpose_strip(room[0] + i, COLUMNS, LANES, from + i * filter, filter, left - i, 9 * min(TOGETHER, depth - d));
      PLAIN_LOOP for (long i = d % 2; i < left; i += 2) __builtin_prefetch(from + i * filter + 9 * TOGETHER, 0, 2);
      taps = room + d % TOGETHER * 9;
    }
    PLAIN_LOOP for (long i = 0; i < width; i += LANES) {
      float *to = u + d / PER_STEP * width + i;
      TRANSFORM(to_points, G, 3, SIDE, VEC(taps[3 * r + s] + i),
                UNROLLED(s, SIDE) put_filters(to + (r * SIDE + s) * sheet, d, line[s]))
    }
  }
}

// By panels, scratch begins with the planes of x and of y. Each share then has the sheets of one panel.
INLINE float *y_planes(const arguments *is, float *scratch) { return scratch + POINTS * is->x_plane; }
INLINE float *panel_sheets(const arguments *is, float *scratch, long share) {
  return y_planes(is, scratch) + POINTS * is->y_plane + share * is->share_size;
}

// Steps `column` over the panels of so many columns that this share draws.
#define EACH_PANEL(is, column, columns, drawn, share) \
  for (long column; (column = draw(drawn, (is)->shares, ceil_div(columns, COLUMNS), share) * COLUMNS) < (columns);)
