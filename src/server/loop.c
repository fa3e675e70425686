/* loop.c: the turn of an event loop, and the ways in which other threads wake it. */
#include "server/loop.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/thread.h"
#include "server/connection_life.h"
#include "server/dispatch.h"
#include "server/lookups.h"

enum { SWEEP_INTERVAL_MS = 250, RETRY_INTERVAL_MS = 2 };

/* A busy loop collects at the end of its turn, which spares the launcher a system call. */
static void on_batches_done(void *context)
{
    struct loop *loop = context;
    if (loop->may_sleep)
        loop_wake(loop);
}

void loop_note_log_progress(struct loop *loop)
{
    if (atomic_exchange(&loop->wants_log_news, false)) {
        loop->has_log_news = true;
        loop_wake(loop);
    }
}

void loop_request_stop(struct loop *loop)
{
    loop->wants_stop = true;
    loop_wake(loop);
}

bool loop_adopt(struct loop *loop, int fd)
{
    pthread_mutex_lock(&loop->inbox_lock);
    char *place = buffer_extend(&loop->inbox, sizeof fd);
    if (place) {
        memcpy(place, &fd, sizeof fd);
        loop->n_connections++;
    }
    pthread_mutex_unlock(&loop->inbox_lock);
    loop_wake(loop);
    return place != NULL;
}

static void empty_inbox(struct loop *loop)
{
    pthread_mutex_lock(&loop->inbox_lock);
    struct buffer inbox = loop->inbox;
    struct task *done = loop->done;
    loop->inbox = (struct buffer){0};
    loop->done = NULL;
    pthread_mutex_unlock(&loop->inbox_lock);
    for (; done; done = done->next)
        dispatch_end_work(done);
    for (size_t at = 0; at < inbox.size; at += sizeof(int)) {
        int fd = (int)load_u32(inbox.data + at);
        if (!connection_open(loop, fd)) {
            close(fd);
            loop->n_connections--;
        }
    }
    buffer_free(&inbox);
}

static void on_sweep(uv_timer_t *timer)
{
    struct loop *loop = timer->loop->data;
    for (struct connection *each = LIST_FIRST(&loop->connections); each;
         each = LIST_NEXT(each, in_loop))
        loop->wants_sweep |= connection_sweep(each);
    loop_wake(loop); /* timers run before the loop sleeps, not before its turn ends */
}

static void on_retry(uv_timer_t *timer)
{
    struct loop *loop = timer->loop->data;
    for (struct connection *each = LIST_FIRST(&loop->connections); each;
         each = LIST_NEXT(each, in_loop)) {
        if (each->awaits_filter) {
            each->awaits_filter = false;
            each->active_ms = uv_now(&loop->uv);
            connection_touch(each);
        }
    }
    loop_wake(loop);
}

static void start_if_wanted(bool *is_wanted, uv_timer_t *timer, uv_timer_cb run, uint64_t in_ms)
{
    if (*is_wanted && !uv_is_active((uv_handle_t *)timer))
        uv_timer_start(timer, run, in_ms, 0);
    *is_wanted = false;
}

static void on_wakeup(uv_async_t *wakeup)
{
    struct loop *loop = wakeup->loop->data;
    loop->may_sleep = false;
    loop_count(&loop->counts.n_wakeups, 1);
    /* Read first: no socket is adopted after the request to stop, so none can be missed. */
    bool wants_stop = loop->wants_stop;
    empty_inbox(loop);
    if (atomic_exchange(&loop->has_log_news, false))
        for (struct connection *each = LIST_FIRST(&loop->awaiting_log); each;
             each = LIST_NEXT(each, in_awaiting_log))
            connection_touch(each);
    if (atomic_exchange(&loop->has_hello, false))
        for (struct connection *each = LIST_FIRST(&loop->connections); each;
             each = LIST_NEXT(each, in_loop))
            if (each->session.hello.is_subscribed)
                connection_touch(each);
    if (wants_stop && !loop->stop_started_ms) {
        loop->stop_started_ms = max_u64(uv_now(&loop->uv), 1);
        for (struct connection *each = LIST_FIRST(&loop->connections); each;
             each = LIST_NEXT(each, in_loop))
            connection_touch(each);
        loop->wants_sweep = true;
    }
}

static void on_busy_turn_start(uv_idle_t *idle)
{
    struct loop *loop = idle->loop->data;
    for (struct connection *each; (each = LIST_FIRST(&loop->deferred));) {
        LIST_REMOVE(each, in_touched);
        LIST_INSERT_HEAD(&loop->touched, each, in_touched);
    }
}

