/* directory.h: the data directory's lock, and the names of its files.
 *
 *   snapshot     the filters at one position of the log
 *   log-N        the log from there on, in segments
 *   filter-N     a large or pushed filter that one of those two refers to
 *   .lock        empty, with some room allocated (room.h)
 *   unfinished   empty; a backup is being written here, or never ended
 *   damaged-N/   all of the first three, as a salvage found them
 *
 * The lock is on `.lock`, since NFS keeps one on a directory to one machine. It is also on the open
 * segment, in case that file is deleted, and on the directory, where filterd 0.1 looks for it. */
#pragma once

#include "base/buffer.h"
#include "store/disk.h"

struct directory {
    int fd, lock_fd; /* -1 if closed */
    bool to_write;
    char path[PATH_MAX - 64];
};

enum file_role {
    ROLE_SNAPSHOT,
    ROLE_LOG,
    ROLE_FILTER,
    ROLE_LOCK,
    ROLE_UNFINISHED,
    ROLE_ASIDE,
    ROLE_DRAFT
};

/* A writer makes the directory if need be, and shares it with nobody (STATUS_BUSY). Call
 * directory_close() whatever follows. */
enum status directory_open(struct directory *directory, const char *path, bool to_write);
void directory_close(struct directory *directory);

/* Extends the lock to a file of the directory, until that is closed. */
enum status directory_lock_file(const struct directory *directory, int fd);

/* Fails if the path no longer leads to the directory that was locked: files written by that path
 * would land among another daemon's, or a restored backup's. */
enum status directory_check_in_place(const struct directory *directory);

/* Returned by value, so that `directory_path(...).text` can be an argument. */
struct path {
    char text[PATH_MAX];
};

struct path directory_path(const struct directory *directory, enum file_role role, uint64_t number);

struct directory_survey {
    uint64_t last_segment, last_filter; /* 0 if there is none */
};

enum status directory_survey(const struct directory *directory, struct directory_survey *out);

/* Links our files into a new folder, where they outlast their names in the directory. */
enum status directory_keep_aside(const struct directory *directory, struct path *folder);

struct files_in_use {
    uint64_t first_segment;
    uint64_t first_new_filter; /* this one and all later ones are kept */
    struct buffer filters;     /* of uint64_t: earlier ones to keep */
    bool keeps_drafts;
    /* Unless NULL, it is asked before a segment or filter file is deleted. */
    bool (*spares)(void *context, enum file_role role, uint64_t number);
    void *context;
};

/* Deletes the rest of our files, and nobody else's. Failures only cost space, and are logged. */
void directory_sweep(const struct directory *directory, struct files_in_use *in_use);
