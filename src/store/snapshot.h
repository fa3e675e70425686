/* snapshot.h: writing every filter out while writes go on.
 *
 * Small filters go into the snapshot file itself. A large one has a file of its own, which later
 * snapshots reuse until the filter changes. Renaming the snapshot file publishes them all. */
#pragma once

#include "store/image_writer.h"
#include "store/journal.h"
#include "store/operation.h"

/* Makes a directory that holds no data into one that holds no filters. */
enum status snapshot_write_first(const struct directory *directory);

struct snapshot_sizes {
    uint64_t to_write_bytes; /* about what a snapshot would write */
    uint64_t file_bytes;     /* in the filter files that are still in use */
};

enum status snapshot_estimate(struct store *store, struct snapshot_sizes *out);

/* Deletes the files of dropped filters, which no start reads, but for those numbered
 * `first_new_file` or more. It needs no space, and may make room for a snapshot. */
void snapshot_delete_dead_files(struct store *store, uint64_t first_new_file);

/* Publishes a snapshot, and deletes what it makes needless, but for filter files numbered
 * `first_new_file` or more. */
enum status snapshot_write(struct store *store, uint64_t first_new_file, struct snapshot_head *head,
                           uint64_t *file_bytes);

/* Writes the filter file numbered file->number, and notes its checksum and size. */
enum status snapshot_save_filter(const struct directory *directory,
                                 const struct image_writer *image, struct stored_file *file);
