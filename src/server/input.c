/* input.c: where bytes are read to.
 *
 * Most go to the loop's one buffer, and a connection keeps only what it could not use yet. A long
 * request collects in the connection's own. The words or bases of a large packed lookup go straight
 * into a slab, where the GPU reads them. */
#include "server/input.h"

#include "base/clock.h"
#include "engine/quick.h"
#include "server/dispatch.h"
#include "server/lookups.h"

enum {
    MAX_REQUEST_BYTES_BEFORE_AUTH = 4096,
    DIRECT_MIN_BYTES = 32768, /* for fewer, one read of many requests beats the copy it costs */
    HEADER_BYTES = SLAB_SLACK_BYTES,
    TIME_SLICE_NS = 2000000,
    REQUESTS_PER_CLOCK_READ = 32,
};

static size_t max_request_bytes(const struct connection *connection)
{
    return connection->session.role == ROLE_NONE ? MAX_REQUEST_BYTES_BEFORE_AUTH
                                                 : connection->session.max_request_bytes;
}

static size_t kept_bytes(const struct connection *connection)
{
    return connection->in.size - connection->in_used_bytes;
}

static bool is_direct(const struct streamed_lookup *stream)
{
    return stream->lookup.entry && stream->lookup.arrives_as_words &&
           stream->lookup.n_keys * lookup_key_bytes(&stream->lookup) >= DIRECT_MIN_BYTES;
}

/* The bytes used, or 0 if the request must wait. */
static size_t take_request(struct connection *connection, char *data, size_t size)
{
    struct request *request = &connection->request;
    size_t used_bytes = 0;
    enum request_state state = request_parse(request, data, size, max_request_bytes(connection));
    if (state == REQUEST_COMPLETE)
        connection->expects_bulk_keys = connection->declined_stream = false;
    if (connection->loop->pool.command) {
        if (dispatch_join_pool(&connection->loop->pool, request, state)) {
            used_bytes = request->parsed_bytes;
            request_reset(request);
            return used_bytes;
        }
        dispatch_run_pool(connection);
        if (connection->phase != PHASE_SERVING)
            return 0;
    }
    switch (state) {
    case REQUEST_COMPLETE:
        if (connection->is_refusing)
            connection->n_refused += request_n_args(request) > 0;
        else
            connection->in_is_waiting = !dispatch_request(connection);
        used_bytes = connection->in_is_waiting ? 0 : request->parsed_bytes;
        break;
    case REQUEST_PARTIAL:
        if (!request_awaits_last_body(request) || connection->declined_stream ||
            connection->is_refusing)
            break;
        connection->declined_stream = !lookups_start_stream(connection);
        connection->expects_bulk_keys = is_direct(&connection->stream);
        used_bytes = connection->declined_stream ? 0 : request->parsed_bytes;
        break;
    case REQUEST_BAD:
        connection_end(connection, status_message());
        break;
    case REQUEST_HTTP:
        loop_count(&connection->loop->counts.n_protocol_errors, 1);
        connection->phase = PHASE_BROKEN;
        break;
    }
    if (used_bytes > 0)
        request_reset(request);
    return used_bytes;
}

/* Bytes do not bound the work: one read may hold 40,000 INFO commands. */
struct time_slice {
    size_t n_requests;
    uint64_t end_ns; /* 0 until the clock is first read */
};

static bool time_slice_is_over(struct time_slice *slice)
{
    if (++slice->n_requests % REQUESTS_PER_CLOCK_READ != 0)
        return false;
    uint64_t now_ns = clock_monotonic_ns();
    if (slice->end_ns == 0)
        slice->end_ns = now_ns + TIME_SLICE_NS;
    return now_ns >= slice->end_ns;
}

static size_t take_requests(struct connection *connection, char *data, size_t size)
{
    size_t at = 0;
    struct time_slice slice = {0};
    connection->in_is_waiting = false;
    for (size_t n_bytes = 1; at < size && n_bytes > 0; at += n_bytes) {
        if (!connection_is_ready(connection) || time_slice_is_over(&slice)) {
            connection->in_is_waiting = true;
            break;
        }
        n_bytes = connection->stream.lookup.entry
                      ? lookups_feed_stream(connection, (struct bytes){data + at, size - at})
                      : take_request(connection, data + at, size - at);
    }
    if (connection->loop->pool.command)
        dispatch_run_pool(connection);
    return at;
}

/* A worker borrows its request, so it starts only once that is in the connection's own buffer. */
static void start_work(struct connection *connection)
{
    if (!connection->work.command)
        return;
    if (connection->phase != PHASE_SERVING) {
        connection->work.command = NULL;
        return;
    }
    request_parse(&connection->request, connection->in.data + connection->in_used_bytes,
                  kept_bytes(connection), SIZE_MAX);
    dispatch_start_work(connection);
}

static void take_kept(struct connection *connection)
{
    connection->in_used_bytes += take_requests(
        connection, connection->in.data + connection->in_used_bytes, kept_bytes(connection));
    start_work(connection);
}

static void refuse_for_memory(struct connection *connection)
{
    connection_fail(connection, "no room for the request");
}

/* `data` starts with whatever was kept. */
static void take_and_keep_rest(struct connection *connection, char *data, size_t size)
{
    connection->in.size = connection->in_used_bytes = 0;
    size_t used_bytes = take_requests(connection, data, size);
    if (connection->phase == PHASE_SERVING) {
        buffer_append(&connection->in, data + used_bytes, size - used_bytes);
        if (connection->in.failed)
            refuse_for_memory(connection);
    }
    start_work(connection);
}

static size_t copy_kept(const struct connection *connection, char *to)
{
    size_t size = kept_bytes(connection);
    if (size > 0)
        memcpy(to, connection->in.data + connection->in_used_bytes, size);
    return size;
}

