/* load.c: each thread polls its share of the connections and keeps their pipelines full. */
#include "bench/load.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>

#include "base/bitmap.h"
#include "base/clock.h"
#include "bench/answers.h"
#include "client/client.h"
#include "library/cores.h"

#define SILENCE_LIMIT_NS (LOAD_SILENCE_LIMIT_MS * UINT64_C(1000000))

struct flight {
    struct request_batch *batch;
    uint64_t queued_ns;
};

/* One connection, or one caller of the library. */
struct flow {
    size_t index;
    struct filterd_client *client;
    struct flight *flights; /* a ring of `depth` */
    uint64_t n_sent, n_answered, n_sent_at_start;
    bool is_spent; /* it will start no more requests */
    struct partial_answer partial;
};

struct worker {
    struct load *load;
    pthread_t thread;
    struct flow *flows;
    struct pollfd *watched;
    size_t n_flows;
    struct tally tally;
};

/* When the flow may start its next request. The first is never held back. */
static uint64_t due_ns(const struct load *load, const struct flow *flow)
{
    double n_keys =
        (double)((flow->n_sent - flow->n_sent_at_start) * load->workload.cell.batch_keys);
    double keys_per_s = (double)load->limits.keys_per_s;
    return load->started_ns + (keys_per_s > 0 ? (uint64_t)(n_keys * 1e9 / keys_per_s) : 0);
}

/* NULL if the flow is to send nothing now. */
static struct request_batch *next_batch(struct load *load, struct flow *flow, uint64_t now_ns)
{
    struct workload *workload = &load->workload;
    struct load_limits limits = load->limits;
    uint64_t n_sent = flow->n_sent - flow->n_sent_at_start, next_ns = due_ns(load, flow);
    uint64_t run_ns = max_u64(now_ns, next_ns) - load->started_ns;
    bool is_over = load->is_stopped || (limits.duration_ns && run_ns >= limits.duration_ns);
    flow->is_spent |= load->failure.status ||
                      (limits.max_requests && n_sent == limits.max_requests) ||
                      (is_over && n_sent > 0);
    if (flow->is_spent || now_ns < next_ns)
        return NULL;
    if (!cell_writes(&workload->cell))
        return &workload
                    ->batches[(flow->index + flow->n_sent * load->n_flows) % workload->n_batches];

    uint64_t depth = workload->cell.depth;
    struct request_batch *batch = &workload->batches[flow->index * depth + flow->n_sent % depth];
    flow->is_spent = !workload_claim(workload, flow->index % workload->target->n_ports, batch);
    return flow->is_spent ? NULL : batch;
}

static enum status send_requests(struct load *load, struct flow *flow, bool is_writable)
{
    struct channel *channel = &flow->client->channel;
    uint64_t depth = load->workload.cell.depth, now_ns = clock_monotonic_ns();
    is_writable |= !channel_has_unsent(channel);
    while (flow->n_sent - flow->n_answered < depth) {
        struct request_batch *batch = next_batch(load, flow, now_ns);
        if (!batch)
            break;
        workload_queue(&load->workload, batch, channel);
        flow->flights[flow->n_sent++ % depth] = (struct flight){batch, now_ns};
    }
    return is_writable ? channel_write(channel) : STATUS_OK;
}

static enum status take_replies(struct worker *worker, struct flow *flow)
{
    struct load *load = worker->load;
    struct channel *channel = &flow->client->channel;
    enum status status = channel_read(channel);
    uint64_t now_ns = clock_monotonic_ns();
    const struct filterd_reply *reply;
    while (status == STATUS_OK && (status = channel_take(channel, &reply)) == STATUS_OK && reply) {
        if (flow->n_answered == flow->n_sent)
            return fail_with(STATUS_DAMAGED, "the server sent a reply too many");
        struct flight *flight = &flow->flights[flow->n_answered % load->workload.cell.depth];
        status = answers_take_reply(&load->workload, flight->batch, reply, &flow->partial);
        if (status == STATUS_OK && flow->partial.n_keys == 0) {
            tally_request(&worker->tally, flight->batch->keys.n_keys, now_ns - flight->queued_ns);
            worker->tally.text_bytes +=
                request_batch_text_bytes(&load->workload.cell, flight->batch);
            worker->tally.elapsed_ns = now_ns - load->started_ns;
            flow->n_answered++;
        }
    }
    return status;
}

