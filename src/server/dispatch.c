/* dispatch.c: nothing that may take long runs on a loop. */
#include "server/dispatch.h"

#include <stdio.h>
#include <xxhash.h>

#include "engine/quick.h"
#include "server/lookups.h"

/* Each is about a millisecond's work. */
enum { LOOP_MAX_REQUEST_BYTES = 192 * 1024, LOOP_MAX_LOOKUP_BYTES = 1024 * 1024 };

/* Every member is given, since clearing the whole call first is slow. */
static struct call new_call(struct connection *connection, const struct command *command,
                            struct buffer *reply)
{
    struct access access = {.engine = connection->loop->setup->engine};
    return (struct call){
        .command = command,
        .args = request_args(&connection->request),
        .n_args = request_n_args(&connection->request),
        .session = &connection->session,
        .access = access,
        .reply = {reply, connection->session.protocol},
        .catalog = NULL,
    };
}

/* The call's reply, or those of its pool, are what was appended since out.size was `start`. */
static void finish_call(struct connection *connection, const struct call *call,
                        enum reliance reliance, const struct request_pool *pool, size_t start)
{
    struct replies *replies = &connection->replies;
    size_t n_replies = pool ? pool->n_items : 1;
    loop_count(&connection->loop->counts.n_commands, n_replies);
    if (reliance == RELIES_ON_WRITING)
        call->session->written_position =
            max_u64(call->session->written_position, call->access.log_position);
    if (reliance != RELIES_ON_NOTHING && !call->access.log_position &&
        standing_is_alone(replies->standing, replies->tenure))
        reliance = RELIES_ON_NOTHING;
    if ((call->access.log_position || reliance != RELIES_ON_NOTHING) && !replies_failed(replies))
        replies_hold(replies, start, n_replies, call->access.log_position, reliance);
    if (replies_failed(replies)) {
        replies->out.size = start;
        connection_fail(connection, "the command may have run, but there is no room for its reply");
    } else if (connection->session.wants_close) {
        connection_end(connection, NULL);
    } else if (pool && pool->bad_request[0]) {
        connection_end(connection, pool->bad_request);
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

static void start_pool(struct request_pool *pool, const struct call *call)
{
    pool->command = call->command;
    pool->access = call->access;
    pool->n_items = 1;
    pool->bad_request[0] = '\0';
    memcpy(pool->args, call->args, 3 * sizeof *call->args);
}

/* False leaves the lookup to its handler. */
static bool batch_lookup(struct connection *connection, const struct call *call)
{
    if (call->command->batched != BATCHED_BOOLEAN || connection_must_economise(connection))
        return lookups_batch(connection, call);
    if (!lookups_start_pool(connection->loop, call))
        return false;
    start_pool(&connection->loop->pool, call);
    return true;
}

/* Replies with the reason, if this node may not run the call. */
static bool is_refused(struct connection *connection, struct call *call, enum reliance reliance)
{
    const struct replies *replies = &connection->replies;
    bool writes = reliance == RELIES_ON_WRITING;
    if (reliance == RELIES_ON_NOTHING ||
        (replies->tenure != 0 && (!writes || replies->standing->takes_writes)))
        return false;
    command_refuse(call, replication_refusal(replies->replication, writes));
    return true;
}

bool dispatch_request(struct connection *connection)
{
    struct call call = new_call(connection, NULL, &connection->replies.out);
    if (call.n_args == 0)
        return true;
    size_t start = connection->replies.out.size, size = connection->request.parsed_bytes;
    enum reliance reliance = RELIES_ON_NOTHING;
    if (command_admit(&call)) {
        const struct command *command = call.command;
        if (command->batched != BATCHED_NEVER && connection->replies.tenure != 0 &&
            size <= LOOP_MAX_LOOKUP_BYTES && batch_lookup(connection, &call))
            return true;
        reliance = command_reliance(&call);
        if (is_refused(connection, &call, reliance)) {
            finish_call(connection, &call, RELIES_ON_NOTHING, NULL, start);
            return true;
        }
        connection->awaits_answers =
            reliance == RELIES_ON_WRITING && must_await_answers(connection);
        connection->awaits_filter =
            command->must_wait && !connection->loop->stop_started_ms && command->must_wait(&call);
        connection->loop->wants_retry |= connection->awaits_filter;
        connection->awaits_login =
            command->flags & CMD_LOGS_IN && !session_may_log_in(call.session);
        if (connection->awaits_answers || connection->awaits_login || connection->awaits_filter)
            return false;
        /* A reference held through a DEL would keep the filter's memory from the next command. */
        lookups_forget_recent(connection->loop);
        if (size > LOOP_MAX_REQUEST_BYTES || command_has_long_records(&call) ||
            !command_begin_quick(&call)) {
            connection->work.command = command;
            connection->work.reliance = reliance;
            return false;
        }
        if (may_pool(connection, command)) {
            start_pool(&connection->loop->pool, &call);
            return true;
        }
        command->run(&call);
        quick_end(&call.access);
    }
    finish_call(connection, &call, reliance, NULL, start);
    return true;
}

/* It needs no admitting, since nothing has run since the pool's first request. */
bool dispatch_join_pool(struct request_pool *pool, const struct request *request,
                        enum request_state state)
{
    /* Kept until the pool has run: a line that was partly unquoted cannot be parsed again. */
    if (state == REQUEST_BAD)
        snprintf(pool->bad_request, sizeof pool->bad_request, "%s", status_message());
    const struct bytes *args = request_args(request);
    bool joins = state == REQUEST_COMPLETE && request_n_args(request) == 3 &&
                 pool->n_items < LOOP_POOLED_ITEMS &&
                 request->parsed_bytes <= LOOP_MAX_REQUEST_BYTES &&
                 bytes_equal(args[1], pool->args[1]) && command_find(args[0]) == pool->command &&
                 (pool->command->batched == BATCHED_NEVER || lookups_may_join_pool(pool, &args[2]));
    if (joins)
        pool->args[2 + pool->n_items++] = args[2];
    return joins;
}

static void run_pool(struct request_pool *pool, struct call *call)
{
    uint8_t answers[LOOP_POOLED_ITEMS / 8] = {0};
    call->args = pool->args;
    call->n_args = 2 + pool->n_items;
    size_t n_answered = pool->n_items > 1 ? pool->command->run_pooled(call, answers) : 0;
    resp_booleans(&call->reply, answers, n_answered);

    call->n_args = 3;
    for (size_t i = n_answered; i < pool->n_items && !call->reply.out->failed; i++) {
        pool->args[2] = pool->args[2 + i];
        pool->command->run(call);
    }
}

static void run_adds(struct connection *connection, struct request_pool *pool)
{
    struct call call = new_call(connection, pool->command, &connection->replies.out);
    size_t start = connection->replies.out.size;
    call.access = pool->access;
    run_pool(pool, &call);
    quick_end(&call.access);
    finish_call(connection, &call, RELIES_ON_WRITING, pool, start);
}

void dispatch_run_pool(struct connection *connection)
{
    struct request_pool *pool = &connection->loop->pool;
    if (pool->command->batched == BATCHED_NEVER) {
        run_adds(connection, pool);
    } else {
        lookups_run_pool(connection);
        if (pool->bad_request[0])
            connection_end(connection, pool->bad_request);
    }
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
    if (work->pool.data)
        run_pool((void *)work->pool.data, &work->call);
    else
        work->command->run(&work->call);

    struct loop *loop = connection->loop;
    pthread_mutex_lock(&loop->inbox_lock);
    task->next = loop->done;
    loop->done = task;
    pthread_mutex_unlock(&loop->inbox_lock);
    loop_wake(loop);
}

static void use_up_request(struct connection *connection)
{
    connection->in_used_bytes += connection->request.parsed_bytes;
    request_reset(&connection->request);
}

/* Uses up the work's add and those like it that follow. The next request may be left parsed. */
static void fill_pool(struct connection *connection, struct request_pool *pool)
{
    struct request *request = &connection->request;
    struct buffer *in = &connection->in;
    enum request_state state;
    start_pool(pool, &connection->work.call);
    do {
        use_up_request(connection);
        state = request_parse(request, in->data + connection->in_used_bytes,
                              in->size - connection->in_used_bytes,
                              connection->session.max_request_bytes);
    } while (dispatch_join_pool(pool, request, state));
    if (state == REQUEST_HTTP) /* to be found again, since the parser does not remember */
        request_reset(request);
}

void dispatch_end_work(struct task *task)
{
    struct connection *connection = connection_of(task);
    struct work *work = &connection->work;
    struct buffer *out = &connection->replies.out;
    size_t start = out->size;
    if (work->reply.failed)
        status_describe("--max-buffer-memory is used up");
    buffer_append_moving(out, &work->reply);
    work->command = NULL;
    finish_call(connection, &work->call, work->reliance, (void *)work->pool.data, start);

    if (!work->pool.data)
        use_up_request(connection);
    buffer_free(&work->pool);
    connection->active_ms = uv_now(&connection->loop->uv);
    connection_touch(connection);
}

void dispatch_start_work(struct connection *connection)
{
    struct work *work = &connection->work;
    work->call = new_call(connection, work->command, &work->reply);
    struct bytes name = command_first_name(&work->call);
    if (work->command->flags & CMD_FEEDS)
        name = (struct bytes){(const char *)&connection->session.id, sizeof(uint64_t)};
    work->task = (struct task){.run = run_work,
                               .topic = (uint32_t)XXH3_64bits(name.data, name.size),
                               .writes = command_writes(&work->call)};
    bool has_more =
        connection->in.size > connection->in_used_bytes + connection->request.parsed_bytes;
    if (has_more && may_pool(connection, work->command) &&
        buffer_extend(&work->pool, sizeof(struct request_pool)))
        fill_pool(connection, (void *)work->pool.data);
    workers_submit(connection->loop->setup->workers, &work->task);
}