static size_t receive(struct connection *connection, char *to, size_t size)
{
    struct loop *loop = connection->loop;
    ssize_t n_bytes = transport_read(&connection->transport, to, size);
    connection->has_input_ended |= n_bytes == TRANSPORT_ENDED;
    if (n_bytes == TRANSPORT_ENDED && connection->phase <= PHASE_ENDING)
        connection_end(connection, NULL);
    else if (n_bytes < 0)
        connection->phase = PHASE_BROKEN;
    if (n_bytes <= 0)
        return 0;
    loop_count(&loop->counts.received_bytes, (uint64_t)n_bytes);
    if (connection->phase == PHASE_SERVING && !connection->is_refusing)
        connection->active_ms = uv_now(&loop->uv);
    return (size_t)n_bytes;
}

/* Stops short of a last argument that may go to a slab. */
static size_t bytes_to_read(const struct connection *connection)
{
    const struct request *request = &connection->request;
    size_t size = kept_bytes(connection);
    if (!connection->expects_bulk_keys)
        return LOOP_READ_BYTES;
    if (request->in_body && !request_awaits_last_body(request)) {
        size_t body_end = max_u64(request->parsed_bytes + request->body_bytes, size);
        return min_u64(body_end - size + HEADER_BYTES, LOOP_READ_BYTES);
    }
    return size < HEADER_BYTES ? HEADER_BYTES : LOOP_READ_BYTES;
}

/* Each way of reading returns the bytes read if the socket may hold more, else 0. */
static size_t read_to_loop(struct connection *connection)
{
    char *data = connection->loop->read_buffer;
    size_t size = copy_kept(connection, data);
    size_t wanted_bytes = bytes_to_read(connection);
    /* What a paused client sent is kept, so with memory short it must fit the client's share. */
    if (connection_must_economise(connection))
        wanted_bytes = min_u64(wanted_bytes, connection->budget.limit_bytes / 4);
    size_t n_bytes = receive(connection, data + size, wanted_bytes);
    if (n_bytes > 0)
        take_and_keep_rest(connection, data, size + n_bytes);
    return n_bytes == wanted_bytes ? n_bytes : 0;
}

static size_t read_to_connection(struct connection *connection)
{
    struct buffer *in = &connection->in;
    buffer_drop_front(in, connection->in_used_bytes);
    connection->in_used_bytes = 0;
    if (!buffer_reserve(in, min_u64(in->size / 2, LOOP_READ_BYTES))) {
        refuse_for_memory(connection);
        return 0;
    }
    size_t wanted_bytes = min_u64(in->capacity - in->size, bytes_to_read(connection));
    size_t n_bytes = receive(connection, in->data + in->size, wanted_bytes);
    in->size += n_bytes;
    if (n_bytes > 0)
        take_kept(connection);
    return n_bytes == wanted_bytes ? n_bytes : 0;
}

/* The read that ends the keys runs on into the next request's header, which saves a call. */
static size_t read_to_slab(struct connection *connection, size_t n_missing_keys)
{
    const struct lookup *lookup = &connection->stream.lookup;
    size_t max_keys, key_bytes = lookup_key_bytes(lookup);
    char *room = batcher_room(connection->loop->batcher, lookup, &max_keys);
    size_t size = copy_kept(connection, room);
    size_t wanted_bytes = min_u64(max_keys, n_missing_keys) * key_bytes - size +
                          (max_keys >= n_missing_keys ? HEADER_BYTES : 0);
    size_t n_bytes = receive(connection, room + size, wanted_bytes);
    if (n_bytes == 0)
        return 0;
    size += n_bytes;
    size_t n_keys = min_u64(size / key_bytes, n_missing_keys);
    size_t rest_bytes = size - n_keys * key_bytes;
    char *rest = memcpy(connection->loop->read_buffer, room + size - rest_bytes, rest_bytes);
    lookups_commit_keys(connection, n_keys);
    take_and_keep_rest(connection, rest, rest_bytes);
    /* A base may cost the CPU as much as a word, and counts as one toward the end of the turn. */
    return n_bytes == wanted_bytes ? n_bytes * (sizeof(uint64_t) / key_bytes) : 0;
}

static size_t read_once(struct connection *connection)
{
    const struct streamed_lookup *stream = &connection->stream;
    if (is_direct(stream) && stream->rest.n_keys > 0)
        return read_to_slab(connection, stream->rest.n_keys);
    /* A long argument would only be copied on, so it goes straight to where there is room. */
    const struct request *request = &connection->request;
    bool is_long = kept_bytes(connection) > LOOP_CARRY_BYTES ||
                   (request->in_body && request->body_bytes > LOOP_CARRY_BYTES &&
                    connection->in.capacity >= request->parsed_bytes + request->body_bytes);
    return is_long ? read_to_connection(connection) : read_to_loop(connection);
}

static void read_some(struct connection *connection)
{
    if (connection_discards_input(connection))
        receive(connection, connection->loop->read_buffer, LOOP_READ_BYTES);
    for (size_t total = 0, n_bytes = 1; total < LOOP_READ_BYTES && n_bytes > 0; total += n_bytes)
        n_bytes = !connection->in_is_waiting && connection_is_ready(connection)
                      ? read_once(connection)
                      : 0;
}

static void take_input(struct connection *connection, void (*take)(struct connection *))
{
    struct access access = {.engine = connection->loop->setup->engine};
    if (lookups_enter_stream(connection, &access))
        take(connection);
    quick_end(&access);
}

void input_read(struct connection *connection)
{
    take_input(connection, read_some);
}

void input_resume(struct connection *connection)
{
    take_input(connection, connection->in_is_waiting ? take_kept : read_some);
}
