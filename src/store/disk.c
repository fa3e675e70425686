/* disk.c: file calls. */
#include "store/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/mix.h"

#define FLUSH_BYTES (8 * MiB)
#define ACCESS_LIST "system.posix_acl_access"
#define OPEN_FILES "/proc/self/fd"

static enum status copy_path(char *to, const char *path)
{
    if (snprintf(to, PATH_MAX, "%s", path) >= PATH_MAX)
        return fail_with(STATUS_INVALID, "the path %.64s... is too long", path);
    return STATUS_OK;
}

enum status disk_open(struct disk_file *file, const char *path, int access)
{
    file->fd = -1;
    file->ahead = NULL;
    enum status status = copy_path(file->path, path);
    if (status != STATUS_OK)
        return status;
    /* Without O_NONBLOCK, opening a FIFO would wait for a writer. */
    file->fd = open(path, access | O_CLOEXEC | O_NONBLOCK);
    struct stat about;
    if (file->fd < 0 || fstat(file->fd, &about) < 0) {
        status_describe_errno("cannot open %s", path);
        return errno == ENOENT ? STATUS_NOT_FOUND : STATUS_IO;
    }
    if (!S_ISREG(about.st_mode))
        return fail_with(STATUS_INVALID, "%s is not a regular file", path);
    file->size_bytes = (uint64_t)about.st_size;
    return STATUS_OK;
}

void disk_close(struct disk_file *file)
{
    if (file->fd >= 0)
        close(file->fd);
    file->fd = -1;
}

enum status disk_read(const struct disk_file *file, uint64_t offset, void *to, size_t size)
{
    for (size_t done = read_ahead_copy(file->ahead, offset, to, size); done < size;) {
        ssize_t got = pread(file->fd, (char *)to + done, size - done, (off_t)(offset + done));
        if (got == 0)
            return fail_with(STATUS_DAMAGED, "%s: cut short at offset %" PRIu64, file->path,
                             min_u64(offset + done, file->size_bytes));
        if (got > 0)
            done += (size_t)got;
        else if (errno != EINTR)
            return fail_errno("cannot read %s at offset %" PRIu64, file->path, offset + done);
    }
    return STATUS_OK;
}

const char *disk_read_direct(const struct disk_file *file, uint64_t offset, char *room, size_t size)
{
    size_t lead_bytes = offset % DISK_BLOCK_BYTES;
    ssize_t got = pread(file->fd, room, round_up(lead_bytes + size, DISK_BLOCK_BYTES),
                        (off_t)(offset - lead_bytes));
    return got >= (ssize_t)(lead_bytes + size) ? room + lead_bytes : NULL;
}

enum status disk_write(const struct disk_file *file, uint64_t offset, const void *from, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t put =
            pwrite(file->fd, (const char *)from + done, size - done, (off_t)(offset + done));
        if (put >= 0)
            done += (size_t)put;
        else if (errno != EINTR)
            return fail_errno("cannot write %s", file->path);
    }
    return STATUS_OK;
}

enum status disk_sync(const struct disk_file *file)
{
    return fdatasync(file->fd) == 0 ? STATUS_OK : fail_errno("cannot sync %s", file->path);
}

bool disk_was_full(enum status status)
{
    return status == STATUS_IO && (errno == ENOSPC || errno == EDQUOT);
}

void disk_uncache(const struct disk_file *file, uint64_t from, uint64_t to)
{
    /* The kernel drops only pages that lie wholly in the range, and they can be this large. */
    uint64_t unit = 2 * MiB, start = from - from % unit, end = to - to % unit;
    if (start < end)
        posix_fadvise(file->fd, (off_t)start, (off_t)(end - start), POSIX_FADV_DONTNEED);
}

bool disk_is_cached(const struct disk_file *file)
{
    uint64_t middle = file->size_bytes / 2;
    void *page = mmap(NULL, 1, PROT_READ, MAP_SHARED, file->fd, (off_t)(middle - middle % MiB));
    if (page == MAP_FAILED)
        return false;
    unsigned char state = 0;
    mincore(page, 1, &state);
    munmap(page, 1);
    return state & 1;
}

uint64_t disk_stamp(const char *path)
{
    struct stat about;
    if (stat(path, &about) < 0)
        return 0;
    uint64_t stamp = mix64(mix64(about.st_ino) + (uint64_t)about.st_size);
    return mix64(mix64(stamp + (uint64_t)about.st_mtim.tv_sec) + (uint64_t)about.st_mtim.tv_nsec) |
           1;
}

