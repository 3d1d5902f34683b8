// Both gradients of winograd.c, as its stages transposed and run backwards. They share the transform of dy:
//   D = A dy At,   dw = Gt [sum over tiles of (Bt x B) * D] G,   dx += B [D * (G w Gt)] Bt.
// By blocks, each share has whole images and a sum of its own for dw, and the sums are added in a fixed order. Cores
// differ in speed, so a share that is done takes over the rest of another's dx, which is the same whoever computes it.
#include "product.h"
#include "winograd.h"

typedef struct {
  const arguments *is;
  float *dx, *dw, *scratch;  // by blocks: the filters' sheets; then for each share, its sum, and planes of x and of dy
  long *claimed;             // for each share, the tile up to which somebody has taken dx on; it ends an image
  const float *x, *weight, *dy;
  const signed char *chosen;
  long *drawn;  // panels, from each share's hand
} job;

INLINE float *sum_of(const job *j, long share) {
  return j->scratch + POINTS * j->is->sheet + share * j->is->share_size;
}

FUNCTION void prepare_filters(const void *any, long panel) {
  const job *j = any;
  transform_filters(j->is, j->scratch + panel * COLUMNS * steps_of(j->is->filters), j->weight, panel * COLUMNS, 1);
}

// The gradient at pixel (r, s) of a tile. Behind a pool it is the window's for the pixel that was chosen, else zero.
INLINE vec gradient_at(const job *j, const place *p, long c, const int r, const int s, const int pools) {
  if (!INSIDE(*p, r >> pools, s >> pools)) return (vec){0};
  const long at = OFFSET(*p, r >> pools, s >> pools) + c;
  if (!pools) return VEC(j->dy + at);
  mask which = __builtin_convertvector(*(const choices *)(j->chosen + at), mask);
  return (vec)((which == (r & 1) * 2 + (s & 1)) & (mask)VEC(j->dy + at));
}

INLINE by_kind transform_dy_by(const job *any, float *planes, long first, long count, by_kind used, const int pools) {
  const job j = *any;
  const long plane = j.is->y_plane;
  EACH_TILE(j.is, t, tile, first, count) {
    const place p = output_place(j.is, tile);
    const by_kind at = next_rows(j.is, tile, &used, j.is->y_row);
    const corner into = pools ? into_window(tile) : (corner){0};
    EACH_VECTOR(c, j.is->filters)
    TRANSFORM(to_points, A, M, SIDE, gradient_at(&j, &p, c, r + into.y, s + into.x, pools),
              UNROLLED(s, SIDE) put_operand(planes + POINT(at, r, s, plane), c, line[s], LANES))
  }
  return used;
}

FUNCTION by_kind transform_dy(const job *j, float *planes, long first, long count, by_kind used) {
  if (POOLS && j->is->pools) return transform_dy_by(j, planes, first, count, used, 1);
  return transform_dy_by(j, planes, first, count, used, 0);
}

// Neighbouring tiles overlap in the input, so they are added to an image that its first tile has cleared.
INLINE void add_to_dx_by(const arguments *is, float *dx, const float *planes, long first, long count, by_kind used,
                         const int step) {
  const long plane = is->x_plane, image = is->w.y.in * is->w.x.in * is->w.channels;
  EACH_TILE(is, t, tile, first, count) {
    if (!tile.y && !tile.x) clear(dx + tile.image * image, image);
    const place p = input_place(is, tile);
    const by_kind at = next_rows(is, tile, &used, is->x_row);
    EACH_STEP(c, is->w.channels, step) {
      const mask fresh = lane_numbers() >= (int)(from - c);  // not those that a last vector shares with another
      TRANSFORM(from_points, BT, SIDE, SIDE, get_product(planes + POINT(at, r, s, plane) + c, step),
                UNROLLED(s, SIDE) if (INSIDE(p, r, s)) {
                  float *to = dx + OFFSET(p, r, s) + c;
                  put(to, get(to, step) + (vec)(fresh & (mask)line[s]), step);
                })
    }
  }
}

FUNCTION void add_to_dx(const job *j, const float *planes, long first, long count, by_kind used) {
  WITH_STEP(j->is, add_to_dx_by, j->is, j->dx, planes, first, count, used);
}

INLINE long start_of(const arguments *is, long share) {
  return share * is->w.images / is->shares * tiles_per_image(is);
}

