/* save.c: passing requests for snapshots to the store. */
#include "engine/save.h"

#include "engine/state.h"

static enum status fail_without_store(void)
{
    return fail_with(STATUS_UNSUPPORTED, "there is no data directory to save to");
}

enum status engine_request_save(struct access *access)
{
    if (access->transaction)
        return fail_with(STATUS_INVALID, "SAVE is not allowed inside a transaction");
    if (!access->engine->store)
        return fail_without_store();
    access_rests_on(access, store_request_snapshot(access->engine->store));
    return STATUS_OK;
}

enum status engine_save_in_background(struct engine *engine)
{
    return engine->store ? store_snapshot_in_background(engine->store) : fail_without_store();
}
