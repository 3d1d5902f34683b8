// Softmax over the rows of a matrix, or its gradient.
#include "softmax.h"
#include "threads.h"

typedef struct {
  pool *pool;
  long rows, columns, backward;
} arguments;

typedef struct {
  const arguments *is;
  float *result;
  const float *x, *dy;  // going backward, x is the softmax itself
  long chunk;
} job;

FUNCTION void run_rows(const void *any, long task) {
  const job j = *(const job *)any;
  const long n = j.is->columns;
  for (long at = task * j.chunk * n; at < min(j.is->rows, (task + 1) * j.chunk) * n; at += n)
    if (j.is->backward) softmax_row_back(j.result + at, j.x + at, j.dy + at, n, 1);
    else softmax_row(j.result + at, j.x + at, n, 1);
}

void softmax(float *result, const float *x, const float *dy, const arguments *is) {
  job j = {is, result, x, dy, ceil_div(1 << 14, is->columns)};
  parallel(is->pool, run_rows, &j, ceil_div(is->rows, j.chunk));
}