// A plane as an operand whose sum runs over the tiles. In bfloat16 that is a copy in `spare`, with the rows in pairs.
INLINE const float *over_tiles(const float *plane, long row, long tiles, long columns, float *spare) {
#ifdef BFLOAT16
  for (long t = 0; t < tiles; t += 2) {
    const bfloats *even = (const bfloats *)(plane + t * row), *odd = (const bfloats *)(plane + (t + 1) * row);
    PLAIN_LOOP for (long i = 0; i * LANES < columns; i++)
      ((vec *)(spare + t / 2 * row))[i] = paired(even[i], t + 1 < tiles ? odd[i] : (bfloats){0});
  }
  return spare;
#endif
  return plane;
}

// Takes a block through `share`'s planes: `count` tiles into its sum if `for_dw`, and the first `for_dx` into dx.
FUNCTION void run_block(const job *j, long share, long first, long count, long for_dw, long for_dx) {
  const arguments *is = j->is;
  const long channels = is->w.channels, adds = first > start_of(is, share);
  float *sum = sum_of(j, share), *v = sum + POINTS * is->sheet, *d = v + POINTS * is->x_plane;
  float *spare = d + POINTS * is->y_plane;
  if (for_dw) transform_inputs(is, v, j->x, first, count, (by_kind){0});
  const by_kind rows = transform_dy(j, d, first, count, (by_kind){0});
  const stretch next_x = stretch_of(is, first + count, 0), next_dy = stretch_of(is, first + count, 1);
  for (long i = 0; i < POINTS; i++) {
    const long tiles = at_point(&rows, i);
    float *vi = v + i * is->x_plane, *di = d + i * is->y_plane;
    prefetch(j->dy, next_dy, i);
    if (for_dw) {
      prefetch(j->x, next_x, i);
      const float *a = over_tiles(vi, is->x_row, tiles, channels, spare);
      const float *b = over_tiles(di, is->y_row, tiles, is->filters, spare + is->x_plane);
      multiply_all(&(product){channels, is->filters, steps_of(tiles), a, 1, is->x_row, b, is->y_row,
                              sum + i * is->sheet, 0, adds});
    }
    if (for_dx) {  // over the plane of x, which has done its work
      prefetch(j->dx, next_x, i);
      multiply_all(&(product){tiles, channels, steps_of(is->filters), di, is->y_row, 1, j->scratch + i * is->sheet, 0,
                              vi, is->x_row, 0});
      clear(vi + is->block * is->x_row, channels);  // the spare row
    }
  }
  if (for_dx) add_to_dx(j, v, first, for_dx, (by_kind){0});
}

FUNCTION void run_share(const void *any, long share) {
  const job *j = any;
  const arguments *is = j->is;
  if (is->filters % LANES)  // the products read the padding of dy's rows
    clear(sum_of(j, share) + POINTS * (is->sheet + is->x_plane), POINTS * is->y_plane);
  for (long first = start_of(is, share), end = start_of(is, share + 1), mine = first; first < end; first += is->block) {
    long count = min(is->block, end - first), wanted = round_up(first + count, tiles_per_image(is)), seen = mine;
    if (ATOMIC(compare_exchange_n, j->claimed + share, &seen, wanted, 0, __ATOMIC_SEQ_CST)) mine = wanted;
    run_block(j, share, first, count, is->wanted & 2, max(0, min(count, mine - first)));
  }
  for (long ahead = 1; ahead < is->shares; ahead++) {
    const long other = (share + ahead) % is->shares, end = start_of(is, other + 1);
    for (long first = ATOMIC(exchange_n, j->claimed + other, end); first < end; first += is->block)
      run_block(j, share, first, min(is->block, end - first), 0, min(is->block, end - first));
  }
}

// Gt S G for the sum of the panel that starts with filter k, written as OIHW.
FUNCTION void write_taps(const job *j, const float *sum, long k) {
  const arguments *is = j->is;
  const long channels = is->w.channels, left = min(COLUMNS, is->filters - k), width = panel_width(left);
  const long sheet = is->sheet, filter = 9 * channels;
  float taps[9 * TOGETHER][COLUMNS] __attribute__((aligned(64)));
  for (long first = 0; first < channels; first += TOGETHER) {
    const long count = min(TOGETHER, channels - first);
    float *to = j->dw + k * filter + 9 * first;
    for (long c = 0; c < count; c++) {
      PLAIN_LOOP for (long i = c % 2; i < left; i += 2) __builtin_prefetch(to + i * filter + 9 * c, 1, 2);
      PLAIN_LOOP for (long i = 0; i < width; i += LANES) {
        TRANSFORM(from_points, G, SIDE, 3, VEC(sum + (r * SIDE + s) * sheet + (first + c) * width + i),
                  UNROLLED(s, 3) VEC(taps[9 * c + 3 * r + s] + i) = line[s])
      }
    }
    for (long at = 0; at < 9 * count; at += LANES)
      transpose_strip(to + at, filter, 9 * count - at, taps[at], COLUMNS, 9 * count - at, left);
  }
}

