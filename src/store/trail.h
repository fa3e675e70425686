/* trail.h: the log as replicas read it: where positions lie, and which files are kept for them.
 *
 * Any thread may call. store.h has the calls for the store's user. */
#pragma once

#include <pthread.h>

#include "store/directory.h"

/* Where a frame starts, or will. */
struct log_spot {
    uint64_t position, segment, offset;
};

struct trail {
    pthread_mutex_t mutex;    /* a leaf; it guards the next four */
    struct buffer spots;      /* in order: one for each segment, and for each MiB */
    struct log_spot ends[16]; /* of the latest reads, where the next ones begin */
    size_t n_reads;
    struct buffer adopted; /* the filter files that the log names, and where */
    _Atomic uint64_t keep_position, max_kept_bytes; /* the second is 0 if nothing is kept */
};

struct store;

void trail_append_spot(struct buffer *spots, struct log_spot spot); /* unless it is too close */
void trail_note(struct trail *trail, struct log_spot spot);
void trail_begin(struct trail *trail, struct buffer *spots); /* takes those that recovery found */

/* The nearest that is not past `position`; its segment is 0 if there is none. */
struct log_spot trail_find(struct trail *trail, uint64_t position);
void trail_note_read(struct trail *trail, struct log_spot end);

/* The first for each file that a commit names, before it is appended, and the second afterwards. */
void trail_note_file(struct trail *trail, uint64_t number);
void trail_place_files(struct trail *trail, uint64_t end_position);

/* Adds what replicas still need, up to `end`, to the files that a sweep is about to keep. */
void trail_spare(struct store *store, uint64_t end, struct files_in_use *in_use);
