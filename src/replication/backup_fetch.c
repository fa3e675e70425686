/* backup_fetch.c: the reader of FD.BACKUP.
 *
 * The log comes first, then the snapshot, then the filter files that those two name. A mark
 * has the directory refused until the last is in. */
#include "replication/backup_fetch.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "base/thread.h"
#include "store/backup.h"
#include "store/piece_file.h"
#include "store/recovery.h"

enum { BLOCKS_IN_FLIGHT = 8 };

struct fetch {
    struct filterd_client *client;
    struct directory directory;
    bool is_for_replica;
    char id[24];
    void (*show)(void *context, uint64_t size_bytes);
    void *context;
    uint64_t size_bytes;
};

static enum status ask_for_block(struct fetch *fetch, enum file_role role, uint64_t number,
                                 uint64_t block)
{
    struct short_text file = text_decimal(number), at = text_decimal(block * BACKUP_BLOCK_BYTES);
    const char *args[] = {"FD.BACKUP", "READ", fetch->id, backup_roles[role], file.text, at.text};
    return (enum status)filterd_client_send(fetch->client, COUNT_OF(args), args, NULL);
}

static enum status fetch_blocks(struct fetch *fetch, enum file_role role, uint64_t number,
                                enum status (*take)(void *to, struct bytes block), void *to)
{
    uint64_t n_asked = 0, n_taken = 0;
    enum status status = ask_for_block(fetch, role, number, n_asked++);
    while (status == STATUS_OK && n_taken < n_asked) {
        const struct filterd_reply *reply;
        if ((status = (enum status)filterd_client_receive(fetch->client, &reply)) != STATUS_OK)
            return status;
        if (reply->type != FILTERD_REPLY_STRING)
            return fail_with(STATUS_DAMAGED, "the reply to FD.BACKUP READ is not a string");
        n_taken++;
        bool goes_on = reply->size == BACKUP_BLOCK_BYTES;
        fetch->size_bytes += reply->size;
        if (fetch->show)
            fetch->show(fetch->context, fetch->size_bytes);
        status = take(to, (struct bytes){reply->text, reply->size});
        while (status == STATUS_OK && goes_on && n_asked < n_taken + BLOCKS_IN_FLIGHT)
            status = ask_for_block(fetch, role, number, n_asked++);
    }
    return status;
}

static enum status take_frames(void *draft, struct bytes block)
{
    return draft_append(draft, block.data, block.size);
}

static enum status fetch_frames(struct fetch *fetch, enum file_role role, uint64_t number)
{
    struct draft draft;
    enum status status =
        draft_open(&draft, directory_path(&fetch->directory, role, number).text, MODE_PRIVATE);
    if (status == STATUS_OK)
        status = fetch_blocks(fetch, role, number, take_frames, &draft);
    if (status == STATUS_OK)
        status = draft_publish(&draft);
    draft_close(&draft);
    return status;
}

static enum status take_pieces(void *copier, struct bytes block)
{
    return piece_copier_put(copier, block);
}

static enum status fetch_filter(struct fetch *fetch, const struct stored_file *file)
{
    struct piece_copier copier;
    enum status status = piece_copier_open(
        &copier, directory_path(&fetch->directory, ROLE_FILTER, file->number).text);
    copier.writer.draft.stays_cached = fetch->is_for_replica; /* which loads it next */
    if (status == STATUS_OK)
        status = fetch_blocks(fetch, ROLE_FILTER, file->number, take_pieces, &copier);
    if (status == STATUS_OK)
        status = piece_copier_publish(&copier, file->checksum);
    piece_copier_close(&copier);
    return status;
}

static enum status fetch_filters(struct fetch *fetch, struct backup_point *out)
{
    struct recovery recovery;
    enum status status = recovery_list(&recovery, &fetch->directory);
    if (status == STATUS_OK && recovery.torn_bytes > 0)
        status = disk_blame_at(&recovery.segment.file, recovery.segment.end,
                               fail_with(STATUS_DAMAGED, "a frame is cut or altered"));
    *out = (struct backup_point){.position = recovery.position};
    for (const struct replayed *each = recovery.replay.filters; each && status == STATUS_OK;
         each = each->hh.next) {
        ++*(each->stored.lost ? &out->n_lost : &out->n_filters);
        if (each->stored.filed)
            status = fetch_filter(fetch, &each->stored.filed->file);
    }
    recovery_free(&recovery);
    out->size_bytes = fetch->size_bytes;
    return status;
}

