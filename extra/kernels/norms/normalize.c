// BatchNorm with the statistics given, and GELU after it if that is asked for.
#include "gelu.h"
#include "norm.h"

typedef struct {
  const arguments *is;
  float *y;
  const float *x;
  affine f;
} job;

FUNCTION void apply(const void *any, long chunk) {
  const job j = *(const job *)any;
  const long gelu = j.is->gelu;
  EACH_VECTOR(j.is, chunk) {
    vec z = (load(j.x + at, left) - AT(j.f.mean, c)) * AT(j.f.scale, c) + AT(j.f.bias, c);
    store(j.y + at, gelu ? gelu_value(z) : z, left);
  }
}

void normalize(float *y, float *scratch, const float *x, const float *mean, const float *variance,
               const float *weight, const float *bias, const arguments *is) {
  job j = {is, y, x, make_affine(is, scratch, mean, variance, weight, bias)};
  parallel(is->pool, apply, &j, chunks(is));
}
