/* add_target.h: where `filterd add` puts keys, a server's filter or a file. */
#pragma once

#include "cli/remote.h"
#include "cli/unprinted.h"

struct add_target {
    struct key_format format; /* the filter's, when it was opened */

    /* Adds the next batch, whose keys have `format`, and sets the answers of the new ones. */
    enum status (*put)(struct add_target *target, const struct key_batch *batch,
                       struct key_format format);
    /* After the last batch or a failure, which it is given. Frees `target`. */
    enum status (*finish)(struct add_target *target, enum status status);
};

/* Each prints the new lines through `unprinted`, unless that is NULL, and borrows its arguments. */
enum status add_server_open(const struct remote_settings *remote, struct invocation *call,
                            const char *name, struct unprinted *unprinted, struct add_target **out);
enum status add_file_open(const char *path, struct unprinted *unprinted, struct add_target **out);
