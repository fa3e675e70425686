/* lookups.c: from a lookup's request to a reply slot and keys in the batcher. */
#include "server/lookups.h"

#include "engine/quick.h"

enum {
    PACKED_MAX_ARGS = 9, /* FD.MEXISTS name GROUPS offsets KEYS format WIDTH n bytes */
    STREAM_MAX_HEAD_BYTES = 8 * 1024 * 1024, /* checking more offsets would hold up the loop */
};

void lookups_forget_recent(struct loop *loop)
{
    if (loop->recent.access.gate)
        quick_end(&loop->recent.access);
}

/* Borrowed until the next call, or the end of the turn. NULL also if lookups would have to wait. */
static struct entry *find_entry(struct loop *loop, struct bytes name)
{
    struct recent_entry *recent = &loop->recent;
    struct entry *entry = recent->access.entered;
    uint64_t version = engine_catalog_version(loop->setup->engine);
    if (entry && recent->catalog_version == version && name.size <= sizeof recent->name &&
        !entry_expires_at_ms(entry) &&
        bytes_equal(name, (struct bytes){recent->name, recent->name_bytes}))
        return entry;
    lookups_forget_recent(loop);
    quick_begin(&recent->access, TRANSACTION_READS, &name, 1, false);
    recent->catalog_version = version;
    recent->name_bytes = name.size;
    memcpy(recent->name, name.data, min_u64(name.size, sizeof recent->name));
    return recent->access.entered;
}

/* Bases go as keys of one byte, in a group for each record. Other records are the handler's. */
static bool prepare_bases(struct entry *entry, struct bytes body, struct packed_request *request,
                          struct lookup *lookup)
{
    if (lookup_prepare_records(entry, &request->keys, lookup) != STATUS_OK ||
        lookup->input != JOB_BASES || lookup->n_keys != body.size)
        return false;
    request->groups = (struct groups){request->keys.n_keys, request->keys.offsets};
    return keys_from_width(1, body, &request->keys) == STATUS_OK;
}

static bool prepare(struct loop *loop, const struct command *command, const struct bytes *args,
                    size_t n_args, struct packed_request *request, struct lookup *lookup)
{
    request->groups = (struct groups){0};
    request->are_records = false;
    if (command->batched != BATCHED_PACKED)
        request->keys = (struct keys){KEYS_TEXT, n_args - 2, .items = args + 2};
    else if (command_parse_packed(args, n_args, false, request) != STATUS_OK)
        return false;
    struct entry *entry = find_entry(loop, args[1]);
    if (entry && request->are_records)
        return prepare_bases(entry, args[n_args - 1], request, lookup);
    if (!entry || lookup_prepare(entry, &request->keys, lookup) != STATUS_OK)
        return false;
    if (request->groups.offsets)
        lookup->output = LOOKUP_GROUP_HITS;
    return true;
}

static bool refuse(struct connection *connection)
{
    connection_fail(connection, "no room for the reply");
    return false;
}

static inline bool start_reply(struct connection *connection, const struct command *command,
                               const struct lookup *lookup, struct groups groups,
                               struct ticket *ticket)
{
    loop_count(&connection->loop->counts.n_commands,
               replies_count(command->batched, lookup->n_keys));
    *ticket = (struct ticket){.owner = connection};
    return replies_start_lookup(&connection->replies, command->batched,
                                connection->session.protocol, lookup, groups, &ticket->request) ||
           refuse(connection);
}

static void submit(struct connection *connection, const struct command *command,
                   struct lookup lookup, const struct keys *keys, struct groups groups)
{
    struct ticket ticket;
    if (!start_reply(connection, command, &lookup, groups, &ticket))
        return;
    if (!replies_grow_lookup(&connection->replies, lookup.n_keys)) {
        replies_cancel_lookup(&connection->replies);
        refuse(connection);
        return;
    }
    replies_end_lookup(&connection->replies);
    connection->n_unanswered_keys += lookup.n_keys;
    struct base_feed feed = {.records = groups};
    lookup.feed = &feed;
    batcher_add(connection->loop->batcher, &lookup, keys, ticket);
}

bool lookups_batch(struct connection *connection, const struct call *call)
{
    struct packed_request request;
    struct lookup lookup;
    if (!prepare(connection->loop, call->command, call->args, call->n_args, &request, &lookup))
        return false;
    submit(connection, call->command, lookup, &request.keys, request.groups);
    return true;
}

bool lookups_start_pool(struct loop *loop, const struct call *call)
{
    struct packed_request request;
    return prepare(loop, call->command, call->args, call->n_args, &request, &loop->pool.lookup);
}

bool lookups_may_join_pool(struct request_pool *pool, const struct bytes *key)
{
    return pool->n_items < LOOP_POOLED_LOOKUPS &&
           keys_check(&(struct keys){KEYS_TEXT, 1, .items = key}, &pool->lookup.format) ==
               STATUS_OK;
}

void lookups_run_pool(struct connection *connection)
{
    struct request_pool *pool = &connection->loop->pool;
    struct keys keys = {KEYS_TEXT, pool->n_items, .items = pool->args + 2};
    pool->lookup.n_keys = pool->n_items;
    submit(connection, pool->command, pool->lookup, &keys, (struct groups){0});
}

