// Winograd's transforms, on vectors of channels. toom_cook.py puts M and the matrices BT, G and A before this.
#include "vector.h"

enum { SIDE = M + 2, POINTS = SIDE * SIDE, PAIRED = (M + 1) / 2 * 2 };  // the first PAIRED points have both signs
typedef float matrix[SIDE][SIDE];

// The matrices are constant, so only their nonzero terms are left in the code. Sums start at -0, which adding omits.
INLINE vec add_term(vec sum, float factor, vec value) { return factor == 0 ? sum : sum + factor * value; }

// out = T in, from `count` numbers to the points. A pair of points shares its sums over the even and the odd columns.
INLINE void to_points(vec *out, const int outs, const matrix T, const vec *in, const int count) {
  UNROLLED(i, SIDE) if (i >= PAIRED || i % 2 == 0) {
    vec sums[2] = {splat(-0.f), splat(-0.f)};
    UNROLLED(back, count) {
      const int j = count - 1 - back;
      sums[j % 2] = add_term(sums[j % 2], T[i][j], in[j]);
    }
    out[i] = sums[0] + sums[1];
    if (i < PAIRED) out[i + 1] = sums[0] - sums[1];
  }
}

// out = Tt in, from the points to `count` numbers. The even ones take each pair's sum, and the odd ones its difference.
INLINE void from_points(vec *out, const int count, const matrix T, const vec *in, const int ins) {
  UNROLLED(j, count) {
    out[j] = splat(-0.f);
    UNROLLED(back, SIDE) {
      const int i = SIDE - 1 - back;
      if (i >= PAIRED) out[j] = add_term(out[j], T[i][j], in[i]);
      else if (i % 2 == 0) out[j] = add_term(out[j], T[i][j], j % 2 ? in[i] - in[i + 1] : in[i] + in[i + 1]);
    }
  }
}

// A large tile's code would take long to compile, and be no faster, if the loops over its lines were unrolled.
#if M <= 4
#define LINES UNROLLED
#else
#define LINES(i, n) PLAIN_LOOP for (int i = 0; i < (n); i++)
#endif

// Applies one of those along both axes of a square X, which is why both take two counts. `read` is an expression for
// X[r][s], and `write` a statement on `line`, the result's row r.
#define TRANSFORM(apply, T, ins, outs, read, write) \
  {                                                 \
    vec half[SIDE][SIDE], in[SIDE], line[SIDE];     \
    LINES(s, ins) {                                 \
      UNROLLED(r, ins) in[r] = (read);              \
      apply(line, outs, T, in, ins);                \
      UNROLLED(r, outs) half[r][s] = line[r];       \
    }                                               \
    LINES(r, outs) {                                \
      apply(line, outs, T, half[r], ins);           \
      write;                                        \
    }                                               \
  }
