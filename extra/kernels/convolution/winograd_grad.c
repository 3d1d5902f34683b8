// Both gradients of winograd.c, as its stages transposed and run backwards. They share the transform of dy:
//   D = A dy At,   dw = Gt [sum over tiles of (Bt x B) * D] G,   dx += B [D * (G w Gt)] Bt.
// Each share has whole images and a sum of its own for dw, and the sums are added in a fixed order. Cores differ in
// speed, so a share that is done takes over the rest of another's dx: an image's dx is the same whoever computes it.
#include "product.h"
#include "winograd.h"

typedef struct {
  const arguments *is;
  float *dx, *dw, *scratch;  // scratch: the filters' sheets; then for each share, its sum, and planes of x and of dy
  long *claimed;             // for each share, the tile up to which somebody has taken dx on; it ends an image
  const float *x, *weight, *dy;
  const signed char *chosen;
} job;

INLINE float *sum_of(const job *j, long share) {
  return j->scratch + points(j->is) * j->is->sheet + share * j->is->share_size;
}

FUNCTION void prepare_filters(const void *any, long panel) {
  const job *j = any;
  transform_filters(j->is, j->scratch, j->weight, panel, 1);
}

// The gradient at pixel (r, s) of a tile. Behind a pool it is the window's for the pixel that was chosen, else zero.
INLINE vec gradient_at(const job *j, const place *p, long c, const int r, const int s, const int pools) {
  if (!INSIDE(*p, r >> pools, s >> pools)) return (vec){0};
  const long at = OFFSET(*p, r >> pools, s >> pools) + c;
  if (!pools) return VEC(j->dy + at);
  mask which = __builtin_convertvector(*(const choices *)(j->chosen + at), mask);
  return (vec)((which == r % 2 * 2 + s % 2) & (mask)VEC(j->dy + at));
}

INLINE by_kind transform_dy(const job *any, float *planes, long first, long count, const int m, const int pools) {
  const job j = *any;
  const long plane = j.is->y_plane;
  by_kind used = {0};
  EACH_TILE(j.is, t, tile, first, count) {
    const place p = output_place(j.is, tile);
    const by_kind at = next_rows(j.is, tile, &used, j.is->y_row);
    EACH_VECTOR(c, j.is->filters)
    TRANSFORM(m + 2, AT(m), 1, m, gradient_at(&j, &p, c, r, s, pools),
              UNROLLED(s, m + 2) put_operand(planes + POINT(at, m, r, s, plane), c, line[s], LANES))
  }
  return used;
}

// Neighbouring tiles overlap in the input, so they are added to an image that its first tile has cleared.
INLINE void add_to_dx(const arguments *is, float *dx, const float *planes, long first, long count, const int m,
                      const int step) {
  const long plane = is->x_plane, image = is->w.y.in * is->w.x.in * is->w.channels;
  mask lane;
  UNROLLED(i, LANES) lane[i] = i;
  by_kind used = {0};
  EACH_TILE(is, t, tile, first, count) {
    if (!tile.y && !tile.x) clear(dx + tile.image * image, image);
    const place p = input_place(is, tile);
    const by_kind at = next_rows(is, tile, &used, is->x_row);
    EACH_STEP(c, is->w.channels, step) {
      const mask fresh = lane >= (int)(from - c);  // not the lanes that a last vector has in common with another
      TRANSFORM(m + 2, BT(m), 1, m + 2, get(planes + POINT(at, m, r, s, plane) + c, step),
                UNROLLED(s, m + 2) if (INSIDE(p, r, s)) {
                  float *to = dx + OFFSET(p, r, s) + c;
                  put(to, get(to, step) + (vec)(fresh & (mask)line[s]), step);
                })
    }
  }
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
  float *sum = sum_of(j, share), *v = sum + points(is) * is->sheet, *d = v + points(is) * is->x_plane;
  float *spare = d + points(is) * is->y_plane;
  if (for_dw) transform_inputs(is, v, j->x, first, count);
  const by_kind rows = is->pools    ? transform_dy(j, d, first, count, 4, 1)
                       : is->m == 4 ? transform_dy(j, d, first, count, 4, 0)
                                    : transform_dy(j, d, first, count, 3, 0);
  const stretch next_x = stretch_of(is, first + count, 0), next_dy = stretch_of(is, first + count, 1);
  for (long i = 0; i < points(is); i++) {
    const long tiles = at_point(is, &rows, i);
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
  if (for_dx) WITH_M_AND_STEP(is, add_to_dx, is, j->dx, v, first, for_dx);
}

FUNCTION void run_share(const void *any, long share) {
  const job *j = any;
  const arguments *is = j->is;
  if (is->filters % LANES)  // the products read the padding of dy's rows
    clear(sum_of(j, share) + points(is) * (is->sheet + is->x_plane), points(is) * is->y_plane);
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

// Adds up the shares of one panel of filters, and writes them as OIHW.
FUNCTION void gather(const void *any, long panel) {
  const job *j = any;
  const arguments *is = j->is;
  const long channels = is->w.channels, k = panel * COLUMNS, width = panel_width(is->filters - k), sheet = is->sheet;
  float *sum = sum_of(j, 0) + k * round_up(channels, ROWS), taps[9][COLUMNS];
  for (long share = 1; share < is->shares; share++)
    for (float *at = sum; at < sum + points(is) * sheet; at += sheet)
      PLAIN_LOOP for (long i = 0; i < channels * width; i += LANES) VEC(at + i) += VEC(at + share * is->share_size + i);
  for (long c = 0; c < channels; c++) {
    PLAIN_LOOP for (long i = 0; i < width; i += LANES) {
#define TAPS(m)                                                                         \
  TRANSFORM(3, G(m), 1, m + 2, VEC(sum + (r * (m + 2) + s) * sheet + c * width + i), \
            UNROLLED(s, 3) VEC(taps[3 * r + s] + i) = line[s])
      if (is->m == 4) TAPS(4) else TAPS(3)
    }
    PLAIN_LOOP for (long i = 0; i < min(COLUMNS, is->filters - k); i++) {
      UNROLLED(tap, 9) j->dw[((k + i) * channels + c) * 9 + tap] = taps[tap][i];
    }
  }
}

void winograd_grad(const arguments *is, float *dx, float *dw, float *scratch, const float *x, const float *weight,
                   const float *dy, const signed char *chosen) {
  long claimed[is->shares];
  for (long share = 0; share < is->shares; share++) claimed[share] = start_of(is, share + !(is->wanted & 1));
  job j = {is, dx, dw, scratch, claimed, x, weight, dy, chosen};
  if (is->wanted & 1) parallel(is->pool, prepare_filters, &j, ceil_div(is->w.channels, COLUMNS));
  parallel(is->pool, run_share, &j, is->shares);
  if (is->wanted & 2) parallel(is->pool, gather, &j, ceil_div(is->filters, COLUMNS));
}
