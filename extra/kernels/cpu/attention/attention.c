// dropout(softmax(scale Q K' + mask)) V for a batch of heads. Each share takes a run of blocks of queries.
#include "attention.h"

typedef struct {
  const arguments *is;
  float *y, *scratch;
  const float *q, *k, *v, *mask;
  stream dropout;
} job;

FUNCTION void attend(const void *any, long share) {
  const job *j = any;
  const arguments *is = j->is;
  const long blocks = ceil_div(is->queries, is->block), units = count_items(is->batch) * blocks;
  float *keys = j->scratch + share * is->share_size, *values = keys + is->depth * round_up(is->keys, 16);
  float *weights = values + is->keys * round_up(is->width, 16), *factors = weights + is->block * score_row(is);
  const float *k = 0, *v = 0;  // what is packed; heads of one group share it
  const unsigned before = flush_denormals();
  for (long unit = share * units / is->shares; unit < (share + 1) * units / is->shares; unit++) {
    const long item = unit / blocks, first = unit % blocks * is->block, rows = min(is->block, is->queries - first);
    const long seen = keys_seen(is, first + rows);
    if (k != OF(k, k)) pack_panels(keys, k = OF(k, k), is->k.column, is->k.row, is->depth, is->keys);
    if (v != OF(v, v)) pack_panels(values, v = OF(v, v), is->v.row, is->v.column, is->keys, is->width);
    weigh(weights, OF(q, q), keys, OF(mask, mask), first, rows, is);
    if (is->dropout) {
      draw_dropout(factors, &j->dropout, item, first, rows, is);
      multiply_rows(weights, weights, factors, rows, seen, is);
    }
    product(OF(y, y) + first * is->y.row, is->y.row, weights, score_row(is), 1, (panels){values, is->keys, is->width},
            rows, is->width, seen, 0);
  }
  keep_denormals(before);
}

WIDE void attention(const arguments *is, float *y, float *scratch, const float *q, const float *k, const float *v,
                    const float *mask, const unsigned *key, const unsigned *counter) {
  job j = {is, y, scratch, q, k, v, mask, dropout_stream(is, key, counter)};
  parallel(is->pool, attend, &j, is->shares);
}
