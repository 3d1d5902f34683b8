// What attention and its gradient share. The scores exist for one block of queries at a time, in a share's scratch.
#include "batch.h"
#include "panels.h"
#include "softmax.h"
#include "threads.h"
#include "threefry.h"

// Must match attention.py.
typedef struct {
  pool *pool;
  long batch[BATCH_AXES], queries, keys, depth, width;  // depth is that of a query, and width that of a value
  layout q, k, v, mask, y, dq, dk, dv;                  // going backward, y is its gradient
  long has_mask, causal, block, shares, share_size;
  double scale, dropout;
} arguments;

typedef struct {
  const float *at;
  long depth, columns;
} panels;

// C = A B, or C += A B, with the first `depth` rows and `columns` of B.
INLINE void product(float *c, long c_row, const float *a, long a_row, long a_step, panels b, long rows, long columns,
                    long depth, long adds) {
  block p;
  p.rows = rows, p.columns = columns, p.depth = depth, p.a = a, p.a_row = a_row, p.a_step = a_step;
  p.b = b.at, p.b_depth = b.depth, p.b_columns = b.columns;
  p.c = c, p.c_row = c_row, p.bias = p.ahead = 0, p.add = adds ? c : 0;
  multiply_block(&p);
}

// Rows of scores lie an odd number of cache lines apart, since the gradient reads them down the columns.
INLINE long score_row(const arguments *is) { return (ceil_div(is->keys, 16) | 1) * 16; }

// How many keys the queries before `end` can see, in whole vectors. The products leave the others out.
INLINE long keys_seen(const arguments *is, long end) {
  return is->causal ? min(is->keys, round_up(end, LANES)) : is->keys;
}

// The weights that `rows` queries, from `first` on, give to the keys.
FUNCTION void weigh(float *weights, const float *q, const float *packed_keys, const float *mask, long first, long rows,
                    const arguments *is) {
  const long keys = keys_seen(is, first + rows), step = is->mask.column;
  const float scale = is->scale;
  product(weights, score_row(is), q + first * is->q.row, is->q.row, is->q.column,
          (panels){packed_keys, is->depth, is->keys}, rows, round_up(keys, LANES), is->depth, 0);
  for (long row = first; row < first + rows; row++, weights += score_row(is)) {
    const long seen = is->causal ? min(keys, row + 1) : keys, whole = round_up(seen, LANES);
    const float *added = mask + row * is->mask.row;
    if (is->has_mask && step == 1)
      EACH_PART(keys) *(vec *)(weights + i) = *(vec *)(weights + i) * scale + load(added + i, left);
    else if (is->has_mask)
      PLAIN_LOOP for (long i = 0; i < keys; i++) weights[i] = weights[i] * scale + added[i * step];
    vec *last = (vec *)(weights + whole) - 1;  // a row has room for whole vectors, which are faster than parts
    *last = where(lane_numbers() < (int)(seen - whole + LANES), *last, splat(-__builtin_inff()));
    softmax_row(weights, weights, whole, is->has_mask ? 1 : scale, 0);
    clear(weights + whole, round_up(keys, LANES) - whole);
  }
}

// What dropout multiplies those weights by, with the mask that tinygrad draws for the whole batch of scores.
FUNCTION void draw_dropout(float *factors, const stream *s, long item, long first, long rows, const arguments *is) {
  const float share = is->dropout, scale = 1 / (1 - is->dropout);
  for (long row = first; row < first + rows; row++, factors += score_row(is))
    EACH_PART(keys_seen(is, first + rows)) {
      const vec drawn = uniform_at(s, (item * is->queries + row) * is->keys + i);
      *(vec *)(factors + i) = where(drawn < share, splat(0), splat(scale));
    }
}

INLINE void multiply_rows(float *to, const float *x, const float *factors, long rows, long keys, const arguments *is) {
  for (long at = 0; at < rows * score_row(is); at += score_row(is))
    EACH_PART(keys) *(vec *)(to + at + i) = *(const vec *)(x + at + i) * *(const vec *)(factors + at + i);
}

INLINE stream dropout_stream(const arguments *is, const unsigned *key, const unsigned *counter) {
  return is->dropout ? open_stream(key, counter, count_items(is->batch) * is->queries * is->keys) : (stream){{0}};
}

// Where head number `item` of one of the job's arrays starts.
#define OF(array, name) (j->array + place(&is->name, is->batch, item))
