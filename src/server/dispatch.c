/* dispatch.c: nothing that may take long runs on a loop. */
#include "server/dispatch.h"

#include <stdio.h>
#include <xxhash.h>

#include "base/bitmap.h"
#include "engine/quick.h"
#include "server/lookups.h"

/* Each is about a millisecond's work. */
enum { LOOP_MAX_REQUEST_BYTES = 192 * 1024, LOOP_MAX_LOOKUP_BYTES = 1024 * 1024 };

/* Adds that a worker runs for one connection. */
struct work_pool {
    struct add_pool adds;
    size_t reply_ends[LOOP_POOLED_ADDS];    /* each reply is held for the log by itself */
    char bad_request[STATUS_MESSAGE_BYTES]; /* why the one after them does not parse, or empty */
};

static struct call new_call(struct connection *connection, struct buffer *reply)
{
    return (struct call){
        .args = request_args(&connection->request),
        .n_args = request_n_args(&connection->request),
        .session = &connection->session,
        .access = {.engine = connection->loop->setup->engine},
        .reply = {reply, connection->session.protocol},
    };
}

/* The call's reply is what was appended since out.size was `start`. */
static void finish_call(struct connection *connection, const struct call *call, size_t start)
{
    struct replies *replies = &connection->replies;
    loop_count(&connection->loop->counts.n_commands, 1);
    if (call->access.log_position && !replies_failed(replies))
        replies_hold(replies, start, call->access.log_position);
    if (replies_failed(replies)) {
        replies->out.size = start;
        connection_fail(connection, "the command may have run, but there is no room for its reply");
    } else if (connection->session.wants_close) {
        connection_end(connection, NULL);
    }
}

static bool must_await_answers(struct connection *connection)
{
    if (connection->n_unanswered_keys > 0)
        batcher_flush(connection->loop->batcher);
    return connection->n_unanswered_keys > 0;
}

/* A pool's replies come all at once, which a small share of memory may not hold. */
static bool may_pool(const struct connection *connection, const struct command *command)
{
    return command->run_pooled && !connection_must_economise(connection);
}

static void start_pool(struct add_pool *pool, const struct command *command,
                       const struct call *call)
{
    pool->command = command;
    pool->access = call->access;
    pool->n_items = 1;
    memcpy(pool->args, call->args, 3 * sizeof *call->args);
}

bool dispatch_request(struct connection *connection)
{
    struct call call = new_call(connection, &connection->replies.out);
    if (call.n_args == 0)
        return true;
    size_t start = connection->replies.out.size, size = connection->request.parsed_bytes;
    const struct command *command = command_find(call.args[0]);
    if (command_admit(command, &call)) {
        if (command->batched != BATCHED_NEVER && size <= LOOP_MAX_LOOKUP_BYTES &&
            lookups_batch(connection, command, &call))
            return true;
        connection->awaits_answers =
            command_writes(command, &call) && must_await_answers(connection);
        connection->awaits_login =
            command->flags & CMD_LOGS_IN && !session_may_log_in(call.session);
        if (connection->awaits_answers || connection->awaits_login)
            return false;
        /* A reference held through a DEL would keep the filter's memory from the next command. */
        lookups_forget_recent(connection->loop);
        if (size > LOOP_MAX_REQUEST_BYTES || !command_begin_quick(command, &call)) {
            connection->work.command = command;
            return false;
        }
        if (may_pool(connection, command)) {
            start_pool(&connection->loop->adds, command, &call);
            return true;
        }
        command->run(&call);
        quick_end(&call.access);
    }
    finish_call(connection, &call, start);
    return true;
}

/* It needs no admitting, since nothing has run since the pool's first add. */
bool dispatch_join_pool(struct add_pool *pool, const struct request *request)
{
    const struct bytes *args = request_args(request);
    bool joins = request_n_args(request) == 3 && pool->n_items < LOOP_POOLED_ADDS &&
                 request->parsed_bytes <= LOOP_MAX_REQUEST_BYTES &&
                 command_find(args[0]) == pool->command && bytes_equal(args[1], pool->args[1]);
    if (joins)
        pool->args[2 + pool->n_items++] = args[2];
    return joins;
}

static void add_pooled(struct add_pool *pool, struct call *call)
{
    call->args = pool->args;
    call->n_args = 2 + pool->n_items;
    pool->n_answered = pool->n_items > 1 ? pool->command->run_pooled(call, pool->answers) : 0;
    call->n_args = 3;
}