/* Sets what to poll for, and returns until when; 0 if all is done. */
static uint64_t watch_flows(struct worker *worker, uint64_t heard_ns)
{
    uint64_t until_ns = heard_ns + SILENCE_LIMIT_NS, depth = worker->load->workload.cell.depth;
    bool is_done = true;
    for (size_t i = 0; i < worker->n_flows; i++) {
        const struct flow *flow = &worker->flows[i];
        const struct channel *channel = &flow->client->channel;
        short events = channel_has_unsent(channel) ? POLLIN | POLLOUT : POLLIN;
        worker->watched[i] = (struct pollfd){.fd = channel->fd, .events = events};
        is_done &= flow->is_spent && flow->n_answered == flow->n_sent;
        if (!flow->is_spent && flow->n_sent - flow->n_answered < depth)
            until_ns = min_u64(until_ns, due_ns(worker->load, flow));
    }
    return is_done ? 0 : until_ns;
}

static enum status drive_connections(struct worker *worker)
{
    struct load *load = worker->load;
    uint64_t heard_ns = clock_monotonic_ns();
    for (uint64_t until_ns; !load->failure.status && (until_ns = watch_flows(worker, heard_ns));) {
        uint64_t wait_ns = until_ns - min_u64(until_ns, clock_monotonic_ns());
        struct timespec wait = {(time_t)(wait_ns / 1000000000), (long)(wait_ns % 1000000000)};
        int n_ready = ppoll(worker->watched, worker->n_flows, &wait, NULL);
        if (n_ready < 0 && errno != EINTR)
            return fail_errno("poll");
        if (n_ready == 0 && until_ns == heard_ns + SILENCE_LIMIT_NS)
            return fail_with(STATUS_TIMEOUT, "the server did not answer in time");
        if (n_ready > 0)
            heard_ns = clock_monotonic_ns();

        for (size_t i = 0; i < worker->n_flows; i++) {
            struct flow *flow = &worker->flows[i];
            short events = worker->watched[i].revents;
            enum status status = events & ~POLLOUT ? take_replies(worker, flow) : STATUS_OK;
            if (status == STATUS_OK &&
                (events || flow->n_sent - flow->n_answered < load->workload.cell.depth))
                status = send_requests(load, flow, events & POLLOUT);
            if (status != STATUS_OK)
                return status;
        }
    }
    return STATUS_OK;
}

static enum status drive_library(struct worker *worker)
{
    struct load *load = worker->load;
    const struct target *target = load->workload.target;
    struct flow *flow = worker->flows;
    enum status status = STATUS_OK;
    for (; status == STATUS_OK; flow->n_sent++) {
        uint64_t called_ns = clock_monotonic_ns();
        struct request_batch *batch = next_batch(load, flow, called_ns);
        if (!batch)
            break;
        struct keys keys = request_batch_keys(batch);
        status = cores_query(target->entry, &keys, flow->partial.bitmap);
        uint64_t now_ns = clock_monotonic_ns();
        tally_request(&worker->tally, keys.n_keys, now_ns - called_ns);
        worker->tally.elapsed_ns = now_ns - load->started_ns;
        if (status == STATUS_OK)
            status = answers_check_bitmap(&load->workload, batch, flow->partial.bitmap);
    }
    return status;
}

static void *work(void *context)
{
    struct worker *worker = context;
    enum status status = worker->flows->client ? drive_connections(worker) : drive_library(worker);
    failure_note(&worker->load->failure, status);
    worker->tally.cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
    return NULL;
}

