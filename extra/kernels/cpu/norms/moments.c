// The mean and variance of each channel's group. A chunk is read twice, for its mean and for the spread about that, and
// the chunks are joined in double precision, so a large mean does not drown a small variance.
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

void moments(const arguments *is, float *mean, float *variance, float *scratch, const float *x) {
  job j = {is, scratch, x};
  parallel(is->pool, measure, &j, is->matrices * chunks(is));
  for (long at = 0; at < is->matrices * is->channels; at += is->group) {
    const float *first = scratch + 3 * (at / is->channels) * chunks(is) * is->padded + at % is->channels;
    double origin = *first, sum = 0, squares = 0;  // both sums are about the first chunk's centre
    for (long chunk = 0; chunk < chunks(is); chunk++) {
      const double rows = rows_in(is, chunk);
      PLAIN_LOOP for (long c = 0; c < is->group; c++) {
        const float *part = first + 3 * chunk * is->padded + c;
        const double offset = part[0] - origin;
        sum += part[is->padded] + rows * offset;
        squares += part[2 * is->padded] + offset * (2 * part[is->padded] + rows * offset);
      }
    }
    const double shift = sum / (is->rows * is->group), spread = squares / (is->rows * is->group) - shift * shift;
    PLAIN_LOOP for (long c = at; c < at + is->group; c++)
      mean[c] = origin + shift, variance[c] = spread < 0 ? 0 : spread;
  }
}
