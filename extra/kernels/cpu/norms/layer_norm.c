// LayerNorm and RMSNorm.
#include "layer_norm.h"

typedef struct {
  const arguments *is;
  float *y;
  const float *x, *weight, *bias;
} job;

FUNCTION void normalize_rows(const void *any, long task) {
  const job j = *(const job *)any;
  const long n = j.is->columns, has_weight = j.is->has_weight, has_bias = j.is->has_bias;
  const long end = min(j.is->rows, (task + 1) * j.is->chunk) * n;
  for (long at = task * j.is->chunk * n; at < end; at += n) {
    const float mean = j.is->centres ? mean_of(j.x + at, n) : 0;
    const float scale = inverse_deviation(j.x + at, n, mean, j.is->eps);
    EACH_PART(n) {
      vec u = (load(j.x + at + i, left) - mean) * scale;
      if (has_weight) u *= load(j.weight + i, left);
      store(j.y + at + i, has_bias ? u + load(j.bias + i, left) : u, left);
    }
  }
}

void layer_norm(const arguments *is, float *y, const float *x, const float *weight, const float *bias) {
  job j = {is, y, x, weight, bias};
  parallel(is->pool, normalize_rows, &j, ceil_div(is->rows, is->chunk));
}
