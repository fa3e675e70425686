/* file_lock.c: a lock on the filter file itself.
 *
 * Not a flock: under `flock FILE filterd build -o FILE`, as cron jobs run, that would never come.
 */
#include "cli/file_lock.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "base/log.h"

static enum status wait_for_lock(const struct disk_file *lock)
{
    struct flock whole = {.l_type = F_WRLCK};
    if (fcntl(lock->fd, F_OFD_SETLK, &whole) == 0)
        return STATUS_OK;
    if (errno == EAGAIN)
        log_info("waiting for another writer of %s", lock->path);
    return fcntl(lock->fd, F_OFD_SETLKW, &whole) == 0 ? STATUS_OK
                                                      : fail_errno("cannot lock %s", lock->path);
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
