/* file.h: a filter in a file of its own. docs/file-format.md has the layout. These calls block. */
#pragma once

#include "filter/filter.h"

/* Whenever the power goes, `path` is the whole old file or the whole new one. A replaced file keeps
 * its mode; a new one follows the umask. Nothing may change `filter` meanwhile. */
enum status filter_file_save(const struct filter *filter, const char *path);

/* Reads on all cores, straight into the new filter, which the caller owns on STATUS_OK. A cut,
 * foreign or newer file is refused before anything is allocated for it. */
enum status filter_file_load(const char *path, struct filter_memory memory, struct filter **out);

struct filter_file_info {
    uint32_t format_version;
    const char *hash_name, *layout_name; /* static */
    uint64_t file_bytes;
    struct filter *outline; /* for filter_spec(), filter_stats() and filter_layer(); no tables */
};

/* Reads only the description. On STATUS_OK the caller frees out->outline with filter_free(). */
enum status filter_file_info(const char *path, struct filter_file_info *out);
