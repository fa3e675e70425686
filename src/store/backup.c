/* backup.c: the backups in progress, and the files that sweeps have left for them. */
#include "store/backup.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
#include <utlist.h>

#include "store/frame.h"
#include "store/journal.h"
#include "store/operation.h"

#define IDLE_MS (INT64_C(5) * 60 * 1000)
#define READ_AHEAD_BYTES (16 * BACKUP_BLOCK_BYTES)

struct backup_files {
    uint64_t first_segment, last_segment, last_filter;
    int snapshot_fd; /* the next snapshot takes its name */
    /* The last segment goes on, so these are its header and its size at the position. */
    char header[SEGMENT_HEADER_BYTES];
    uint64_t last_bytes;
};

struct backup {
    uint64_t id, serial;
    int64_t used_ms;
    struct backup_files files;
    struct backup *prev, *next; /* by rising serial */
};

/* A file that was needless already when the backups after `last_serial` began. */
struct spared {
    enum file_role role;
    uint64_t number, last_serial;
    struct spared *prev, *next;
};

static bool has_file(const struct backup_files *files, enum file_role role, uint64_t number)
{
    return role == ROLE_LOG ? number >= files->first_segment && number <= files->last_segment
                            : role == ROLE_SNAPSHOT || number <= files->last_filter;
}

/* ---- With the mutex held ---- */

static struct backup *find(const struct backups *backups, uint64_t id)
{
    struct backup *backup;
    DL_SEARCH_SCALAR(backups->running, backup, id, id);
    return backup;
}

static void end(struct backups *backups, struct backup *backup)
{
    DL_DELETE(backups->running, backup);
    if (backup->files.snapshot_fd >= 0)
        close(backup->files.snapshot_fd);
    free(backup);
}

static void add(struct backups *backups, struct backup *backup)
{
    size_t n_running = 0;
    struct backup *idlest = backups->running;
    for (struct backup *each = backups->running; each; each = each->next, n_running++)
        idlest = each->used_ms < idlest->used_ms ? each : idlest;
    if (n_running == MAX_BACKUPS)
        end(backups, idlest);
    backup->serial = ++backups->last_serial;
    DL_APPEND(backups->running, backup);
}

/* ---- Readers ---- */

static enum status fail_ended(void)
{
    return fail_with(STATUS_BUSY, "the backup was given up: it was idle for 5 minutes, the disk "
                                  "needed its room, or too many others began");
}

static enum status open_snapshot(const struct store *store, struct backup_files *files)
{
    struct disk_file file;
    struct buffer bundle = {0};
    struct operation first;
    struct snapshot_head head = {0};
    enum status status =
        disk_open(&file, directory_path(&store->directory, ROLE_SNAPSHOT, 0).text, O_RDONLY);
    files->snapshot_fd = file.fd;
    if (status != STATUS_OK)
        return status;
    status = frame_read_bundle(&file, 0, &(uint64_t){PREAMBLE_BYTES}, &bundle);
    if (status == STATUS_OK)
        status = operation_take(&(struct bytes){bundle.data, bundle.size}, &first);
    if (status == STATUS_OK)
        status = operation_read_body(&first, &head, sizeof head);
    buffer_free(&bundle);
    files->first_segment = head.first_segment;
    return disk_blame_at(&file, PREAMBLE_BYTES, status);
}

/* The header is read first, so that its marks promise no more than the copy will have. */
static enum status find_log_end(const struct store *store, struct backup_files *files)
{
    enum status status = STATUS_OK;
    struct segment segment = {.number = files->first_segment - 1, .sealed = true};
    while (status == STATUS_OK && segment.sealed) {
        uint64_t number = files->last_segment = segment.number + 1;
        status = disk_open(&segment.file, directory_path(&store->directory, ROLE_LOG, number).text,
                           O_RDONLY);
        if (status == STATUS_OK)
            status = disk_read(&segment.file, 0, files->header, sizeof files->header);
        disk_close(&segment.file);
        if (status == STATUS_OK)
            status =
                segment_open(&segment, &store->directory, store->directory_id, number, O_RDONLY);
        disk_close(&segment.file);
    }
    files->last_bytes = segment.marked;
    return status;
}

enum status backup_begin(struct store *store, struct backup_extent *out)
{
    struct backups *backups = &store->backups;
    struct backup *backup = malloc(sizeof *backup);
    if (!backup)
        return fail_no_memory();
    uint64_t id = disk_unique_number() >> 11;
    /* It keeps every file until it knows which are its own. */
    struct backup_files files = {0, UINT64_MAX, UINT64_MAX, .snapshot_fd = -1};
    *backup = (struct backup){id, .used_ms = filter_clock_ms(), .files = files};
    pthread_mutex_lock(&backups->mutex);
    add(backups, backup);
    pthread_mutex_unlock(&backups->mutex);

    enum status status = directory_check_in_place(&store->directory);
    if (status == STATUS_OK)
        status = open_snapshot(store, &files);
    if (status == STATUS_OK)
        status = journal_sync(store->journal, journal_position(store->journal));
    if (status == STATUS_OK)
        status = find_log_end(store, &files);
    files.last_filter = store->last_number;
    *out = (struct backup_extent){id, files.first_segment, files.last_segment};

