// The gradients of attention.c. The weights are computed again, block by block. Each share takes a run of whole heads.
#include "attention.h"

typedef struct {
  const arguments *is;
  float *dq, *dk, *dv, *scratch;
  const float *q, *k, *v, *mask, *dy;
  stream dropout;
} job;

FUNCTION void go_back(const void *any, long share) {
  const job *j = any;
  const arguments *is = j->is;
  const long items = count_items(is->batch), n = is->keys, line = score_row(is);
  float *keys_across = j->scratch + share * is->share_size, *values_across = keys_across + is->depth * round_up(n, 16);
  float *keys = values_across + is->width * round_up(n, 16), *weights = keys + n * round_up(is->depth, 16);
  float *dscores = weights + is->block * line, *factors = dscores + is->block * line;
  float *packed = factors + is->block * line;
  const float *k = 0, *v = 0;  // what is packed; heads of one group share it
  const unsigned before = flush_denormals();
  for (long item = share * items / is->shares; item < (share + 1) * items / is->shares; item++) {
    if (k != OF(k, k)) {
      pack_panels(keys_across, k = OF(k, k), is->k.column, is->k.row, is->depth, n);
      pack_panels(keys, k, is->k.row, is->k.column, n, is->depth);
    }
    if (v != OF(v, v)) pack_panels(values_across, v = OF(v, v), is->v.column, is->v.row, is->width, n);
    float *dq = OF(dq, dq), *dk = OF(dk, dk), *dv = OF(dv, dv);
    for (long key = keys_seen(is, is->block); key < n; key++)  // which the first block does not write
      clear(dk + key * is->dk.row, is->depth), clear(dv + key * is->dv.row, is->width);
    for (long first = 0; first < is->queries; first += is->block) {
      const long rows = min(is->block, is->queries - first), seen = keys_seen(is, first + rows);
      const float *dy = OF(dy, y) + first * is->y.row;
      weigh(weights, OF(q, q), keys_across, OF(mask, mask), first, rows, is);
      product(dscores, line, dy, is->y.row, is->y.column, (panels){values_across, is->width, n}, rows,
              round_up(seen, LANES), is->width, 0);
      if (is->dropout) {
        draw_dropout(factors, &j->dropout, item, first, rows, is);
        multiply_rows(dscores, dscores, factors, rows, seen, is);
      }
      for (long at = 0; at < rows * line; at += line)
        softmax_row_back(dscores + at, weights + at, dscores + at, round_up(seen, LANES), is->scale);
      if (is->dropout) multiply_rows(weights, weights, factors, rows, seen, is);
      product(dq + first * is->dq.row, is->dq.row, dscores, line, 1, (panels){keys, n, is->depth}, rows,
              is->depth, seen, 0);
      pack_panels(packed, dy, is->y.row, is->y.column, rows, is->width);
      product(dv, is->dv.row, weights, 1, line, (panels){packed, rows, is->width}, seen, is->width, rows, first);
      pack_panels(packed, OF(q, q) + first * is->q.row, is->q.row, is->q.column, rows, is->depth);
      product(dk, is->dk.row, dscores, 1, line, (panels){packed, rows, is->depth}, seen, is->depth, rows, first);
    }
  }
  keep_denormals(before);
}

WIDE void attention_grad(const arguments *is, float *dq, float *dk, float *dv, float *scratch, const float *q,
                         const float *k, const float *v, const float *mask, const unsigned *key,
                         const unsigned *counter, const float *dy) {
  job j = {is, dq, dk, dv, scratch, q, k, v, mask, dy, dropout_stream(is, key, counter)};
  parallel(is->pool, go_back, &j, is->shares);
}
