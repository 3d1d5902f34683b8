// A batch of matrices with any strides. Must match batch.py.
enum { BATCH_AXES = 3 };

typedef struct {
  long offset, batch[BATCH_AXES], row, column;  // in floats
} layout;

static inline long count_items(const long sizes[BATCH_AXES]) { return sizes[0] * sizes[1] * sizes[2]; }

// Where matrix number `item` starts.
static inline long place(const layout *of, const long sizes[BATCH_AXES], long item) {
  const long outer = item / sizes[2];
  return of->offset + outer / sizes[1] * of->batch[0] + outer % sizes[1] * of->batch[1] +
         item % sizes[2] * of->batch[2];
}
