// The thread pool. A kernel splits its work into numbered tasks, which the caller and the workers claim one by one.
// What a task computes never depends on the thread that runs it, so results do not depend on timing.
typedef void (*task_fn)(const void *job, long task);

typedef struct {
  // Filled in by threads.py. There is no libc to link, so its functions come as pointers.
  long stop, threads, read_end, write_end;
  long (*read)(int, void *, unsigned long);
  long (*write)(int, const void *, unsigned long);
  int (*yield)(void);
  // The job in hand. It cannot change while one of its tasks is unfinished. `drawn` is null while there is none.
  task_fn run;
  const void *job;
  long tasks, unclaimed, unfinished, sleepers, *drawn;
} pool;

#define ATOMIC(operation, ...) __atomic_##operation(__VA_ARGS__, __ATOMIC_SEQ_CST)

// Tasks are dealt into one run of neighbours for each thread. A thread draws from its own hand and then from the
// others', so from kernel to kernel it mostly meets the images that its own caches hold. `drawn` counts for each hand.
static inline void deal(long *drawn, long hands) {
  for (long hand = 0; hand < hands; hand++) __atomic_store_n(drawn + hand, 0, __ATOMIC_RELAXED);
}

// Returns `tasks` if all have been drawn.
static inline long draw(long *drawn, long hands, long tasks, long own) {
  for (long tried = 0; tried < hands; tried++) {
    const long hand = (own + tried) % hands, task = hand * tasks / hands + ATOMIC(fetch_add, drawn + hand, 1);
    if (task < (hand + 1) * tasks / hands) return task;
  }
  return tasks;
}

// Runs tasks until none is left. Returns whether it ran any. A thread first takes one off `unclaimed`, and only then
// draws a task: the job cannot end, and so cannot be replaced, until that task is finished.
static inline int work(pool *p, long thread) {
  int worked = 0;
  for (long left; (left = ATOMIC(load_n, &p->unclaimed)) > 0;) {
    if (!ATOMIC(compare_exchange_n, &p->unclaimed, &left, left - 1, 0, __ATOMIC_SEQ_CST)) continue;
    p->run(p->job, draw(p->drawn, p->threads, p->tasks, thread));
    ATOMIC(fetch_sub, &p->unfinished, 1);
    worked = 1;
  }
  return worked;
}

static __attribute__((noinline, unused)) void parallel(pool *p, task_fn run, const void *job, long tasks) {
  long drawn[p->threads], *idle = 0;
  // While another caller has the pool, the tasks run here, one after the other.
  if (tasks == 1 || !ATOMIC(compare_exchange_n, &p->drawn, &idle, drawn, 0, __ATOMIC_SEQ_CST)) {
    for (long task = 0; task < tasks; task++) run(job, task);
    return;
  }
  deal(drawn, p->threads);
  p->run = run, p->job = job, p->tasks = p->unfinished = tasks;
  ATOMIC(store_n, &p->unclaimed, tasks);
  char token = 0;
  for (long asleep = ATOMIC(exchange_n, &p->sleepers, 0); asleep > 0; asleep--) p->write(p->write_end, &token, 1);
  work(p, 0);
  while (ATOMIC(load_n, &p->unfinished)) p->yield();
  ATOMIC(store_n, &p->drawn, 0);
}
