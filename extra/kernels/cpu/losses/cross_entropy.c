// Each row's cross-entropy with its label, or the gradient. A row is read from memory once, and no softmax is stored.
// As in tinygrad, a label that names no class leaves only the smoothing's part of the loss.
#include "indices.h"
#include "softmax.h"
#include "threads.h"

typedef struct {
  pool *pool;
  long rows, classes, label_bytes, ignores, ignored, backward;
  double smoothing;
} arguments;

typedef struct {
  const arguments *is;
  float *result, *counted, *sums;  // for each row: whether it counts; its largest logit, and log_of_sum
  const float *x, *dy;
  const void *labels;
  long chunk;
} job;

INLINE float row_loss(const float *x, long n, long label, float smoothing, float *sums) {
  const float top = sums[0] = highest_of(x, n), rest = sums[1] = log_of_sum(x, n, top);
  vec below = {0};
  if (smoothing) EACH_PART(n) below += where(lane_numbers() < (int)min(left, LANES), top - load(x + i, left), splat(0));
  const float of_label = label >= 0 && label < n ? top - x[label] + rest : 0;
  return (1 - smoothing) * of_label + smoothing * (total(below) / n + rest);
}

INLINE void row_gradient(float *dx, const float *x, long n, long label, float smoothing, const float *sums, float dy) {
  const int is_class = label >= 0 && label < n;
  const float top = sums[0], rest = sums[1], scale = dy * (is_class ? 1 : smoothing), even = dy * smoothing / n;
  EACH_PART(n) store(dx + i, exponential(load(x + i, left) - top - rest) * scale - even, left);
  if (is_class) dx[label] -= dy * (1 - smoothing);
}

FUNCTION void run_rows(const void *any, long task) {
  const job j = *(const job *)any;
  const long n = j.is->classes;
  const unsigned before = flush_denormals();
  for (long row = task * j.chunk; row < min(j.is->rows, (task + 1) * j.chunk); row++) {
    const long label = index_at(j.labels, j.is->label_bytes, row), counts = !j.is->ignores || label != j.is->ignored;
    float *sums = j.sums + 2 * row;
    if (!j.is->backward) j.counted[row] = counts;
    if (!j.is->backward) j.result[row] = counts ? row_loss(j.x + row * n, n, label, j.is->smoothing, sums) : 0;
    else if (counts) row_gradient(j.result + row * n, j.x + row * n, n, label, j.is->smoothing, sums, j.dy[row]);
    else clear(j.result + row * n, n);
  }
  keep_denormals(before);
}

// Going backward, the buffers after the result are dy and the sums that the forward pass wrote.
void cross_entropy(const arguments *is, float *result, float *counted_or_dy, float *sums, const float *x,
                   const void *labels) {
  job j = {is, result, counted_or_dy, sums, x, counted_or_dy, labels, ceil_div(1 << 14, is->classes)};
  parallel(is->pool, run_rows, &j, ceil_div(is->rows, j.chunk));
}
