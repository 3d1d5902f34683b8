// What LayerNorm and its gradient share. Each row of a matrix is normalised by its own mean and variance.
// RMSNorm is the same with a mean of zero and no bias.
#include "threads.h"
#include "vector.h"

// Must match norms/layer_norm.py.
typedef struct {
  pool *pool;
  long rows, columns, chunk, centres, has_weight, has_bias;
  double eps;
} arguments;

// x - mean, with 0 in the lanes beyond the row.
INLINE vec centred(const float *x, long left, float mean) {
  return left >= LANES ? *(const vec *)x - mean : where(lane_numbers() < (int)left, load(x, left) - mean, splat(0));
}

INLINE float mean_of(const float *x, long n) {
  vec sum = {0};
  EACH_PART(n) sum += centred(x + i, left, x[0]);
  return x[0] + total(sum) / n;
}

INLINE float inverse_deviation(const float *x, long n, float mean, float eps) {
  vec sum = {0};
  EACH_PART(n) sum += centred(x + i, left, mean) * centred(x + i, left, mean);
  return 1 / __builtin_sqrtf(total(sum) / n + eps);
}
