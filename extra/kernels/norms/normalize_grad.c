// The gradients of normalize.c. With g the gradient behind the activation and u = (x - mean) / deviation,
//   dbias = sum g,   dweight = sum g u,   dx = scale (g - mean g - u mean(g u)).
// The two means in dx are the statistics' own part, and drop out when the statistics are not the batch's.
#include "activations.h"
#include "norm.h"

typedef struct {
  const arguments *is;
  float *dx, *sums;  // for each chunk: sum g, then sum g (x - mean)
  const float *x, *dy;
  affine f;
} job;

// Leaves g in dx.
INLINE void sum_rows(const job j, long chunk, const int kind) {
  float *plain = j.sums + 2 * chunk * j.is->padded, *weighted = plain + j.is->padded;
  clear(plain, 2 * j.is->padded);
  EACH_VECTOR(j.is, chunk) {
    vec centred = load(j.x + at, left) - AT(j.f.mean, c), g = load(j.dy + at, left);
    g = back_through(centred * AT(j.f.scale, c) + AT(j.f.bias, c), g, kind);
    AT(plain, c) += g;
    AT(weighted, c) += g * centred;
    store(j.dx + at, g, left);
  }
}

FUNCTION void sum_chunk(const void *any, long chunk) {
  const job *j = any;
  WITH_ACTIVATION(j->is->activation, sum_rows, *j, chunk);
}

// By now the first chunk's sums have been replaced by what to subtract: a constant, and a factor of x - mean.
FUNCTION void finish_chunk(const void *any, long chunk) {
  const job j = *(const job *)any;
  float *constant = j.sums, *factor = j.sums + j.is->padded;
  EACH_VECTOR(j.is, chunk) {
    vec centred = load(j.x + at, left) - AT(j.f.mean, c);
    store(j.dx + at, (load(j.dx + at, left) - AT(constant, c) - centred * AT(factor, c)) * AT(j.f.scale, c), left);
  }
}

void normalize_grad(float *dx, float *dweight, float *dbias, float *scratch, const float *x, const float *mean,
                    const float *variance, const float *weight, const float *bias, const float *dy,
                    const arguments *is) {
  job j = {is, dx, scratch + 4 * is->padded, x, dy, make_affine(is, scratch, mean, variance, weight, bias)};
  parallel(is->pool, sum_chunk, &j, chunks(is));
  for (long c = 0; c < is->channels; c++) {
    double plain = 0, weighted = 0, inverse = j.f.inverse_deviation[c];
    for (long chunk = 0; chunk < chunks(is); chunk++) {
      plain += j.sums[2 * chunk * is->padded + c];
      weighted += j.sums[(2 * chunk + 1) * is->padded + c];
    }
    dbias[c] = plain;
    dweight[c] = weighted * inverse;
    j.sums[c] = is->batch_statistics ? plain / is->rows : 0;
    j.sums[is->padded + c] = is->batch_statistics ? weighted * inverse * inverse / is->rows : 0;
  }
  parallel(is->pool, finish_chunk, &j, chunks(is));
}
