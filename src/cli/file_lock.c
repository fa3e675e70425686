/* file_lock.c: a flock on the filter file itself, open for writing, as NFS needs it. */
#include "cli/file_lock.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/log.h"

static enum status wait_for_lock(const struct disk_file *lock)
{
    if (flock(lock->fd, LOCK_EX | LOCK_NB) == 0)
        return STATUS_OK;
    if (errno == EWOULDBLOCK)
        log_info("waiting for another writer of %s", lock->path);
    return flock(lock->fd, LOCK_EX) == 0 ? STATUS_OK : fail_errno("cannot lock %s", lock->path);
}

enum status file_lock_take(struct disk_file *lock, const char *path)
{
    for (;;) {
        enum status status = disk_open(lock, path, O_RDWR);
        if (status == STATUS_OK)
            status = wait_for_lock(lock);
        if (status != STATUS_OK || file_lock_is_current(lock))
            return status;
        disk_close(lock); /* its last holder put another file in its place */
    }
}

bool file_lock_is_current(const struct disk_file *lock)
{
    struct stat locked, named;
    return fstat(lock->fd, &locked) == 0 && stat(lock->path, &named) == 0 &&
           locked.st_dev == named.st_dev && locked.st_ino == named.st_ino;
}
