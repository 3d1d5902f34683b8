// Transposes in registers.
#include "vector.h"

#if LANES == 16
#define ZIP(h) \
  h, h + 16, h + 1, h + 17, h + 2, h + 18, h + 3, h + 19, h + 4, h + 20, h + 5, h + 21, h + 6, h + 22, h + 7, h + 23
#elif LANES == 8
#define ZIP(h) h, h + 8, h + 1, h + 9, h + 2, h + 10, h + 3, h + 11
#else
#define ZIP(h) h, h + 4, h + 1, h + 5
#endif

// Interleaving the first half of the vectors with the second, log2(LANES) times over, transposes them.
INLINE void transpose_square(vec square[LANES]) {
  UNROLLED(round, __builtin_ctz(LANES)) {
    vec zipped[LANES];
    UNROLLED(i, LANES / 2) {
      zipped[2 * i] = __builtin_shufflevector(square[i], square[i + LANES / 2], ZIP(0));
      zipped[2 * i + 1] = __builtin_shufflevector(square[i], square[i + LANES / 2], ZIP(LANES / 2));
    }
    UNROLLED(i, LANES) square[i] = zipped[i];
  }
}

// Transposes up to LANES rows of `length` floats into `length` rows of `width` floats. Missing rows count as zeros.
FUNCTION void transpose_strip(float *to, long to_row, long width, const float *from, long from_row, long rows,
                              long length) {
  for (long at = 0; at < length; at += LANES, from += LANES, to += LANES * to_row) {
    vec square[LANES];
    if (rows >= LANES && width >= LANES && length - at >= LANES) {
      UNROLLED(i, LANES) square[i] = *(const vec *)(from + i * from_row);
      transpose_square(square);
      UNROLLED(i, LANES) *(vec *)(to + i * to_row) = square[i];
    } else {
      vec edge[LANES];
      PLAIN_LOOP for (long i = 0; i < LANES; i++)
        edge[i] = i < rows ? load(from + i * from_row, length - at) : (vec){0};
      transpose_square(edge);
      PLAIN_LOOP for (long i = 0; i < min(LANES, length - at); i++) store(to + i * to_row, edge[i], width);
    }
  }
}
