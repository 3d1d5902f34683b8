// The inner loop of every product: a tile of C = A B, summed in registers.
//
// A step loads VECTORS vectors of B, broadcasts ROWS numbers of A and does ROWS x VECTORS multiply-adds. The sums, the
// vectors and one broadcast must fit the register file: 12 + 2 + 1 of AVX2's 16, 24 + 4 + 1 of AVX-512's or NEON's 32.
// A is read where it lies. B is first packed into panels of COLUMNS columns, so that it is read in one stream.
#include "pairs.h"

enum { ROWS = 6, COLUMNS = VECTORS * LANES };

typedef struct {
  long count, a, b;  // turns, and how far a turn moves in A (floats) and in B (rows of the panel)
} loop;

typedef struct {
  long rows, columns;  // those that remain in C; the tile takes at most ROWS and COLUMNS of them
  const float *a, *b;
  long a_row;
  loop outer, middle, inner;  // the sum runs over all three; inner.b is always 1
  float *c;
  long c_row;
  const float *add;  // added to the result unless it is null: a bias, with add_row 0, or C itself
  long add_row;
} tile;

// Floats in a row of the panel that starts with `columns` columns remaining. Only the last panel can be narrow.
INLINE long panel_width(long columns) { return min(COLUMNS, round_up(columns, LANES)); }

// Packs one row of a panel from floats that lie `stride` apart, and fills it up with zeros.
INLINE void pack_row(float *to, const float *from, long stride, long columns) {
  long width = panel_width(columns);
  if (stride == 1) {
    for (long i = 0; i < width; i += LANES) *(vec *)(to + i) = load(from + i, columns - i);
  } else {
    PLAIN_LOOP for (long i = 0; i < width; i++) to[i] = i < columns ? from[i * stride] : 0;
  }
}

INLINE void take_step(vec sum[ROWS][VECTORS], const float *const *a, long at, const float *b, const int vectors) {
  UNROLLED(i, ROWS) UNROLLED(v, vectors) sum[i][v] = multiply_add(sum[i][v], a[i] + at, ((const vec *)b)[v]);
}

INLINE void accumulate(vec sum[ROWS][VECTORS], const float *const *a, long at, long a_step, const float *b, long b_step,
                       const float *end, const int vectors) {
  PLAIN_LOOP for (; b != end; b += b_step, at += a_step) take_step(sum, a, at, b, vectors);
}

// Calls a function with one more argument, a constant: the vectors in a panel that starts with `columns` remaining.
#define WITH_VECTORS(columns, function, ...)                                   \
  ((columns) > COLUMNS - LANES                 ? function(__VA_ARGS__, VECTORS) \
   : VECTORS == 4 && (columns) > 2 * LANES ? function(__VA_ARGS__, VECTORS - 1) \
   : VECTORS == 4 && (columns) > LANES     ? function(__VA_ARGS__, 2)           \
                                           : function(__VA_ARGS__, 1))

FUNCTION void write_ragged(const tile *t, const vec *sums, long vectors) {
  for (long i = 0; i < min(ROWS, t->rows); i++)
    for (long v = 0; v < vectors; v++) {
      long left = t->columns - v * LANES;
      vec sum = sums[i * vectors + v];
      if (t->add) sum += load(t->add + i * t->add_row + v * LANES, left);
      store(t->c + i * t->c_row + v * LANES, sum, left);
    }
}

INLINE void multiply_vectors(const tile *t, const int vectors) {
  const long width = vectors * LANES, step = t->inner.a;
  vec sum[ROWS][VECTORS];
  const float *a[ROWS];
  UNROLLED(i, ROWS) {
    long row = min(i, t->rows - 1);  // rows past the end repeat the last one and are not written
    a[i] = t->a + row * t->a_row;
    UNROLLED(v, vectors) sum[i][v] = (vec){0}, __builtin_prefetch(t->c + row * t->c_row + v * LANES, 1);
  }
  for (long o = 0; o < t->outer.count; o++)
    for (long m = 0; m < t->middle.count; m++) {
      const float *b = t->b + (o * t->outer.b + m * t->middle.b) * width;
      accumulate(sum, a, o * t->outer.a + m * t->middle.a, step, b, width, b + t->inner.count * width, vectors);
    }
  if (t->rows < ROWS || t->columns < width) {
    vec spilled[ROWS * VECTORS];
    UNROLLED(i, ROWS) UNROLLED(v, vectors) spilled[i * vectors + v] = sum[i][v];
    return write_ragged(t, spilled, vectors);
  }
  if (t->add) UNROLLED(i, ROWS) UNROLLED(v, vectors) sum[i][v] += ((const vec *)(t->add + i * t->add_row))[v];
  float *c = t->c;
  const long c_row = t->c_row;
  UNROLLED(i, ROWS) UNROLLED(v, vectors) ((vec *)(c + i * c_row))[v] = sum[i][v];
}

FUNCTION void multiply(const tile *t) { WITH_VECTORS(t->columns, multiply_vectors, t); }
