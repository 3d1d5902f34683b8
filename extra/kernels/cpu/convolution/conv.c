// A convolution, or its gradient with respect to the input: the same sum, with the filters flipped and transposed.
//
// A tile's rows are one pixel of ROWS different images. They share their borders, so taps on the padding are skipped.
// Away from the borders, a forward tile takes neighbouring pixels of one image instead: they overlap in the cache, and
// fill the tile at any batch size. The sums have the same order either way.
#include "threads.h"
#include "tile.h"
#include "window.h"

typedef struct {
  pool *pool;
  window w;
  long filters, backward, has_bias;
} arguments;

typedef struct {
  const arguments *is;
  float *result, *packed;
  const float *source, *weight, *bias;
  long depth, columns;  // channels of the source and of the result
  long source_height, source_width, height, width;
  long bands;  // a task makes one band of rows of ROWS images
} job;

// One panel of OIHW weights, as [tap][depth][column].
FUNCTION void pack_weights(const void *any, long panel) {
  const job *j = any;
  const long taps = j->is->w.y.taps * j->is->w.x.taps, filter = j->is->w.channels * taps, backward = j->is->backward;
  const long column = panel * COLUMNS, width = panel_width(j->columns - column);
  const long column_stride = backward ? taps : filter, depth_stride = backward ? filter : taps;
  float *to = j->packed + column * taps * j->depth;
  for (long d = 0; d < j->depth; d++)
    for (long tap = 0; tap < taps; tap++) {
      const float *from = j->weight + column * column_stride + d * depth_stride + (backward ? taps - 1 - tap : tap);
      pack_row(to + (tap * j->depth + d) * width, from, column_stride, j->columns - column);
    }
}

INLINE span sources(const axis *a, long pixel, long backward) {
  if (!backward) return reads(a, pixel);
  span s = read_by(a, pixel);
  return (span){s.count, s.pixel, a->taps - 1 - s.tap};
}

FUNCTION void convolve(const void *any, long task) {
  const job *j = any;
  const axis *ay = &j->is->w.y, *ax = &j->is->w.x;
  const long backward = j->is->backward, image = task / j->bands * ROWS, band = task % j->bands, depth = j->depth;
  const long tap_y = backward ? ay->stride : 1, tap_x = backward ? ax->stride : 1;
  const long images = min(ROWS, j->is->w.images - image);
  const long source_size = j->source_height * j->source_width * depth, size = j->height * j->width * j->columns;
  tile t;
  t.add_row = 0;
  for (long column = 0; column < j->columns; column += COLUMNS) {
    const float *panel = j->packed + column * ay->taps * ax->taps * depth;
    t.columns = j->columns - column;
    t.add = j->is->has_bias ? j->bias + column : 0;
    for (long y = band * j->height / j->bands; y < (band + 1) * j->height / j->bands; y++) {
      span sy = sources(ay, y, backward);
      t.outer = (loop){sy.count, j->source_width * depth, tap_y * ax->taps * depth};
      for (long x = 0; x < j->width; x++) {
        span sx = sources(ax, x, backward);
        // Neighbouring taps follow each other in both operands, and then make one longer run.
        t.middle = (loop){tap_x == 1 ? 1 : sx.count, depth, tap_x * depth};
        t.inner = (loop){tap_x == 1 ? sx.count * depth : depth, 1, 1};
        t.a = j->source + image * source_size + (sy.pixel * j->source_width + sx.pixel) * depth;
        t.b = panel + (sy.tap * ax->taps + sx.tap) * depth * panel_width(t.columns);
        t.c = j->result + image * size + (y * j->width + x) * j->columns + column;
        if (backward || x + ROWS > j->width || sx.count < ax->taps || reads(ax, x + ROWS - 1).count < ax->taps) {
          t.rows = images, t.a_row = source_size, t.c_row = size;
          multiply(&t);
        } else {
          t.rows = ROWS, t.a_row = ax->stride * depth, t.c_row = j->columns;
          for (long i = 0; i < images; i++, t.a += source_size, t.c += size) multiply(&t);
          x += ROWS - 1;
        }
      }
    }
  }
}

void conv(const arguments *is, float *result, float *packed, const float *source, const float *weight,
          const float *bias) {
  const window *w = &is->w;
  job j = {is, result, packed, source, weight, bias,
           w->channels, is->filters, w->y.in, w->x.in, w->y.out, w->x.out, 1};
  if (is->backward) {
    j.depth = is->filters, j.source_height = w->y.out, j.source_width = w->x.out;
    j.columns = w->channels, j.height = w->y.in, j.width = w->x.in;
  }
  long groups = ceil_div(w->images, ROWS);
  j.bands = min(j.height, ceil_div(16 * is->pool->threads, groups));  // enough tasks for the threads to end together
  parallel(is->pool, pack_weights, &j, ceil_div(j.columns, COLUMNS));
  parallel(is->pool, convolve, &j, groups * j.bands);
}