    pthread_mutex_lock(&backups->mutex);
    if ((backup = find(backups, id)))
        backup->files = files;
    else if (files.snapshot_fd >= 0)
        close(files.snapshot_fd);
    if (backup && status != STATUS_OK)
        end(backups, backup);
    pthread_mutex_unlock(&backups->mutex);
    return backup ? status : fail_ended();
}

static enum status read_block(const struct disk_file *file, uint64_t offset, struct buffer *out)
{
    size_t size = min_u64(file->size_bytes - min_u64(offset, file->size_bytes), BACKUP_BLOCK_BYTES);
    char *to = buffer_extend(out, size);
    if (!to || size == 0)
        return to ? STATUS_OK : STATUS_NO_MEMORY;
    /* Each block opens the file anew, so the kernel sees no run of reads to get ahead of. */
    posix_fadvise(file->fd, (off_t)(offset + READ_AHEAD_BYTES), BACKUP_BLOCK_BYTES,
                  POSIX_FADV_WILLNEED);
    enum status status = disk_read(file, offset, to, size);
    disk_uncache(file, offset, offset + size);
    return status;
}

enum status backup_read(struct store *store, uint64_t id, enum file_role role, uint64_t number,
                        uint64_t offset, struct buffer *out)
{
    struct backup_files files;
    struct disk_file file = {.fd = -1, .path = "the snapshot"};
    pthread_mutex_lock(&store->backups.mutex);
    struct backup *backup = find(&store->backups, id);
    if (backup) {
        backup->used_ms = filter_clock_ms();
        files = backup->files;
        file.fd = role == ROLE_SNAPSHOT ? fcntl(files.snapshot_fd, F_DUPFD_CLOEXEC, 0) : -1;
    }
    pthread_mutex_unlock(&store->backups.mutex);
    if (!backup)
        return fail_ended();
    if (!has_file(&files, role, number))
        return fail_with(STATUS_INVALID, "the backup has no such file");

    enum status status = STATUS_OK;
    if (role != ROLE_SNAPSHOT)
        status = disk_open(&file, directory_path(&store->directory, role, number).text, O_RDONLY);
    else if (file.fd >= 0)
        file.size_bytes = (uint64_t)lseek(file.fd, 0, SEEK_END);
    else
        status = fail_errno("cannot open the snapshot");
    bool is_last = role == ROLE_LOG && number == files.last_segment;
    file.size_bytes = is_last ? files.last_bytes : file.size_bytes;
    size_t start = out->size;
    if (status == STATUS_OK)
        status = read_block(&file, offset, out);
    if (status == STATUS_OK && is_last && offset < sizeof files.header)
        memcpy(out->data + start, files.header + offset, sizeof files.header - offset);
    disk_close(&file);
    return status;
}

void backup_end(struct store *store, uint64_t id)
{
    pthread_mutex_lock(&store->backups.mutex);
    struct backup *backup = find(&store->backups, id);
    if (backup)
        end(&store->backups, backup);
    pthread_mutex_unlock(&store->backups.mutex);
}

/* ---- The snapshot thread ---- */

/* A file that cannot be noted is left for the next sweep. */
bool backups_spare(void *context, enum file_role role, uint64_t number)
{
    struct backups *backups = &((struct store *)context)->backups;
    uint64_t last_serial = 0;
    pthread_mutex_lock(&backups->mutex);
    for (const struct backup *each = backups->running; each; each = each->next)
        last_serial = has_file(&each->files, role, number) ? each->serial : last_serial;
    pthread_mutex_unlock(&backups->mutex);
    for (const struct spared *each = backups->spared; each; each = each->next)
        if (each->role == role && each->number == number)
            return true;
    struct spared *spared = last_serial ? malloc(sizeof *spared) : NULL;
    if (spared) {
        *spared = (struct spared){role, number, .last_serial = last_serial};
        DL_APPEND(backups->spared, spared);
    }
    return last_serial != 0;
}

bool backups_tend(struct store *store, int64_t now_ms, bool disk_is_short)
{
    struct backups *backups = &store->backups;
    uint64_t last_to_end = 0;
    for (struct spared *each = backups->spared; each && disk_is_short; each = each->next)
        last_to_end = max_u64(last_to_end, each->last_serial);
    pthread_mutex_lock(&backups->mutex);
    for (struct backup *each = backups->running, *next; each; each = next) {
        next = each->next;
        if (each->serial <= last_to_end || now_ms >= each->used_ms + IDLE_MS)
            end(backups, each);
    }
    uint64_t first_serial = backups->running ? backups->running->serial : UINT64_MAX;
    pthread_mutex_unlock(&backups->mutex);

    for (struct spared *each = backups->spared, *next; each; each = next) {
        next = each->next;
        if (each->last_serial >= first_serial)
            continue;
        if (directory_check_in_place(&store->directory) == STATUS_OK)
            disk_delete(directory_path(&store->directory, each->role, each->number).text);
        DL_DELETE(backups->spared, each);
        free(each);
    }
    return first_serial != UINT64_MAX;
}
