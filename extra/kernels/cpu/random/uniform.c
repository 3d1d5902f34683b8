// Draws `count` uniform numbers, or moves the generator's counter on by so many.
#include "threads.h"
#include "threefry.h"

enum { CHUNK = 1 << 13 };

typedef struct {
  pool *pool;
  long count, advances;
} arguments;

typedef struct {
  float *result;
  stream s;
  long count;
} job;

FUNCTION void draw_chunk(const void *any, long chunk) {
  const job j = *(const job *)any;
  for (long at = chunk * CHUNK; at < min(j.s.half, (chunk + 1) * CHUNK); at += LANES) {
    bits x[2] = {(bits)lane_numbers() + (unsigned)at, (bits)lane_numbers() + (unsigned)(at + j.s.half)};
    threefry(x, j.s.key[0], j.s.key[1]);
    store(j.result + at, as_uniform(x[0]), j.s.half - at);
    store(j.result + j.s.half + at, as_uniform(x[1]), j.count - j.s.half - at);
  }
}

WIDE void uniform(const arguments *is, void *result, const unsigned *key, const unsigned *counter) {
  if (is->advances) {
    const unsigned long next = ((unsigned long)counter[1] << 32 | counter[0]) + is->count;
    ((unsigned *)result)[0] = next, ((unsigned *)result)[1] = next >> 32;
    return;
  }
  job j = {result, open_stream(key, counter, is->count), is->count};
  parallel(is->pool, draw_chunk, &j, ceil_div(j.s.half, CHUNK));
}