static enum status fetch_directory(struct fetch *fetch, struct backup_point *out)
{
    const struct filterd_reply *reply;
    enum status status = (enum status)filterd_client_command(
        fetch->client, 2, (const char *[]){"FD.BACKUP", fetch->is_for_replica ? "STALE" : "BEGIN"},
        NULL, &reply);
    if (status != STATUS_OK)
        return status;
    if (reply->type != FILTERD_REPLY_ARRAY || reply->size != 3)
        return fail_with(STATUS_DAMAGED, "the reply to FD.BACKUP BEGIN is not three numbers");
    snprintf(fetch->id, sizeof fetch->id, "%" PRIu64, (uint64_t)reply->items[0].integer);
    uint64_t number = (uint64_t)reply->items[1].integer, last = (uint64_t)reply->items[2].integer;
    while (status == STATUS_OK && number <= last)
        status = fetch_frames(fetch, ROLE_LOG, number++);
    if (status == STATUS_OK)
        status = fetch_frames(fetch, ROLE_SNAPSHOT, 0);
    return status == STATUS_OK ? fetch_filters(fetch, out) : status;
}

static enum status check_empty(const struct directory *directory)
{
    struct directory_survey survey;
    enum status status = directory_survey(directory, &survey);
    if (status == STATUS_OK && (survey.last_segment > 0 || survey.last_filter > 0 ||
                                disk_stamp(directory_path(directory, ROLE_SNAPSHOT, 0).text) != 0))
        return fail_with(STATUS_EXISTS, "%s holds filterd's files already: name a new directory",
                         directory->path);
    return status;
}

static enum status open_and_mark(struct directory *directory, const char *path)
{
    struct draft draft;
    enum status status = directory_open(directory, path, true);
    if (status == STATUS_OK)
        status = check_empty(directory);
    if (status != STATUS_OK)
        return status;
    status = draft_open(&draft, directory_path(directory, ROLE_UNFINISHED, 0).text, MODE_PRIVATE);
    if (status == STATUS_OK)
        status = draft_publish(&draft);
    draft_close(&draft);
    return status;
}

static enum status unmark(const struct directory *directory)
{
    struct path mark = directory_path(directory, ROLE_UNFINISHED, 0);
    enum status status = disk_delete(mark.text);
    return status == STATUS_OK ? disk_sync_parent(mark.text) : status;
}

enum status backup_prepare(const char *path)
{
    struct directory directory;
    enum status status = open_and_mark(&directory, path);
    directory_close(&directory);
    return status;
}

enum status backup_fetch(struct filterd_client *client, const char *path, bool is_for_replica,
                         void (*show)(void *context, uint64_t size_bytes), void *context,
                         struct backup_point *out)
{
    struct fetch fetch = {client, .is_for_replica = is_for_replica, .show = show,
                          .context = context};
    enum status status = open_and_mark(&fetch.directory, path);
    if (status != STATUS_OK) {
        directory_close(&fetch.directory);
        return status;
    }
    struct failure failure = {0};
    status = fetch_directory(&fetch, out);
    failure_note(&failure, status == STATUS_OK ? unmark(&fetch.directory) : status);
    if (failure.status != STATUS_OK) {
        unlink(directory_path(&fetch.directory, ROLE_SNAPSHOT, 0).text);
        directory_sweep(&fetch.directory, &(struct files_in_use){.first_segment = UINT64_MAX,
                                                                 .first_new_filter = UINT64_MAX});
    }
    directory_close(&fetch.directory);
    /* A server that does not hear this ends the backup by itself, later. */
    if (fetch.id[0] &&
        !filterd_client_send(client, 3, (const char *[]){"FD.BACKUP", "END", fetch.id}, NULL))
        while (filterd_client_receive(client, NULL) == FILTERD_OK)
            ;
    if (failure.status != STATUS_DAMAGED)
        return failure_report(&failure);
    return fail_with(STATUS_DAMAGED, "what the server sent is damaged: %s", failure.message);
}
