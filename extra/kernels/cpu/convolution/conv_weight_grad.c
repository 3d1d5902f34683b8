// A convolution's gradient with respect to its weights.
//
// A tile is ROWS input channels by COLUMNS filters for one tap, summed over the pixels of a block of images. Both
// operands are packed with the images innermost, which keeps the runs long on small maps. The batch is cut into
// shares with a sum each, and the sums are added in a fixed order.
#include "threads.h"
#include "tile.h"
#include "window.h"

typedef struct {
  pool *pool;
  window w;
  long filters, shares, block, share_size;
} arguments;

typedef struct {
  const arguments *is;
  float *dw, *scratch;  // for each share: its sum as [panel][tap][channel][column], a panel of dy, a block of x
  const float *x, *dy;
} job;

// [image][pixel][channel] to [channel / ROWS][pixel][image][channel % ROWS]
INLINE void pack_images(float *to, const float *x, long images, long pixels, long channels) {
  for (long p = 0; p < pixels; p++)
    for (long n = 0; n < images; n++) {
      const float *from = x + (n * pixels + p) * channels;
      float *at = to + (p * images + n) * ROWS;
      long c = 0;
      PLAIN_LOOP for (; c + ROWS <= channels; c += ROWS, at += pixels * images * ROWS) {
        __builtin_memcpy(at, from + c, ROWS * sizeof(float));
      }
      PLAIN_LOOP for (; c < channels; c++) *at++ = from[c];
    }
}

// Adds a block's part to one panel of the sum.
INLINE void add_panel(const window *w, float *sum, const float *x, const float *dy, long images, long width, long add) {
  const axis *ay = &w->y, *ax = &w->x;
  const long pixel = images * ROWS;
  tile t;
  t.columns = t.c_row = t.add_row = width;
  t.a_row = 1;
  for (long c = 0; c < w->channels; c += ROWS)
    for (long r = 0; r < ay->taps; r++) {
      span sy = uses(ay, r);
      for (long s = 0; s < ax->taps; s++) {
        span sx = uses(ax, s);
        long in = (sy.pixel * ay->stride + r - ay->pad) * ax->in + sx.pixel * ax->stride + s - ax->pad;
        t.rows = w->channels - c;
        t.outer = (loop){sy.count, ay->stride * ax->in * pixel, ax->out * images};
        t.middle = (loop){ax->stride == 1 ? 1 : sx.count, ax->stride * pixel, images};
        t.inner = (loop){ax->stride == 1 ? sx.count * images : images, ROWS, 1};
        t.a = x + (c / ROWS * ay->in * ax->in + in) * pixel;
        t.b = dy + (sy.pixel * ax->out + sx.pixel) * images * width;
        t.c = sum + ((r * ax->taps + s) * w->channels + c) * width;
        t.add = add ? t.c : 0;
        multiply(&t);
      }
    }
}

FUNCTION void sum_share(const void *any, long share) {
  const job *j = any;
  const arguments *is = j->is;
  const window *w = &is->w;
  const long in = w->y.in * w->x.in, out = w->y.out * w->x.out, filter = w->y.taps * w->x.taps * w->channels;
  const long first = share * w->images / is->shares, end = (share + 1) * w->images / is->shares;
  float *sum = j->scratch + share * is->share_size;
  float *dy = sum + filter * round_up(is->filters, LANES), *x = dy + is->block * out * COLUMNS;
  for (long image = first; image < end; image += is->block) {
    long images = min(is->block, end - image);
    pack_images(x, j->x + image * in * w->channels, images, in, w->channels);
    for (long k = 0; k < is->filters; k += COLUMNS) {
      long width = panel_width(is->filters - k);
      for (long n = 0; n < images; n++)
        for (long p = 0; p < out; p++)
          pack_row(dy + (p * images + n) * width, j->dy + ((image + n) * out + p) * is->filters + k, 1,
                   is->filters - k);
      add_panel(w, sum + k * filter, x, dy, images, width, image > first);
    }
  }
}

// Adds up the shares of one panel and writes its filters as OIHW.
FUNCTION void gather(const void *any, long panel) {
  const job *j = any;
  const arguments *is = j->is;
  const long taps = is->w.y.taps * is->w.x.taps, channels = is->w.channels, filter = taps * channels;
  const long k = panel * COLUMNS, width = panel_width(is->filters - k);
  float *sum = j->scratch + k * filter;
  for (long share = 1; share < is->shares; share++)
    for (long i = 0; i < filter * width; i += LANES) *(vec *)(sum + i) += *(vec *)(sum + share * is->share_size + i);
  for (long i = 0; i < min(COLUMNS, is->filters - k); i++)
    for (long c = 0; c < channels; c++) PLAIN_LOOP for (long tap = 0; tap < taps; tap++) {
      j->dw[(k + i) * filter + c * taps + tap] = sum[(tap * channels + c) * width + i];
    }
}

void conv_weight_grad(const arguments *is, float *dw, float *scratch, const float *x, const float *dy) {
  job j = {is, dw, scratch, x, dy};
  parallel(is->pool, sum_share, &j, is->shares);
  parallel(is->pool, gather, &j, ceil_div(is->filters, COLUMNS));
}
