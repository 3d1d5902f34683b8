// Picks rows of bytes and writes them as (x - offset) / divisor. The loader's own threads call it, outside the graph.
#include "vector.h"

WIDE void take_scaled(float *restrict to, const unsigned char *x, const long *rows, const float *offset,
                      const float *divisor, long count, long size) {
  for (long i = 0; i < count; i++, to += size) {
    const unsigned char *from = x + rows[i] * size, *next = x + rows[min(i + 1, count - 1)] * size;
    for (long at = 0; at < size; at += 64) __builtin_prefetch(next + at);
    _Pragma("clang loop vectorize_width(LANES)") for (long at = 0; at < size; at++) {
      to[at] = (from[at] - offset[at]) / divisor[at];
    }
  }
}
