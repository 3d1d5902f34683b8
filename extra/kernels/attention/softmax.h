// Softmax over one row, and its gradient.
#include "exponential.h"

INLINE vec padded(const float *from, long left) {
  return left >= LANES ? *(const vec *)from : where(lane_numbers() < (int)left, load(from, left), splat(-__builtin_inff()));
}

// softmax(scale x), for a scale above 0. `to` may be `x`.
INLINE void softmax_row(float *to, const float *x, long n, float scale) {
  vec best = padded(x, n), sum = {0};
  for (long i = LANES; i < n; i += LANES) best = larger(best, padded(x + i, n - i));
  const float top = highest(best);
  for (long i = 0; i < n; i += LANES) {
    vec odds = decay((padded(x + i, n - i) - top) * scale);
    sum += odds;
    store(to + i, odds, n - i);
  }
  const float share = 1 / total(sum);
  for (long i = 0; i < n; i += LANES) store(to + i, load(to + i, n - i) * share, n - i);
}

// From the result `y` and its gradient. `dx` may be `dy`.
INLINE void softmax_row_back(float *dx, const float *y, const float *dy, long n, float scale) {
  vec sum = {0};
  for (long i = 0; i < n; i += LANES) sum += load(y + i, n - i) * load(dy + i, n - i);
  const float mean = total(sum);
  for (long i = 0; i < n; i += LANES) store(dx + i, load(y + i, n - i) * (load(dy + i, n - i) - mean) * scale, n - i);
}