enum status disk_delete(const char *path)
{
    return unlink(path) == 0 ? STATUS_OK : fail_errno("cannot delete %s", path);
}

enum status disk_sync_parent(const char *path)
{
    char copy[PATH_MAX];
    enum status status = copy_path(copy, path);
    if (status != STATUS_OK)
        return status;
    const char *parent = dirname(copy);
    int fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || (fsync(fd) < 0 && errno != EINVAL)) /* some file systems have no such sync */
        status = fail_errno("cannot sync the directory %s", parent);
    if (fd >= 0)
        close(fd);
    return status;
}

enum status disk_make_directory(const char *path, const char *title, mode_t mode)
{
    char part[PATH_MAX];
    size_t size = strlen(path);
    for (size_t end = 1; end <= size; end++) {
        if (end < size && path[end] != '/')
            continue;
        snprintf(part, sizeof part, "%.*s", (int)end, path);
        if (access(part, F_OK) == 0)
            continue;
        if (mkdir(part, mode) < 0 && errno != EEXIST)
            return fail_errno("cannot create the %s %s", title, part);
        enum status status = disk_sync_parent(part);
        if (status != STATUS_OK)
            return status;
    }
    return STATUS_OK;
}

enum status disk_blame(const struct disk_file *file, enum status status)
{
    return status == STATUS_OK ? status : fail_with(status, "%s: %s", file->path, status_message());
}

enum status disk_blame_at(const struct disk_file *file, uint64_t offset, enum status status)
{
    if (status != STATUS_DAMAGED)
        return disk_blame(file, status);
    return fail_with(status, "%s: damaged at offset %" PRIu64 ": %s", file->path, offset,
                     status_message());
}

/* A rename replaces whatever has the name: follow a link first, and spare devices. */
static enum status find_target(const char *path, char *target)
{
    struct stat about;
    if (stat(path, &about) < 0)
        return copy_path(target, path);
    if (!S_ISREG(about.st_mode))
        return fail_with(STATUS_INVALID, "cannot replace %s: it is not a regular file", path);
    return realpath(path, target) ? STATUS_OK : fail_errno("cannot resolve %s", path);
}

/* Gives a draft, which is private so far, the readers of the file that it replaces. The mode's
 * group bits go only with the group and the access list that they were meant for. */
static enum status inherit_access(const struct disk_file *file, const struct stat *earlier)
{
    char list[XATTR_SIZE_MAX];
    ssize_t list_bytes = getxattr(file->path, ACCESS_LIST, list, sizeof list);
    bool has_group = fchown(file->fd, earlier->st_uid, earlier->st_gid) == 0 ||
                     fchown(file->fd, (uid_t)-1, earlier->st_gid) == 0;
    fremovexattr(file->fd, ACCESS_LIST); /* the directory's default */
    if (has_group && list_bytes > 0 &&
        fsetxattr(file->fd, ACCESS_LIST, list, (size_t)list_bytes, 0) < 0)
        return fail_errno("cannot keep the access list of %s", file->path);
    mode_t mode = earlier->st_mode & ACCESSPERMS;
    if (!has_group)
        mode = (mode & ~(mode_t)S_IRWXG) | (mode & S_IRWXO) << 3;
    fchmod(file->fd, mode); /* some file systems have no modes */
    return STATUS_OK;
}

