// The convolution by Winograd's method, with a 2x2 max-pool on each tile while it is in registers if that is asked for.
#include "product.h"
#include "winograd.h"

typedef struct {
  const arguments *is;
  float *y;
  signed char *chosen;
  float *scratch;  // by blocks: the filters' sheets; then for each share, planes of x and of y
  const float *x, *weight, *bias;
  long *drawn;  // blocks or panels, from each share's hand
} job;

FUNCTION void prepare_filters(const void *any, long panel) {
  const job *j = any;
  transform_filters(j->is, j->scratch + panel * COLUMNS * steps_of(j->is->w.channels), j->weight, panel * COLUMNS, 0);
}

INLINE void keep_larger(vec *best, mask *which, vec value, int number) {
  mask larger = (value > *best) | (value != value);
  *best = where(larger, value, *best);
  *which = (larger & number) | (~larger & *which);
}

// Takes row r of a tile. `upper` keeps an even row until the odd one below it comes.
INLINE void pool_line(const job *j, const place *p, long c, vec bias, vec *upper, const vec *line, const int r) {
  if (r % 2 == 0) UNROLLED(s, M) upper[s] = line[s];
  else UNROLLED(s, M / 2) if (INSIDE(*p, r / 2, s)) {
    vec best = upper[2 * s];
    mask which = {0};
    keep_larger(&best, &which, upper[2 * s + 1], 1);
    keep_larger(&best, &which, line[2 * s], 2);
    keep_larger(&best, &which, line[2 * s + 1], 3);
    VEC(j->y + OFFSET(*p, r / 2, s) + c) = best + bias;
    *(choices *)(j->chosen + OFFSET(*p, r / 2, s) + c) = __builtin_convertvector(which, choices);
  }
}

// The same where windows straddle tiles. Then a block has whole images, and a window's first pixel is met first.
INLINE void pool_in_place(const job *j, const place *p, corner into, long c, vec bias, const vec *line, int r) {
  const int row = r + into.y;
  UNROLLED(pair, M / 2 + 1) if (INSIDE(*p, row / 2, pair)) {
    // The line's two pixels in this window. One of them may be of another tile, and then the other stands in for it.
    const int last = 2 * pair == M - 1, left = into.x ? pair == 0 : 0, right = into.x ? 1 : !last;
    vec best = (into.x ? line[max(0, 2 * pair - 1)] : line[2 * pair]) + bias;
    mask which = (mask){0} + (row % 2 * 2 + left);
    keep_larger(&best, &which, (into.x ? line[2 * pair] : line[2 * pair + !last]) + bias, row % 2 * 2 + right);
    const long at = OFFSET(*p, row / 2, pair) + c;
    if (row % 2 || left) {
      const vec before = VEC(j->y + at);
      const mask stays = (before >= best) | (before != before);
      best = where(stays, before, best);
      which = (stays & __builtin_convertvector(*(choices *)(j->chosen + at), mask)) | (~stays & which);
    }
    VEC(j->y + at) = best;
    *(choices *)(j->chosen + at) = __builtin_convertvector(which, choices);
  }
}

INLINE void write_outputs_by(const job *any, const float *planes, long first, long count, by_kind used,
                             const int pools) {
  const job j = *any;
  const long plane = j.is->y_plane, has_bias = j.is->has_bias;
  EACH_TILE(j.is, t, tile, first, count) {
    const place p = output_place(j.is, tile);
    const by_kind at = next_rows(j.is, tile, &used, j.is->y_row);
    EACH_VECTOR(c, j.is->filters) {
      vec upper[M], bias = has_bias ? VEC(j.bias + c) : (vec){0};
      TRANSFORM(from_points, A, SIDE, M, get_product(planes + POINT(at, r, s, plane) + c, LANES),
                if (pools && M % 2) pool_in_place(&j, &p, into_window(tile), c, bias, line, r);
                else if (pools) pool_line(&j, &p, c, bias, upper, line, r);
                else UNROLLED(s, M) if (INSIDE(p, r, s)) VEC(j.y + OFFSET(p, r, s) + c) = line[s] + bias)
    }
  }
}

