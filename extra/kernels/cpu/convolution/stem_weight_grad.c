// The gradient of the weights of a convolution with few channels, as a net's first one has.
//
// The input rows under a line of output are packed column by column. Then each window is one run of floats, the windows
// overlap where they lie, and the line is a single product. Each share sums a run of lines, as [x tap][y tap][channel].
#include "panels.h"
#include "threads.h"
#include "window.h"

typedef struct {
  pool *pool;
  window w;
  long filters, shares, longest, share_size;  // a product takes at most `longest` pixels of a line
} arguments;

typedef struct {
  const arguments *is;
  float *sums, *scratch;
  const float *x, *dy;
} job;

// `count` columns from `left` on, of the rows from `top` on. What lies outside the image is zero.
INLINE void pack_columns(float *to, const float *image, const window *w, long top, long left, long count) {
  const long channels = w->channels, column = w->y.taps * channels;
  clear(to, count * column);
  for (long y = max(0, top); y < min(w->y.in, top + w->y.taps); y++)
    PLAIN_LOOP for (long x = max(0, left); x < min(w->x.in, left + count); x++) {
      const float *from = image + (y * w->x.in + x) * channels;
      float *at = to + (x - left) * column + (y - top) * channels;
      PLAIN_LOOP for (long c = 0; c < channels; c++) at[c] = from[c];
    }
}

FUNCTION void sum_lines(const void *any, long share) {
  const job *j = any;
  const arguments *is = j->is;
  const window w = is->w;
  const long lines = w.images * w.y.out, column = w.y.taps * w.channels;
  float *dy = j->scratch + share * is->share_size, *x = dy + is->longest * round_up(is->filters, LANES);
  block p;
  p.rows = w.x.taps * column, p.columns = p.b_columns = p.c_row = is->filters;
  p.a = x, p.a_row = 1, p.a_step = w.x.stride * column, p.b = dy;
  p.c = j->sums + share * p.rows * p.columns, p.add = p.bias = p.ahead = 0;
  for (long line = share * lines / is->shares; line < (share + 1) * lines / is->shares; line++)
    for (long first = 0; first < w.x.out; first += is->longest, p.add = p.c) {
      p.depth = p.b_depth = min(is->longest, w.x.out - first);
      pack_columns(x, j->x + line / w.y.out * w.y.in * w.x.in * w.channels, &w, line % w.y.out * w.y.stride - w.y.pad,
                   first * w.x.stride - w.x.pad, (p.depth - 1) * w.x.stride + w.x.taps);
      pack_panels(dy, j->dy + (line * w.x.out + first) * is->filters, is->filters, 1, p.depth, is->filters);
      multiply_block(&p);
    }
}

void stem_weight_grad(const arguments *is, float *sums, float *scratch, const float *x, const float *dy) {
  job j = {is, sums, scratch, x, dy};
  parallel(is->pool, sum_lines, &j, is->shares);
}
