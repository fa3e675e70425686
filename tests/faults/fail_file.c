/* fail_file.c: counts the calls on watched files, and goes wrong at one of them.
 *
 *   FAULT_FAIL_AT=n       call n fails; a write is first done in part
 *   FAULT_KILL_AT=n       the process is killed instead of making call n
 *   FAULT_BROKEN_IF=path  every write fails while that file exists */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "preload.h"

static _Atomic uint64_t n_calls;

static bool fails(const char *name, bool is_watched)
{
    if (!is_watched)
        return false;
    uint64_t number = ++n_calls;
    if (number == setting("FAULT_KILL_AT")) {
        report("killed at %s", name);
        kill(getpid(), SIGKILL);
    }
    if (number != setting("FAULT_FAIL_AT"))
        return false;
    report("failed %s", name);
    errno = EIO;
    return true;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved */

#define FAILING(type, name, parameters, arguments, is_watched, failure)                            \
    type name parameters                                                                           \
    {                                                                                              \
        DECLARE_NEXT(name);                                                                        \
        return fails(#name, is_watched) ? (failure) : next arguments;                              \
    }

/* clang-format off */
FAILING(int, fsync, (int fd), (fd), fd_is_watched(fd), -1)
FAILING(int, fdatasync, (int fd), (fd), fd_is_watched(fd), -1)
FAILING(int, ftruncate, (int fd, off_t size), (fd, size), fd_is_watched(fd), -1)
FAILING(int, fallocate, (int fd, int how, off_t at, off_t size), (fd, how, at, size),
        fd_is_watched(fd), -1)
FAILING(int, flock, (int fd, int how), (fd, how), fd_is_watched(fd), -1)
FAILING(int, fstat, (int fd, struct stat *out), (fd, out), fd_is_watched(fd), -1)
FAILING(int, sync_file_range, (int fd, off_t at, off_t size, unsigned how), (fd, at, size, how),
        fd_is_watched(fd), -1)
FAILING(ssize_t, read, (int fd, void *to, size_t size), (fd, to, size), fd_is_watched(fd), -1)
FAILING(ssize_t, write, (int fd, const void *from, size_t size), (fd, from, size),
        fd_is_watched(fd), -1)
FAILING(ssize_t, pread, (int fd, void *to, size_t size, off_t at), (fd, to, size, at),
        fd_is_watched(fd), -1)
FAILING(int, stat, (const char *path, struct stat *out), (path, out), path_is_watched(path), -1)
FAILING(int, mkdir, (const char *path, mode_t mode), (path, mode), path_is_watched(path), -1)
FAILING(int, unlink, (const char *path), (path), path_is_watched(path), -1)
FAILING(int, rename, (const char *from, const char *to), (from, to), path_is_watched(to), -1)
FAILING(int, linkat, (int from_fd, const char *from, int to_fd, const char *to, int how),
        (from_fd, from, to_fd, to, how), path_is_watched(to), -1)
FAILING(int, mkostemp, (char *path, int flags), (path, flags), path_is_watched(path), -1)
FAILING(DIR *, opendir, (const char *path), (path), path_is_watched(path), NULL)
FAILING(struct dirent *, readdir, (DIR *listing), (listing), fd_is_watched(dirfd(listing)), NULL)
/* clang-format on */

int open(const char *path, int flags, ...)
{
    DECLARE_NEXT(open);
    va_list args;
    va_start(args, flags);
    bool creates = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
    mode_t mode = creates ? va_arg(args, mode_t) : 0;
    va_end(args);
    return fails("open", path_is_watched(path)) ? -1 : next(path, flags, mode);
}

ssize_t pwrite(int fd, const void *from, size_t size, off_t at)
{
    DECLARE_NEXT(pwrite);
    const char *broken_if = getenv("FAULT_BROKEN_IF");
    bool is_watched = fd_is_watched(fd);
    bool is_broken = is_watched && broken_if && access(broken_if, F_OK) == 0;
    if (!fails("pwrite", is_watched) && !is_broken)
        return next(fd, from, size, at);
    next(fd, from, size / 2, at);
    errno = is_broken || setting("FAULT_FAIL_AT") % 2 ? EIO : ENOSPC;
    return -1;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

__attribute__((destructor)) static void report_totals(void)
{
    int n_open = 0;
    for (int fd = 0; fd < 1024; fd++)
        n_open += fd_is_watched(fd);
    report("%llu calls, %d leaked", (unsigned long long)n_calls, n_open);
}
