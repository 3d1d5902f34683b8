// Arithmetic on strided arrays, as a list of instructions that instructions.py writes. So no formula needs compiling.
//
// The arrays are cut into blocks along their last two axes. Each instruction passes over one whole block, from and to
// registers that stay in the level 1 cache, so memory is read and written once however long the formula is.
#include "activations.h"
#include "threads.h"
#include "transpose.h"

enum { AXES = 8, BUFFERS = 12, REGISTERS = 48 };  // as in memory.py
enum { ROOM = (REGISTERS + 1) * (512 + 64) };     // floats for the registers and the sums, as in instructions.py
enum { GROUP = 4 * LANES };                       // floats in a turn of an instruction's loop
enum { FLOAT, BYTE, INTEGER, UNSIGNED };
enum { LOAD, CONSTANT, STORE, SUM, ADD, MUL, MULTIPLY_ADD, DIVIDE, MAX, CMPLT, CMPNE, WHERE,
       RECIPROCAL, SQRT, ACTIVATE, SLOPE };

typedef struct {
  long buffer, type, offset, stride[AXES];
} array;

typedef struct {
  long operation, to, a, b, c;  // registers, or else an array's number, a constant, or an activation's kind
} instruction;

// A box. Its arrays follow it, and then its instructions. A tile is the blocks that are summed into the same outputs.
typedef struct {
  long axes, size[AXES], step[AXES], summed[AXES], tiles, tiles_in_task, arrays, instructions;
} piece;

typedef struct {
  pool *pool;
  long pieces;
} arguments;

typedef struct {
  const piece *p;
  char **buffers;
} job;

// A value that is the same all over the block fills only one group, and does not move on.
typedef struct {
  const float *at;
  long moves;
} value;

typedef struct {
  long rows, columns, row, column;  // the block's size, and an array's strides in it
} block;

#define EACH_ELEMENT(b) \
  for (long r = 0, i = 0; r < (b).rows; r++) \
    for (long c = 0, at = r * (b).row; c < (b).columns; c++, i++, at += (b).column)
#define EACH_ROW(b) for (long r = 0; r < (b).rows; r++)

INLINE int is_one_run(block b) { return b.column == 1 && (b.rows == 1 || b.row == b.columns); }

INLINE void convert(float *to, const char *from, long type, block b) {
  if (type == BYTE && b.column == 1)
    EACH_ROW(b) for (long c = 0; c < b.columns; c++)
      to[r * b.columns + c] = ((const unsigned char *)from)[r * b.row + c];
  else
    EACH_ELEMENT(b) to[i] = type == BYTE      ? (float)((const unsigned char *)from)[at]
                            : type == INTEGER ? (float)((const int *)from)[at]
                                              : (float)((const unsigned *)from)[at];
}

FUNCTION value fetch(float *to, const char *bytes, long type, block b) {
  const float *from = (const float *)bytes;
  const long count = b.rows * b.columns;
  if (type == FLOAT && is_one_run(b) && count % GROUP == 0) return (value){from, GROUP};
  if (type == FLOAT && !b.row && !b.column) {
    UNROLLED(v, 4) ((vec *)to)[v] = (vec)((mask){0} + *(const int *)from);
    return (value){to, 0};
  }
  UNROLLED(v, 4) ((vec *)(to + round_up(count, GROUP) - GROUP))[v] = (vec){0};  // what lay there might be denormals
  // A row's last vector may run over into the next row, which is written after it, or into the register's margin.
  if (type != FLOAT) convert(to, bytes, type, b);
  else if (b.column == 1)
    EACH_ROW(b) EACH_PART(b.columns) *(vec *)(to + r * b.columns + i) = load(from + r * b.row + i, left);
  else if (b.column == 0)
    EACH_ROW(b) EACH_PART(b.columns)
      *(vec *)(to + r * b.columns + i) = (vec)((mask){0} + *(const int *)(from + r * b.row));
  else if (b.row == 1 && b.rows >= LANES / 2)
    EACH_PART(b.columns)
      transpose_strip(to + i, b.columns, min(LANES, left), from + i * b.column, b.column, left, b.rows);
  else EACH_ELEMENT(b) to[i] = from[at];
  return (value){to, GROUP};
}

