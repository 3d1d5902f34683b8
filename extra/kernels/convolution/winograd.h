// Winograd's minimal filtering for 3x3 convolutions of stride 1 (Lavin and Gray, 2015): the shared parts.
//
// An m x m tile of output is  At [(G w Gt) * (Bt x B)] A,  where * is taken point by point on (m + 2)^2 points. Summed
// over channels, each point is one matrix product: 36 of them for 16 outputs where m is 4, against 144 done directly.
// A thread takes a block of tiles through all three stages, so the transformed data stays in its caches.
// Where the filters outweigh the tiles, the work goes `by_panels` instead: all the tiles are one block, and a thread
// takes a panel of filters through its transform and its products. So the transformed filters never go out to memory.
#include "threads.h"
#include "tile.h"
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

INLINE long points(const arguments *is) { return (is->m + 2) * (is->m + 2); }

typedef float matrix[6][6];

// Toom-Cook on the points 0, P, -P, Q, -Q and infinity. These two lose far fewer digits than the usual 1 and 2.
#define P 0.625f
#define Q 1.5f
#define PP (P * P)
#define QQ (Q * Q)
#define POWERS(p, over) {1 / (over), (p) / (over), (p) * (p) / (over)}
static const matrix BT4 = {{PP * QQ, 0, -PP - QQ, 0, 1, 0}, {0, -P * QQ, -QQ, P, 1, 0}, {0, P * QQ, -QQ, -P, 1, 0},
                           {0, -Q * PP, -PP, Q, 1, 0}, {0, Q * PP, -PP, -Q, 1, 0}, {0, PP * QQ, 0, -PP - QQ, 0, 1}};
static const matrix AT4 = {
    {1, 1, 1, 1, 1, 0}, {0, P, -P, Q, -Q, 0}, {0, PP, PP, QQ, QQ, 0}, {0, P * PP, -P * PP, Q * QQ, -Q * QQ, 1}};
static const matrix G4 = {POWERS(0, PP * QQ),
                          POWERS(P, 2 * PP * (PP - QQ)), POWERS(-P, 2 * PP * (PP - QQ)),
                          POWERS(Q, 2 * QQ * (QQ - PP)), POWERS(-Q, 2 * QQ * (QQ - PP)),
                          {0, 0, 1}};
// On 0, 1, -1, 2 and infinity.
static const matrix BT3 = {{2, -1, -2, 1, 0}, {0, -2, -1, 1, 0}, {0, 2, -3, 1, 0}, {0, -1, 0, 1, 0}, {0, 2, -1, -2, 1}};
static const matrix AT3 = {{1, 1, 1, 1, 0}, {0, 1, -1, 2, 0}, {0, 1, 1, 4, 1}};
static const matrix G3 = {POWERS(0, 2.f), POWERS(1, -2.f), POWERS(-1, -6.f), POWERS(2, 6.f), {0, 0, 1}};
#define BT(m) ((m) == 4 ? BT4 : BT3)
#define AT(m) ((m) == 4 ? AT4 : AT3)
#define G(m) ((m) == 4 ? G4 : G3)

// out = M in, or with `transposed` Mt in. All but `in` is constant, so only the nonzero terms are left in the code.
INLINE void apply(vec *out, const int outs, const matrix M, const int transposed, const vec *in, const int ins) {
  UNROLLED(i, outs) {
    vec sum = splat(-0.f);  // the one number that adding leaves out exactly
    UNROLLED(back, ins) {
      const int j = ins - 1 - back;
      const float factor = transposed ? M[j][i] : M[i][j];
      if (factor != 0) sum += factor * in[j];
    }
    out[i] = sum;
  }
}