/* False also if the body has bytes that belong to no key. */
static bool keep_offsets(struct streamed_lookup *stream, struct bytes offsets, size_t body_bytes)
{
    stream->offsets.size = 0;
    if (load_u32(offsets.data) != 0 ||
        load_u32(offsets.data + offsets.size - sizeof(uint32_t)) != body_bytes)
        return false;
    char *copy = buffer_extend(&stream->offsets, offsets.size);
    stream->rest.offsets = copy ? memcpy(copy, offsets.data, offsets.size) : NULL;
    return copy != NULL;
}

bool lookups_start_stream(struct connection *connection)
{
    const struct request *request = &connection->request;
    size_t n_args = request->n_announced;
    if (n_args < 4 || n_args > PACKED_MAX_ARGS || connection->session.role == ROLE_NONE ||
        connection->session.in_multi)
        return false;
    struct bytes args[PACKED_MAX_ARGS];
    memcpy(args, request_args(request), request->args.size);
    args[n_args - 1] = (struct bytes){NULL, request->body_bytes}; /* only the size is looked at */
    const struct command *command = command_find(args[0]);
    struct packed_request packed;
    struct lookup lookup;
    if (!command || command->batched != BATCHED_PACKED ||
        request->parsed_bytes > STREAM_MAX_HEAD_BYTES ||
        !prepare(connection->loop, command, args, n_args, &packed, &lookup) || lookup.n_keys == 0)
        return false;

    struct streamed_lookup *stream = &connection->stream;
    stream->rest = packed.keys;
    if (((packed.keys.form == KEYS_OFFSETS || packed.are_records) &&
         !keep_offsets(stream, args[n_args - 2], request->body_bytes)) ||
        !start_reply(connection, command, &lookup, packed.groups, &stream->ticket))
        return false;
    entry_retain(lookup.entry);
    stream->feed.records = (struct groups){packed.groups.n_groups, stream->rest.offsets};
    lookup.feed = &stream->feed;
    stream->lookup = lookup;
    stream->is_warned = false;
    return true;
}

bool lookups_enter_stream(struct connection *connection, struct access *access)
{
    struct entry *entry = connection->stream.lookup.entry;
    connection->awaits_filter = entry && !quick_begin_lookups(access, entry);
    connection->loop->wants_retry |= connection->awaits_filter;
    return !connection->awaits_filter;
}

/* A request sees one filter from start to end, but a slow one may not hold memory hostage. */
void lookups_sweep_stream(struct connection *connection)
{
    struct streamed_lookup *stream = &connection->stream;
    bool is_wanted = stream->lookup.entry && entry_is_wanted_back(stream->lookup.entry);
    if (is_wanted && stream->is_warned) {
        connection_end(connection, "the filter was dropped or replaced while the request was "
                                   "arriving, and its memory is needed");
        connection_cancel_stream(connection);
    }
    stream->is_warned = is_wanted;
}

/* Makes room for the answers to the stream's next keys, and gives their ticket. */
static bool advance_stream(struct connection *connection, size_t n_keys, struct ticket *ticket)
{
    *ticket = connection->stream.ticket;
    connection->stream.ticket.first_key += n_keys;
    if (!replies_grow_lookup(&connection->replies, connection->stream.ticket.first_key))
        return refuse(connection);
    connection->n_unanswered_keys += n_keys;
    return true;
}

void lookups_commit_keys(struct connection *connection, size_t n_keys)
{
    struct ticket ticket;
    connection->stream.rest.n_keys -= n_keys;
    if (n_keys > 0 && advance_stream(connection, n_keys, &ticket))
        batcher_commit(connection->loop->batcher, &connection->stream.lookup, ticket, n_keys);
}

static size_t end_stream(struct connection *connection, struct bytes data)
{
    if (data.size < 2)
        return 0;
    if (memcmp(data.data, "\r\n", 2) != 0) {
        connection_end(connection, REQUEST_BAD_BODY_END);
        return 0;
    }
    replies_end_lookup(&connection->replies);
    entry_release(connection->stream.lookup.entry);
    connection->stream.lookup.entry = NULL;
    return 2;
}

size_t lookups_feed_stream(struct connection *connection, struct bytes data)
{
    struct streamed_lookup *stream = &connection->stream;
    struct keys keys;
    struct ticket ticket;
    size_t used_bytes = keys_take_front(&stream->rest, data, &keys);
    if (keys.n_keys > 0) {
        if (!advance_stream(connection, keys.n_keys, &ticket))
            return 0;
        batcher_add(connection->loop->batcher, &stream->lookup, &keys, ticket);
    }
    if (stream->rest.n_keys > 0)
        return used_bytes;
    return used_bytes +
           end_stream(connection, (struct bytes){data.data + used_bytes, data.size - used_bytes});
}

void lookups_deliver(struct ticket ticket, struct answers answers)
{
    struct connection *connection = ticket.owner;
    connection->n_unanswered_keys -= answers.n_keys;
    replies_deliver(&connection->replies, ticket, answers);
    connection_touch(connection);
}
