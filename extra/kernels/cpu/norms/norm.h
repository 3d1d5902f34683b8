// What the kernels of BatchNorm and GroupNorm share. They see matrices with a row for each pixel, cut into chunks that
// fit in L2. Each matrix has statistics for each group of channels. BatchNorm has one matrix, and groups of one.
#include "threads.h"
#include "vector.h"

// Must match norm.py.
typedef struct {
  pool *pool;
  long matrices, rows, channels, group, chunk;
  long padded;  // the length of a per-channel array in scratch: whole vectors, on cache lines of its own
  long activation, statistics;  // which are 0 if they are given, and not those of x
  double eps;
} arguments;

// Chunks are numbered through all the matrices.
INLINE long chunks(const arguments *is) { return ceil_div(is->rows, is->chunk); }
INLINE long matrix_of(const arguments *is, long chunk) { return chunk / chunks(is); }
INLINE long first_row(const arguments *is, long chunk) {
  return matrix_of(is, chunk) * is->rows + chunk % chunks(is) * is->chunk;
}
INLINE long rows_in(const arguments *is, long chunk) {
  return min(is->chunk, is->rows - chunk % chunks(is) * is->chunk);
}

// Runs over a chunk's vectors: `at` indexes the matrix, `c` the channels, and `left` channels remain in the row.
#define EACH_VECTOR(is, chunk_number)                                                                  \
  for (long channels_ = (is)->channels, row_ = first_row(is, chunk_number) * channels_,                \
            end_ = row_ + rows_in(is, chunk_number) * channels_; row_ < end_; row_ += channels_)       \
    for (long c = 0, at = row_, left = channels_; left > 0; c += LANES, at += LANES, left -= LANES)

#define AT(array, c) (*(vec *)((array) + (c)))

// The layer as z = (x - mean) scale + bias. The mean is not folded into the bias, which would cancel digits.
typedef struct {
  float *mean, *inverse_deviation, *scale, *bias;
} affine;

// Scratch begins with these four arrays for each matrix.
INLINE affine affine_of(const arguments *is, float *scratch, long matrix) {
  float *first = scratch + 4 * matrix * is->padded;
  return (affine){first, first + is->padded, first + 2 * is->padded, first + 3 * is->padded};
}

INLINE void make_affine(const arguments *is, float *scratch, const float *mean, const float *variance,
                        const float *weight, const float *bias) {
  clear(scratch, 4 * is->matrices * is->padded);
  for (long matrix = 0; matrix < is->matrices; matrix++, mean += is->channels, variance += is->channels) {
    const affine f = affine_of(is, scratch, matrix);
    PLAIN_LOOP for (long c = 0; c < is->channels; c++) {
      f.mean[c] = mean[c];
      f.inverse_deviation[c] = 1 / __builtin_sqrt(variance[c] + is->eps);
      f.scale[c] = weight[c] * f.inverse_deviation[c];
      f.bias[c] = bias[c];
    }
  }
}
