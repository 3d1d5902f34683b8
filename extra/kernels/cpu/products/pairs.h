// The operands of a product, as float32 or, in a build with BFLOAT16, as pairs of bfloat16.
//
// A pair holds two neighbours along the sum in the room of one float. So a product of pairs has the same tiles and
// panels as one of floats, and half the steps. Sums are float32 in both builds. A CPU that lacks the instructions for
// pairs rounds in the same way and multiplies in float32. A build with INT16 has pairs of integers, and its sums
// hold 32-bit integers.
#include "vector.h"

#if defined(INT16)
enum { PER_STEP = 2 };
typedef int pair __attribute__((may_alias));
typedef unsigned words __attribute__((vector_size(LANES * 4)));

INLINE vec multiply_add(vec sum, const float *a, vec b) {
  const mask left = (mask){0} + *(const pair *)a, right = (mask)b;
#if defined(__AVX512VNNI__) && LANES == 16
  asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(left), "v"(right));
  return sum;
#elif (defined(__AVX512BW__) && LANES == 16) || (defined(__AVX2__) && LANES == 8)
  mask products;  // one block, or the compiler would make all the products first, and run out of registers
  asm("vpmaddwd %3, %2, %1\n vpaddd %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(left), "v"(right));
  return sum;
#else
  const mask lows = ((mask)((words)left << 16) >> 16) * ((mask)((words)right << 16) >> 16);
  return (vec)((words)sum + (words)lows + (words)((left >> 16) * (right >> 16)));
#endif
}
#elif !defined(BFLOAT16)
enum { PER_STEP = 1 };
INLINE vec multiply_add(vec sum, const float *a, vec b) { return sum + *a * b; }
#else
enum { PER_STEP = 2 };
typedef unsigned word __attribute__((may_alias));
typedef unsigned short bfloat __attribute__((may_alias));
typedef unsigned words __attribute__((vector_size(LANES * 4), aligned(4), may_alias));
typedef unsigned short bfloats __attribute__((vector_size(LANES * 2), aligned(2), may_alias));

// Assembly, since the types of the compiler's builtins differ from one version to the next.
#if defined(__AVX512BF16__) && LANES == 16
INLINE vec multiply_add(vec sum, const float *a, vec b) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"((words){0} + *(const word *)a), "v"(b));
  return sum;
}

INLINE bfloats rounded(vec value) {
  bfloats result;
  asm("vcvtneps2bf16 %1, %0" : "=v"(result) : "v"(value));
  return result;
}
#else
INLINE vec multiply_add(vec sum, const float *a, vec b) {
  const words left = (words){0} + *(const word *)a, right = (words)b;
  sum += (vec)(left & 0xffff0000) * (vec)(right & 0xffff0000);
  return sum + (vec)(left << 16) * (vec)(right << 16);
}

// To the nearest, and a tie to the even one. NaN stays NaN.
INLINE bfloats rounded(vec value) {
  const words bits = (words)value, nearest = bits + 0x7fff + (bits >> 16 & 1);
  return __builtin_convertvector((words)where(value != value, (vec)(bits | 0x400000), (vec)nearest) >> 16, bfloats);
}
#endif

INLINE words widened(bfloats value) { return __builtin_convertvector(value, words); }

// Each lane of `even` with the same lane of `odd`.
INLINE vec paired(bfloats even, bfloats odd) { return (vec)(widened(even) | widened(odd) << 16); }

// Rounds a row of floats into pairs of neighbours. It fills up with zeros to a multiple of LANES numbers.
INLINE void round_row(float *to, const float *from, long length) {
  PLAIN_LOOP for (long i = 0; i < length; i += LANES)
    *(bfloats *)((bfloat *)to + i) = rounded(load(from + i, length - i));
}

// Up to LANES floats that lie `stride` apart.
INLINE vec load_apart(const float *from, long stride, long left) {
  if (stride == 1) return load(from, left);
  vec found = {0};
  PLAIN_LOOP for (long i = 0; i < min(LANES, left); i++) found[i] = from[i * stride];
  return found;
}

// Pairs a row with the one that lies `next` further on, or with zeros if it is the `last`.
INLINE vec pair_rows(const float *from, long next, long last, long stride, long left) {
  return paired(rounded(load_apart(from, stride, left)),
                last ? (bfloats){0} : rounded(load_apart(from + next, stride, left)));
}
#endif

INLINE long steps_of(long depth) { return ceil_div(depth, PER_STEP); }