enum status draft_open(struct draft *draft, const char *path, mode_t mode)
{
    *draft = (struct draft){.file.fd = -1, .mode = mode};
    enum status status = find_target(path, draft->file.path);
    if (status != STATUS_OK)
        return status;
    struct stat earlier;
    bool inherits = mode == MODE_BY_UMASK && stat(draft->file.path, &earlier) == 0;
    mode = inherits ? MODE_PRIVATE : mode;
    const char *slash = strrchr(draft->file.path, '/');
    int directory_bytes = slash ? (int)(slash + 1 - draft->file.path) : 0;
    if (snprintf(draft->temporary_path, PATH_MAX, "%.*s.filterd-%016" PRIx64 ".tmp",
                 directory_bytes, draft->file.path, disk_unique_number()) >= PATH_MAX)
        return fail_with(STATUS_INVALID, "the path %.64s... is too long", path);
    char directory[PATH_MAX];
    snprintf(directory, sizeof directory, "%.*s.", directory_bytes, draft->file.path);
    if (access(OPEN_FILES, F_OK) == 0)
        draft->file.fd = open(directory, O_RDWR | O_TMPFILE | O_CLOEXEC, mode);
    if (draft->file.fd < 0) {
        draft->file.fd = open(draft->temporary_path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        draft->has_temporary_name = draft->file.fd >= 0;
    }
    if (draft->file.fd < 0)
        return fail_errno("cannot create %s", path);
    return inherits ? inherit_access(&draft->file, &earlier) : STATUS_OK;
}

/* Keeps the disk busy and little in the page cache unwritten. Gigabytes left to the final sync
 * would hold up the log's syncs. An error seen here is not reported again by that sync. */
static enum status write_behind(struct draft *draft)
{
    uint64_t end = draft->file.size_bytes;
    if (end - draft->flushing_bytes < FLUSH_BYTES)
        return STATUS_OK;
    int fd = draft->file.fd;
    off_t older = (off_t)draft->flushed_bytes, newer = (off_t)draft->flushing_bytes;
    bool failed = sync_file_range(fd, newer, (off_t)end - newer, SYNC_FILE_RANGE_WRITE) < 0 ||
                  (newer > older &&
                   sync_file_range(fd, older, newer - older, SYNC_FILE_RANGE_WAIT_AFTER) < 0);
    if (failed && errno != ENOSYS)
        return fail_errno("cannot write %s", draft->file.path);
    if (draft->mode == MODE_PRIVATE && !draft->stays_cached)
        disk_uncache(&draft->file, draft->flushed_bytes, draft->flushing_bytes);
    draft->flushed_bytes = draft->flushing_bytes;
    draft->flushing_bytes = end;
    return STATUS_OK;
}

enum status draft_append(struct draft *draft, const void *from, size_t size)
{
    enum status status = disk_write(&draft->file, draft->file.size_bytes, from, size);
    draft->file.size_bytes += size;
    return status == STATUS_OK ? write_behind(draft) : status;
}

void draft_path(const struct draft *draft, char *to)
{
    if (draft->has_temporary_name)
        memcpy(to, draft->temporary_path, PATH_MAX);
    else
        snprintf(to, PATH_MAX, OPEN_FILES "/%d", draft->file.fd);
}

/* A link cannot replace a file, as a rename can. The slow sync comes first, to keep a temporary
 * name's life short. */
static enum status give_name(struct draft *draft)
{
    char link[64];
    snprintf(link, sizeof link, OPEN_FILES "/%d", draft->file.fd);
    enum status status = disk_sync(&draft->file);
    if (status != STATUS_OK)
        return status;
    const char *name = draft->keeps_existing ? draft->file.path : draft->temporary_path;
    if (linkat(AT_FDCWD, link, AT_FDCWD, name, AT_SYMLINK_FOLLOW) < 0)
        return fail_errno("cannot create %s", draft->file.path);
    draft->has_temporary_name = !draft->keeps_existing;
    return STATUS_OK;
}

static int move_into_place(const struct draft *draft)
{
    const char *from = draft->temporary_path, *to = draft->file.path;
    if (!draft->keeps_existing)
        return rename(from, to);
    int result = renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE);
    bool has_no_flags = result < 0 && errno == EINVAL; /* as on NFS */
    return has_no_flags && access(to, F_OK) < 0 ? rename(from, to) : result;
}

enum status draft_publish(struct draft *draft)
{
    enum status status = draft->has_temporary_name ? STATUS_OK : give_name(draft);
    if (status != STATUS_OK)
        return status;
    if (fsync(draft->file.fd) < 0)
        return fail_errno("cannot sync %s", draft->file.path);
    if (draft->has_temporary_name && move_into_place(draft) < 0)
        return fail_errno("cannot create %s", draft->file.path);
    draft->has_temporary_name = false;
    disk_close(&draft->file);
    return disk_sync_parent(draft->file.path);
}

void draft_close(struct draft *draft)
{
    if (draft->has_temporary_name)
        unlink(draft->temporary_path);
    draft->has_temporary_name = false;
    disk_close(&draft->file);
}

bool draft_is_name(const char *name)
{
    return fnmatch(".filterd-????????????????.tmp", name, 0) == 0;
}

uint64_t disk_unique_number(void)
{
    return mix64(mix64(clock_monotonic_ns()) + (uint64_t)clock_unix_ms()) + (uint64_t)gettid();
}
