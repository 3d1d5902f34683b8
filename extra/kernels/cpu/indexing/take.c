// Picks slices along one axis by their indices, or going backward adds such slices into zeros, in the indices' order.
// As in tinygrad, an index that is out of range picks zeros.
#include "indices.h"
#include "threads.h"
#include "vector.h"

typedef struct {
  pool *pool;
  long outer, size, inner, picks;      // the whole is outer x size x inner, and what is picked is outer x picks x inner
  long offset, outer_stride, stride;   // of the whole, which going backward is dense
  long index_bytes, wraps, backward;   // with `wraps`, a negative index counts from the end
} arguments;

typedef struct {
  const arguments *is;
  float *result;
  const float *source;
  const void *indices;
  long together, parts;  // a task has so many places along the outer axis, or one of so many parts of one
} job;

FUNCTION void move_slices(const void *any, long task) {
  const job j = *(const job *)any;
  const arguments is = *j.is;
  const long length = is.backward ? is.size : is.picks, part = task % j.parts, first = task / j.parts * j.together;
  const long begin = part * length / j.parts, end = (part + 1) * length / j.parts;
  for (long outer = first; outer < min(is.outer, first + j.together); outer++) {
    float *result = j.result + outer * length * is.inner;
    if (is.backward) clear(result + begin * is.inner, (end - begin) * is.inner);
    for (long pick = is.backward ? 0 : begin; pick < (is.backward ? is.picks : end); pick++) {
      long index = index_at(j.indices, is.index_bytes, pick);
      index += is.wraps && index < 0 ? is.size : 0;
      if (is.backward && index >= begin && index < end) {
        float *to = result + index * is.inner;
        const float *from = j.source + (outer * is.picks + pick) * is.inner;
        if (is.inner == 1) *to += *from;
        else EACH_PART(is.inner) store(to + i, load(to + i, left) + load(from + i, left), left);
      } else if (!is.backward && index >= 0 && index < is.size) {
        const float *from = j.source + is.offset + outer * is.outer_stride + index * is.stride;
        if (is.inner == 1) result[pick] = *from;
        else EACH_PART(is.inner) store(result + pick * is.inner + i, load(from + i, left), left);
      } else if (!is.backward) {
        clear(result + pick * is.inner, is.inner);
      }
    }
  }
}

void take(const arguments *is, float *result, const float *source, const void *indices) {
  const long work = (is->backward ? is->size + is->picks : is->picks) * is->inner, task = 1 << 15;
  // Going backward, each part reads all the indices.
  job j = {is, result, source, indices, ceil_div(task, work),
           min(ceil_div(work, task), ceil_div(4 * is->pool->threads, is->outer))};
  parallel(is->pool, move_slices, &j, ceil_div(is->outer, j.together) * j.parts);
}