// M X Mt for a square X. `read` is an expression for X[r][s], and `write` a statement on `line`, the result's row r.
#define TRANSFORM(outs, M, transposed, ins, read, write) \
  {                                                      \
    vec half[6][6], in[6], line[6];                      \
    UNROLLED(s, ins) {                                   \
      UNROLLED(r, ins) in[r] = (read);                   \
      apply(line, outs, M, transposed, in, ins);         \
      UNROLLED(r, outs) half[r][s] = line[r];            \
    }                                                    \
    UNROLLED(r, outs) {                                  \
      apply(line, outs, M, transposed, half[r], ins);    \
      write;                                             \
    }                                                    \
  }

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

// Writes `step` numbers of a product's operand from column c on. In bfloat16 they fill only the first half of the row.
INLINE void put_operand(float *row, long c, vec value, const int step) {
#ifdef BFLOAT16
  const bfloats few = rounded(value);
  __builtin_memcpy((bfloat *)row + c, &few, 2 * step);
#else
  put(row + c, value, step);
#endif
}

// Calls a function with two more arguments, both constants: m, and the channels in a step over the input.
#define WITH_M(is, function, step, ...) ((is)->m == 4 ? function(__VA_ARGS__, 4, step) : function(__VA_ARGS__, 3, step))
#define WITH_M_AND_STEP(is, function, ...)                                        \
  (LANES == 16 && (is)->w.channels < LANES ? WITH_M(is, function, 8, __VA_ARGS__) \
                                           : WITH_M(is, function, LANES, __VA_ARGS__))

// Where a tile lies on a map: its first pixel's offset, which may be outside, and a bit for each pixel that is inside.
typedef struct {
  long at, row, pixel;
  unsigned long inside;
} place;
#define INSIDE(p, r, s) ((p).inside >> (8 * (r) + (s)) & 1)
#define OFFSET(p, r, s) ((p).at + (r) * (p).row + (s) * (p).pixel)

INLINE place locate(long image, long y, long x, long side, long height, long width, long channels) {
  unsigned long columns = ((1ul << max(0, min(side, width - x))) - 1) & -(1ul << min(side, max(0, -x))), inside = 0;
  PLAIN_LOOP for (long r = max(0, -y); r < min(side, height - y); r++) inside |= columns << 8 * r;
  return (place){((image * height + y) * width + x) * channels, width * channels, channels, inside};
}

typedef struct {
  long image, y, x;  // of a tile's first output pixel
} corner;

INLINE long tiles_per_image(const arguments *is) { return ceil_div(is->w.y.out, is->m) * ceil_div(is->w.x.out, is->m); }

INLINE long all_tiles(const arguments *is) { return is->w.images * tiles_per_image(is); }

INLINE corner corner_of(const arguments *is, long tile) {
  long across = ceil_div(is->w.x.out, is->m), each = tiles_per_image(is);
  return (corner){tile / each, tile % each / across * is->m, tile % across * is->m};
}

INLINE void advance(const arguments *is, corner *c) {
  if ((c->x += is->m) < is->w.x.out) return;
  c->x = 0;
  if ((c->y += is->m) >= is->w.y.out) c->y = 0, c->image++;
}

#define EACH_TILE(is, t, c, first, count) \
  for (corner c = corner_of(is, first), *once_ = &c; once_; once_ = 0) \
    for (long t = 0; t < (count); t++, advance(is, &c))

INLINE place input_place(const arguments *is, corner c) {
  const window *w = &is->w;
  return locate(c.image, c.y - w->y.pad, c.x - w->x.pad, is->m + 2, w->y.in, w->x.in, w->channels);
}

// With pooling, a tile is 2 x 2 pixels of the pooled map.
INLINE place output_place(const arguments *is, corner c) {
  const long by = is->pools;
  return locate(c.image, c.y >> by, c.x >> by, is->m >> by, is->w.y.out >> by, is->w.x.out >> by, is->filters);
}

// The point at infinity, the last along each axis, serves only a tile's last row or column of output. A tile that hangs
// over the map's edge does without it, which saves a sixth of the products on a 7 x 7 map. So there are four kinds of
// plane, and each has rows only for the tiles that need it. The others are given a spare row after the block's.
typedef struct {
  long of[4];
} by_kind;
#define KIND(m, r, s) (2 * ((r) == (m) + 1) + ((s) == (m) + 1))

