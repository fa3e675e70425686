/* small_disk.c: puts the flat directory $FAULT_ROOT on a disk that a test can resize and stall.
 *
 *   FAULT_SIZE_FILE=path   that file's length is the disk's size; without it there is no limit
 *   FAULT_STALL_IF=path    writes and syncs wait while that file exists
 *   FAULT_NO_FALLOCATE=1   room cannot be allocated ahead
 *   FAULT_HIDDEN_SIZE=1    the disk never says how full it is, as under a quota
 *   FAULT_FULL_AT_SYNC=1   only a sync finds that the disk is full, as over a network
 *
 * A file takes its length or what was allocated for it, in whole blocks, so a hole counts. What a
 * file has, it keeps when the disk shrinks. Allocations are only counted, and end with the process.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "preload.h"

enum { BLOCK_BYTES = 4096, MAX_FDS = 1024 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* By descriptor: the files that were written to, which may have no name. */
static struct held {
    ino_t inode;
    uint64_t allocated_bytes;
} held[MAX_FDS];

static uint64_t whole_blocks(uint64_t size_bytes)
{
    return (size_bytes + BLOCK_BYTES - 1) / BLOCK_BYTES * BLOCK_BYTES;
}

static uint64_t disk_bytes(void)
{
    const char *path = getenv("FAULT_SIZE_FILE");
    struct stat about;
    return path && fstatat(AT_FDCWD, path, &about, 0) == 0 ? (uint64_t)about.st_size
                                                           : UINT64_C(1) << 40;
}

static uint64_t taken_by(int fd, struct stat *about)
{
    if (fstatat(fd, "", about, AT_EMPTY_PATH) < 0 || about->st_ino != held[fd].inode)
        held[fd] = (struct held){0};
    if (!held[fd].inode)
        return 0;
    uint64_t size_bytes = whole_blocks((uint64_t)about->st_size);
    return size_bytes > held[fd].allocated_bytes ? size_bytes : held[fd].allocated_bytes;
}

static uint64_t used_bytes(void)
{
    uint64_t sum = 0;
    struct stat about;
    for (int fd = 0; fd < MAX_FDS; fd++) {
        uint64_t taken_bytes = held[fd].inode ? taken_by(fd, &about) : 0;
        if (taken_bytes > 0) /* the length of a file with a name is counted below */
            sum += taken_bytes - (about.st_nlink ? whole_blocks((uint64_t)about.st_size) : 0);
    }
    DIR *listing = fdopendir(openat(AT_FDCWD, getenv("FAULT_ROOT"), O_RDONLY | O_DIRECTORY));
    for (struct dirent *entry; listing && (entry = readdir(listing));)
        if (fstatat(dirfd(listing), entry->d_name, &about, 0) == 0 && S_ISREG(about.st_mode))
            sum += whole_blocks((uint64_t)about.st_size);
    if (listing)
        closedir(listing);
    return sum;
}

static uint64_t free_bytes(void)
{
    uint64_t size_bytes = disk_bytes(), used = used_bytes();
    return size_bytes > used ? (size_bytes - used) / BLOCK_BYTES * BLOCK_BYTES : 0;
}

/* How far into the file a write may go. */
static uint64_t reach_of(int fd)
{
    struct stat about;
    if (taken_by(fd, &about) == 0)
        held[fd].inode = about.st_ino;
    return taken_by(fd, &about) + free_bytes();
}

static bool is_ours(int fd)
{
    return fd < MAX_FDS && fd_is_watched(fd);
}

static void stall(void)
{
    const char *path = getenv("FAULT_STALL_IF");
    for (bool reported = false; path && access(path, F_OK) == 0; reported = true) {
        if (!reported)
            report("stalled");
        usleep(2000);
    }
}

static int fail_with(int cause)
{
    errno = cause;
    return -1;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved */

ssize_t pwrite(int fd, const void *from, size_t size, off_t at)
{
    DECLARE_NEXT(pwrite);
    if (!is_ours(fd))
        return next(fd, from, size, at);
    stall();
    pthread_mutex_lock(&mutex);
    uint64_t reach = setting("FAULT_FULL_AT_SYNC") ? UINT64_MAX : reach_of(fd);
    uint64_t fitting_bytes = reach > (uint64_t)at ? reach - (uint64_t)at : 0;
    ssize_t result = fitting_bytes == 0
                         ? fail_with(ENOSPC)
                         : next(fd, from, size < fitting_bytes ? size : fitting_bytes, at);
    pthread_mutex_unlock(&mutex);
    return result;
}

int fallocate(int fd, int mode, off_t at, off_t size)
{
    DECLARE_NEXT(fallocate);
    if (!is_ours(fd))
        return next(fd, mode, at, size);
    if (mode != FALLOC_FL_KEEP_SIZE || setting("FAULT_NO_FALLOCATE"))
        return fail_with(EOPNOTSUPP);
    stall();
    pthread_mutex_lock(&mutex);
    uint64_t end = whole_blocks((uint64_t)(at + size));
    bool fits = end <= reach_of(fd);
    if (fits && end > held[fd].allocated_bytes)
        held[fd].allocated_bytes = end;
    pthread_mutex_unlock(&mutex);
    return fits ? 0 : fail_with(ENOSPC);
}

int ftruncate(int fd, off_t size)
{
    DECLARE_NEXT(ftruncate);
    pthread_mutex_lock(&mutex);
    if (is_ours(fd))
        held[fd].allocated_bytes = 0;
    pthread_mutex_unlock(&mutex);
    return next(fd, size);
}

int fdatasync(int fd)
{
    DECLARE_NEXT(fdatasync);
    if (!is_ours(fd))
        return next(fd);
    stall();
    pthread_mutex_lock(&mutex);
    bool overflows = setting("FAULT_FULL_AT_SYNC") && used_bytes() > disk_bytes();
    pthread_mutex_unlock(&mutex);
    return overflows ? fail_with(ENOSPC) : next(fd);
}

int fstatvfs(int fd, struct statvfs *out)
{
    DECLARE_NEXT(fstatvfs);
    if (!is_ours(fd) || setting("FAULT_HIDDEN_SIZE"))
        return next(fd, out);
    pthread_mutex_lock(&mutex);
    uint64_t n_free = free_bytes() / BLOCK_BYTES;
    *out = (struct statvfs){.f_bsize = BLOCK_BYTES,
                            .f_frsize = BLOCK_BYTES,
                            .f_blocks = used_bytes() / BLOCK_BYTES + n_free,
                            .f_bfree = n_free,
                            .f_bavail = n_free};
    pthread_mutex_unlock(&mutex);
    return 0;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
