// The vector type and the few helpers that every kernel uses. Only these two numbers depend on the instruction set:
//   LANES    floats in a vector register
//   VECTORS  the width, in vectors, of a product's tile: 4 with 32 registers, 2 with 16 (see tile.h)
#ifndef LANES
#if defined(__AVX512F__)
#define LANES 16
#define VECTORS 4
#elif defined(__AVX__)
#define LANES 8
#define VECTORS 2
#elif defined(__aarch64__)
#define LANES 4
#define VECTORS 4
#else
#define LANES 4
#define VECTORS 2
#endif
#endif

#pragma STDC FP_CONTRACT ON

// Without min_vector_width, clang may split a 512-bit vector in two.
#define WIDE __attribute__((min_vector_width(LANES * 32)))
#define INLINE static inline __attribute__((always_inline)) WIDE
#define FUNCTION static __attribute__((noinline, unused)) WIDE
#define UNROLLED(i, n) _Pragma("unroll") for (int i = 0; i < (n); i++)
#define PLAIN_LOOP _Pragma("clang loop unroll(disable) vectorize(disable)")

typedef float vec __attribute__((vector_size(LANES * 4), aligned(4), may_alias));
typedef int mask __attribute__((vector_size(LANES * 4), aligned(4)));

INLINE long min(long a, long b) { return a < b ? a : b; }
INLINE long max(long a, long b) { return a > b ? a : b; }
INLINE long ceil_div(long a, long b) { return (a + b - 1) / b; }
INLINE long round_up(long a, long b) { return ceil_div(a, b) * b; }

INLINE vec splat(float value) { return value - (vec){0}; }
INLINE vec where(mask test, vec yes, vec no) { return (vec)((test & (mask)yes) | (~test & (mask)no)); }

INLINE vec at_least(vec x, float low) { return where(x < low, splat(low), x); }  // these two keep NaN
INLINE vec at_most(vec x, float high) { return where(x > high, splat(high), x); }

INLINE mask lane_numbers(void) {
  mask numbers;
  UNROLLED(i, LANES) numbers[i] = i;
  return numbers;
}

// Joins the lanes in pairs, then the pairs in pairs, and so on.
#define ACROSS_LANES(value, joined)                          \
  UNROLLED(round, __builtin_ctz(LANES)) {                    \
    vec other;                                               \
    UNROLLED(i, LANES) other[i] = value[i ^ (1 << round)];   \
    value = joined;                                          \
  }                                                          \
  return value[0]
INLINE float total(vec value) { ACROSS_LANES(value, value + other); }

// load and store touch only the `left` floats that remain in a row; the other lanes read as zero.
#if defined(__AVX512F__) && LANES == 16
INLINE unsigned short first_lanes(long n) { return (1u << max(0, n)) - 1; }
INLINE vec load_few(const float *from, long n) {
  return __builtin_ia32_loadups512_mask(from, (vec){0}, first_lanes(n));
}
INLINE void store_few(float *to, vec value, long n) { __builtin_ia32_storeups512_mask(to, value, first_lanes(n)); }
INLINE void copy_few(float *to, const float *from, long n) { store_few(to, load_few(from, n), n); }
#else
// At most one move for each bit of n.
INLINE void copy_few(float *to, const float *from, long n) {
#define MOVE(size) \
  if (size < LANES && n & size) __builtin_memcpy(to, from, size * 4), to += size, from += size;
  MOVE(8) MOVE(4) MOVE(2) MOVE(1)
#undef MOVE
}

INLINE vec load_few(const float *from, long n) {
  vec part = {0};
  copy_few((float *)&part, from, n);
  return part;
}

INLINE void store_few(float *to, vec value, long n) { copy_few(to, (const float *)&value, n); }
#endif

INLINE vec load(const float *from, long left) {
  return __builtin_expect(left >= LANES, 1) ? *(const vec *)from : load_few(from, left);
}

INLINE void store(float *to, vec value, long left) {
  if (__builtin_expect(left >= LANES, 1)) *(vec *)to = value;
  else store_few(to, value, left);
}

// Steps i over n floats, of which `left` remain.
#define EACH_PART(n) for (long i = 0, left = (n); left > 0; i += LANES, left -= LANES)

INLINE void clear(float *to, long n) {
  for (long i = 0; i < n; i += LANES) store(to + i, (vec){0}, n - i);
}

// x86 takes a hundred times as long over numbers below 1e-38. Between these two calls, such a result becomes zero.
#ifdef __x86_64__
INLINE unsigned flush_denormals(void) {
  const unsigned before = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(before | 0x8000);
  return before;
}
INLINE void keep_denormals(unsigned before) { __builtin_ia32_ldmxcsr(before); }
#else
INLINE unsigned flush_denormals(void) { return 0; }
INLINE void keep_denormals(unsigned before) {}
#endif
