/* dispatch.c: nothing that may take long runs on a loop. */
#include "server/dispatch.h"

#include <xxhash.h>

#include "base/bitmap.h"
#include "engine/quick.h"
#include "server/lookups.h"

/* Each is about a millisecond's work. */
enum { LOOP_MAX_REQUEST_BYTES = 192 * 1024, LOOP_MAX_LOOKUP_BYTES = 1024 * 1024 };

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
        /* A pool's replies come all at once, which a small share of memory may not hold. */
        if (command->run_pooled && !connection_must_economise(connection)) {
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
bool dispatch_join_pool(struct connection *connection)
{
    struct add_pool *pool = &connection->loop->adds;
    const struct request *request = &connection->request;
    const struct bytes *args = request_args(request);
    bool joins = request_n_args(request) == 3 && pool->n_items < LOOP_POOLED_ADDS &&
                 request->parsed_bytes <= LOOP_MAX_REQUEST_BYTES &&
                 command_find(args[0]) == pool->command && bytes_equal(args[1], pool->args[1]);
    if (joins)
        pool->args[2 + pool->n_items++] = args[2];
    return joins;
}

void dispatch_run_pool(struct connection *connection)
{
    struct add_pool *pool = &connection->loop->adds;
    const struct command *command = pool->command;
    pool->command = NULL;
    struct call call = new_call(connection, &connection->replies.out);
    call.access = pool->access;
    call.args = pool->args;
    call.n_args = 2 + pool->n_items;
    uint8_t answers[LOOP_POOLED_ADDS / 8] = {0};
    size_t n_answered = pool->n_items > 1 ? command->run_pooled(&call, answers) : 0;

    call.n_args = 3;
    for (size_t i = 0; i < pool->n_items && connection->phase == PHASE_SERVING; i++) {
        size_t start = connection->replies.out.size;
        pool->args[2] = pool->args[2 + i];
        if (i < n_answered)
            resp_boolean(&call.reply, bitmap_get(answers, i));
        else
            command->run(&call);
        finish_call(connection, &call, start);
    }
    quick_end(&call.access);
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
    work->command->run(&work->call);
    loop_return_task(connection->loop, task);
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
    finish_call(connection, &work->call, start);

    connection->in_used_bytes += connection->request.parsed_bytes;
    request_reset(&connection->request);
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
    workers_submit(connection->loop->setup->workers, &work->task);
}
