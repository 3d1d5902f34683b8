// y = x w^T + bias, with the operands rounded to 16-bit integers. x86 multiplies twice as many of those as of floats.
//
// Each row of x and of w is scaled to the length NORM. By the Cauchy-Schwarz inequality no partial sum can then leave
// 32 bits, however long the rows are, and the sums are exact. So no bit depends on the threads or on the batch.
#define INT16
#include "threads.h"
#include "tile.h"
#include "transpose.h"

enum { NORM = 32000, BAND = 8 * ROWS };  // a task takes so many rows of x

typedef short shorts __attribute__((vector_size(LANES * 2), aligned(2), may_alias));

typedef struct {
  pool *pool;
  long rows, columns, depth, line, has_bias;  // a rounded row takes `line` floats
} arguments;

typedef struct {
  const arguments *is;
  float *y, *panels, *units, *rounded;  // of w in panels, with what 1 stands for in each row; and of x
  const float *x, *w, *bias;
} job;

// Fills up with zeros to a multiple of LANES numbers, and returns what 1 stands for.
INLINE float round_row(float *to, const float *from, long length) {
  vec squares = {0};
  EACH_PART(length) squares += load(from + i, left) * load(from + i, left);
  const float unit = __builtin_sqrtf(total(squares) + 1e-30f) / NORM, factor = 1 / unit;
  EACH_PART(length) {  // this sum has the nearest integer in its lowest bits
    const vec shifted = load(from + i, left) * factor + 0x1.8p23f;
    *(shorts *)((short *)to + i) = __builtin_convertvector((mask)shifted, shorts);
  }
  return unit;
}

FUNCTION void pack_panel(const void *any, long task) {
  const job *j = any;
  const arguments *is = j->is;
  const long first = task * COLUMNS, width = panel_width(is->columns - first);
  float pairs[LANES][is->line];
  for (long column = first; column < first + width; column += LANES) {
    for (long i = 0; i < min(LANES, is->columns - column); i++)
      j->units[column + i] = round_row(pairs[i], j->w + (column + i) * is->depth, is->depth);
    transpose_strip(j->panels + first * is->line + column - first, width, LANES, pairs[0], is->line,
                    is->columns - column, steps_of(is->depth));
  }
}

INLINE void multiply_tile(const job *j, long row, long column, const float *units, const int vectors) {
  const long rows = j->is->rows - row, columns = j->is->columns, width = vectors * LANES;
  const float *a[ROWS], *b = j->panels + column * j->is->line;
  float *y = j->y + row * columns + column;
  vec sum[ROWS][VECTORS];
  UNROLLED(i, ROWS) {
    a[i] = j->rounded + (row + min(i, rows - 1)) * j->is->line;
    UNROLLED(v, vectors) sum[i][v] = (vec){0}, __builtin_prefetch(y + i * columns + v * LANES, 1);
  }
  accumulate(sum, a, 0, 1, b, width, b + steps_of(j->is->depth) * width, vectors);
  UNROLLED(v, vectors) {
    const long at = column + v * LANES, left = columns - at;
    const vec unit = load(j->units + at, left), bias = j->is->has_bias ? load(j->bias + at, left) : (vec){0};
    UNROLLED(i, ROWS) if (i < rows)
      store(y + i * columns + v * LANES, __builtin_convertvector((mask)sum[i][v], vec) * units[i] * unit + bias, left);
  }
}

FUNCTION void multiply_band(const void *any, long task) {
  const job *j = any;
  const arguments *is = j->is;
  const long first = task * BAND, end = min(is->rows, first + BAND);
  float units[BAND];
  for (long row = first; row < end; row++)
    units[row - first] = round_row(j->rounded + row * is->line, j->x + row * is->depth, is->depth);
  for (long column = 0; column < is->columns; column += COLUMNS)
    for (long row = first; row < end; row += ROWS)
      WITH_VECTORS(is->columns - column, multiply_tile, j, row, column, units + row - first);
}

void linear_int16(const arguments *is, float *y, float *scratch, const float *x, const float *w, const float *bias) {
  const long columns = round_up(is->columns, 16);
  job j = {is, y, scratch, scratch + columns * is->line, scratch + columns * (is->line + 1), x, w, bias};
  parallel(is->pool, pack_panel, &j, ceil_div(is->columns, COLUMNS));
  parallel(is->pool, multiply_band, &j, ceil_div(is->rows, BAND));
}