FUNCTION void put(char *bytes, long type, block b, value from) {
  float *to = (float *)bytes;
  const long moves = from.moves > 0;
  if (is_one_run(b)) b.columns *= b.rows, b.rows = 1;
  if (type == FLOAT && b.column == 1 && b.rows == 1 && b.columns % GROUP == 0)
    PLAIN_LOOP for (const float *end = to + b.columns; to < end && to != from.at; to += GROUP, from.at += from.moves)
      UNROLLED(v, 4) ((vec *)to)[v] = ((const vec *)from.at)[v];
  else if (type == BYTE && b.column == 1 && moves)
    EACH_ROW(b) for (long c = 0; c < b.columns; c++) bytes[r * b.row + c] = from.at[r * b.columns + c] != 0;
  else if (type == BYTE) EACH_ELEMENT(b) bytes[at] = from.at[i * moves] != 0;
  else if (b.column == 1)
    EACH_ROW(b) EACH_PART(b.columns)
      store(to + r * b.row + i, load(from.at + (r * b.columns + i) * moves, left), left);
  else EACH_ELEMENT(b) to[at] = from.at[i * moves];
}

// Adds a block to `sums`, which has one row if the rows are summed, and one column if the columns are.
FUNCTION void add_up(float *sums, value from, block b, long rows_summed, long columns_summed) {
  const long moves = from.moves > 0;
  if (rows_summed && columns_summed) b.columns *= b.rows, b.rows = 1;
  EACH_ROW(b) {
    const float *row = from.at + r * b.columns * moves;
    if (columns_summed) {
      vec sum = {0};
      EACH_PART(b.columns) sum += load(row + i * moves, left);
      sums[r] += total(sum);
    } else {
      float *to = sums + (rows_summed ? 0 : r * b.columns);
      EACH_PART(b.columns) *(vec *)(to + i) += load(row + i * moves, left);
    }
  }
}

#define PASS(result)                                                                        \
  PLAIN_LOOP for (; to < end; to += GROUP, x.at += x.moves, y.at += y.moves, z.at += z.moves) \
    UNROLLED(v, 4) {                                                                        \
      const vec a = ((const vec *)x.at)[v], b = ((const vec *)y.at)[v], c = ((const vec *)z.at)[v]; \
      ((vec *)to)[v] = (result);                                                            \
    }

INLINE vec square_root(vec x) {
  UNROLLED(i, LANES) x[i] = __builtin_sqrtf(x[i]);
  return x;
}

INLINE void activate(float *to, const float *end, value x, value y, long backward, const int kind) {
  const long moves = x.moves / 4, other = y.moves / 4;
  if (backward) PLAIN_LOOP for (; to < end; to += LANES, x.at += moves, y.at += other)
    *(vec *)to = back_through(*(const vec *)x.at, *(const vec *)y.at, kind);
  else PLAIN_LOOP for (; to < end; to += LANES, x.at += moves) *(vec *)to = activated(*(const vec *)x.at, kind);
}

FUNCTION void compute(const instruction *now, float *to, const float *end, const value *values) {
  value x = values[now->a], y = values[now->b], z = values[now->operation < ACTIVATE ? now->c : now->a];
  switch (now->operation) {
    case ADD: PASS(a + b) break;
    case MUL: PASS(a * b) break;
    case MULTIPLY_ADD: PASS(a * b + c) break;
    case DIVIDE: PASS(a / b) break;
    case MAX: PASS(where(a < b, b, a)) break;
    case CMPLT: PASS(where(a < b, splat(1), splat(0))) break;
    case CMPNE: PASS(where(a != b, splat(1), splat(0))) break;
    case WHERE: PASS(where(a != 0, b, c)) break;
    case RECIPROCAL: PASS(1 / a) break;
    case SQRT: PASS(square_root(a)) break;
    default:
      if (now->c == RELU && now->operation == SLOPE) PASS(back_through(a, b, RELU))
      else if (now->c == RELU) PASS(activated(a, RELU))
      else WITH_ACTIVATION(now->c, activate, to, end, x, y, now->operation == SLOPE)
  }
}

// Moves on to the next block along the axes that are summed, or along the others. Returns 0 after the last.
INLINE int advance(const piece *p, long *index, long summed) {
  for (long axis = p->axes - 1; axis >= 0; axis--)
    if (p->summed[axis] == summed) {
      if ((index[axis] += p->step[axis]) < p->size[axis]) return 1;
      index[axis] = 0;
    }
  return 0;
}

