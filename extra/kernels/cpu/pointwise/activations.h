// The activations and their slopes.
#include "exponential.h"

#define EACH_ACTIVATION(X, ...) /* in the order of kinds.py */                                                   \
  X(NONE, __VA_ARGS__) X(GELU, __VA_ARGS__) X(EXACT_GELU, __VA_ARGS__) X(RELU, __VA_ARGS__) X(SILU, __VA_ARGS__) \
  X(QUICK_GELU, __VA_ARGS__) X(RELU6, __VA_ARGS__) X(SIGMOID, __VA_ARGS__) X(TANH, __VA_ARGS__)
#define NAME_OF(kind, ...) kind,
enum { EACH_ACTIVATION(NAME_OF) };

// Calls a function with one more argument, a constant: the kind.
#define CASE_OF(kind, function, ...) case kind: function(__VA_ARGS__, kind); break;
#define WITH_ACTIVATION(kind, ...) switch (kind) { EACH_ACTIVATION(CASE_OF, __VA_ARGS__) }

// GELU in its tanh form, tinygrad's default, is x sigmoid(t) with t = 2 sqrt(2 / pi) (x + 0.044715 x^3).
#define LINEAR 1.5957691216f
#define CUBIC (LINEAR * 0.044715f)
#define SATURATED 7.0f  // beyond this both kinds are x or 0 in tinygrad too; cutting them off keeps denormals out

INLINE vec logistic(vec x) { return 1 / (1 + exponential(-x)); }
INLINE vec clamp(vec x) { return at_most(at_least(x, -SATURATED), SATURATED); }
INLINE vec magnitude(vec x) { return (vec)((mask)x & 0x7FFFFFFF); }

INLINE vec gate(vec clamped) {
  mask n;
  const vec series = reduced(clamped * (-LINEAR - CUBIC * clamped * clamped), &n);
  return where(clamped > -SATURATED, 1 / (1 + series * power_of_two(n)), splat(0));
}

INLINE vec bell(vec x) {
  mask n;
  const vec series = reduced(-0.5f * x * x, &n);
  return where(magnitude(x) < SATURATED, series * power_of_two(n), splat(0));
}

// The normal distribution function, given e^(-x^2 / 2): Abramowitz and Stegun's 7.1.26, good to 1.5e-7.
INLINE vec normal_share(vec x, vec height) {
  vec t = 1 / (1 + (0.3275911f * 0.70710678f) * magnitude(x));
  vec series = 0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f)));
  vec tail = 0.5f * t * series * height;
  return where(x < 0, tail, 1 - tail);
}

INLINE vec activated(vec x, const int kind) {
  if (kind == GELU) return x * gate(clamp(x));
  if (kind == EXACT_GELU) return x * normal_share(x, bell(x));
  if (kind == SILU || kind == QUICK_GELU) return x * logistic(kind == SILU ? x : 1.702f * x);
  if (kind == SIGMOID || kind == TANH) return kind == TANH ? 2 * logistic(2 * x) - 1 : logistic(x);
  if (kind == RELU6) x = at_most(x, 6);
  return kind == NONE ? x : where(x > 0, x, splat(0));
}

// The gradient of an activation's input, from that input and the gradient of its result.
INLINE vec back_through(vec x, vec dy, const int kind) {
  if (kind == GELU) {
    const vec share = gate(x = clamp(x));
    return dy * (share + share * (1 - share) * x * (LINEAR + 3 * CUBIC * x * x));
  }
  if (kind == EXACT_GELU) return dy * (normal_share(x, bell(x)) + 0.39894228f * x * bell(x));
  if (kind == SILU || kind == QUICK_GELU) {
    const vec t = kind == SILU ? x : 1.702f * x, share = logistic(t);
    return dy * share * (1 + t * (1 - share));
  }
  if (kind == SIGMOID || kind == TANH) {  // both slopes are even, and the smaller share keeps its digits
    const vec share = logistic((kind == TANH ? -2.f : -1.f) * magnitude(x));
    return dy * (kind == TANH ? 4.f : 1.f) * share * (1 - share);
  }
  return kind == NONE ? dy : where(kind == RELU6 ? (x > 0) & (x <= 6) : x > 0, dy, splat(0));
}
