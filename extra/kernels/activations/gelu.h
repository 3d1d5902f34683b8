// GELU in its tanh form, tinygrad's default, written as x sigmoid(t) with t = 2 sqrt(2 / pi) (x + 0.044715 x^3).
#include "vector.h"

#define LINEAR 1.5957691216f
#define CUBIC (LINEAR * 0.044715f)
#define SATURATED 7.0f  // beyond this sigmoid(t) is within 4e-16 of 0 or 1; cutting it off keeps denormals out

// e^t for |t| < 80, as 2^n e^r with |r| <= ln(2) / 2. The series to r^6 is then good to one part in 10^7.
INLINE vec exponential(vec t) {
  const float rounder = 12582912;  // 1.5 x 2^23: adding it leaves the nearest integer in the low bits
  vec shifted = t * 1.44269504f + rounder, n = shifted - rounder;
  vec r = t - n * 0.693359375f + n * 2.12194440e-4f;  // ln 2 in two parts; the first product is exact
  vec series = 1 + r * (1 + r * (1.f / 2 + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720))))));
  return (vec)((mask)series + ((mask)shifted << 23));
}

INLINE vec clamp(vec x) {
  x = where(x > SATURATED, splat(SATURATED), x);
  return where(x < -SATURATED, splat(-SATURATED), x);
}

INLINE vec gate(vec clamped) {
  vec sigmoid = 1 / (1 + exponential(clamped * (-LINEAR - CUBIC * clamped * clamped)));
  return where(clamped > -SATURATED, sigmoid, splat(0));
}

INLINE vec gelu_value(vec x) { return x * gate(clamp(x)); }

INLINE vec gelu_slope(vec x) {
  x = clamp(x);
  vec sigmoid = gate(x);
  return sigmoid + sigmoid * (1 - sigmoid) * x * (LINEAR + 3 * CUBIC * x * x);
}