static struct spin *present_spin(struct loop *loop)
{
    return LIST_EMPTY(&loop->awaiting_log) ? &loop->request_spin : &loop->log_spin;
}

/* Whether the log's news or a client's next small request is so near that sleeping would cost more.
 * Waking the loop is most of what a single lookup costs it. */
static bool expects_events(struct loop *loop)
{
    uint64_t new_bytes = loop->counts.received_bytes - loop->earlier_bytes;
    loop->earlier_bytes += new_bytes;
    if (new_bytes > 0)
        loop->read_little = new_bytes <= SPIN_SMALL_BYTES;
    bool awaits_log = !LIST_EMPTY(&loop->awaiting_log);
    if (!awaits_log)
        spin_end_wait(&loop->log_spin);
    return (awaits_log || loop->read_little) && spin_goes_on(present_spin(loop));
}

static void on_turn_end(uv_check_t *check)
{
    struct loop *loop = check->loop->data;
    loop->n_turns++;
    if (!LIST_EMPTY(&loop->touched))
        spin_end_wait(&loop->request_spin);
    else if (uv_is_active((uv_handle_t *)&loop->polling))
        spin_yield(present_spin(loop));
    do {
        loop->may_sleep = false;
        batcher_flush(loop->batcher);
        batcher_collect(loop->batcher);
        while (!LIST_EMPTY(&loop->touched))
            connection_serve(LIST_FIRST(&loop->touched));
        batcher_flush(loop->batcher);
        /* A batch that ends after this store wakes the loop; one before it is collected here. */
        loop->may_sleep = !batcher_expects_answers(loop->batcher);
    } while (batcher_collect(loop->batcher) || !LIST_EMPTY(&loop->touched));
    if (!expects_events(loop) && loop->may_sleep && LIST_EMPTY(&loop->deferred))
        uv_idle_stop(&loop->polling);
    else
        uv_idle_start(&loop->polling, on_busy_turn_start);
    start_if_wanted(&loop->wants_sweep, &loop->sweep, on_sweep, SWEEP_INTERVAL_MS);
    start_if_wanted(&loop->wants_retry, &loop->retry, on_retry, RETRY_INTERVAL_MS);
    lookups_forget_recent(loop);
    if (loop->stop_started_ms && LIST_EMPTY(&loop->connections))
        uv_stop(&loop->uv);
}

static void *run(void *context)
{
    struct loop *loop = context;
    uv_run(&loop->uv, UV_RUN_DEFAULT);
    return NULL;
}

static void close_handle(uv_handle_t *handle, void *unused)
{
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

void loop_join(struct loop *loop)
{
    pthread_join(loop->thread, NULL);
}

void loop_free(struct loop *loop)
{
    batcher_free(loop->batcher);
    uv_walk(&loop->uv, close_handle, NULL);
    uv_run(&loop->uv, UV_RUN_DEFAULT);
    uv_loop_close(&loop->uv);
    pthread_mutex_destroy(&loop->inbox_lock);
    free(loop);
}

static enum status fail_to_start(int uv_error)
{
    return fail_with(STATUS_IO, "cannot start an event loop: %s", uv_strerror(uv_error));
}

enum status loop_start(struct loop_setup *setup, struct loop **out)
{
    struct loop *loop = calloc(1, sizeof *loop);
    if (!loop)
        return fail_no_memory();
    int error = uv_loop_init(&loop->uv);
    if (error) {
        free(loop);
        return fail_to_start(error);
    }
    loop->setup = setup;
    loop->uv.data = loop;
    loop->may_sleep = true;
    loop->log_spin.max_ns = SPIN_DISK_NS;
    loop->request_spin.max_ns = SPIN_CLIENT_NS;
    loop->recent.access.engine = setup->engine;
    pthread_mutex_init(&loop->inbox_lock, NULL);
    uv_idle_init(&loop->uv, &loop->polling);
    uv_timer_init(&loop->uv, &loop->sweep);
    uv_timer_init(&loop->uv, &loop->retry);
    uv_check_init(&loop->uv, &loop->turn_end);
    uv_check_start(&loop->turn_end, on_turn_end);

    struct batcher_hooks hooks = {on_batches_done, lookups_deliver, loop};
    enum status status = batcher_new(setup->engine, setup->options.choice, hooks, &loop->batcher);
    if (status == STATUS_OK && (error = uv_async_init(&loop->uv, &loop->wakeup, on_wakeup)))
        status = fail_to_start(error);
    if (status == STATUS_OK)
        status = thread_start(&loop->thread, "filterd-loop", run, loop);
    if (status == STATUS_OK)
        *out = loop;
    else
        loop_free(loop);
    return status;
}
