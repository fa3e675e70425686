/* add_file.c: adding to a filter file, which is loaded, changed and replaced under its lock.
 *
 * The lock is taken at the first key and given up before the first line is printed, so that two
 * adds to one file can be in one pipeline. */
#include <inttypes.h>

#include "base/bitmap.h"
#include "cli/add.h"
#include "cli/filter_files.h"
#include "cli/held_lines.h"
#include "cli/replace.h"
#include "filter/foreign/imported.h"
#include "store/file.h"

struct add_file {
    struct adding *adding;
    const char *path;
    struct disk_file lock;
    struct filter *filter;  /* NULL until the first key */
    struct held_lines held; /* with --print-new */
};

static enum status load(struct add_file *file)
{
    struct key_format format = keyfile_totals(file->adding->keyfile)->format;
    enum status status = file_lock_take(&file->lock, file->path);
    if (status == STATUS_OK)
        status = filter_file_load(file->path, filter_files_memory(), &file->filter);
    if (status != STATUS_OK)
        return status;
    filter_free_at_once(file->filter);
    struct key_format held = filter_spec(file->filter)->key_format;
    if (held.type != format.type || held.span != format.span)
        return fail_with(STATUS_WRONG_KEYS, "the filter now holds %s keys, not %s",
                         key_type_name(held).text, key_type_name(format).text);
    return filter_fix_hex_bytes(file->filter, format.hex_bytes, NULL);
}

static enum status put(void *context, const struct key_batch *batch)
{
    struct add_file *file = context;
    if (batch->n_keys > 0) {
        enum status status = file->filter ? STATUS_OK : load(file);
        if (status != STATUS_OK)
            return status;
        size_t n_applied;
        status = batch->keys.offsets && filter_n_frozen_layers(file->filter) > 0
                     ? imported_add(file->filter, &batch->keys, 0, batch->n_keys, ADD_ALWAYS,
                                    batch->answers, &n_applied, NULL)
                     : filter_add(file->filter, batch->digests, batch->n_keys, ADD_ALWAYS,
                                  batch->answers, &n_applied, NULL);
        if (status != STATUS_OK)
            return fail_with(status, "%s: line %" PRIu64 ": %s%s", batch->file_name,
                             key_batch_line_number(batch, n_applied), status_message(),
                             status == STATUS_FULL ? " (build --capacity leaves room for adds)"
                                                   : "");
        file->adding->n_new += bitmap_count(batch->answers, 0, batch->n_keys);
    }
    return file->adding->unprinted ? held_lines_put(&file->held, batch) : STATUS_OK;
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
                     file->adding->unprinted ? " without being printed" : "", status_message());
}

static enum status save_and_print(struct add_file *file, struct unprinted *unprinted)
{
    const struct key_batch *batch;
    enum status status = held_lines_next(&file->held, &batch);
    if (status == STATUS_OK && batch)
        status = unprinted_expect(unprinted, batch);
    if (status != STATUS_OK)
        return fail_unchanged(file, status);
    status = save(file);
    while (status == STATUS_OK && batch) {
        status = unprinted_print(unprinted, batch);
        if (status == STATUS_OK)
            status = unprinted_blame(unprinted, held_lines_next(&file->held, &batch));
    }
    return unprinted_settle(unprinted, status);
}

enum status add_to_file(struct adding *adding, const char *path)
{
    struct facts facts;
    enum status status = facts_of_file(path, &facts);
    if (status == STATUS_NOT_FOUND)
        return fail_with(status, "%s: make it with filterd build --capacity N", status_message());
    if (status == STATUS_OK)
        status = filter_files_check_output(path);
    if (status != STATUS_OK)
        return status;

    struct add_file file = {.adding = adding, .path = path, .lock.fd = -1, .held.file.fd = -1};
    if (adding->unprinted)
        status = filter_files_open_scratch(path, &file.held.file);
    if (status == STATUS_OK)
        status = adding_open(adding, &facts);
    if (status == STATUS_OK)
        status = key_files_read(adding->keyfile, adding->verb, put, &file);
    if (status != STATUS_OK)
        status = fail_unchanged(&file, status);
    else
        status = adding->unprinted ? save_and_print(&file, adding->unprinted) : save(&file);
    disk_close(&file.lock);
    held_lines_free(&file.held);
    filter_free(file.filter);
    return status;
}
