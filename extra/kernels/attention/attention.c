// softmax(scale Q K' + mask) V for a batch of heads. Each share takes a run of blocks of queries.
#include "attention.h"

typedef struct {
  const arguments *is;
  float *y, *scratch;
  const float *q, *k, *v, *mask;
} job;

FUNCTION void attend(const void *any, long share) {
  const job *j = any;
  const arguments *is = j->is;
  const long blocks = ceil_div(is->queries, is->block), units = count_items(is->batch) * blocks;
  const long begin = share * units / is->shares, end = (share + 1) * units / is->shares;
  float *keys = j->scratch + share * is->share_size, *values = keys + is->depth * round_up(is->keys, 16);
  float *weights = values + is->keys * round_up(is->width, 16);
  for (long unit = begin; unit < end; unit++) {
    const long item = unit / blocks, first = unit % blocks * is->block, rows = min(is->block, is->queries - first);
    if (unit == begin || !first) {
      pack_panels(keys, j->k + place(&is->k, is->batch, item), is->k.column, is->k.row, is->depth, is->keys);
      pack_panels(values, j->v + place(&is->v, is->batch, item), is->v.row, is->v.column, is->keys, is->width);
    }
    weigh(weights, j->q + place(&is->q, is->batch, item), keys, j->mask + place(&is->mask, is->batch, item), first, rows, is);
    product(j->y + place(&is->y, is->batch, item) + first * is->y.row, is->y.row, weights, score_row(is), 1, values, rows,
            is->width, is->keys, 0);
  }
}

void attention(float *y, float *scratch, const float *q, const float *k, const float *v, const float *mask,
               const arguments *is) {
  job j = {is, y, scratch, q, k, v, mask};
  parallel(is->pool, attend, &j, is->shares);
}
