/* replace.c: a failed download, a mistyped path or the wrong name must not cost a good filter. */
#include "cli/replace.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/log.h"

enum { MAX_SHRINK_FACTOR = 10 };

static struct short_text describe_window(const struct facts *facts)
{
    struct short_text words = {"no window"};
    if (facts->window_s != 0)
        snprintf(words.text, sizeof words.text, "WINDOW %" PRIu64 "%s", facts->window_s,
                 facts->no_renew ? " NORENEW" : "");
    return words;
}

static enum status compare(const char *name, const struct facts *earlier, const struct facts *later)
{
    if (earlier->window_s != later->window_s || earlier->no_renew != later->no_renew)
        return fail_with(STATUS_EXISTS, "%s has %s, and the new filter has %s", name,
                         describe_window(earlier).text, describe_window(later).text);
    if (divide_up(earlier->n_keys, MAX_SHRINK_FACTOR) > later->n_keys)
        return fail_with(STATUS_EXISTS,
                         "%s holds %" PRIu64 " keys, over ten times the new filter's %" PRIu64,
                         name, earlier->n_keys, later->n_keys);
    return STATUS_OK;
}

static enum status advise_force(enum status status)
{
    if (status == STATUS_OK)
        return STATUS_OK;
    return fail_with(status, "%s; it was left as it is: give --force to replace it",
                     status_message());
}

/* An empty file, as mktemp leaves one, is nothing to lose. A link that leads nowhere is. */
static bool is_vacant(const char *path)
{
    struct stat about;
    return stat(path, &about) == 0 ? about.st_size == 0 : lstat(path, &about) < 0;
}

enum status replace_check_file(const char *path, const struct facts *later, bool force)
{
    enum status status = filter_files_check_output(path);
    if (status != STATUS_OK || force || is_vacant(path))
        return status;
    struct facts earlier;
    status = facts_of_file(path, &earlier);
    if (status == STATUS_OK && later)
        status = compare(path, &earlier, later);
    return advise_force(status);
}

enum status replace_check_name(struct filterd_client *client, const char *name,
                               const struct facts *later, bool force)
{
    struct facts earlier;
    enum status status = force ? STATUS_NOT_FOUND : facts_of_name(client, name, &earlier);
    if (status == STATUS_OK)
        return advise_force(compare(text_quote(bytes_of(name)).text, &earlier, later));
    return status == STATUS_NOT_FOUND || status == STATUS_LOST ? STATUS_OK : status;
}

/* Not a flock: under `flock FILE filterd build -o FILE`, as cron jobs run, that never comes. */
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