INLINE char *locate(const job *j, const array *of, const long *index, block *b) {
  const long last = j->p->axes - 1;
  long at = of->offset;
  PLAIN_LOOP for (long axis = 0; axis <= last; axis++) at += index[axis] * of->stride[axis];
  b->row = of->stride[last - 1], b->column = of->stride[last];
  return j->buffers[of->buffer] + at * (of->type == BYTE ? 1 : 4);
}

FUNCTION void run_tiles(const void *any, long task) {
  const job *j = any;
  const piece *p = j->p;
  const array *arrays = (const array *)(p + 1);
  const instruction *first = (const instruction *)(arrays + p->arrays), *end = first + p->instructions;
  const long last = p->axes - 1, sums = end[-1].operation == SUM, is_long = p->instructions >= 12;
  const long size = round_up(p->step[last - 1] * p->step[last], 64) + 16;  // of a register, with its margin
  float sum[ROOM] __attribute__((aligned(64))), (*room)[size] = (void *)(sum + size);
  value values[REGISTERS];
  long index[AXES], tile = task * p->tiles_in_task;
  PLAIN_LOOP for (long axis = last, left = tile; axis >= 0; axis--) {
    const long count = p->summed[axis] ? 1 : ceil_div(p->size[axis], p->step[axis]);
    index[axis] = left % count * p->step[axis], left /= count;
  }
  for (; first->operation == CONSTANT; first++) {
    UNROLLED(v, 4) ((vec *)room[first->to])[v] = splat(*(const double *)&first->a);
    values[first->to] = (value){room[first->to], 0};
  }
  for (const long stop = min(p->tiles, tile + p->tiles_in_task); tile < stop; tile++, advance(p, index, 0)) {
    block b;
    if (sums) clear(sum, size);
    do {
      b.rows = min(p->step[last - 1], p->size[last - 1] - index[last - 1]);
      b.columns = min(p->step[last], p->size[last] - index[last]);
      // A long formula leaves memory idle, so each operation asks for half of an array's next block.
      const char *ahead[REGISTERS];
      const long half = b.rows * b.columns * sizeof(float) / 2;
      long streams = 0, asked = 0;
      for (const instruction *now = first; now < end; now++) {
        if (now->operation == LOAD || now->operation == STORE) {
          const array *of = arrays + now->b;
          char *at = locate(j, of, index, &b);
          if (is_long && now->operation == LOAD && of->type == FLOAT && is_one_run(b)) ahead[streams++] = at + 2 * half;
          if (now->operation == LOAD) values[now->to] = fetch(room[now->to], at, of->type, b);
          else put(at, of->type, b, values[now->a]);
        } else if (now->operation == SUM) {
          add_up(sum, values[now->a], b, p->summed[last - 1], p->summed[last]);
        } else {
          float *to = room[now->to];
          if (asked < 2 * streams) {
            const char *next = ahead[asked / 2] + asked % 2 * half;
            PLAIN_LOOP for (long i = 0; i < half; i += 64) __builtin_prefetch(next + i, 0, 2);
            asked++;
          }
          if (now[1].operation == STORE) {  // the last result goes straight to its place, if that has the same shape
            const array *of = arrays + end[-1].b;
            float *at = (float *)locate(j, of, index, &b);
            if (end[-1].a == now->to && of->type == FLOAT && is_one_run(b) && b.rows * b.columns % GROUP == 0) to = at;
          }
          compute(now, to, to + b.rows * b.columns, values);
          values[now->to] = (value){to, GROUP};
        }
      }
    } while (advance(p, index, 1));
    if (sums) {
      char *at = locate(j, arrays + end[-1].b, index, &b);
      b.rows = p->summed[last - 1] ? 1 : b.rows, b.columns = p->summed[last] ? 1 : b.columns;
      put(at, FLOAT, b, (value){sum, GROUP});
    }
  }
}

// The caller passes only the buffers that the arrays name. The other parameters hold whatever lay on the stack.
void pointwise(const arguments *is, char *b0, char *b1, char *b2, char *b3, char *b4, char *b5, char *b6, char *b7,
               char *b8, char *b9, char *b10, char *b11) {
  char *buffers[BUFFERS] = {b0, b1, b2, b3, b4, b5, b6, b7, b8, b9, b10, b11};
  job j = {(const piece *)(is + 1), buffers};
  for (long done = 0; done < is->pieces; done++) {
    parallel(is->pool, run_tiles, &j, ceil_div(j.p->tiles, j.p->tiles_in_task));
    j.p = (const piece *)((const instruction *)((const array *)(j.p + 1) + j.p->arrays) + j.p->instructions);
  }
}
