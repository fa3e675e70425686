/* transfer.c: a filter out of, and into, the engine in chunks. */
#include "engine/catalog/catalog.h"
#include "engine/catalog/restores.h"
#include "engine/dumps.h"
#include "engine/locking.h"
#include "engine/memory.h"
#include "store/dump.h"

enum status engine_dump(struct access *access, struct entry *entry, uint64_t cursor,
                        struct buffer *chunk, uint64_t *next_cursor)
{
    enum status status = engine_check_tables(access->engine);
    if (status != STATUS_OK)
        return status;
    if (access->transaction)
        entry_begin_read(access, entry);
    status = dumps_chunk(entry, access->transaction != NULL, cursor, chunk, next_cursor);
    return status == STATUS_OK ? engine_check_tables(access->engine) : status;
}

enum status engine_store_to_back_up(struct engine *engine, struct store **out)
{
    *out = engine->store;
    return *out ? STATUS_OK
                : fail_with(STATUS_UNSUPPORTED,
                            "this server has no data directory to back up: it only serves files");
}

static unsigned install_flags(const enum filter_kind *kind)
{
    return kind ? INSTALL_IF_ABSENT : 0;
}

static enum status check_kind(const struct restore *restore, const enum filter_kind *kind)
{
    if (!kind || *kind == restore_spec(restore)->kind)
        return STATUS_OK;
    return fail_with(STATUS_WRONG_KIND, "the dump is of a %s filter",
                     filter_kind_name(restore_spec(restore)->kind));
}

/* Here and below, *restore is what should wait for another chunk, even on failure. */
static enum status take_first_chunk(struct access *access, struct bytes name,
                                    const enum filter_kind *kind, uint64_t cursor,
                                    struct bytes chunk, struct restore **restore)
{
    bool is_contested = restore_is_foreign(*restore);
    restore_abandon(*restore); /* first, since the new one may need its memory */
    *restore = NULL;
    enum status status =
        restore_begin(cursor, chunk, engine_filter_memory(access->engine), restore);
    if (status == STATUS_OK)
        status = check_kind(*restore, kind);
    if (status == STATUS_OK)
        status = catalog_check_replaceable(access, name, install_flags(kind),
                                           restore_spec(*restore)->key_format);
    if (status == STATUS_OK && is_contested)
        restore_bind(*restore, access->caller);
    if (status != STATUS_OK) {
        restore_abandon(*restore);
        *restore = NULL;
    }
    return status;
}

static enum status take_later_chunk(const struct access *access, struct bytes name,
                                    const enum filter_kind *kind, uint64_t cursor,
                                    struct bytes chunk, struct restore *restore)
{
    if (!restore)
        return fail_with(STATUS_NOT_FOUND,
                         "no restore of %s is in progress: start with the dump's first chunk",
                         text_quote(name).text);
    enum status status = check_kind(restore, kind);
    if (status == STATUS_OK)
        status = restore_check_sender(restore, access->caller);
    return status == STATUS_OK ? restore_continue(restore, cursor, chunk) : status;
}

enum status engine_restore(struct access *access, struct bytes name, const enum filter_kind *kind,
                           uint64_t cursor, struct bytes chunk)
{
    struct engine *engine = access->engine;
    enum status status = engine_writable(engine);
    if (status != STATUS_OK)
        return status;
    struct restore *restore = restores_take(engine, name);
    status = dump_chunk_is_first(cursor, chunk)
                 ? take_first_chunk(access, name, kind, cursor, chunk, &restore)
                 : take_later_chunk(access, name, kind, cursor, chunk, restore);
    if (!restore)
        return status;
    if (status == STATUS_OK && restore_is_whole(restore)) {
        struct filter *filter;
        status = restore_finish(restore, &filter);
        return status == STATUS_OK ? engine_install(access, name, filter, install_flags(kind))
                                   : status;
    }
    enum status kept = restores_put(engine, name, restore);
    return kept == STATUS_OK ? status : kept;
}
