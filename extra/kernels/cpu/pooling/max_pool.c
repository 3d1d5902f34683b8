// Max-pooling, or its gradient. As in tinygrad, pixels that tie for the maximum share the gradient equally.
#include "threads.h"
#include "window.h"

typedef struct {
  pool *pool;
  window w;
  long backward;
} arguments;

typedef struct {
  const arguments *is;
  float *result;
  const float *x, *dy;
} job;

#define EACH_TAP(at) \
  for (long r = 0; r < rows; r++) PLAIN_LOOP for (long s = 0, at = r * row; s < columns; s++, at += channels)

// One output pixel. x and, going backward, result point at the window's first pixel. `add` keeps what is in result.
INLINE void pool_pixel(float *result, const float *x, const float *dy, long rows, long columns, long row,
                       long channels, int add) {
  for (long left = channels; left > 0; left -= LANES, x += LANES, result += LANES) {
    vec best = load(x, left);
    EACH_TAP(at) {
      vec value = load(x + at, left);
      best = where((value > best) | (value != value), value, best);
    }
    if (!dy) {
      store(result, best, left);
      continue;
    }
    vec ties = {0};
    EACH_TAP(at) ties += where(load(x + at, left) == best, splat(1), splat(0));
    vec share = load(dy + channels - left, left) / ties;
    EACH_TAP(at) {
      vec part = where(load(x + at, left) == best, share, splat(0));
      store(result + at, add ? part + load(result + at, left) : part, left);
    }
  }
}

FUNCTION void pool_image(const void *any, long image) {
  const job *j = any;
  const axis *ay = &j->is->w.y, *ax = &j->is->w.x;
  const long channels = j->is->w.channels, row = ax->in * channels, start = image * ay->in * row;
  if (j->is->backward) clear(j->result + start, ay->in * row);
  for (long y = 0; y < ay->out; y++)
    for (long x = 0; x < ax->out; x++) {
      span sy = reads(ay, y), sx = reads(ax, x);
      long in = start + sy.pixel * row + sx.pixel * channels, out = ((image * ay->out + y) * ax->out + x) * channels;
      if (j->is->backward) pool_pixel(j->result + in, j->x + in, j->dy + out, sy.count, sx.count, row, channels, 1);
      else pool_pixel(j->result + out, j->x + in, 0, sy.count, sx.count, row, channels, 0);
    }
}

void max_pool(const arguments *is, float *result, const float *x, const float *dy) {
  job j = {is, result, x, dy};
  parallel(is->pool, pool_image, &j, is->w.images);
}
