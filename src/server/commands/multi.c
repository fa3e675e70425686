/* multi.c: MULTI, EXEC and DISCARD. */
#include "server/commands/multi.h"

#include <inttypes.h>

#include "engine/quick.h"
#include "server/commands/call.h"
#include "server/commands/listing.h"

/* A longer queue would hold up the other clients of its loop. */
#define SLOW_QUEUE_BYTES (64 * KiB)
/* The same for one that may make a large filter, in which each item touches a new page. */
#define SLOW_SIZING_QUEUE_BYTES 768

/* The queue is a run of these, each followed by its arguments' bytes. It moves as it grows, so
 * only EXEC sets the pointers in `args`. */
struct queued_call {
    const struct command *command;
    size_t size_bytes, n_args;
    struct bytes args[];
};

void multi_abort(struct session *session)
{
    if (!session->in_multi)
        return;
    session_end_multi(session);
    session->in_multi = true;
    session->queue.aborted = true;
}

static enum status append_call(struct command_queue *queue, const struct call *call)
{
    size_t size_bytes = sizeof(struct queued_call) + call->n_args * sizeof(struct bytes);
    for (size_t i = 0; i < call->n_args; i++)
        size_bytes += call->args[i].size;
    size_bytes = round_up(size_bytes, _Alignof(struct queued_call));

    /* Otherwise one client could take the whole budget, and keep it. */
    uint64_t limit_bytes = call->session->max_request_bytes;
    if (queue->calls.size + size_bytes > limit_bytes)
        return fail_with(STATUS_INVALID,
                         "the transaction is larger than the request limit of %" PRIu64 " bytes",
                         limit_bytes);
    struct queued_call *queued = (void *)buffer_extend(&queue->calls, size_bytes);
    if (!queued)
        return STATUS_NO_MEMORY;

    *queued = (struct queued_call){call->command, size_bytes, call->n_args};
    char *to = (char *)(queued->args + call->n_args);
    for (size_t i = 0; i < call->n_args; i++) {
        queued->args[i].size = call->args[i].size;
        to = mempcpy(to, call->args[i].data, call->args[i].size);
    }
    queue->n_calls++;
    queue->flags |= call->command->flags;
    if (queue->calls.size > (queue->flags & CMD_SIZES ? SLOW_SIZING_QUEUE_BYTES : SLOW_QUEUE_BYTES))
        queue->flags |= CMD_SLOW;
    return STATUS_OK;
}

void multi_queue(struct call *call)
{
    struct command_queue *queue = &call->session->queue;
    enum status status = queue->aborted ? STATUS_OK : append_call(queue, call);
    if (status == STATUS_OK) {
        resp_simple(&call->reply, "QUEUED");
        return;
    }
    reply_failure(call, status);
    multi_abort(call->session);
}

/* The call at *offset, which moves past it; NULL at the end. */
static struct queued_call *next_call(const struct command_queue *queue, size_t *offset)
{
    if (*offset == queue->calls.size)
        return NULL;
    struct queued_call *queued = (void *)(queue->calls.data + *offset);
    *offset += queued->size_bytes;
    return queued;
}

/* Points each argument at its bytes, and appends those that name filters to `names`. */
static void prepare_calls(const struct command_queue *queue, struct buffer *names)
{
    size_t offset = 0;
    for (struct queued_call *queued; (queued = next_call(queue, &offset));) {
        const char *data = (const char *)(queued->args + queued->n_args);
        for (size_t i = 0; i < queued->n_args; i++) {
            queued->args[i].data = data;
            data += queued->args[i].size;
        }
        size_t first, n_names = command_n_names(queued->command, queued->n_args, &first);
        buffer_append(names, queued->args + first, n_names * sizeof(struct bytes));
    }
}

struct bytes multi_first_name(const struct session *session)
{
    /* Listings may run for minutes after their locks are gone, so they share no filter's topic. */
    if (command_scope(session->queue.flags) == TRANSACTION_LISTS)
        return bytes_of("MULTI KEYS");
    size_t offset = 0;
    for (struct queued_call *queued; (queued = next_call(&session->queue, &offset));)
        if (queued->command->names == NAMES_FIRST || queued->command->names == NAMES_ALL)
            return (struct bytes){(char *)(queued->args + queued->n_args) + queued->args[0].size,
                                  queued->args[1].size};
    return (struct bytes){0};
}

bool multi_begin_quick(struct call *call)
{
    const struct command_queue *queue = &call->session->queue;
    if (queue->flags & CMD_SLOW)
        return false;
    struct buffer names = call_buffer(call);
    prepare_calls(queue, &names);
    bool is_quick = quick_begin(&call->access, command_scope(queue->flags), (void *)names.data,
                                names.size / sizeof(struct bytes), true);
    buffer_free(&names);
    return is_quick;
}

/* In the place of EXEC's own row and arguments, which nothing reads again. */
static void run_queued(const struct queued_call *queued, struct call *call)
{
    call->command = queued->command;
    call->args = queued->args;
    call->n_args = queued->n_args;
    queued->command->run(call);
}

