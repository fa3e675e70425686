/* launcher.c: the launcher sends all that waits as soon as a stream is free, so launches grow with
 * the load and need no timer. It polls while work is in flight and briefly after, since a wake-up
 * costs more than a launch, and sleeps otherwise. */
#include "gpu/jobs/launcher.h"

#include <semaphore.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"

enum {
    N_STREAMS = 3, /* the bus stays busy while one launch starts and another drains */
    IDLE_SPIN_NS = 100000,
    BUSY_SPIN_NS = 1000000,
};

struct launcher {
    /* Shared with the loops, and kept off the lines that only this thread uses. */
    _Alignas(LINE_BYTES) _Atomic(struct gpu_slab *) inbox; /* newest first */
    _Atomic bool sleeping, stopping;
    sem_t wake;

    _Alignas(LINE_BYTES) struct card *card;
    struct placer *placer;
    pthread_t thread;
    bool started;
    struct slab_queue waiting, done;
    struct launch launches[N_STREAMS];
    uint64_t n_serials;
    const struct launch *patching; /* the latest launch with a patch, while it is in flight */
    cudaEvent_t patched, drained;
};

static void take_inbox(struct launcher *launcher)
{
    if (!atomic_load_explicit(&launcher->inbox, memory_order_relaxed))
        return;
    struct gpu_slab *oldest = NULL, *next;
    for (struct gpu_slab *slab = atomic_exchange(&launcher->inbox, NULL); slab; slab = next) {
        next = slab->next;
        slab->next = oldest;
        oldest = slab;
    }
    for (struct gpu_slab *slab = oldest; slab; slab = next) {
        next = slab->next;
        slab_queue_append(&launcher->waiting, slab);
    }
}

/* A patch runs alone: after every earlier launch, and before every later one. */
static enum status enqueue_patch(struct launcher *launcher, struct launch *launch)
{
    cudaStream_t stream = launch->queue.stream;
    cudaError_t error = cudaSuccess;
    for (size_t i = 0; i < N_STREAMS && error == cudaSuccess; i++) {
        const struct launch *other = &launcher->launches[i];
        if (other == launch || !other->in_flight)
            continue;
        error = cudaEventRecord(launcher->drained, other->queue.stream);
        if (error == cudaSuccess)
            error = cudaStreamWaitEvent(stream, launcher->drained, 0);
    }
    launcher->patching = launch;
    launcher->card->n_patched_lines += launch->queue.n_lines;
    enum status status = card_status(error, "order a patch");
    if (status == STATUS_OK)
        status = card_queue_send_patch(&launch->queue);
    if (status == STATUS_OK)
        status = card_status(cudaEventRecord(launcher->patched, stream), "order a patch");
    return status;
}

static enum status enqueue(struct launcher *launcher, struct launch *launch)
{
    cudaStream_t stream = launch->queue.stream;
    enum status status = STATUS_OK;
    if (card_queue_has_patch(&launch->queue))
        status = enqueue_patch(launcher, launch);
    else if (launcher->patching)
        status = card_status(cudaStreamWaitEvent(stream, launcher->patched, 0), "order a lookup");
    if (status != STATUS_OK || launch_n_runs(launch) == 0)
        return status;
    launcher->card->n_launches++;
    cudaError_t error = cudaSuccess;
    if (launch->words.n_runs > 0)
        error = kernel_lookup(launch->words.runs, launch->words.n_runs, stream);
    if (launch->bases.n_runs > 0 && error == cudaSuccess)
        error = kernel_lookup_bases(launch->bases.runs, launch->bases.n_runs, stream);
    return card_status(error, "launch a lookup");
}

static enum status start_launch(struct launcher *launcher, bool *started)
{
    struct launch *launch = launcher->launches;
    while (launch < launcher->launches + N_STREAMS && launch->in_flight)
        launch++;
    if (!launcher->waiting.first || launch == launcher->launches + N_STREAMS)
        return STATUS_OK;

    launch->serial = ++launcher->n_serials;
    launch_fill(launch, &launcher->waiting, &launcher->done);
    if (launch_n_runs(launch) == 0 && !card_queue_has_patch(&launch->queue)) {
        launch_release(launch, &launcher->done);
        return STATUS_OK;
    }
    *started = launch->in_flight = true;
    enum status status = enqueue(launcher, launch);
    launch->start_ns = clock_monotonic_ns();
    return status;
}

static enum status reap(struct launcher *launcher)
{
    for (size_t i = 0; i < N_STREAMS; i++) {
        struct launch *launch = &launcher->launches[i];
        if (!launch->in_flight)
            continue;
        bool done;
        enum status status = card_queue_poll(&launch->queue, launch->start_ns, &done);
        if (status != STATUS_OK)
            return status;
        if (done)
            launch_release(launch, &launcher->done);
        if (done && launcher->patching == launch)
            launcher->patching = NULL;
    }
    return STATUS_OK;
}

/* The placer then frees what the card holds. */
static void give_up(struct launcher *launcher)
{
    card_fail(launcher->card);
    placer_wake(launcher->placer);
}

/* Nothing that a failed card had in hand is trusted. */
static void fail_everything(struct launcher *launcher)
{
    for (size_t i = 0; i < N_STREAMS; i++) {
        struct launch *launch = &launcher->launches[i];
        if (!launch->in_flight)
            continue;
        card_queue_quiesce(&launch->queue);
        for (struct gpu_slab *slab = launch->slabs.first; slab; slab = slab->next)
            slab_abandon_bits(slab);
        launch_release(launch, &launcher->waiting);
    }
    for (struct gpu_slab *slab; (slab = slab_queue_take(&launcher->waiting));) {
        for (struct gpu_job *job = slab->jobs; job < slab->jobs + slab->n_jobs; job++)
            job->outcome = launcher->card->tables_lost && job->placed ? JOB_LOST : JOB_UNANSWERED;
        slab_queue_append(&launcher->done, slab);
    }
}

