// What the BatchNorm kernels share. They see a matrix with a row for each pixel, cut into chunks that fit in L2.
#include "threads.h"
#include "vector.h"

// Must match norm.py.
typedef struct {
  pool *pool;
  long rows, channels, chunk;
  long padded;  // the length of a per-channel array in scratch: whole vectors, on cache lines of its own
  long activation, batch_statistics;
  double eps;
} arguments;

INLINE long chunks(const arguments *is) { return ceil_div(is->rows, is->chunk); }
INLINE long rows_in(const arguments *is, long chunk) { return min(is->chunk, is->rows - chunk * is->chunk); }

// Runs over a chunk's vectors: `at` indexes the matrix, `c` the channels, and `left` channels remain in the row.
#define EACH_VECTOR(is, chunk_number)                                                                  \
  for (long channels_ = (is)->channels, row_ = (chunk_number) * (is)->chunk * channels_,               \
            end_ = row_ + rows_in(is, chunk_number) * channels_; row_ < end_; row_ += channels_)       \
    for (long c = 0, at = row_, left = channels_; left > 0; c += LANES, at += LANES, left -= LANES)

#define AT(array, c) (*(vec *)((array) + (c)))

// The layer as z = (x - mean) scale + bias. The mean is not folded into the bias, which would cancel digits.
typedef struct {
  float *mean, *inverse_deviation, *scale, *bias;
} affine;

// Takes the first four arrays of scratch.
INLINE affine make_affine(const arguments *is, float *scratch, const float *mean, const float *variance,
                          const float *weight, const float *bias) {
  affine f = {scratch, scratch + is->padded, scratch + 2 * is->padded, scratch + 3 * is->padded};
  clear(scratch, 4 * is->padded);
  PLAIN_LOOP for (long c = 0; c < is->channels; c++) {
    f.mean[c] = mean[c];
    f.inverse_deviation[c] = 1 / __builtin_sqrt(variance[c] + is->eps);
    f.scale[c] = weight[c] * f.inverse_deviation[c];
    f.bias[c] = bias[c];
  }
  return f;
}
