// The gradients of layer_norm.c. With u the normalised row and g = dy weight,
//   dx = (g - mean g - u mean(g u)) / deviation,   dweight = sum dy u,   dbias = sum dy.
#include "layer_norm.h"

typedef struct {
  const arguments *is;
  float *dx, *sums;  // for each chunk: its part of dweight, then of dbias
  const float *x, *weight, *dy;
} job;

FUNCTION void go_back(const void *any, long task) {
  const job j = *(const job *)any;
  const long n = j.is->columns, has_weight = j.is->has_weight, end = min(j.is->rows, (task + 1) * j.is->chunk) * n;
  float *dweight = j.sums + 2 * task * round_up(n, 16), *dbias = dweight + round_up(n, 16);
  clear(dweight, 2 * round_up(n, 16));
  for (long at = task * j.is->chunk * n; at < end; at += n) {
    const float *x = j.x + at, *dy = j.dy + at, mean = j.is->centres ? mean_of(x, n) : 0;
    const float scale = inverse_deviation(x, n, mean, j.is->eps);
    vec plain = {0}, weighted = {0};
    EACH_PART(n) {
      vec u = centred(x + i, left, mean) * scale, g = load(dy + i, left);
      *(vec *)(dweight + i) += g * u, *(vec *)(dbias + i) += g;
      if (has_weight) g *= load(j.weight + i, left);
      plain += g, weighted += g * u;
    }
    const float constant = j.is->centres ? total(plain) / n : 0, factor = total(weighted) / n * scale;
    EACH_PART(n) {
      vec g = has_weight ? load(dy + i, left) * load(j.weight + i, left) : load(dy + i, left);
      store(j.dx + at + i, (g - constant - centred(x + i, left, mean) * factor) * scale, left);
    }
  }
}

void layer_norm_grad(const arguments *is, float *dx, float *dweight, float *dbias, float *sums, const float *x,
                     const float *weight, const float *dy) {
  job j = {is, dx, sums, x, weight, dy};
  const long chunks = ceil_div(is->rows, is->chunk), padded = round_up(is->columns, 16);
  parallel(is->pool, go_back, &j, chunks);
  for (long chunk = 1; chunk < chunks; chunk++)
    EACH_PART(2 * padded) *(vec *)(sums + i) += *(vec *)(sums + 2 * chunk * padded + i);
  EACH_PART(is->columns)
    store(dweight + i, *(vec *)(sums + i), left), store(dbias + i, *(vec *)(sums + padded + i), left);
}
