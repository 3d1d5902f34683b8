// Each channel's mean and variance. A chunk is read twice, for its mean and for the spread about that mean, and the
// chunks are joined in double precision, so a large mean does not drown a small variance.
#include "norm.h"

typedef struct {
  const arguments *is;
  float *scratch;  // for each chunk: a first estimate of its mean, and the sums of deviations and of their squares
  const float *x;
} job;

FUNCTION void measure(const void *any, long chunk) {
  const job j = *(const job *)any;
  float *centre = j.scratch + 3 * chunk * j.is->padded, *sum = centre + j.is->padded, *squares = sum + j.is->padded;
  clear(centre, 3 * j.is->padded);
  EACH_VECTOR(j.is, chunk) AT(centre, c) += load(j.x + at, left);
  for (long c = 0; c < j.is->channels; c += LANES) AT(centre, c) /= (float)rows_in(j.is, chunk);
  EACH_VECTOR(j.is, chunk) {
    vec deviation = load(j.x + at, left) - AT(centre, c);
    AT(sum, c) += deviation;
    AT(squares, c) += deviation * deviation;
  }
}

void moments(float *mean, float *variance, float *scratch, const float *x, const arguments *is) {
  job j = {is, scratch, x};
  parallel(is->pool, measure, &j, chunks(is));
  for (long c = 0; c < is->channels; c++) {
    double origin = scratch[c], sum = 0, squares = 0;  // both sums are about the first chunk's centre
    for (long chunk = 0; chunk < chunks(is); chunk++) {
      const float *part = scratch + 3 * chunk * is->padded + c;
      double offset = part[0] - origin, rows = rows_in(is, chunk);
      sum += part[is->padded] + rows * offset;
      squares += part[2 * is->padded] + offset * (2 * part[is->padded] + rows * offset);
    }
    double shift = sum / is->rows, spread = squares / is->rows - shift * shift;
    mean[c] = origin + shift;
    variance[c] = spread < 0 ? 0 : spread;
  }
}
