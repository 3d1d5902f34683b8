// A window that slides over channels-last images, as in a convolution or a pooling. Must match window.py.
#include "vector.h"

typedef struct {
  long in, out, taps, stride, pad;  // pad is what comes before the first pixel
} axis;

typedef struct {
  long images, channels;
  axis y, x;
} window;

// The taps of one position that do not fall on padding: `count` pixels from `pixel` on, and the tap of the first.
typedef struct {
  long count, pixel, tap;
} span;

// The input pixels that an output pixel reads.
INLINE span reads(const axis *a, long out) {
  long start = out * a->stride - a->pad, first = max(0, start);
  return (span){max(0, min(a->in, start + a->taps) - first), first, first - start};
}

// The output pixels that read an input pixel. From one to the next, the tap falls by the stride.
INLINE span read_by(const axis *a, long in) {
  long at = in + a->pad, first = ceil_div(max(0, at - a->taps + 1), a->stride);
  return (span){max(0, min(a->out, at / a->stride + 1) - first), first, at - first * a->stride};
}

// The output pixels at which a tap, so many pixels into its window, does not fall on padding.
INLINE span uses(const axis *a, long tap) {
  long first = ceil_div(max(0, a->pad - tap), a->stride), end = ceil_div(max(0, a->in + a->pad - tap), a->stride);
  return (span){max(0, min(a->out, end) - first), first, tap};
}

enum { MOST_TAPS = 16 };  // along one axis of a depthwise filter
