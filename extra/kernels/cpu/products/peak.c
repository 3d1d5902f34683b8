// Sums one tile again and again from the level 1 cache, to time the arithmetic alone. Both builds do equal work.
#include "tile.h"

WIDE void peak(float *data, long turns) {
  enum { DEPTH = 64 };
  vec sum[ROWS][VECTORS];
  const float *a[ROWS];
  UNROLLED(i, ROWS) {
    a[i] = data + i * DEPTH;
    UNROLLED(v, VECTORS) sum[i][v] = (vec){0};
  }
  PLAIN_LOOP for (long turn = 0; turn < turns; turn++)
    accumulate(sum, a, 0, 1, data, COLUMNS, data + DEPTH / PER_STEP * COLUMNS, VECTORS);
  UNROLLED(i, ROWS) UNROLLED(v, VECTORS) ((vec *)data)[i * VECTORS + v] = sum[i][v];
}
