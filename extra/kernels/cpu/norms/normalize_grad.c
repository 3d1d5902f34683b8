// The gradients of normalize.c. With g the gradient behind the activation and u = (x - mean) / deviation,
//   dbias = sum g,   dweight = sum g u,   dx = (h - mean h - u mean(h u)) / deviation,   with h = g weight.
// The two means in dx are the statistics' own part, and drop out when the statistics are given.
#include "activations.h"
#include "norm.h"

typedef struct {
  const arguments *is;
  float *dx, *scratch, *sums;  // for each chunk: sum g, then sum g (x - mean)
  const float *x, *dy;
} job;

// Leaves g in dx.
INLINE void sum_rows(const job j, long chunk, const int kind) {
  const affine f = affine_of(j.is, j.scratch, matrix_of(j.is, chunk));
  float *plain = j.sums + 2 * chunk * j.is->padded, *weighted = plain + j.is->padded;
  clear(plain, 2 * j.is->padded);
  EACH_VECTOR(j.is, chunk) {
    vec centred = load(j.x + at, left) - AT(f.mean, c), g = load(j.dy + at, left);
    g = back_through(centred * AT(f.scale, c) + AT(f.bias, c), g, kind);
    AT(plain, c) += g;
    AT(weighted, c) += g * centred;
    store(j.dx + at, g, left);
  }
}

FUNCTION void sum_chunk(const void *any, long chunk) {
  const job *j = any;
  WITH_ACTIVATION(j->is->activation, sum_rows, *j, chunk);
}

// By now the sums of a matrix's first chunk have become what to subtract: a constant, and a factor of x - mean.
FUNCTION void finish_chunk(const void *any, long chunk) {
  const job j = *(const job *)any;
  const long matrix = matrix_of(j.is, chunk);
  const affine f = affine_of(j.is, j.scratch, matrix);
  float *constant = j.sums + 2 * matrix * chunks(j.is) * j.is->padded, *factor = constant + j.is->padded;
  EACH_VECTOR(j.is, chunk) {
    vec centred = load(j.x + at, left) - AT(f.mean, c);
    store(j.dx + at, load(j.dx + at, left) * AT(f.scale, c) - AT(constant, c) - centred * AT(factor, c), left);
  }
}

void normalize_grad(const arguments *is, float *dx, float *dweight, float *dbias, float *scratch, const float *x,
                    const float *mean, const float *variance, const float *weight, const float *bias, const float *dy) {
  job j = {is, dx, scratch, scratch + 4 * is->matrices * is->padded, x, dy};
  make_affine(is, scratch, mean, variance, weight, bias);
  parallel(is->pool, sum_chunk, &j, is->matrices * chunks(is));
  clear(dweight, is->channels), clear(dbias, is->channels);
  for (long at = 0; at < is->matrices * is->channels; at += is->group) {
    const long matrix = at / is->channels, first = at % is->channels, count = is->rows * is->group;
    const double inverse = affine_of(is, scratch, matrix).inverse_deviation[first];
    float *sums = j.sums + 2 * matrix * chunks(is) * is->padded;
    double constant = 0, factor = 0;
    PLAIN_LOOP for (long c = first; c < first + is->group; c++) {
      double plain = 0, weighted = 0;
      PLAIN_LOOP for (long chunk = 0; chunk < chunks(is); chunk++)
        plain += sums[2 * chunk * is->padded + c], weighted += sums[(2 * chunk + 1) * is->padded + c];
      dbias[c] += plain, dweight[c] += weighted * inverse;
      constant += weight[c] * plain, factor += weight[c] * weighted;
    }
    PLAIN_LOOP for (long c = first; c < first + is->group; c++) {
      sums[c] = is->statistics ? constant * inverse / count : 0;
      sums[is->padded + c] = is->statistics ? factor * inverse * inverse * inverse / count : 0;
    }
  }
  parallel(is->pool, finish_chunk, &j, is->matrices * chunks(is));
}
