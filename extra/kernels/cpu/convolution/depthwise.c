// A convolution in which each channel has a filter of its own, or its gradient with respect to the input.
#include "threads.h"
#include "window.h"

typedef struct {
  pool *pool;
  window w;
  long dilation_y, dilation_x, backward, has_bias;
} arguments;

typedef struct {
  const arguments *is;
  float *result, *packed;  // the weights as [tap][channel], and then the bias
  const float *source;
} job;

typedef struct {
  long source, weight;
} tap;

// The source pixel that a tap joins to a pixel of the result, or -1.
INLINE long joined(const axis *a, long dilation, long pixel, long number, long backward) {
  long at = backward ? pixel + a->pad - number * dilation : pixel * a->stride - a->pad + number * dilation;
  if (!backward) return at < a->in ? max(at, -1) : -1;
  if (a->stride > 1 && at >= 0) at = (int)at % (int)a->stride ? -1 : (int)at / (int)a->stride;
  return at < a->out ? max(at, -1) : -1;
}

INLINE void sum_taps(float *to, const float *source, const float *packed, const float *bias, const tap *taps,
                     long count,
                     long left, const int vectors) {
  vec sum[4];
  UNROLLED(v, vectors) sum[v] = ((const vec *)bias)[v];
  PLAIN_LOOP for (long t = 0; t < count; t++) UNROLLED(v, vectors) {
    sum[v] += load(source + taps[t].source + v * LANES, left) * ((const vec *)(packed + taps[t].weight))[v];
  }
  UNROLLED(v, vectors) store(to + v * LANES, sum[v], left);
}

FUNCTION void convolve_row(const void *any, long task) {
  const job j = *(const job *)any;
  const axis ay = j.is->w.y, ax = j.is->w.x;
  const long backward = j.is->backward, channels = j.is->w.channels, padded = round_up(channels, 16);
  const long height = backward ? ay.in : ay.out, width = backward ? ax.in : ax.out, across = backward ? ax.out : ax.in;
  const float *source = j.source + task / height * (backward ? ay.out : ay.in) * across * channels;
  const float *bias = j.packed + ay.taps * ax.taps * padded;
  tap rows[MOST_TAPS], taps[MOST_TAPS * MOST_TAPS];
  long used = 0;
  for (long r = 0, y; r < ay.taps; r++)
    if ((y = joined(&ay, j.is->dilation_y, task % height, r, backward)) >= 0)
      rows[used++] = (tap){y * across * channels, r * ax.taps * padded};
  for (long pixel = 0; pixel < width; pixel++) {
    long count = 0, c = 0;
    for (long s = 0, x; s < ax.taps; s++)
      if ((x = joined(&ax, j.is->dilation_x, pixel, s, backward)) >= 0)
        PLAIN_LOOP for (long r = 0; r < used; r++)
          taps[count++] = (tap){rows[r].source + x * channels, rows[r].weight + s * padded};
    float *to = j.result + (task * width + pixel) * channels;
    for (; c + 4 * LANES <= channels; c += 4 * LANES)
      sum_taps(to + c, source + c, j.packed + c, bias + c, taps, count, LANES, 4);
    for (; c < channels; c += LANES) sum_taps(to + c, source + c, j.packed + c, bias + c, taps, count, channels - c, 1);
  }
}

void depthwise(const arguments *is, float *result, float *packed, const float *source, const float *weight,
               const float *bias) {
  const long taps = is->w.y.taps * is->w.x.taps, padded = round_up(is->w.channels, 16);
  clear(packed, (taps + 1) * padded);
  for (long c = 0; c < is->w.channels; c++) {
    PLAIN_LOOP for (long t = 0; t < taps; t++) packed[t * padded + c] = weight[c * taps + t];
    if (is->has_bias) packed[taps * padded + c] = bias[c];
  }
  job j = {is, result, packed, source};
  parallel(is->pool, convolve_row, &j, is->w.images * (is->backward ? is->w.y.in : is->w.y.out));
}