// Adds up the shares of one panel of filters.
FUNCTION void gather(const void *any, long panel) {
  const job *j = any;
  const arguments *is = j->is;
  const long channels = is->w.channels, k = panel * COLUMNS, width = panel_width(is->filters - k), sheet = is->sheet;
  float *sum = sum_of(j, 0) + k * round_up(channels, ROWS);
  for (long share = 1; share < is->shares; share++)
    for (float *at = sum; at < sum + POINTS * sheet; at += sheet)
      PLAIN_LOOP for (long i = 0; i < channels * width; i += LANES) VEC(at + i) += VEC(at + share * is->share_size + i);
  write_taps(j, sum, k);
}

FUNCTION void read_tiles(const void *any, long task) {
  const job *j = any;
  const long first = task * ROWS, count = min(ROWS, all_tiles(j->is) - first);
  const by_kind used = rows_before(j->is, first);
  if (j->is->wanted & 2) transform_inputs(j->is, j->scratch, j->x, first, count, used);
  transform_dy(j, y_planes(j->is, j->scratch), first, count, used);
}

FUNCTION void panels_of_dw(const void *any, long share) {
  const job *j = any;
  const arguments *is = j->is;
  const by_kind rows = rows_before(is, all_tiles(is));
  float *sum = panel_sheets(is, j->scratch, share), *spare = sum + POINTS * is->sheet;
  EACH_PANEL(is, k, is->filters, j->drawn, share) {
    for (long i = 0; i < POINTS; i++) {
      const long tiles = at_point(&rows, i), columns = min(COLUMNS, is->filters - k);
      const float *d = y_planes(is, j->scratch) + i * is->y_plane + k / PER_STEP;
      const float *a = over_tiles(j->scratch + i * is->x_plane, is->x_row, tiles, is->w.channels, spare);
      const float *b = over_tiles(d, is->y_row, tiles, columns, spare + is->x_plane);
      multiply_far(&(product){is->w.channels, columns, steps_of(tiles), a, 1, is->x_row, b, is->y_row,
                              sum + i * is->sheet, 0, 0});
    }
    write_taps(j, sum, k);
  }
}

// Over the planes of x, which have done their work.
FUNCTION void panels_of_dx(const void *any, long share) {
  const job *j = any;
  const arguments *is = j->is;
  const by_kind rows = rows_before(is, all_tiles(is));
  float *u = panel_sheets(is, j->scratch, share), *d = y_planes(is, j->scratch);
  EACH_PANEL(is, c, is->w.channels, j->drawn, share) {
    transform_filters(is, u, j->weight, c, 1);
    for (long i = 0; i < POINTS; i++) {
      const long columns = min(COLUMNS, is->w.channels - c);
      float *v = j->scratch + i * is->x_plane + c;
      multiply_far(&(product){at_point(&rows, i), columns, steps_of(is->filters), d + i * is->y_plane, is->y_row,
                              1, u + i * is->sheet, 0, v, is->x_row, 0});
      clear(v + is->block * is->x_row, columns);  // the spare row
    }
  }
}

FUNCTION void write_image(const void *any, long image) {
  const job *j = any;
  const long count = tiles_per_image(j->is);
  add_to_dx(j, j->scratch, image * count, count, rows_before(j->is, image * count));
}

void winograd_grad(const arguments *is, float *dx, float *dw, float *scratch, const float *x, const float *weight,
                   const float *dy, const signed char *chosen) {
  long claimed[is->shares], drawn[is->shares];
  job j = {is, dx, dw, scratch, claimed, x, weight, dy, chosen, drawn};
  if (is->by_panels) {
    if (is->filters % LANES) clear(y_planes(is, scratch), POINTS * is->y_plane);  // as in run_share
    parallel(is->pool, read_tiles, &j, is->block / ROWS);
    if (is->wanted & 2) deal(drawn, is->shares), parallel(is->pool, panels_of_dw, &j, is->shares);
    if (is->wanted & 1) deal(drawn, is->shares), parallel(is->pool, panels_of_dx, &j, is->shares);
    if (is->wanted & 1) parallel(is->pool, write_image, &j, is->w.images);
    return;
  }
  for (long share = 0; share < is->shares; share++) claimed[share] = start_of(is, share + !(is->wanted & 1));
  if (is->wanted & 1) parallel(is->pool, prepare_filters, &j, ceil_div(is->w.channels, COLUMNS));
  parallel(is->pool, run_share, &j, is->shares);
  if (is->wanted & 2) parallel(is->pool, gather, &j, ceil_div(is->filters, COLUMNS));
}