INLINE long at_point(const arguments *is, const by_kind *rows, long point) {
  return rows->of[KIND(is->m, point / (is->m + 2), point % (is->m + 2))];
}

// Where a block's next tile lies in planes whose rows have so many floats. `used` counts the rows given out.
INLINE by_kind next_rows(const arguments *is, corner c, by_kind *used, long row) {
  const int overhang = 2 * (c.y + is->m > is->w.y.out) + (c.x + is->m > is->w.x.out);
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

#define POINT(at, m, r, s, plane) ((at).of[KIND(m, r, s)] + ((r) * ((m) + 2) + (s)) * (plane))

// The part of a map that a block of tiles touches, as cache lines to ask for at each point. The products need no
// memory of their own, so asking between them hides the wait for the pixels. Asking beyond the map's end is harmless.
typedef struct {
  long at, lines;
} stretch;

INLINE stretch stretch_of(const arguments *is, long first, const int of_output) {
  const corner a = corner_of(is, first), b = corner_of(is, first + is->block - 1);
  const place from = of_output ? output_place(is, a) : input_place(is, a);
  const place to = of_output ? output_place(is, b) : input_place(is, b);
  const long rows = of_output ? is->m >> is->pools : is->m + 2;
  return (stretch){from.at, ceil_div(to.at + rows * to.row - from.at, 16 * points(is))};
}

INLINE void prefetch(const float *map, stretch s, long point) {
  PLAIN_LOOP for (long i = 0; i < s.lines; i++) __builtin_prefetch(map + s.at + 16 * (point * s.lines + i), 0, 2);
}

// Which of its window's four pixels was the largest: a byte for each pooled value.
typedef signed char choices __attribute__((vector_size(LANES), aligned(1), may_alias));

INLINE by_kind transform_inputs_by(const arguments *is, float *v, const float *x, long first, long count, by_kind used,
                                   const int m, const int step) {
  const long plane = is->x_plane;
  EACH_TILE(is, t, tile, first, count) {
    const place p = input_place(is, tile);
    const by_kind at = next_rows(is, tile, &used, is->x_row);
    EACH_STEP(c, is->w.channels, step)
    TRANSFORM(m + 2, BT(m), 0, m + 2, INSIDE(p, r, s) ? get(x + OFFSET(p, r, s) + c, step) : (vec){0},
              UNROLLED(s, m + 2) put_operand(v + POINT(at, m, r, s, plane), c, line[s], step))
  }
  return used;
}

// Bt x B for `count` tiles from `first` on, after the rows that are `used`. Returns the rows that the planes then have.
FUNCTION by_kind transform_inputs(const arguments *is, float *v, const float *x, long first, long count, by_kind used) {
  return WITH_M_AND_STEP(is, transform_inputs_by, is, v, x, first, count, used);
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
#define FILTER(m)                                        \
  TRANSFORM(m + 2, G(m), 0, 3, VEC(taps[3 * r + s] + i), \
            UNROLLED(s, m + 2) put_filters(to + (r * (m + 2) + s) * sheet, d, line[s]))
      if (is->m == 4) FILTER(4) else FILTER(3)
    }
  }
}

// By panels, scratch begins with the planes of x and of y. Each share then has the sheets of one panel.
INLINE float *y_planes(const arguments *is, float *scratch) { return scratch + points(is) * is->x_plane; }
INLINE float *panel_sheets(const arguments *is, float *scratch, long share) {
  return y_planes(is, scratch) + points(is) * is->y_plane + share * is->share_size;
}

// Steps `column` over the panels of so many columns that this share draws.
#define EACH_PANEL(is, column, columns, drawn, share) \
  for (long column; (column = draw(drawn, (is)->shares, ceil_div(columns, COLUMNS), share) * COLUMNS) < (columns);)
