// The exponential function on vectors, and one logarithm.
#include "vector.h"

// e^t = 2^n e^r with |r| <= ln(2) / 2. Returns e^r, whose series to r^6 is good to one part in 10^7.
INLINE vec reduced(vec t, mask *n) {
  const float rounder = 12582912;  // 1.5 x 2^23: adding it leaves the nearest integer in the low bits
  vec shifted = t * 1.44269504f + rounder, whole = shifted - rounder;
  vec r = t - whole * 0.693359375f + whole * 2.12194440e-4f;  // ln 2 in two parts; the first product is exact
  *n = (mask)shifted - (mask)splat(rounder);
  return 1 + r * (1 + r * (1.f / 2 + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720))))));
}

INLINE vec power_of_two(mask n) { return (vec)((n + 127) << 23); }

// e^t for any t, and NaN for NaN. Results below 1e-38 are 0, and so is none that is slow to compute with.
INLINE vec exponential(vec t) {
  mask n;
  const vec series = reduced(at_most(at_least(t, -88), 89), &n);  // where 2^n is 0 and infinity
  return series * power_of_two(n);
}

// The same for t <= 0, with the results down to 1e-45.
INLINE vec small_exponential(vec t) {
  mask n;
  const vec series = reduced(at_least(t, -105), &n);
  return series * power_of_two(n + 64) * 0x1p-64f;
}

// For x >= 1. With x = 2^n m, it is n ln 2 and the series of 2 artanh((m - 1) / (m + 1)).
INLINE float logarithm(float x) {
  union { float value; int bits; } parts = {x};
  const int n = (parts.bits - 0x3f3504f3) >> 23;  // which leaves m between the roots of a half and of two
  parts.bits -= n << 23;
  const float s = (parts.value - 1) / (parts.value + 1), q = s * s;
  return x != x ? x : n * 0.69314718f + 2 * s * (1 + q * (1.f / 3 + q * (1.f / 5 + q * (1.f / 7 + q * (1.f / 9)))));
}
