// A product of blocks that fit the cache, and the packing of its operands from any strides.
#include "tile.h"
#include "transpose.h"

// Packs a matrix of `depth` rows into panels, one after the other.
#ifdef BFLOAT16
FUNCTION void pack_panels(float *to, const float *from, long row_stride, long column_stride, long depth, long columns) {
  const long steps = steps_of(depth);
  if (row_stride == 1 && column_stride > 1) {
    enum { PIECE = 4 * LANES };  // steps
    float pairs[LANES][PIECE];
    for (long column = 0; column < columns; column += LANES)
      for (long step = 0, first = column / COLUMNS * COLUMNS; step < steps; step += PIECE) {
        const long width = panel_width(columns - first), length = min(2 * PIECE, depth - 2 * step);
        for (long i = 0; i < min(LANES, columns - column); i++)
          round_row(pairs[i], from + (column + i) * column_stride + 2 * step, length);
        transpose_strip(to + first * steps + step * width + column - first, width, LANES, pairs[0], PIECE,
                        columns - column, steps_of(length));
      }
    return;
  }
  for (long step = 0; step < steps; step++, from += 2 * row_stride)
    PLAIN_LOOP for (long column = 0; column < columns; column += LANES) {
      const long first = column & -COLUMNS;
      UNROLLED(i, 2) __builtin_prefetch(from + (8 + i) * row_stride + column);
      *(vec *)(to + first * steps + step * panel_width(columns - first) + column - first) =
          pair_rows(from + column * column_stride, row_stride, 2 * step + 1 == depth, column_stride, columns - column);
    }
}
#else
FUNCTION void pack_panels(float *to, const float *from, long row_stride, long column_stride, long depth, long columns) {
  if (row_stride == 1 && column_stride > 1) {
    for (long column = 0; column < columns; column += LANES) {
      const long first = column / COLUMNS * COLUMNS;
      transpose_strip(to + first * depth + column - first, panel_width(columns - first), LANES,
                      from + column * column_stride, column_stride, columns - column, depth);
    }
    return;
  }
  for (long d = 0; d < depth; d++, from += row_stride) {
    long column = 0;
    for (; column_stride == 1 && column + COLUMNS <= columns; column += COLUMNS)
      UNROLLED(v, VECTORS) {
        __builtin_prefetch(from + 8 * row_stride + column + v * LANES);
        ((vec *)(to + column * depth + d * COLUMNS))[v] = ((const vec *)(from + column))[v];
      }
    for (; column < columns; column += COLUMNS)
      pack_row(to + column * depth + d * panel_width(columns - column), from + column * column_stride, column_stride,
               columns - column);
  }
}
#endif

typedef struct {
  long rows, columns, depth;
  const float *a;
  long a_row, a_step;
  const float *b;  // packed in panels
  long b_depth, b_columns;  // with which it was packed; the product may stop short of them
  float *c;
  long c_row;
  const float *bias, *add;  // each is added to the result unless it is null. `add` lies as C does, and may be C
  const float *ahead;       // unless it is null, rows of 64 floats to fetch meanwhile: two for every 16 steps
  long ahead_row;
} block;