FUNCTION void write_outputs(const job *j, const float *planes, long first, long count, by_kind used) {
  if (POOLS && j->is->pools) write_outputs_by(j, planes, first, count, used, 1);
  else write_outputs_by(j, planes, first, count, used, 0);
}

FUNCTION void prepare_planes(const arguments *is, float *v) {
  if (is->w.channels % PER_STEP) clear(v, POINTS * is->x_plane);  // the last channel is paired with zero
  for (long i = 0; i < POINTS; i++) clear(y_planes(is, v) + i * is->y_plane + is->block * is->y_row, is->filters);
}

// A share is only a place in scratch. It draws blocks until none is left.
FUNCTION void convolve(const void *any, long share) {
  const job *j = any;
  const arguments *is = j->is;
  const long tiles = all_tiles(is), blocks = ceil_div(tiles, is->block);
  float *v = j->scratch + POINTS * is->sheet + share * is->share_size, *y = y_planes(is, v);
  prepare_planes(is, v);
  for (long first = draw(j->drawn, is->shares, blocks, share) * is->block, next; first < tiles; first = next) {
    const long count = min(is->block, tiles - first);
    const by_kind rows = transform_inputs(is, v, j->x, first, count, (by_kind){0});
    next = draw(j->drawn, is->shares, blocks, share) * is->block;
    const stretch to_read = stretch_of(is, next, 0), to_write = stretch_of(is, first, 1);
    for (long i = 0; i < POINTS; i++) {
      prefetch(j->x, to_read, i), prefetch(j->y, to_write, i);
      multiply_all(&(product){at_point(&rows, i), is->filters, steps_of(is->w.channels), v + i * is->x_plane,
                              is->x_row, 1, j->scratch + i * is->sheet, 0, y + i * is->y_plane, is->y_row, 0});
    }
    write_outputs(j, y, first, count, (by_kind){0});
  }
}

FUNCTION void read_tiles(const void *any, long task) {
  const job *j = any;
  const long first = task * ROWS;
  transform_inputs(j->is, j->scratch, j->x, first, min(ROWS, all_tiles(j->is) - first), rows_before(j->is, first));
}

FUNCTION void multiply_panels(const void *any, long share) {
  const job *j = any;
  const arguments *is = j->is;
  const by_kind rows = rows_before(is, all_tiles(is));
  float *u = panel_sheets(is, j->scratch, share), *y = y_planes(is, j->scratch);
  EACH_PANEL(is, k, is->filters, j->drawn, share) {
    transform_filters(is, u, j->weight, k, 0);
    for (long i = 0; i < POINTS; i++)
      multiply_far(&(product){at_point(&rows, i), min(COLUMNS, is->filters - k), steps_of(is->w.channels),
                              j->scratch + i * is->x_plane, is->x_row, 1, u + i * is->sheet, 0,
                              y + i * is->y_plane + k, is->y_row, 0});
  }
}

FUNCTION void write_tiles(const void *any, long task) {
  const job *j = any;
  const long first = task * ROWS;
  write_outputs(j, y_planes(j->is, j->scratch), first, min(ROWS, all_tiles(j->is) - first), rows_before(j->is, first));
}

void winograd(const arguments *is, float *y, signed char *chosen, float *scratch, const float *x, const float *weight,
              const float *bias) {
  long drawn[is->shares];
  deal(drawn, is->shares);
  job j = {is, y, chosen, scratch, x, weight, bias, drawn};
  if (is->by_panels) {
    prepare_planes(is, scratch);
    parallel(is->pool, read_tiles, &j, is->block / ROWS);
    parallel(is->pool, multiply_panels, &j, is->shares);
    parallel(is->pool, write_tiles, &j, is->block / ROWS);
  } else {
    parallel(is->pool, prepare_filters, &j, ceil_div(is->filters, COLUMNS));
    parallel(is->pool, convolve, &j, is->shares);
  }
}
