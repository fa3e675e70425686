/* directory.c: making, locking, listing and tidying the data directory. */
#include "store/directory.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"

static const char *const stems[] = {[ROLE_SNAPSHOT] = "snapshot",     [ROLE_LOG] = "log-",
                                    [ROLE_FILTER] = "filter-",        [ROLE_LOCK] = ".lock",
                                    [ROLE_UNFINISHED] = "unfinished", [ROLE_ASIDE] = "damaged-"};

enum status directory_lock_file(const struct directory *directory, int fd)
{
    if (flock(fd, (directory->to_write ? LOCK_EX : LOCK_SH) | LOCK_NB) == 0)
        return STATUS_OK;
    if (errno == EWOULDBLOCK)
        return fail_with(STATUS_BUSY, "the data directory %s is in use by another filterd",
                         directory->path);
    return fail_errno("cannot lock the data directory %s", directory->path);
}

/* A reader makes no file, since it may be looking at a read-only copy. */
static enum status take_lock_file(struct directory *directory)
{
    struct path path = directory_path(directory, ROLE_LOCK, 0);
    int access = directory->to_write ? O_RDWR | O_CREAT : O_RDONLY;
    directory->lock_fd = open(path.text, access | O_CLOEXEC, MODE_PRIVATE);
    if (directory->lock_fd >= 0)
        return directory_lock_file(directory, directory->lock_fd);
    return !directory->to_write && errno == ENOENT ? STATUS_OK
                                                   : fail_errno("cannot open %s", path.text);
}

enum status directory_open(struct directory *directory, const char *path, bool to_write)
{
    directory->fd = directory->lock_fd = -1;
    directory->to_write = to_write;
    if (strlen(path) >= sizeof directory->path)
        return fail_with(STATUS_INVALID, "the path %.64s... is too long", path);
    memcpy(directory->path, path, strlen(path) + 1);
    enum status status = to_write ? disk_make_directory(path, "data directory", 0700) : STATUS_OK;
    if (status != STATUS_OK)
        return status;
    directory->fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory->fd < 0)
        return fail_errno("cannot open the data directory %s", path);
    status = directory_lock_file(directory, directory->fd);
    return status == STATUS_BUSY ? status : take_lock_file(directory);
}

void directory_close(struct directory *directory)
{
    if (directory->lock_fd >= 0)
        close(directory->lock_fd);
    if (directory->fd >= 0)
        close(directory->fd);
    directory->fd = directory->lock_fd = -1;
}

enum status directory_check_in_place(const struct directory *directory)
{
    struct stat locked, named;
    if (fstat(directory->fd, &locked) < 0 || stat(directory->path, &named) < 0)
        return fail_errno("cannot find the data directory %s", directory->path);
    if (locked.st_dev != named.st_dev || locked.st_ino != named.st_ino)
        return fail_with(STATUS_IO, "the data directory %s was moved or replaced while in use",
                         directory->path);
    return STATUS_OK;
}

struct path directory_path(const struct directory *directory, enum file_role role, uint64_t number)
{
    struct path path;
    int size = snprintf(path.text, sizeof path.text, "%s/%s", directory->path, stems[role]);
    if (role != ROLE_SNAPSHOT && role != ROLE_LOCK && role != ROLE_UNFINISHED)
        snprintf(path.text + size, sizeof path.text - (size_t)size, "%010" PRIu64, number);
    return path;
}

/* Start with all zero, and call next_file() until it gives false. `status` is then final. */
struct listing {
    DIR *stream;
    enum status status;
    const char *name;
    enum file_role role;
    uint64_t number;
};

static bool is_numbered(struct listing *file, enum file_role role)
{
    size_t stem_bytes = strlen(stems[role]);
    file->role = role;
    return strncmp(file->name, stems[role], stem_bytes) == 0 &&
           strlen(file->name + stem_bytes) >= 10 &&
           text_to_u64(bytes_of(file->name + stem_bytes), &file->number);
}

