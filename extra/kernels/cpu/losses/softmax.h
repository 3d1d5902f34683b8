// Softmax over one row, and its gradient.
#include "exponential.h"

INLINE vec padded(const float *from, long left) {
  if (left >= LANES) return *(const vec *)from;
  return where(lane_numbers() < (int)left, load(from, left), splat(-__builtin_inff()));
}

INLINE vec above(vec a, vec b) { return where(a > b, a, b); }

// It may pass over a NaN, which the sum of the exponentials then finds.
INLINE float highest_of(const float *x, long n) {
  vec best[2] = {padded(x, n), padded(x, n)};
  long i = 0;
  for (; i + 2 * LANES <= n; i += 2 * LANES) UNROLLED(v, 2) best[v] = above(((const vec *)(x + i))[v], best[v]);
  for (; i < n; i += LANES) best[0] = above(padded(x + i, n - i), best[0]);
  vec top = above(best[0], best[1]);
  ACROSS_LANES(top, above(top, other));
}

// The logarithm of the sum of e^(x - top). A long row is summed in stretches, which keeps its digits.
INLINE float log_of_sum(const float *x, long n, float top) {
  vec sum = {0};
  for (long at = 0; at < n; at += 1024) {
    vec part = {0};
    EACH_PART(min(1024, n - at)) {
      __builtin_prefetch(x + n + at + i, 0, 2);  // the next row
      part += exponential(padded(x + at + i, left) - top);
    }
    sum += part;
  }
  return logarithm(total(sum));
}

// softmax(scale x), for a scale above 0. `to` may be `x`. Without `keeps_small`, shares below 1e-38 may be 0.
INLINE void softmax_row(float *to, const float *x, long n, float scale, const int keeps_small) {
  const float top = highest_of(x, n);
  vec sum = {0};
  EACH_PART(n) {
    const vec t = (padded(x + i, left) - top) * scale, odds = keeps_small ? small_exponential(t) : exponential(t);
    sum += odds;
    store(to + i, odds, left);
  }
  const float share = 1 / total(sum);
  EACH_PART(n) store(to + i, load(to + i, left) * share, left);
}

// From the result `y` and its gradient. `dx` may be `dy`.
INLINE void softmax_row_back(float *dx, const float *y, const float *dy, long n, float scale) {
  vec sum = {0};
  EACH_PART(n) sum += load(y + i, left) * load(dy + i, left);
  const float mean = total(sum);
  EACH_PART(n) store(dx + i, load(y + i, left) * (load(dy + i, left) - mean) * scale, left);
}
