// The exponential function, on vectors.
#include "vector.h"

// e^t for |t| < 80, as 2^n e^r with |r| <= ln(2) / 2. The series to r^6 is then good to one part in 10^7.
INLINE vec exponential(vec t) {
  const float rounder = 12582912;  // 1.5 x 2^23: adding it leaves the nearest integer in the low bits
  vec shifted = t * 1.44269504f + rounder, n = shifted - rounder;
  vec r = t - n * 0.693359375f + n * 2.12194440e-4f;  // ln 2 in two parts; the first product is exact
  vec series = 1 + r * (1 + r * (1.f / 2 + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720))))));
  return (vec)((mask)series + ((mask)shifted << 23));
}

// e^t for t <= 0, which keeps NaN. It is 0 below e^-40, so that no product of two comes near the slow denormals.
INLINE vec decay(vec t) { return where(t >= -40, exponential(t), where(t != t, t, splat(0))); }
