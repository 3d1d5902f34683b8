// What attention and its gradient share. The scores exist only for one block of queries at a time, in a share's scratch.
#include "batch.h"
#include "panels.h"
#include "softmax.h"
#include "threads.h"

// Must match attention.py.
typedef struct {
  pool *pool;
  long batch[BATCH_AXES], queries, keys, depth, width;  // depth is that of a query, and width that of a value
  layout q, k, v, mask, y, dq, dk, dv;                  // going backward, y is its gradient
  long has_mask, causal, block, shares, share_size;
  double scale;
} arguments;

// C = A B, or C += A B, with B packed.
INLINE void product(float *c, long c_row, const float *a, long a_row, long a_step, const float *b, long rows,
                    long columns, long depth, long adds) {
  block p;
  p.rows = rows, p.columns = columns, p.depth = depth, p.a = a, p.a_row = a_row, p.a_step = a_step, p.b = b;
  p.c = c, p.c_row = p.add_row = c_row, p.add = adds ? c : 0;
  multiply_block(&p);
}

// Rows of scores lie an odd number of cache lines apart, since the gradient reads them down the columns.
INLINE long score_row(const arguments *is) { return (ceil_div(is->keys, 16) | 1) * 16; }

// The weights that `rows` queries, from `first` on, give to the keys.
FUNCTION void weigh(float *weights, const float *q, const float *packed_keys, const float *mask, long first, long rows,
                    const arguments *is) {
  const long keys = is->keys, step = is->mask.column;
  const float scale = is->scale;
  product(weights, score_row(is), q + first * is->q.row, is->q.row, is->q.column, packed_keys, rows,
          round_up(keys, LANES), is->depth, 0);
  for (long row = first; row < first + rows; row++, weights += score_row(is)) {
    const long seen = is->causal ? min(keys, row + 1) : keys;
    const float *added = mask + row * is->mask.row;
    if (is->has_mask && step == 1)
      for (long i = 0; i < keys; i += LANES) *(vec *)(weights + i) = *(vec *)(weights + i) * scale + load(added + i, keys - i);
    else if (is->has_mask)
      PLAIN_LOOP for (long i = 0; i < keys; i++) weights[i] = weights[i] * scale + added[i * step];
    softmax_row(weights, weights, seen, is->has_mask ? 1 : scale);
    clear(weights + seen, keys - seen);
  }
}
