// The gradients of attention.c. The weights are computed again, block by block. Each share takes a run of whole heads.
#include "attention.h"

typedef struct {
  const arguments *is;
  float *dq, *dk, *dv, *scratch;
  const float *q, *k, *v, *mask, *dy;
} job;

FUNCTION void go_back(const void *any, long share) {
  const job *j = any;
  const arguments *is = j->is;
  const long items = count_items(is->batch), n = is->keys, line = score_row(is);
  float *keys_across = j->scratch + share * is->share_size, *values_across = keys_across + is->depth * round_up(n, 16);
  float *keys = values_across + is->width * round_up(n, 16), *weights = keys + n * round_up(is->depth, 16);
  float *dscores = weights + is->block * line, *packed = dscores + is->block * line;
  for (long item = share * items / is->shares; item < (share + 1) * items / is->shares; item++) {
#define OF(array, name) (j->array + place(&is->name, is->batch, item))
    pack_panels(keys_across, OF(k, k), is->k.column, is->k.row, is->depth, n);
    pack_panels(values_across, OF(v, v), is->v.column, is->v.row, is->width, n);
    pack_panels(keys, OF(k, k), is->k.row, is->k.column, n, is->depth);
    for (long first = 0; first < is->queries; first += is->block) {
      const long rows = min(is->block, is->queries - first);
      const float *dy = OF(dy, y) + first * is->y.row;
      weigh(weights, OF(q, q), keys_across, OF(mask, mask), first, rows, is);
      product(dscores, line, dy, is->y.row, is->y.column, values_across, rows, round_up(n, LANES), is->width, 0);
      for (long at = 0; at < rows * line; at += line)
        softmax_row_back(dscores + at, weights + at, dscores + at, n, is->scale);
      product(OF(dq, dq) + first * is->dq.row, is->dq.row, dscores, line, 1, keys, rows, is->depth, n, 0);
      pack_panels(packed, dy, is->y.row, is->y.column, rows, is->width);
      product(OF(dv, dv), is->dv.row, weights, 1, line, packed, n, is->width, rows, first);
      pack_panels(packed, OF(q, q) + first * is->q.row, is->q.row, is->q.column, rows, is->depth);
      product(OF(dk, dk), is->dk.row, dscores, 1, line, packed, n, is->depth, rows, first);
    }
  }
}

void attention_grad(float *dq, float *dk, float *dv, float *scratch, const float *q, const float *k, const float *v,
                    const float *mask, const float *dy, const arguments *is) {
  job j = {is, dq, dk, dv, scratch, q, k, v, mask, dy};
  parallel(is->pool, go_back, &j, is->shares);
}
