// Softmax over the rows of a matrix or its logarithm, or the gradient of either.
#include "softmax.h"
#include "threads.h"

typedef struct {
  pool *pool;
  long rows, columns, logarithmic, backward;
} arguments;

typedef struct {
  const arguments *is;
  float *result;
  const float *x, *dy;  // going backward, x is the forward pass's result
  long chunk;
} job;

INLINE void log_softmax_row(float *to, const float *x, long n) {
  const float top = highest_of(x, n), rest = log_of_sum(x, n, top);
  EACH_PART(n) store(to + i, load(x + i, left) - top - rest, left);
}

INLINE void log_softmax_row_back(float *dx, const float *y, const float *dy, long n) {
  vec sum = {0};
  EACH_PART(n) sum += load(dy + i, left);
  const float whole = total(sum);
  const unsigned before = flush_denormals();
  EACH_PART(n) store(dx + i, load(dy + i, left) - exponential(load(y + i, left)) * whole, left);
  keep_denormals(before);
}

FUNCTION void run_rows(const void *any, long task) {
  const job j = *(const job *)any;
  const long n = j.is->columns;
  for (long at = task * j.chunk * n; at < min(j.is->rows, (task + 1) * j.chunk) * n; at += n)
    if (j.is->logarithmic && j.is->backward) log_softmax_row_back(j.result + at, j.x + at, j.dy + at, n);
    else if (j.is->logarithmic) log_softmax_row(j.result + at, j.x + at, n);
    else if (j.is->backward) softmax_row_back(j.result + at, j.x + at, j.dy + at, n, 1);
    else softmax_row(j.result + at, j.x + at, n, 1, 1);
}

void softmax(const arguments *is, float *result, const float *x, const float *dy) {
  job j = {is, result, x, dy, ceil_div(1 << 14, is->columns)};
  parallel(is->pool, run_rows, &j, ceil_div(is->rows, j.chunk));
}
