/* replay.h: the filters that a run of operations leaves.
 *
 * Each operation is listed, which finds the filters, and applied, which gives them their effects.
 * Listing all before applying any passes over the filters that are not left at the end. A saved
 * filter is loaded only when it is first needed. So either way, a start never holds more than the
 * daemon did at some moment. */
#pragma once

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#include "filter/gather.h"
#include "store/directory.h"
#include "store/operation.h"
#include "store/preamble.h"

struct replayed {
    uint64_t id;
    struct stored stored;
    struct bytes name;
    int64_t expires_at_ms;
    struct filter *filter;              /* NULL until it is loaded; set it to NULL to take it */
    uint64_t includes;                  /* all effects before this position */
    uint64_t image_offset, image_bytes; /* where the snapshot file has it, if it does */
    UT_hash_handle hh;
};

/* Start with all but the first four zero. */
struct replay {
    const struct directory *directory;
    struct filter_memory memory;
    bool salvages;             /* damage makes filters lost, in place of failing */
    struct disk_file snapshot; /* closed by replay_free() */
    struct snapshot_head head;
    struct replayed *filters;   /* by id; hh.next walks them */
    uint64_t highest_number;    /* of any id or filter file */
    struct buffer file_numbers; /* of uint64_t: the files of those that were loaded */
    uint64_t file_bytes;        /* their total size */
    bool is_blamed;             /* the last failure names its file already */
    bool found_damage, hides_names;
    struct buffer image;
    struct gather gather;
};

/* `body_offset` is where the body lies in the snapshot file. */
enum status replay_list(struct replay *replay, const struct operation *operation,
                        uint64_t body_offset);
enum status replay_list_logged(struct replay *replay, const struct operation *operation,
                               uint64_t position);

/* For the log alone. replay_load_rest() follows the last. */
enum status replay_apply(struct replay *replay, const struct operation *operation,
                         uint64_t position);
enum status replay_load_rest(struct replay *replay);

/* Whether `status` is damage that a salvage goes past. If so it is logged. */
bool replay_survives(struct replay *replay, enum status status);

/* A file of the directory that is not of its kind was overwritten. One of a newer format was not.
 */
enum status replay_foreign_as_damage(enum preamble_kind kind, const struct disk_file *file,
                                     enum status status);

/* While listing: operations are missing here, so there may be names that we never see. If they
 * are the log's, any filter so far may have missed a write. */
void replay_note_gap(struct replay *replay, bool is_in_log);

/* As disk_blame_at() for a failure of the above, unless another file is to blame. */
enum status replay_blame(const struct replay *replay, const struct disk_file *file, uint64_t offset,
                         enum status status);

void replay_drop(struct replay *replay, struct replayed *replayed);
void replay_free(struct replay *replay);
