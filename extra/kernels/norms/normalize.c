// BatchNorm with the statistics given, and an activation after it.
#include "activations.h"
#include "norm.h"

typedef struct {
  const arguments *is;
  float *y;
  const float *x;
  affine f;
} job;

INLINE void apply_chunk(const job j, long chunk, const int kind) {
  EACH_VECTOR(j.is, chunk) {
    vec z = (load(j.x + at, left) - AT(j.f.mean, c)) * AT(j.f.scale, c) + AT(j.f.bias, c);
    store(j.y + at, activated(z, kind), left);
  }
}

FUNCTION void apply(const void *any, long chunk) {
  const job *j = any;
  WITH_ACTIVATION(j->is->activation, apply_chunk, *j, chunk);
}

void normalize(float *y, float *scratch, const float *x, const float *mean, const float *variance,
               const float *weight, const float *bias, const arguments *is) {
  job j = {is, y, x, make_affine(is, scratch, mean, variance, weight, bias)};
  parallel(is->pool, apply, &j, chunks(is));
}
