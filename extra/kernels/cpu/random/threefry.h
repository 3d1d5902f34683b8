// tinygrad's uniform numbers, by Threefry-2x32 (Salmon and others, 2011).
#include "vector.h"

typedef unsigned bits __attribute__((vector_size(LANES * 4), aligned(4)));

// A draw of `count` numbers. Each counter gives one of the first half and one of the second.
typedef struct {
  unsigned key[2];
  long half;
} stream;

INLINE void threefry(bits x[2], unsigned key0, unsigned key1) {
  const unsigned keys[3] = {key1, key0 ^ key1 ^ 0x1BD11BDA, key0};
  x[0] += key0, x[1] += key1;
  UNROLLED(i, 5) {
    UNROLLED(round, 4) {
      const int by = (i % 2 ? 0x18101D11 : 0x061A0F0D) >> 8 * round & 31;
      x[0] += x[1], x[1] = x[0] ^ (x[1] << by | x[1] >> (32 - by));
    }
    x[0] += keys[i % 3], x[1] += keys[(i + 1) % 3] + i + 1;
  }
}

// `counter` is the generator's after the draw.
INLINE stream open_stream(const unsigned *key, const unsigned *counter, long count) {
  const unsigned long start = ((unsigned long)counter[1] << 32 | counter[0]) - count;
  bits x[2] = {(bits){0} + (unsigned)start, (bits){0} + (unsigned)(start >> 32)};
  threefry(x, key[0], key[1]);
  return (stream){{x[0][0], x[1][0]}, ceil_div(count, 2)};
}

INLINE vec as_uniform(bits x) { return (vec)(x >> 9 | 0x3f800000) - 1; }

// The numbers from `first` on.
INLINE vec uniform_at(const stream *s, long first) {
  const bits number = (bits)lane_numbers() + (unsigned)first;
  const mask late = number >= (unsigned)s->half;
  bits x[2] = {number - ((bits)late & (unsigned)s->half)};
  x[1] = x[0] + (unsigned)s->half;
  threefry(x, s->key[0], s->key[1]);
  return where(late, as_uniform(x[1]), as_uniform(x[0]));
}
