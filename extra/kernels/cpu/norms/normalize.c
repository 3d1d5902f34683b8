// A norm with the statistics given, and an activation after it.
#include "activations.h"
#include "norm.h"

typedef struct {
  const arguments *is;
  float *y, *scratch;
  const float *x;
} job;

INLINE void apply_chunk(const job j, long chunk, const int kind) {
  const affine f = affine_of(j.is, j.scratch, matrix_of(j.is, chunk));
  EACH_VECTOR(j.is, chunk) {
    vec z = (load(j.x + at, left) - AT(f.mean, c)) * AT(f.scale, c) + AT(f.bias, c);
    store(j.y + at, activated(z, kind), left);
  }
}

FUNCTION void apply(const void *any, long chunk) {
  const job *j = any;
  WITH_ACTIVATION(j->is->activation, apply_chunk, *j, chunk);
}

void normalize(const arguments *is, float *y, float *scratch, const float *x, const float *mean, const float *variance,
               const float *weight, const float *bias) {
  job j = {is, y, scratch, x};
  make_affine(is, scratch, mean, variance, weight, bias);
  parallel(is->pool, apply, &j, is->matrices * chunks(is));
}
