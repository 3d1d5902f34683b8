// C = A B, where either operand may be stored transposed.
#include "threads.h"
#include "tile.h"

enum { BAND = 8 * ROWS };  // rows of C in a task

typedef struct {
  pool *pool;
  long rows, columns, depth, transpose_a, transpose_b;
} arguments;

typedef struct {
  const arguments *is;
  float *c, *packed;
  const float *a, *b;
} job;

FUNCTION void pack_panel(const void *any, long panel) {
  const job *j = any;
  const arguments *is = j->is;
  const long column = panel * COLUMNS, left = is->columns - column;
  const long column_stride = is->transpose_b ? is->depth : 1, depth_stride = is->transpose_b ? 1 : is->columns;
  for (long d = 0; d < is->depth; d++)
    pack_row(j->packed + column * is->depth + d * panel_width(left), j->b + column * column_stride + d * depth_stride,
             column_stride, left);
}

FUNCTION void multiply_band(const void *any, long task) {
  const job *j = any;
  const arguments *is = j->is;
  const long bands = ceil_div(is->rows, BAND), column = task / bands * COLUMNS, first = task % bands * BAND;
  tile t;
  t.columns = is->columns - column;
  t.b = j->packed + column * is->depth;
  t.a_row = is->transpose_a ? 1 : is->depth;
  t.c_row = is->columns;
  t.outer = t.middle = (loop){1, 0, 0};
  t.inner = (loop){is->depth, is->transpose_a ? is->rows : 1, 1};
  t.add = 0;
  for (long row = first; row < min(is->rows, first + BAND); row += ROWS) {
    t.rows = is->rows - row;
    t.a = j->a + row * t.a_row;
    t.c = j->c + row * t.c_row + column;
    multiply(&t);
  }
}

void matmul(float *c, float *packed, const float *a, const float *b, const arguments *is) {
  job j = {is, c, packed, a, b};
  long panels = ceil_div(is->columns, COLUMNS);
  parallel(is->pool, pack_panel, &j, panels);
  parallel(is->pool, multiply_band, &j, panels * ceil_div(is->rows, BAND));
}
