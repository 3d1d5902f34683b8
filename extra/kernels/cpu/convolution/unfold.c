// Lays out each window of channels-last images as one row, [group][tap][channel], or adds such rows back into images.
#include "threads.h"
#include "window.h"

typedef struct {
  pool *pool;
  window w;
  long dilation_y, dilation_x, groups, backward;
} arguments;

typedef struct {
  const arguments *is;
  float *images, *rows;
} job;

INLINE void move(float *row, float *pixels, long n, const int backward) {
  PLAIN_LOOP for (long i = 0; i < n; i += LANES) {
    if (backward) store(pixels + i, load(pixels + i, n - i) + load(row + i, n - i), n - i);
    else if (n - i < LANES) copy_few(row + i, pixels + i, n - i);  // part of a vector would go by way of the stack
    else store(row + i, load(pixels + i, LANES), LANES);
  }
}

INLINE void walk_line(const job j, long line, const int backward) {
  const axis ay = j.is->w.y, ax = j.is->w.x;
  const long channels = j.is->w.channels, groups = j.is->groups, part = channels / groups, dilation = j.is->dilation_x;
  const long top = line % ay.out * ay.stride - ay.pad, run = ax.taps * part, length = groups * ay.taps * run;
  float *first = j.rows + line * ax.out * length, *image = j.images + line / ay.out * ay.in * ax.in * channels;
  for (long g = 0; g < groups; g++)
    for (long r = 0, y = top; r < ay.taps; r++, y += j.is->dilation_y, first += run) {
      float *row = first;
      for (long x = -ax.pad; x < ax.out * ax.stride - ax.pad; x += ax.stride, row += length) {
        const long whole = groups == 1 && dilation == 1 && x >= 0 && x + ax.taps <= ax.in;  // then its taps are one run
        float *pixels = image + (y * ax.in + x) * channels + g * part;
        if (y < 0 || y >= ay.in) clear(row, backward ? 0 : run);
        else if (whole) move(row, pixels, run, backward);
        else
          for (long s = 0; s < ax.taps; s++)
            if (x + s * dilation < 0 || x + s * dilation >= ax.in) clear(row + s * part, backward ? 0 : part);
            else move(row + s * part, pixels + s * dilation * channels, part, backward);
      }
    }
}

FUNCTION void unfold_line(const void *any, long line) { walk_line(*(const job *)any, line, 0); }

FUNCTION void fold_image(const void *any, long image) {
  const job *j = any;
  const window *w = &j->is->w;
  clear(j->images + image * w->y.in * w->x.in * w->channels, w->y.in * w->x.in * w->channels);
  for (long line = image * w->y.out; line < (image + 1) * w->y.out; line++) walk_line(*j, line, 1);
}

void unfold(const arguments *is, float *result, float *source) {
  job j = {is, is->backward ? result : source, is->backward ? source : result};
  parallel(is->pool, is->backward ? fold_image : unfold_line, &j, is->w.images * (is->backward ? 1 : is->w.y.out));
}
