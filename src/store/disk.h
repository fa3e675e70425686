/* disk.h: whole reads and writes, and files that appear whole or not at all. Every error names the
 * file. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "base/bytes.h"
#include "base/status.h"
#include "store/read_ahead.h"

struct disk_file {
    int fd;              /* -1 if closed */
    uint64_t size_bytes; /* when it was opened */
    char path[PATH_MAX];
    struct read_ahead *ahead; /* NULL, or borrowed for disk_read() */
};

/* Opens a regular file that exists, or gives STATUS_NOT_FOUND. disk_close() is fine either way. */
enum status disk_open(struct disk_file *file, const char *path, int access);
void disk_close(struct disk_file *file);

/* STATUS_DAMAGED if the file ends first. */
enum status disk_read(const struct disk_file *file, uint64_t offset, void *to, size_t size);
enum status disk_write(const struct disk_file *file, uint64_t offset, const void *from,
                       size_t size);
enum status disk_sync(const struct disk_file *file);

bool disk_was_full(enum status status); /* of the call that has just failed */

/* Reads past the page cache, from a file opened with O_DIRECT, into `room`, which is aligned to a
 * block and has two to spare. Returns where the bytes start, or NULL: then use disk_read(). */
enum { DISK_BLOCK_BYTES = 4096 };
const char *disk_read_direct(const struct disk_file *file, uint64_t offset, char *room,
                             size_t size);

/* A hint that these written bytes will not be read soon. Their pages of cache then serve the next
 * write, instead of growing into a second copy of the data. */
void disk_uncache(const struct disk_file *file, uint64_t from, uint64_t to);
bool disk_is_cached(const struct disk_file *file); /* by a page in its middle */

/* Changes when the file is written to, cut or replaced. 0 if there is none. */
uint64_t disk_stamp(const char *path);

enum status disk_delete(const char *path);
enum status disk_sync_parent(const char *path); /* makes the name itself durable */

/* With its parents, and synced. One that exists is fine. `title` is for the message. */
enum status disk_make_directory(const char *path, const char *title, mode_t mode);

/* Each puts the file, or the file and offset, before the message of a failed `status`. */
enum status disk_blame(const struct disk_file *file, enum status status);
enum status disk_blame_at(const struct disk_file *file, uint64_t offset, enum status status);

/* Private files are the daemon's. */
enum { MODE_PRIVATE = 0600, MODE_BY_UMASK = 0666 };

/* A file that is written front to back with no name, so that even SIGKILL leaves nothing behind,
 * or under a temporary one where the file system cannot do that. */
struct draft {
    struct disk_file file; /* its path is the final one; its size grows */
    mode_t mode;
    uint64_t flushed_bytes, flushing_bytes;
    bool keeps_existing; /* set after draft_open(): fail rather than replace a file */
    bool stays_cached;   /* likewise, for a private file that will soon be read */
    bool has_temporary_name;
    char temporary_path[PATH_MAX];
};

/* Call draft_close() whatever follows; it removes a draft that was not published. One in
 * MODE_BY_UMASK that replaces a file takes its mode, owner, group and access list. */
enum status draft_open(struct draft *draft, const char *path, mode_t mode);
enum status draft_append(struct draft *draft, const void *from, size_t size);
/* Until it is published or closed, it can be opened by this path, which goes in PATH_MAX bytes. */
void draft_path(const struct draft *draft, char *to);
enum status draft_publish(struct draft *draft);
void draft_close(struct draft *draft);

bool draft_is_name(const char *name); /* of a temporary file, without its directory */

/* Differs between calls, processes and machines, though it is no secret. */
uint64_t disk_unique_number(void);
