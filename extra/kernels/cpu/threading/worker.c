// The life of one of the pool's threads.
#include "threads.h"

// About a millisecond of looking for work: enough to stay awake while Python starts a step's next kernel.
enum { PATIENCE = 4000 };

void worker(pool *p, long thread) {
  for (long idle = 0; !ATOMIC(load_n, &p->stop);) {
    if (work(p, thread)) {
      idle = 0;
    } else if (++idle < PATIENCE) {
      p->yield();
    } else {
      char token;
      ATOMIC(fetch_add, &p->sleepers, 1);
      p->read(p->read_end, &token, 1);
      idle = 0;
    }
  }
}
