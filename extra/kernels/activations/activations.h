// The activations and their slopes.
#include "exponential.h"

enum { NONE, GELU, EXACT_GELU, RELU, SILU, QUICK_GELU, RELU6 };  // as in activate.py

// GELU in its tanh form, tinygrad's default, is x sigmoid(t) with t = 2 sqrt(2 / pi) (x + 0.044715 x^3).
#define LINEAR 1.5957691216f
#define CUBIC (LINEAR * 0.044715f)
#define SATURATED 7.0f  // beyond this sigmoid(t) is within 4e-16 of 0 or 1; cutting it off keeps denormals out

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

INLINE vec magnitude(vec x) { return (vec)((mask)x & 0x7FFFFFFF); }

// It stays within 5e-18 of 0 and 1. NaN gives a number, which the caller multiplies by x.
INLINE vec logistic(vec x) {
  x = where(x < 40, x, splat(40));
  return 1 / (1 + exponential(-where(x > -40, x, splat(-40))));
}

// The normal distribution function, given e^(-x^2 / 2): Abramowitz and Stegun's 7.1.26, good to 1.5e-7.
INLINE vec normal_share(vec x, vec bell) {
  vec t = 1 / (1 + (0.3275911f * 0.70710678f) * magnitude(x));
  vec series = 0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f)));
  vec tail = 0.5f * t * series * bell;
  return where(x < 0, tail, 1 - tail);
}

INLINE vec activated(vec x, const int kind) {
  if (kind == GELU) return gelu_value(x);
  if (kind == EXACT_GELU) return x * normal_share(x, decay(-0.5f * x * x));
  if (kind == SILU || kind == QUICK_GELU) return x * logistic(kind == SILU ? x : 1.702f * x);
  if (kind == RELU6) x = where(x > 6, splat(6), x);
  return kind == NONE ? x : where(x > 0, x, splat(0));
}

// The gradient of an activation's input, from that input and the gradient of its result.
INLINE vec back_through(vec x, vec dy, const int kind) {
  if (kind == GELU) return dy * gelu_slope(x);
  if (kind == EXACT_GELU) {
    vec bell = decay(-0.5f * x * x);
    return dy * (normal_share(x, bell) + 0.39894228f * x * bell);
  }
  if (kind == SILU || kind == QUICK_GELU) {
    vec t = kind == SILU ? x : 1.702f * x, share = logistic(t);
    return dy * share * (1 + t * (1 - share));
  }
  return kind == NONE ? dy : where(kind == RELU6 ? (x > 0) & (x <= 6) : x > 0, dy, splat(0));
}

// Calls a function with one more argument, a constant: the kind. A jump table would need relocating, so it tests bits.
#define WITH_ACTIVATION(kind, function, ...)                                                                  \
  ((kind) & 4   ? ((kind) & 2   ? function(__VA_ARGS__, RELU6)                                                \
                   : (kind) & 1 ? function(__VA_ARGS__, QUICK_GELU)                                           \
                                : function(__VA_ARGS__, SILU))                                                \
   : (kind) & 2 ? ((kind) & 1 ? function(__VA_ARGS__, RELU) : function(__VA_ARGS__, EXACT_GELU))              \
                : ((kind) & 1 ? function(__VA_ARGS__, GELU) : function(__VA_ARGS__, NONE)))
