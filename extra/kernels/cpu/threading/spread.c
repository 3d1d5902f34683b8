// Runs one of tinygrad's own kernels on the pool. tinygrad cuts a large one into a part for each core, whose number it
// takes after its buffers, but runs the parts one after the other.
#include "threads.h"

enum { PLACES = 16 };  // as in program.py
// A kernel with fewer parameters ignores the rest, since on x86-64 and ARM64 it is the caller that clears the stack.
typedef void (*kernel)(long, long, long, long, long, long, long, long, long, long, long, long, long, long, long, long);

typedef struct {
  kernel run;
  long count;
  const long *const *buffers;  // where each buffer's address is kept
} job;

static void run_part(const void *any, long part) {
  const job *j = any;
  long a[PLACES];
  for (long i = 0; i < PLACES; i++) a[i] = i < j->count ? *j->buffers[i] : part;
  j->run(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12], a[13], a[14], a[15]);
}

void spread(pool *p, kernel run, long parts, long count, const long *const *buffers) {
  parallel(p, run_part, &(job){run, count, buffers}, parts);
}
