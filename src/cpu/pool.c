/* The pool's workers are the calling thread, which is worker 0, and the helpers that the pool
 * starts.
 *
 * One job runs at a time. The caller offers it to the first few helpers, and each that takes its
 * seat claims tasks until none is left. The caller works too and then withdraws the offer, so it
 * never waits for a helper that is still waking up. Helpers only read the offer, and each writes a
 * seat of its own: contending for one cache line would cost more than a small job.
 *
 * Each worker starts on the same range of the tasks in every job, whose data its own cache may
 * still hold from the last one, and then steals from the other ranges. */
#include "cpu/pool.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "core/settings.h"
#include "cpu/processors.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

enum {
    MAX_THREADS = 1024,
    MAX_RANGES = 64,
    SPINS_BEFORE_SLEEP = 2000, /* some 50 us: calls in a loop find their helpers awake */
};

typedef struct task_range {
    _Alignas(64) _Atomic int64_t next_task; /* on a cache line of its own */
    int64_t end;
} task_range;

typedef struct job {
    rfi_task *run;
    void *context;
    task_range *ranges;
    int32_t range_count;
} job;

typedef struct seat {
    _Alignas(64) atomic_bool is_taken;
} seat;

typedef struct pool_state {
    pthread_mutex_t mutex;
    pthread_cond_t offered;
    atomic_bool busy;
    atomic_int started; /* helpers that have numbered themselves; the caller is thread 0 */
    int32_t helpers;    /* this and `job` belong to the caller that set `busy` */

    /* The offer is the job's number times MAX_THREADS, plus the last thread that may join it. */
    _Alignas(64) _Atomic uint64_t offer;
    const job *job;
} pool_state;

#define IDLE_POOL {.mutex = PTHREAD_MUTEX_INITIALIZER, .offered = PTHREAD_COND_INITIALIZER}

static seat seats[MAX_THREADS];
static pool_state pool = IDLE_POOL;
static int32_t available_threads;

static void count_threads(void) {
    const char *setting = rfi_get_settings()->threads;
    int64_t count = setting ? strtol(setting, NULL, 10) : 0;
    if (count <= 0)
        count = rfi_processor_count();
    available_threads = (int32_t)rfi_clamp(count, 1, MAX_THREADS);
}

/* A forked child has none of the helpers, and may have the mutex locked by one. */
static void reset_in_child(void) {
    for (int32_t thread = 1; thread <= pool.started; thread++)
        seats[thread].is_taken = false;
    pool = (pool_state)IDLE_POOL;
}

static void set_up(void) {
    count_threads();
    pthread_atfork(NULL, NULL, reset_in_child);
}

int32_t rfi_thread_count(int32_t limit) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
    return limit > 0 && limit < available_threads ? limit : available_threads;
}

rf_status rfi_allocate_scratch(int64_t bytes, char **scratch) {
    enum { ALIGNMENT = 64 };
    size_t rounded = (size_t)rfi_round_up(rfi_max(bytes, 1), ALIGNMENT);
    *scratch = aligned_alloc(ALIGNMENT, rounded);
    if (!*scratch)
        return RFI_NO_MEMORY("%zu bytes of scratch", rounded);
    return RF_OK;
}

static void run_tasks(const job *work, int32_t thread) {
    for (int32_t i = 0; i < work->range_count; i++) {
        task_range *from = &work->ranges[(thread + i) % work->range_count];
        while (from->next_task < from->end) { /* a look does not take the line from its owner */
            int64_t task = from->next_task++;
            if (task < from->end)
                work->run(work->context, task, thread);
        }
    }
}

static void run_in_default_float_mode(const job *work, int32_t thread) {
#ifdef __x86_64__
    enum { DEFAULT_MXCSR = 0x1f80 }; /* fesetenv would also reset the x87, ten times slower */
    unsigned callers_mode = _mm_getcsr();
    _mm_setcsr(DEFAULT_MXCSR);
    run_tasks(work, thread);
    _mm_setcsr(callers_mode);
#else
    fenv_t callers_mode;
    fegetenv(&callers_mode);
    fesetenv(FE_DFL_ENV);
    run_tasks(work, thread);
    fesetenv(&callers_mode);
#endif
}

static void relax(void) {
#ifdef __x86_64__
    _mm_pause();
#else
    sched_yield();
#endif
}

/* Any job keeps a helper awake, or each that it has no part in would pay to wake it. */
static uint64_t wait_for_offer(uint64_t last) {
    for (int spin = 0; spin < SPINS_BEFORE_SLEEP; spin++) {
        uint64_t offer = pool.offer;
        if (offer != last)
            return offer;
        relax();
    }
    pthread_mutex_lock(&pool.mutex);
    while (pool.offer == last)
        pthread_cond_wait(&pool.offered, &pool.mutex);
    pthread_mutex_unlock(&pool.mutex);
    return pool.offer;
}

static void *help(void *unused) {
    int32_t thread = ++pool.started;
    for (uint64_t offer = 0;;) {
        offer = wait_for_offer(offer);
        if (thread > (int32_t)(offer % MAX_THREADS))
            continue;
        seats[thread].is_taken = true; /* first, so that the caller cannot miss a helper at work */
        if (pool.offer == offer)
            run_in_default_float_mode(pool.job, thread);
        seats[thread].is_taken = false;
    }
    return unused;
}

/* Failing to start a helper only leaves more work to the others. */
static void start_helpers(int32_t wanted) {
    sigset_t all, callers;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers); /* signals are for the program's own threads */
    for (pthread_t thread; pool.helpers < wanted && pthread_create(&thread, NULL, help, NULL) == 0;
         pool.helpers++) {
        rfi_unbind_thread(thread);
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
}

static void wait_for_helpers(int32_t count) {
    int64_t spins = 0;
    for (int32_t thread = 1; thread <= count; thread++)
        while (seats[thread].is_taken) {
            if (spins++ < SPINS_BEFORE_SLEEP)
                relax();
            else
                sched_yield();
        }
}

void rfi_parallel_for(int32_t threads, int64_t tasks, rfi_task *run, void *context) {
    int32_t wanted = (int32_t)rfi_min(threads, tasks) - 1;
    task_range ranges[MAX_RANGES];
    job work = {run, context, ranges, (int32_t)rfi_clamp(wanted + 1, 1, MAX_RANGES)};
    for (int32_t i = 0; i < work.range_count; i++) {
        atomic_init(&ranges[i].next_task, tasks * i / work.range_count);
        ranges[i].end = tasks * (i + 1) / work.range_count;
    }
    if (wanted <= 0 || atomic_exchange(&pool.busy, true)) {
        run_in_default_float_mode(&work, 0);
        return;
    }
    if (pool.helpers < wanted)
        start_helpers(wanted);
    uint64_t withdrawn = pool.offer + MAX_THREADS;
    pthread_mutex_lock(&pool.mutex);
    pool.job = &work;
    pool.offer = withdrawn + (uint64_t)wanted;
    pthread_mutex_unlock(&pool.mutex);
    pthread_cond_broadcast(&pool.offered);

    run_in_default_float_mode(&work, 0);
    pool.offer = withdrawn;
    wait_for_helpers(wanted);
    pool.job = NULL;
    pool.busy = false;
}