static void reply_pooled(struct add_pool *pool, struct call *call, size_t item)
{
    if (item < pool->n_answered) {
        resp_boolean(&call->reply, bitmap_get(pool->answers, item));
    } else {
        pool->args[2] = pool->args[2 + item];
        pool->command->run(call);
    }
}

void dispatch_run_pool(struct connection *connection)
{
    struct add_pool *pool = &connection->loop->adds;
    struct call call = new_call(connection, &connection->replies.out);
    call.access = pool->access;
    add_pooled(pool, &call);
    for (size_t i = 0; i < pool->n_items && connection->phase == PHASE_SERVING; i++) {
        size_t start = connection->replies.out.size;
        reply_pooled(pool, &call, i);
        finish_call(connection, &call, start);
    }
    quick_end(&call.access);
    pool->command = NULL;
}

static struct connection *connection_of(struct task *task)
{
    return (struct connection *)(void *)((char *)task - offsetof(struct connection, work.task));
}

static void run_work(struct task *task)
{
    struct connection *connection = connection_of(task);
    struct work *work = &connection->work;
    if (task->writes)
        engine_await_memory(&work->call.access, 0, NULL);
    struct work_pool *pool = (void *)work->pool.data;
    if (pool)
        add_pooled(&pool->adds, &work->call);
    else
        work->command->run(&work->call);
    for (size_t i = 0; pool && i < pool->adds.n_items; i++) {
        reply_pooled(&pool->adds, &work->call, i);
        pool->reply_ends[i] = work->reply.size;
    }
    loop_return_task(connection->loop, task);
}

static void use_up_request(struct connection *connection)
{
    connection->in_used_bytes += connection->request.parsed_bytes;
    request_reset(&connection->request);
}

/* Uses up the work's add and those like it that follow. The next request may be left parsed. */
static void fill_pool(struct connection *connection, struct work_pool *pool)
{
    struct request *request = &connection->request;
    struct buffer *in = &connection->in;
    enum request_state state;
    start_pool(&pool->adds, connection->work.command, &connection->work.call);
    do {
        use_up_request(connection);
        state = request_parse(request, in->data + connection->in_used_bytes,
                              in->size - connection->in_used_bytes,
                              connection->loop->setup->options.max_request_bytes);
    } while (state == REQUEST_COMPLETE && dispatch_join_pool(&pool->adds, request));
    /* A bad line cannot be parsed twice, since part of it may have been unquoted in place. */
    snprintf(pool->bad_request, sizeof pool->bad_request, "%s",
             state == REQUEST_BAD ? status_message() : "");
    if (state == REQUEST_HTTP)
        request_reset(request);
}

static void finish_pool(struct connection *connection, const struct work_pool *pool)
{
    struct work *work = &connection->work;
    for (size_t i = 0, at = 0; i < pool->adds.n_items && connection->phase == PHASE_SERVING; i++) {
        size_t start = connection->replies.out.size;
        buffer_append(&connection->replies.out, work->reply.data + at, pool->reply_ends[i] - at);
        at = pool->reply_ends[i];
        finish_call(connection, &work->call, start);
    }
    if (pool->bad_request[0])
        connection_end(connection, pool->bad_request);
    buffer_free(&work->reply);
}

void dispatch_end_work(struct task *task)
{
    struct connection *connection = connection_of(task);
    struct work *work = &connection->work;
    struct buffer *out = &connection->replies.out;
    size_t start = out->size;
    work->command = NULL;
    if (work->reply.failed) /* which ends the connection */
        status_describe("--max-buffer-memory is used up");
    if (work->pool.data && !work->reply.failed) {
        finish_pool(connection, (void *)work->pool.data);
    } else {
        buffer_append_moving(out, &work->reply);
        finish_call(connection, &work->call, start);
    }
    if (!work->pool.data)
        use_up_request(connection);
    buffer_free(&work->pool);
    connection->active_ms = uv_now(&connection->loop->uv);
    connection_touch(connection);
}

void dispatch_start_work(struct connection *connection)
{
    struct work *work = &connection->work;
    work->call = new_call(connection, &work->reply);
    struct bytes name = command_first_name(work->command, &work->call);
    work->task = (struct task){.run = run_work,
                               .topic = (uint32_t)XXH3_64bits(name.data, name.size),
                               .writes = command_writes(work->command, &work->call)};
    bool has_more =
        connection->in.size > connection->in_used_bytes + connection->request.parsed_bytes;
    if (has_more && may_pool(connection, work->command) &&
        buffer_extend(&work->pool, sizeof(struct work_pool)))
        fill_pool(connection, (void *)work->pool.data);
    workers_submit(connection->loop->setup->workers, &work->task);
}
