/* early_expiry.c: keeping the marker, and heeding it. */
#include "engine/catalog/early_expiry.h"

#include "engine/catalog/deadline.h"
#include "engine/catalog/registry.h"
#include "engine/locking.h"
#include "engine/memory.h"

static enum status add_marker(struct access *access, struct entry **out)
{
    static const struct filter_spec least = {.capacity = 1, .error_rate = 0.1};
    struct engine *engine = access->engine;
    struct bytes copy = {0};
    struct filter *filter;
    enum status status = filter_new(&least, engine_filter_memory(engine), &filter);
    if (status != STATUS_OK || (status = entry_new(engine, filter, 0, out)) != STATUS_OK)
        return status;
    store_enrol(engine->store, durable_stored(*out));
    status = registry_copy_name(engine, bytes_of(EARLY_EXPIRY_MARKER), &copy);
    if (status == STATUS_OK)
        status =
            commit_add_create(&access->transaction->commit, durable_stored(*out), copy, filter);
    if (status != STATUS_OK) {
        registry_free_name(engine, copy);
        memory_discard(*out);
        return status;
    }
    locking_hold(access->transaction, *out);
    registry_link(*out, copy);
    return STATUS_OK;
}

enum status early_expiry_note(struct access *access, int64_t at_unix_ms, int64_t kept_until_ms)
{
    enum room_use use = room_use(ROOM_FOR_DROPS);
    struct entry *marker = registry_named(access->engine, bytes_of(EARLY_EXPIRY_MARKER));
    enum status status = marker ? STATUS_OK : add_marker(access, &marker);
    if (status == STATUS_OK && !marker->read_only) {
        locking_hold(access->transaction, marker);
        struct stored *stored = durable_stored(marker);
        struct instant at = {(int64_t)max_u64((uint64_t)at_unix_ms, deadline_of(marker).unix_ms),
                             access->transaction->now.steady_ms};
        stored->kept_until_ms = (int64_t)max_u64(kept_until_ms, stored->kept_until_ms);
        deadline_set(marker, at);
        status = commit_add_expiry(&access->transaction->commit, stored, at.unix_ms);
    }
    room_use(use);
    return status;
}

enum status early_expiry_check(struct engine *engine, const struct entry *entry)
{
    if (!deadline_marker_may_show(engine) || (entry && entry->read_only) ||
        !registry_shows_since(engine, bytes_of(EARLY_EXPIRY_MARKER), entry))
        return STATUS_OK;
    return fail_with(STATUS_LOST,
                     "the clock went back to before filters expired, so this name may lack keys: "
                     "correct the clock, or restore them and DEL " EARLY_EXPIRY_MARKER);
}
