// An activation, or its gradient, over a flat array. Going forward, a second array may be added first.
#include "activations.h"
#include "threads.h"

enum { CHUNK = 1 << 14 };

typedef struct {
  pool *pool;
  long size, kind, backward, adds;
} arguments;

typedef struct {
  const arguments *is;
  float *result;
  const float *x, *other;  // other is dy, or what is added
} job;

INLINE void activate_chunk(const job j, long chunk, const int kind) {
  const long end = min(j.is->size, (chunk + 1) * CHUNK), adds = j.is->adds;
  if (j.is->backward)
    for (long i = chunk * CHUNK; i < end; i += LANES)
      store(j.result + i, back_through(load(j.x + i, end - i), load(j.other + i, end - i), kind), end - i);
  else
    for (long i = chunk * CHUNK; i < end; i += LANES) {
      vec x = load(j.x + i, end - i);
      store(j.result + i, activated(adds ? x + load(j.other + i, end - i) : x, kind), end - i);
    }
}

FUNCTION void run_chunk(const void *any, long chunk) {
  const job *j = any;
  WITH_ACTIVATION(j->is->kind, activate_chunk, *j, chunk);
}

void activate(float *result, const float *x, const float *other, const arguments *is) {
  job j = {is, result, x, other};
  parallel(is->pool, run_chunk, &j, ceil_div(is->size, CHUNK));
}
