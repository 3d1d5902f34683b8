// The gradient of depthwise.c's weights. Each share sums a run of rows, and the sums are added in order.
#include "threads.h"
#include "window.h"

typedef struct {
  pool *pool;
  window w;
  long dilation_y, dilation_x, shares;
} arguments;

typedef struct {
  const arguments *is;
  float *sums;  // as [share][tap][channel]
  const float *x, *dy;
} job;

INLINE void add_row(float *to, const float *x, const float *dy, long count, long x_step, long dy_step, long left,
                    const int vectors) {
  vec sum[4];
  UNROLLED(v, vectors) sum[v] = (vec){0};
  PLAIN_LOOP for (; count > 0; count--, x += x_step, dy += dy_step) UNROLLED(v, vectors) {
    sum[v] += load(x + v * LANES, left) * load(dy + v * LANES, left);
  }
  UNROLLED(v, vectors) ((vec *)to)[v] += sum[v];
}

FUNCTION void sum_share(const void *any, long share) {
  const job j = *(const job *)any;
  const axis ay = j.is->w.y, ax = j.is->w.x;
  const long channels = j.is->w.channels, padded = round_up(channels, 16), rows = j.is->w.images * ay.out;
  float *sums = j.sums + share * ay.taps * ax.taps * padded;
  clear(sums, ay.taps * ax.taps * padded);
  for (long row = share * rows / j.is->shares; row < (share + 1) * rows / j.is->shares; row++)
    for (long r = 0; r < ay.taps; r++) {
      const long y = row % ay.out * ay.stride - ay.pad + r * j.is->dilation_y;
      for (long s = 0; s < ax.taps && y >= 0 && y < ay.in; s++) {
        const span used = uses(&ax, s * j.is->dilation_x);
        const long in = (row / ay.out * ay.in + y) * ax.in + used.pixel * ax.stride - ax.pad + used.tap;
        const float *x = j.x + in * channels, *dy = j.dy + (row * ax.out + used.pixel) * channels;
        float *to = sums + (r * ax.taps + s) * padded;
        long c = 0;
        for (; c + 4 * LANES <= channels; c += 4 * LANES)
          add_row(to + c, x + c, dy + c, used.count, ax.stride * channels, channels, LANES, 4);
        for (; c < channels; c += LANES)
          add_row(to + c, x + c, dy + c, used.count, ax.stride * channels, channels, channels - c, 1);
      }
    }
}

void depthwise_weight_grad(const arguments *is, float *dw, float *sums, const float *x, const float *dy) {
  const long taps = is->w.y.taps * is->w.x.taps, padded = round_up(is->w.channels, 16), size = taps * padded;
  job j = {is, sums, x, dy};
  parallel(is->pool, sum_share, &j, is->shares);
  for (long share = 1; share < is->shares; share++)
    for (long i = 0; i < size; i += LANES) *(vec *)(sums + i) += *(vec *)(sums + share * size + i);
  for (long c = 0; c < is->w.channels; c++)
    PLAIN_LOOP for (long t = 0; t < taps; t++) dw[c * taps + t] = sums[t * padded + c];
}