static bool tell_owners(struct launcher *launcher)
{
    bool any = launcher->done.first != NULL;
    for (struct gpu_slab *slab; (slab = slab_queue_take(&launcher->done));)
        slab->on_done(slab);
    return any;
}

/* Returns whether anything happened. Answers do not wait for the next launch, which takes 5 us. */
static bool step(struct launcher *launcher)
{
    if (!launcher->card->faulted && reap(launcher) != STATUS_OK)
        give_up(launcher);
    bool busy = tell_owners(launcher);
    take_inbox(launcher);
    if (!launcher->card->faulted && start_launch(launcher, &busy) != STATUS_OK)
        give_up(launcher);
    if (launcher->card->faulted)
        fail_everything(launcher);
    return tell_owners(launcher) || busy;
}

static bool has_work(const struct launcher *launcher)
{
    for (size_t i = 0; i < N_STREAMS; i++)
        if (launcher->launches[i].in_flight)
            return true;
    return launcher->waiting.first != NULL;
}

static void sleep_until_woken(struct launcher *launcher)
{
    /* Set first: wake() looks at it after it has given a reason to wake. */
    launcher->sleeping = true;
    if (!launcher->inbox && !launcher->stopping)
        sem_wait(&launcher->wake);
    launcher->sleeping = false;
}

static void *run_launcher(void *context)
{
    struct launcher *launcher = context;
    if (card_select(launcher->card) != STATUS_OK)
        give_up(launcher);
    for (uint64_t busy_ns = 0;;) {
        bool stopping = launcher->stopping, busy = step(launcher);
        uint64_t now_ns = clock_monotonic_ns();
        if (busy) {
            busy_ns = now_ns;
        } else if (has_work(launcher)) {
            if (now_ns - busy_ns > BUSY_SPIN_NS)
                card_nap();
        } else if (stopping) {
            return NULL;
        } else if (now_ns - busy_ns > IDLE_SPIN_NS) {
            sleep_until_woken(launcher);
            busy_ns = clock_monotonic_ns();
        }
    }
}

static void wake(struct launcher *launcher)
{
    if (launcher->sleeping && atomic_exchange(&launcher->sleeping, false))
        sem_post(&launcher->wake);
}

void launcher_submit(struct launcher *launcher, struct gpu_slab *slab)
{
    struct gpu_slab *newest = atomic_load_explicit(&launcher->inbox, memory_order_relaxed);
    do
        slab->next = newest;
    while (!atomic_compare_exchange_weak(&launcher->inbox, &newest, slab));
    wake(launcher);
}

/* Loads the kernels, which the runtime does at their first use and with every stream stopped. It
 * also finds out now if the build has no code for this card. */
static enum status warm_up(struct card_queue *queue)
{
    void *line = pinned_address(&queue->memory, queue->patch->lines[1]);
    queue->patch->targets[queue->n_lines++] = line;
    struct lookup_run no_layers = {
        .words = line, .bits = line, .starts = line, .n_keys = ROW_BASES, .span = 1};
    cudaError_t error = kernel_lookup(&no_layers, 1, queue->stream);
    no_layers.lists = line;
    if (error == cudaSuccess)
        error = kernel_lookup(&no_layers, 1, queue->stream);
    no_layers.input = JOB_BASES;
    if (error == cudaSuccess)
        error = kernel_lookup_bases(&no_layers, 1, queue->stream);
    enum status status = card_status(error, "launch a lookup");
    return status == STATUS_OK ? card_queue_flush(queue) : status;
}

enum status launcher_open(struct card *card, const struct slab_pool *pool, struct placer *placer,
                          struct launcher **out)
{
    struct launcher *launcher = aligned_alloc(LINE_BYTES, sizeof *launcher);
    if (!launcher)
        return fail_no_memory();
    *launcher = (struct launcher){.card = card, .placer = placer};
    sem_init(&launcher->wake, 0, 0);

    cudaError_t error = cudaEventCreateWithFlags(&launcher->patched, cudaEventDisableTiming);
    if (error == cudaSuccess)
        error = cudaEventCreateWithFlags(&launcher->drained, cudaEventDisableTiming);
    enum status status = card_status(error, "create an event");
    for (size_t i = 0; i < N_STREAMS && status == STATUS_OK; i++) {
        launcher->launches[i] = (struct launch){.slab_memory = &pool->memory, .placer = placer};
        status = card_queue_open(&launcher->launches[i].queue, card);
    }
    if (status == STATUS_OK)
        status = warm_up(&launcher->launches[0].queue);
    if (status == STATUS_OK)
        status = thread_start(&launcher->thread, "gpu-launcher", run_launcher, launcher);
    launcher->started = status == STATUS_OK;
    if (launcher->started)
        *out = launcher;
    else
        launcher_close(launcher);
    return status;
}

void launcher_close(struct launcher *launcher)
{
    if (!launcher)
        return;
    launcher->stopping = true;
    wake(launcher);
    if (launcher->started)
        pthread_join(launcher->thread, NULL);
    for (size_t i = 0; i < N_STREAMS; i++)
        card_queue_close(&launcher->launches[i].queue);
    if (launcher->patched)
        (void)cudaEventDestroy(launcher->patched);
    if (launcher->drained)
        (void)cudaEventDestroy(launcher->drained);
    sem_destroy(&launcher->wake);
    free(launcher);
}