/* Moves on to the next draft, segment or filter file, unless `status` has been set to a failure. */
static bool next_file(const struct directory *directory, struct listing *file)
{
    file->stream = file->stream ? file->stream : opendir(directory->path);
    for (struct dirent *entry;
         file->stream && file->status == STATUS_OK && (errno = 0, entry = readdir(file->stream));) {
        file->name = entry->d_name;
        file->role = ROLE_DRAFT;
        if (draft_is_name(file->name) || is_numbered(file, ROLE_LOG) ||
            is_numbered(file, ROLE_FILTER))
            return true;
    }
    if (file->status == STATUS_OK && errno)
        file->status = fail_errno("cannot list %s", directory->path);
    if (file->stream)
        closedir(file->stream);
    return false;
}

enum status directory_survey(const struct directory *directory, struct directory_survey *out)
{
    *out = (struct directory_survey){0};
    struct listing file = {0};
    while (next_file(directory, &file)) {
        if (file.role == ROLE_FILTER)
            out->last_filter = max_u64(out->last_filter, file.number);
        if (file.role == ROLE_LOG)
            out->last_segment = max_u64(out->last_segment, file.number);
    }
    return file.status;
}

static enum status keep_file(const struct directory *directory, const char *name, int folder_fd)
{
    if (linkat(directory->fd, name, folder_fd, name, 0) < 0 && errno != ENOENT)
        return fail_errno("cannot keep %s/%s aside", directory->path, name);
    return STATUS_OK;
}

enum status directory_keep_aside(const struct directory *directory, struct path *folder)
{
    uint64_t number = 0;
    int made;
    do
        *folder = directory_path(directory, ROLE_ASIDE, ++number);
    while ((made = mkdir(folder->text, 0700)) < 0 && errno == EEXIST);
    int fd = made < 0 ? -1 : open(folder->text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno("cannot create %s", folder->text);
    struct listing file = {.status = keep_file(directory, stems[ROLE_SNAPSHOT], fd)};
    while (next_file(directory, &file))
        if (file.role != ROLE_DRAFT)
            file.status = keep_file(directory, file.name, fd);
    if (file.status == STATUS_OK && fsync(fd) < 0 && errno != EINVAL)
        file.status = fail_errno("cannot sync %s", folder->text);
    close(fd);
    return file.status == STATUS_OK ? disk_sync_parent(folder->text) : file.status;
}

static bool is_in_use(const struct files_in_use *in_use, struct listing file)
{
    if (file.role == ROLE_DRAFT)
        return in_use->keeps_drafts;
    if (file.role == ROLE_LOG)
        return file.number >= in_use->first_segment;
    size_t n_kept = in_use->filters.size / sizeof file.number;
    return file.number >= in_use->first_new_filter ||
           (n_kept > 0 && bsearch(&file.number, in_use->filters.data, n_kept, sizeof file.number,
                                  compare_leading_u64));
}

void directory_sweep(const struct directory *directory, struct files_in_use *in_use)
{
    if (in_use->filters.size > 0)
        qsort(in_use->filters.data, in_use->filters.size / sizeof(uint64_t), sizeof(uint64_t),
              compare_leading_u64);
    struct listing file = {0};
    if (in_use->filters.failed)
        file.status = fail_with(STATUS_NO_MEMORY, "out of memory: old files stay in %s for now",
                                directory->path);
    while (next_file(directory, &file)) {
        struct path path;
        snprintf(path.text, sizeof path.text, "%s/%.62s", directory->path, file.name);
        if (is_in_use(in_use, file) || (in_use->spares && file.role != ROLE_DRAFT &&
                                        in_use->spares(in_use->context, file.role, file.number)))
            continue;
        if (disk_delete(path.text) != STATUS_OK)
            log_warning("%s", status_message());
    }
    if (file.status != STATUS_OK)
        log_warning("%s", status_message());
}