void load_start(struct load *load)
{
    for (size_t i = 0; i < load->n_flows; i++) {
        struct flow *flow = &load->flows[i];
        flow->n_sent_at_start = flow->n_sent;
        flow->is_spent = false;
    }
    load->started_ns = clock_monotonic_ns();
    enum status status = STATUS_OK;
    while (load->n_running < load->n_workers && status == STATUS_OK) {
        struct worker *worker = &load->workers[load->n_running];
        memset(&worker->tally, 0, sizeof worker->tally);
        status = thread_start(&worker->thread, "load", work, worker);
        load->n_running += status == STATUS_OK;
    }
    failure_note(&load->failure, status);
}

enum status load_finish(struct load *load)
{
    memset(&load->tally, 0, sizeof load->tally);
    while (load->n_running > 0) {
        struct worker *worker = &load->workers[--load->n_running];
        pthread_join(worker->thread, NULL);
        tally_merge(&load->tally, &worker->tally);
    }
    return failure_report(&load->failure);
}

enum status load_run_for(struct load *load, uint64_t duration_ns)
{
    load->limits.duration_ns = duration_ns;
    load_start(load);
    return load_finish(load);
}

static enum status open_flow(const struct workload *workload, struct flow *flow)
{
    const struct target *target = workload->target;
    flow->flights = calloc(workload->cell.depth, sizeof *flow->flights);
    flow->partial.bitmap = calloc(bitmap_bytes(workload->cell.batch_keys), 1);
    if (!flow->flights || !flow->partial.bitmap)
        return fail_no_memory();
    if (workload->cell.path == PATH_LIBRARY)
        return STATUS_OK;
    struct filterd_client_options options = {.host = target->socket_path,
                                             .port = target->ports[flow->index % target->n_ports],
                                             .tls_ca_file = target->tls_ca_file,
                                             .max_reply_bytes = GiB};
    enum status status = (enum status)filterd_client_connect(&options, &flow->client);
    if (status == STATUS_OK)
        flow->client->channel.may_lend = workload->cell.lend && !cell_writes(&workload->cell);
    return status;
}

enum status load_open(struct load *load)
{
    const struct cell *cell = &load->workload.cell;
    enum status status = workload_make(&load->workload);
    if (status != STATUS_OK)
        return status;
    size_t n_threads = cell->n_client_threads ? cell->n_client_threads : thread_usable_cores();
    size_t n_flows = cell->path == PATH_LIBRARY ? n_threads : cell->n_connections;
    load->n_workers = min_u64(n_threads, n_flows);
    load->flows = calloc(n_flows, sizeof *load->flows);
    load->watched = calloc(n_flows, sizeof *load->watched);
    load->workers = calloc(load->n_workers, sizeof *load->workers);
    if (!load->flows || !load->watched || !load->workers)
        return fail_no_memory();
    load->n_flows = n_flows;

    for (size_t i = 0; i < load->n_workers; i++) {
        size_t first = i * n_flows / load->n_workers, end = (i + 1) * n_flows / load->n_workers;
        load->workers[i].load = load;
        load->workers[i].flows = load->flows + first;
        load->workers[i].watched = load->watched + first;
        load->workers[i].n_flows = end - first;
    }
    for (size_t i = 0; i < n_flows && status == STATUS_OK; i++) {
        load->flows[i].index = i;
        status = open_flow(&load->workload, &load->flows[i]);
    }
    return status;
}

void load_close(struct load *load)
{
    for (size_t i = 0; i < load->n_flows; i++) {
        filterd_client_close(load->flows[i].client);
        free(load->flows[i].flights);
        free(load->flows[i].partial.bitmap);
    }
    free(load->flows);
    free(load->watched);
    free(load->workers);
    workload_free(&load->workload);
}

enum status load_run_once(struct load *load)
{
    enum status status = load_open(load);
    if (status == STATUS_OK)
        status = load_run_for(load, 0);
    if (status == STATUS_OK)
        status = answers_conclude(&load->workload);
    load_close(load);
    return status;
}
