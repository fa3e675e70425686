/* add.h: where `filterd add` puts keys, a server's filter or a file. */
#pragma once

#include "cli/key_options.h"
#include "cli/remote.h"
#include "cli/unprinted.h"

struct adding {
    struct invocation *call;
    struct keyfile_options input;
    const char *verb;            /* for key_files_read() */
    struct unprinted *unprinted; /* prints the new lines; NULL without --print-new */

    struct keyfile *keyfile; /* opened by either call below, and closed by its caller */
    uint64_t n_new;
};

/* Opens the inputs for this filter. */
static inline enum status adding_open(struct adding *adding, const struct facts *facts)
{
    struct key_format format = facts->format;
    adding->input.wants_keys = facts->is_imported;
    if (adding->unprinted && key_format_has_records(format))
        return fail_usage(adding->call,
                          "--print-new is for single keys, but this filter has %s keys, of which "
                          "a record can be partly new: use filterd dedup, or query -v",
                          key_type_name(format).text);
    return key_files_open_for(format, adding->input, &adding->keyfile);
}

enum status add_to_server(struct adding *adding, const struct remote_settings *remote,
                          const char *name);
enum status add_to_file(struct adding *adding, const char *path);
