// GELU, or its gradient, over a flat array.
#include "gelu.h"
#include "threads.h"

enum { CHUNK = 1 << 15 };

typedef struct {
  pool *pool;
  long size, backward;
} arguments;

typedef struct {
  const arguments *is;
  float *result;
  const float *x, *dy;
} job;

FUNCTION void activate(const void *any, long chunk) {
  const job j = *(const job *)any;
  const long end = min(j.is->size, (chunk + 1) * CHUNK), backward = j.is->backward;
  for (long i = chunk * CHUNK; i < end; i += LANES) {
    vec x = load(j.x + i, end - i);
    store(j.result + i, backward ? gelu_slope(x) * load(j.dy + i, end - i) : gelu_value(x), end - i);
  }
}

void gelu(float *result, const float *x, const float *dy, const arguments *is) {
  job j = {is, result, x, dy};
  parallel(is->pool, activate, &j, ceil_div(is->size, CHUNK));
}