static void run_in_order(const struct command_queue *queue, struct call *call)
{
    size_t offset = 0;
    resp_array(&call->reply, queue->n_calls);
    for (struct queued_call *queued; (queued = next_call(queue, &offset));) {
        if (queued->command->flags & CMD_WRITES)
            engine_await_memory(&call->access, 0, NULL);
        run_queued(queued, call);
    }
    engine_commit(&call->access);
}

/* Gives the calls that name filters their replies, each after its size. */
static void run_named(const struct command_queue *queue, struct call *call, struct buffer *replies)
{
    struct buffer *out = call->reply.out;
    size_t offset = 0;
    call->reply.out = replies;
    for (struct queued_call *queued; !replies->failed && (queued = next_call(queue, &offset));) {
        size_t start = replies->size;
        if (queued->command->names == NAMES_NONE || !buffer_extend(replies, sizeof(uint64_t)))
            continue;
        run_queued(queued, call);
        store_u64(replies->data + start, replies->size - start - sizeof(uint64_t));
    }
    call->reply.out = out;
}

/* A few bytes of KEYS or INFO can cost any time, and anyone may send them. With no write in the
 * queue their order cannot show, so they run last, with no lock held, on a copy of the names. */
static void run_named_first(const struct command_queue *queue, struct call *call)
{
    struct catalog_copy catalog = {.records = call_buffer(call)};
    struct buffer replies = call_buffer(call);
    if (queue->flags & CMD_CATALOG)
        catalog_copy_take(&catalog, call);
    run_named(queue, call, &replies);
    engine_commit(&call->access);

    if (call_buffer_is_whole(call, &catalog.records) && call_buffer_is_whole(call, &replies)) {
        size_t offset = 0, at = 0;
        call->catalog = &catalog;
        resp_array(&call->reply, queue->n_calls);
        for (struct queued_call *queued;
             !call->reply.out->failed && (queued = next_call(queue, &offset));) {
            if (queued->command->names == NAMES_NONE) {
                run_queued(queued, call);
                continue;
            }
            size_t size = load_u64(replies.data + at);
            buffer_append(call->reply.out, replies.data + at + sizeof(uint64_t), size);
            at += sizeof(uint64_t) + size;
        }
        call->catalog = NULL;
    }
    buffer_free(&catalog.records);
    buffer_free(&replies);
}

static void run_transaction(const struct command_queue *queue, struct call *call)
{
    struct buffer names = call_buffer(call);
    prepare_calls(queue, &names);
    call->access.is_long = queue->flags & CMD_SLOW;
    enum status status = names.failed
                             ? STATUS_NO_MEMORY
                             : engine_begin(&call->access, command_scope(queue->flags),
                                            (void *)names.data, names.size / sizeof(struct bytes));
    if (status != STATUS_OK)
        resp_error(&call->reply, "EXECABORT Transaction discarded because of: %s",
                   status_message());
    else if (queue->flags & CMD_SLOW && !(queue->flags & CMD_WRITES))
        run_named_first(queue, call);
    else
        run_in_order(queue, call);
    buffer_free(&names);
}

void multi_exec(struct call *call)
{
    struct session *session = call->session;
    if (!session->in_multi)
        resp_error(&call->reply, "ERR EXEC without MULTI");
    else if (session->queue.aborted)
        resp_error(&call->reply, "EXECABORT Transaction discarded because of previous errors.");
    else
        run_transaction(&session->queue, call);
    session_end_multi(session);
}

static void run_multi(struct call *call)
{
    if (call->session->in_multi)
        resp_error(&call->reply, "ERR MULTI calls can not be nested");
    else
        resp_simple(&call->reply, "OK");
    call->session->in_multi = true;
}

static void run_discard(struct call *call)
{
    if (call->session->in_multi)
        resp_simple(&call->reply, "OK");
    else
        resp_error(&call->reply, "ERR DISCARD without MULTI");
    session_end_multi(call->session);
}

static void run_watch(struct call *call)
{
    resp_error(&call->reply, "ERR WATCH is not supported: an add already says, in one step, "
                             "whether its key was new");
}

static void run_unwatch(struct call *call)
{
    resp_simple(&call->reply, "OK");
}

const struct command multi_commands[] = {
    {"MULTI", run_multi, 0, 0, CMD_LOOKUP | CMD_UNQUEUED, .summary = "Starts a transaction."},
    {"EXEC", multi_exec, 0, 0, CMD_LOOKUP | CMD_UNQUEUED,
     .summary = "Runs the queued commands as one step."},
    {"DISCARD", run_discard, 0, 0, CMD_LOOKUP | CMD_UNQUEUED,
     .summary = "Drops the queued commands."},
    {"WATCH", run_watch, 1, ARGS_ANY, CMD_LOOKUP | CMD_UNQUEUED, .usage = "name [name ...]",
     .summary = "Not supported."},
    {"UNWATCH", run_unwatch, 0, 0, CMD_LOOKUP, .summary = "Does nothing."},
    {0},
};
