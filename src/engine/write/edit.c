/* edit.c: logging what a write changed, and telling the card. */
#include "engine/write/edit.h"

#include "engine/dumps.h"
#include "engine/windows.h"

/* ---- Each thread keeps one commit between writes, so that a write allocates nothing ---- */

#define KEPT_COMMIT_BYTES (640 * KiB) /* a large slice, or a step of a merge */

static _Thread_local struct buffer thread_commit;
static pthread_key_t commit_key;
static bool has_commit_key;

static void free_commit(void *commit)
{
    buffer_free(commit);
}

static void make_commit_key(void)
{
    has_commit_key = pthread_key_create(&commit_key, free_commit) == 0;
}

/* What it kept is charged only while it is in use. */
static struct buffer *take_commit(struct engine *engine)
{
    struct budget *budget = durable_new_commit(engine).budget;
    if (budget_take(budget, thread_commit.capacity) != STATUS_OK)
        buffer_free(&thread_commit);
    thread_commit.budget = budget;
    return &thread_commit;
}

static void keep_commit(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static _Thread_local bool freed_at_exit;
    if (!freed_at_exit) {
        pthread_once(&once, make_commit_key);
        freed_at_exit = has_commit_key && pthread_setspecific(commit_key, &thread_commit) == 0;
    }
    budget_give(thread_commit.budget, thread_commit.capacity);
    thread_commit.budget = NULL;
    thread_commit.size = 0;
    if (!freed_at_exit || thread_commit.capacity > KEPT_COMMIT_BYTES)
        buffer_free(&thread_commit);
}

/* ---- Edits ---- */

enum status edit_allowed(const struct entry *entry)
{
    if (entry->read_only)
        return fail_with(STATUS_READ_ONLY, "the filter is served read-only from a file");
    return engine_writable(entry->engine);
}

static enum status open_effects(struct edit *edit)
{
    struct engine *engine = edit->access->engine;
    struct transaction *transaction = edit->access->transaction;
    if (!engine->store && !engine->gpu && !dumps_want_effects(edit->entry))
        return STATUS_OK;
    edit->effects = transaction && engine->store ? &transaction->commit : take_commit(engine);
    edit->effects->failed = false;
    enum status status =
        commit_begin_effects(edit->effects, durable_stored(edit->entry), &edit->mark);
    if (status != STATUS_OK && edit->effects == &thread_commit)
        keep_commit();
    return status;
}

enum status edit_open(struct edit *edit, struct access *access, struct entry *entry)
{
    *edit = (struct edit){.access = access, .entry = entry};
    /* Applied here, the keys would miss both the name's new filter and a merge of this one. */
    if (entry->dropped)
        return fail_with(STATUS_BUSY, "the filter was dropped or replaced during the write");
    enum status status = edit_allowed(entry);
    return status == STATUS_OK ? open_effects(edit) : status;
}

void edit_close(struct edit *edit)
{
    struct entry *entry = edit->entry;
    struct bytes effects = {0};
    if (edit->effects)
        effects = commit_end_effects(edit->effects, durable_stored(entry), edit->mark);
    if (effects.size > 0 || !edit->effects)
        dumps_note_change(entry, effects);
    if (effects.size > 0 && entry_gpu_filter(entry))
        gpu_note_effects(entry_gpu_filter(entry), effects);
    uint64_t log_position = 0;
    if (edit->effects == &thread_commit) {
        log_position = durable_log_commit(entry->engine, &thread_commit);
        keep_commit();
    }
    /* Even an answer that changed nothing, such as "already there", rests on earlier writes. */
    access_rests_on(edit->access, durable_note_commit(entry, log_position));

    entry_note_key_format(entry);
    windows_schedule(entry);
}

enum status edit_begin(struct edit *edit, struct access *access, struct entry *entry)
{
    entry_begin_write(access, entry);
    enum status status = edit_open(edit, access, entry);
    if (status != STATUS_OK)
        entry_end_write(access, entry);
    return status;
}

void edit_end(struct edit *edit)
{
    edit_close(edit);
    entry_end_write(edit->access, edit->entry);
}
