// C = A B + bias + D for a batch of matrices with any strides. D lies as C does.
//
// A task computes a rectangle of C. It packs a block of B on its stack, where the block stays in the level 2 cache, and
// passes all its rows of A over it. Where C is small and the sum long, as in a weight's gradient, the depth is cut into
// slices too. The slices depend on the shapes alone and are added in order, so the bits never depend on the threads.
#include "batch.h"
#include "panels.h"
#include "threads.h"

enum {
  DEEPEST = 256,                // steps of the sum in a block
  BLOCK = 256 * DEEPEST,        // floats in a block of B
  STRIP = 8 * ROWS,             // rows of a transposed A that are packed together
  PACKED_ROWS = 8,              // ROWS, rounded up to what one move copies
  TALLEST = 1024,               // rows in a task
  LEAST_WORK = 1 << 19,         // multiply-adds that are worth a task
};

typedef struct {
  pool *pool;
  long batch[BATCH_AXES], rows, columns, depth;
  layout a, b, c;  // C's columns are adjacent
  long has_bias, has_d, slices;
} arguments;

typedef struct {
  const arguments *is;
  float *c, *partial;
  const float *a, *b, *bias, *d;
  long height, width, bands, stripes, pieces, together;  // a piece is a rectangle of one slice or of one matrix
} job;

INLINE long slice_size(const arguments *is) { return is->rows * is->columns; }

// The size of each of the fewest equal parts of `total` that are no larger than `most`, in whole units.
INLINE long even_part(long total, long most, long unit) {
  return round_up(ceil_div(total, ceil_div(total, most)), unit);
}

// Read in place, a wide transposed A would take a new cache line at each step, and all from a few sets of the cache.
FUNCTION void multiply_transposed(const block *whole) {
  float packed[STRIP / ROWS * (DEEPEST + 4) * PACKED_ROWS] __attribute__((aligned(64)));
  const long depth = whole->depth, step = whole->a_step;
  const long apart = (ceil_div(depth * PACKED_ROWS, 16) | 1) * 16;  // tiles an odd number of lines apart share no set
  block p = *whole;
  for (long first = 0; first < whole->rows; first += STRIP) {
    const long rows = min(STRIP, whole->rows - first), whole_moves = min(rows, whole->rows - first - PACKED_ROWS + 1);
    for (long d = 0; d < depth; d++) {
      const float *from = whole->a + d * step + first;
      float *to = packed + d * PACKED_ROWS;
      UNROLLED(line, STRIP / 16 + 1) __builtin_prefetch(from + 24 * step + 16 * line);
      long row = 0;
      PLAIN_LOOP for (; row < whole_moves; row += ROWS, to += apart)
        __builtin_memcpy(to, from + row, PACKED_ROWS * 4);
      for (; row < rows; row += ROWS, to += apart) UNROLLED(i, ROWS) to[i] = from[min(row + i, rows - 1)];
    }
    for (long row = 0; row < rows; row += ROWS) {
      p.rows = min(ROWS, rows - row);
      p.a = packed + row / ROWS * apart, p.a_step = PACKED_ROWS;
      p.c = whole->c + (first + row) * p.c_row;
      p.add = whole->add ? whole->add + (first + row) * p.c_row : 0;
      p.ahead = whole->a + row * depth / STRIP * step + first + STRIP, p.ahead_row = step;  // the next strip, in parts
      multiply_block(&p);
    }
  }
}

