/* trust.c: the cases in which "absent" could be wrong, so that the answer must be an error. */
#include "engine/catalog/early_expiry.h"
#include "engine/catalog/registry.h"
#include "engine/durable.h"

enum status entry_check_sound(const struct entry *entry)
{
    if (!durable_place(entry)->stored.lost)
        return STATUS_OK;
    return fail_with(STATUS_LOST, "the filter was lost to damage: restore it, or DEL it");
}

enum status engine_check_unknown(struct access *access, struct bytes name)
{
    if (!registry_is_lost(access->engine, bytes_of(STORE_UNKNOWN_NAMES)))
        return STATUS_OK;
    return fail_with(STATUS_LOST,
                     "%s may have been lost to damage: reserve or restore it, or DEL %s",
                     text_quote(name).text, STORE_UNKNOWN_NAMES);
}

/* The write got an error, yet stands in memory until a restart, which may undo it. */
static enum status check_removal(struct engine *engine, uint64_t log_position)
{
    if (log_position == 0 || engine_durability(engine, log_position) != DURABILITY_FAILED)
        return STATUS_OK;
    return fail_with(STATUS_IO, "keys may be missing until a restart, since %s", status_message());
}

enum status entry_check(const struct entry *entry)
{
    const struct log_place *place = durable_place(entry);
    enum status status = place->stored.lost ? entry_check_sound(entry)
                                            : check_removal(entry->engine, place->removal_position);
    return status == STATUS_OK ? early_expiry_check(entry->engine, entry) : status;
}

enum status engine_check_missing(struct access *access, struct bytes name)
{
    if (access->engine->read_only) /* nothing can ever have this name, so it is a mistake */
        return fail_no_such_filter(name);
    enum status status = check_removal(access->engine, registry_log_position(access->engine));
    if (status == STATUS_OK)
        status = early_expiry_check(access->engine, NULL);
    return status == STATUS_OK ? engine_check_unknown(access, name) : status;
}
