// A whole matrix product on padded scratch, tile by tile. With no edges to mind, it stays fast where sums are short.
#include "tile.h"

typedef struct {
  long rows, columns, depth;
  const float *a;
  long a_row, a_step;
  const float *b;
  long b_step;  // 0 if B is packed in panels
  float *c;     // with room for whole tiles: rows up to a multiple of ROWS, columns of LANES
  long c_row;   // 0 if C is packed in panels
  long add;     // whether C keeps what it has
} product;

INLINE void multiply_panel(const product *p, long column, const int is_far, const int vectors) {
  const long width = vectors * LANES, depth = p->depth, a_step = p->a_step;
  const long b_step = p->b_step ?: width, c_row = p->c_row ?: width;
  const float *panel = p->b + column * (p->b_step ? 1 : depth), *end = panel + depth * b_step;
  float *c = p->c + column * (p->c_row ? 1 : round_up(p->rows, ROWS));
  for (long row = 0; row < p->rows; row += ROWS, c += ROWS * c_row) {
    vec sum[ROWS][VECTORS];
    const float *a[ROWS];
    UNROLLED(i, ROWS) {
      a[i] = p->a + min(row + i, p->rows - 1) * p->a_row;
      UNROLLED(v, vectors) sum[i][v] = (vec){0};
      UNROLLED(line, (width + 15) / 16) __builtin_prefetch(c + i * c_row + 16 * line, 1);
    }
    if (is_far) {  // each step asks for a little of what the next tile reads
      const float *ahead = a[0] + (a_step == 1 ? ROWS * p->a_row : 16 + ROWS), *b = panel;
      PLAIN_LOOP for (long at = 0; b != end; b += b_step, at += a_step, ahead += a_step == 1 ? ROWS : a_step) {
        __builtin_prefetch(ahead);
        take_step(sum, a, at, b, vectors);
      }
    } else {
      accumulate(sum, a, 0, a_step, panel, b_step, end, vectors);
    }
    if (p->add) UNROLLED(i, ROWS) UNROLLED(v, vectors) sum[i][v] += ((vec *)(c + i * c_row))[v];
    UNROLLED(i, ROWS) UNROLLED(v, vectors) ((vec *)(c + i * c_row))[v] = sum[i][v];
  }
}

FUNCTION void multiply_all(const product *p) {
  for (long column = 0; column < p->columns; column += COLUMNS)
    WITH_VECTORS(p->columns - column, multiply_panel, p, column, 0);
}

// For one panel, and an A that is not in this core's caches.
FUNCTION void multiply_far(const product *p) { WITH_VECTORS(p->columns, multiply_panel, p, 0, 1); }
