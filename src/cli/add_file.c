/* add_file.c: adding to a filter file, which is loaded, changed and replaced under its lock.
 *
 * The lock is taken at the first key and given up before the first line is printed, so that two
 * adds to one file can be in one pipeline. */
#include <inttypes.h>
#include <stdlib.h>

#include "cli/add_target.h"
#include "cli/facts.h"
#include "cli/file_lock.h"
#include "cli/filter_files.h"
#include "cli/held_lines.h"
#include "store/file.h"

struct add_file {
    struct add_target target; /* first, for the casts */
    const char *path;
    struct disk_file lock;
    struct filter *filter; /* NULL until the first key */
    struct unprinted *unprinted;
    struct held_lines *held; /* with --print-new */
};

static enum status load(struct add_file *file, struct key_format format)
{
    enum status status = file_lock_take(&file->lock, file->path);
    if (status == STATUS_OK)
        status = filter_file_load(file->path, filter_files_memory(), &file->filter);
    if (status != STATUS_OK)
        return status;
    filter_free_at_once(file->filter);
    enum key_type type = filter_spec(file->filter)->key_format.type;
    if (type != format.type)
        return fail_with(STATUS_WRONG_KEYS, "the filter now holds %s keys, not %s",
                         key_type_name(type), key_type_name(format.type));
    return filter_fix_hex_bytes(file->filter, format.hex_bytes, NULL);
}

static enum status add_keys(struct filter *filter, const struct key_batch *batch)
{
    size_t n_applied;
    enum status status = filter_add(filter, batch->digests, batch->n_keys, ADD_ALWAYS,
                                    batch->answers, &n_applied, NULL);
    if (status == STATUS_OK)
        return STATUS_OK;
    return fail_with(status, "%s: line %" PRIu64 ": %s%s", batch->file_name,
                     key_batch_line_number(batch, n_applied), status_message(),
                     status == STATUS_FULL ? " (build --capacity leaves room for adds)" : "");
}

static enum status put(struct add_target *target, const struct key_batch *batch,
                       struct key_format format)
{
    struct add_file *file = (struct add_file *)target;
    enum status status = batch->n_keys > 0 && !file->filter ? load(file, format) : STATUS_OK;
    if (status == STATUS_OK && batch->n_keys > 0)
        status = add_keys(file->filter, batch);
    return status == STATUS_OK && file->held ? held_lines_put(file->held, batch) : status;
}

static enum status fail_unchanged(const struct add_file *file, enum status status)
{
    return fail_with(status, "nothing was added to %s: %s", file->path, status_message());
}

static enum status save(struct add_file *file)
{
    if (!file->filter)
        return STATUS_OK;
    if (!file_lock_is_current(&file->lock))
        return fail_unchanged(
            file, fail_with(STATUS_BUSY, "another program replaced or removed it meanwhile"));
    enum status status = filter_file_save(file->filter, file->path);
    if (status != STATUS_OK && file_lock_is_current(&file->lock))
        return fail_unchanged(file, status);
    disk_close(&file->lock);
    if (status == STATUS_OK)
        return STATUS_OK;
    return fail_with(status, "all the keys may have been added to %s%s: %s", file->path,
                     file->unprinted ? " without being printed" : "", status_message());
}

static enum status save_and_print(struct add_file *file)
{
    const struct key_batch *batch;
    enum status status = held_lines_next(file->held, &batch);
    if (status == STATUS_OK && batch)
        status = unprinted_expect(file->unprinted, batch);
    if (status != STATUS_OK)
        return fail_unchanged(file, status);
    status = save(file);
    while (status == STATUS_OK && batch) {
        status = unprinted_print(file->unprinted, batch);
        if (status == STATUS_OK)
            status = unprinted_blame(file->unprinted, held_lines_next(file->held, &batch));
    }
    return unprinted_settle(file->unprinted, status);
}

static enum status finish(struct add_target *target, enum status status)
{
    struct add_file *file = (struct add_file *)target;
    if (status != STATUS_OK)
        status = fail_unchanged(file, status);
    else
        status = file->unprinted ? save_and_print(file) : save(file);
    disk_close(&file->lock);
    held_lines_free(file->held);
    filter_free(file->filter);
    free(file);
    return status;
}

enum status add_file_open(const char *path, struct unprinted *unprinted, struct add_target **out)
{
    struct facts facts;
    enum status status = facts_of_file(path, &facts);
    if (status == STATUS_NOT_FOUND)
        return fail_with(status, "%s: make it with filterd build --capacity N", status_message());
    if (status == STATUS_OK)
        status = filter_files_check_output(path);
    if (status != STATUS_OK)
        return status;
    struct add_file *file = malloc(sizeof *file);
    if (!file)
        return fail_no_memory();
    *file = (struct add_file){
        .target = {facts.format, put, finish}, .path = path, .lock.fd = -1, .unprinted = unprinted};
    status = unprinted ? held_lines_new(path, &file->held) : STATUS_OK;
    if (status != STATUS_OK)
        return finish(&file->target, status);
    *out = &file->target;
    return STATUS_OK;
}