// While it sums, a tile fetches the next tile's rows of A, a cache line of each for every 16 steps.
INLINE void multiply_tile(const block *p, long row, long column, const int vectors) {
  const long width = vectors * LANES, rows = p->rows - row, a_step = p->a_step, c_row = p->c_row, depth = p->depth;
  const float *a[ROWS], *b = p->b + column * steps_of(p->b_depth);
  float *c = p->c + row * c_row + column;
  const float *add = p->add ? p->add + row * c_row + column : 0;
  vec sum[ROWS][VECTORS];
  UNROLLED(i, ROWS) {
    a[i] = p->a + (row + min(i, rows - 1)) * p->a_row;
    UNROLLED(v, vectors) sum[i][v] = (vec){0};
    UNROLLED(line, (width + 15) / 16) __builtin_prefetch(c + i * c_row + 16 * line, 1);
    if (add && add != c) UNROLLED(line, (width + 15) / 16) __builtin_prefetch(add + i * c_row + 16 * line);
  }
  const long b_step = panel_width(p->b_columns - column);
  long done = 0;
  if (PER_STEP == 1 && a_step == 1 && column == 0)
    for (const long ahead = ROWS * p->a_row; done + 16 <= depth; done += 16) {
      UNROLLED(i, ROWS) __builtin_prefetch(a[i] + ahead + done, 0, 2);
      accumulate(sum, a, done, 1, b + done * b_step, b_step, b + (done + 16) * b_step, vectors);
    }
  else if (PER_STEP == 1 && p->ahead && column == 0)
    for (const float *ahead = p->ahead; done + 16 <= depth; done += 16, ahead += 2 * p->ahead_row) {
      UNROLLED(i, 8) __builtin_prefetch(ahead + i / 4 * p->ahead_row + i % 4 * 16, 0, 2);
      accumulate(sum, a, done * a_step, a_step, b + done * b_step, b_step, b + (done + 16) * b_step, vectors);
    }
  accumulate(sum, a, done * a_step, a_step, b + done * b_step, b_step, b + depth * b_step, vectors);
  if (p->bias) UNROLLED(v, vectors) {
    const vec bias = load(p->bias + column + v * LANES, p->columns - column - v * LANES);
    UNROLLED(i, ROWS) sum[i][v] += bias;
  }
  if (rows < ROWS || p->columns - column < width) {
    vec spilled[ROWS * VECTORS];
    UNROLLED(i, ROWS) UNROLLED(v, vectors) spilled[i * vectors + v] = sum[i][v];
    tile t;
    t.rows = rows, t.columns = p->columns - column, t.c = c, t.c_row = c_row, t.add = add, t.add_row = c_row;
    return write_ragged(&t, spilled, vectors);
  }
  if (add) UNROLLED(i, ROWS) UNROLLED(v, vectors) sum[i][v] += ((const vec *)(add + i * c_row))[v];
  UNROLLED(i, ROWS) UNROLLED(v, vectors) ((vec *)(c + i * c_row))[v] = sum[i][v];
}

FUNCTION void multiply_tiles(const block *given) {
  const block p = *given;
  for (long row = 0; row < p.rows; row += ROWS)
    for (long column = 0; column < p.columns; column += COLUMNS)
      WITH_VECTORS(p.columns - column, multiply_tile, &p, row, column);
}

#ifdef BFLOAT16
// Rounds a strip of A's rows into pairs on the stack, and passes it over B.
FUNCTION void multiply_block(const block *whole) {
  enum { ACROSS = 8 * ROWS };  // rows in a strip that is read across them: whole vectors, and whole tiles
  const long depth = whole->depth, along = whole->a_step == 1, strip = along ? ROWS : ACROSS;
  const long line = round_up(steps_of(depth), 16), a_row = whole->a_row, a_step = whole->a_step;
  vec room[strip * line / LANES] __attribute__((aligned(64)));
  float *pairs = (float *)room;
  block p = *whole;
  p.a = pairs, p.depth = steps_of(depth), p.a_row = along ? line : 1, p.a_step = along ? 1 : ACROSS;
  for (long first = 0; first < whole->rows; first += strip) {
    const float *a = whole->a + first * a_row;
    p.rows = min(strip, whole->rows - first);
    for (long i = 0; along && i < p.rows; i++) {
      PLAIN_LOOP for (long d = 0; d < depth; d += 16) __builtin_prefetch(a + (i + ROWS) * a_row + d, 0, 2);
      round_row(pairs + i * line, a + i * a_row, depth);
    }
    for (long d = 0; !along && d < depth; d += 2, a += 2 * a_step)
      PLAIN_LOOP for (long i = 0; i < p.rows; i += LANES) {
        UNROLLED(ahead, 2) __builtin_prefetch(a + (12 + ahead) * a_step + i);
        *(vec *)(pairs + d / 2 * ACROSS + i) = pair_rows(a + i * a_row, a_step, d + 1 == depth, a_row, p.rows - i);
      }
    p.c = whole->c + first * p.c_row, p.add = whole->add ? whole->add + first * p.c_row : 0;
    multiply_tiles(&p);
  }
}
#else
INLINE void multiply_block(const block *whole) { multiply_tiles(whole); }
#endif