INLINE void multiply_piece(const job *j, long piece, float *packed) {
  const arguments *is = j->is;
  const long column = piece % j->stripes * j->width, row = piece / j->stripes % j->bands * j->height;
  const long outer = piece / j->stripes / j->bands, slice = outer % is->slices, item = outer / is->slices;
  const long begin = slice * is->depth / is->slices, end = (slice + 1) * is->depth / is->slices;
  const float *a = j->a + place(&is->a, is->batch, item) + row * is->a.row;
  const float *b = j->b + place(&is->b, is->batch, item) + column * is->b.column;
  float *c = slice ? j->partial + (slice - 1) * slice_size(is) : j->c + place(&is->c, is->batch, item);
  block p;
  p.rows = min(j->height, is->rows - row), p.columns = p.b_columns = min(j->width, is->columns - column);
  p.a_row = is->a.row, p.a_step = is->a.column, p.b = packed, p.ahead = 0;
  p.c_row = is->c.row, p.c = c + row * p.c_row + column;
  p.bias = is->has_bias && !slice ? j->bias + column : 0;
  p.add = is->has_d && !slice ? j->d + (p.c - j->c) : 0;
  for (long d = begin, deepest = even_part(end - begin, DEEPEST * PER_STEP, 16); d < end; d += deepest) {
    p.depth = p.b_depth = min(deepest, end - d), p.a = a + d * p.a_step;
    pack_panels(packed, b + d * is->b.row, is->b.row, is->b.column, p.depth, p.columns);
    if (PER_STEP == 1 && p.a_row == 1 && p.a_step > STRIP) multiply_transposed(&p);
    else multiply_block(&p);
    p.add = p.c, p.bias = 0;
  }
}

FUNCTION void multiply_pieces(const void *any, long task) {
  const job *j = any;
  float packed[BLOCK] __attribute__((aligned(64)));
  for (long piece = task * j->together; piece < min(j->pieces, (task + 1) * j->together); piece++)
    multiply_piece(j, piece, packed);
}

FUNCTION void add_slices(const void *any, long task) {
  const job *j = any;
  const long size = slice_size(j->is), others = j->is->slices - 1, at = task * (BLOCK / 4);
  EACH_PART(min(BLOCK / 4, size - at)) {
    vec sum = load(j->c + at + i, left);
    PLAIN_LOOP for (long slice = 0; slice < others; slice++) sum += load(j->partial + slice * size + at + i, left);
    store(j->c + at + i, sum, left);
  }
}

void matmul(const arguments *is, float *c, float *partial, const float *a, const float *b,
            const float *bias, const float *d) {
  const long outer = count_items(is->batch) * is->slices, depth = ceil_div(is->depth, is->slices);
  // A slice may be one shorter than `depth`, and so have fewer and deeper blocks.
  const long steps = is->slices > 1 ? DEEPEST : steps_of(even_part(depth, DEEPEST * PER_STEP, 16));
  const long widest = BLOCK / steps / COLUMNS * COLUMNS, threads = is->pool->threads;
  long stripes = ceil_div(is->columns, min(widest, 1024)), bands = ceil_div(is->rows, TALLEST), height, width;
  // Each band packs B anew and each stripe reads A anew, so they are cut no finer than keeps the threads evenly busy.
  for (;; height >= 2 * width || width <= COLUMNS ? bands++ : stripes++) {
    height = round_up(ceil_div(is->rows, bands), ROWS), width = round_up(ceil_div(is->columns, stripes), COLUMNS);
    const long pieces = outer * ceil_div(is->rows, height) * ceil_div(is->columns, width);
    const long even = pieces >= 8 * threads || (pieces >= 4 * threads && pieces % threads == 0);
    const long small = height * width * depth < 2 * LEAST_WORK || (height <= 8 * ROWS && width <= COLUMNS);
    if (threads == 1 || even || small || (pieces % threads == 0 && height * width <= BLOCK / 2)) break;
  }
  bands = ceil_div(is->rows, height), stripes = ceil_div(is->columns, width);
  const long pieces = outer * bands * stripes, together = ceil_div(LEAST_WORK, height * width * depth);
  job j = {is, c, partial, a, b, bias, d, height, width, bands, stripes, pieces, together};
  parallel(is->pool, multiply_pieces, &j, ceil_div(pieces, together));
  if (is->slices > 1) parallel(is->pool, add_slices, &j, ceil_div(is->rows * is->columns, BLOCK / 4));
}
