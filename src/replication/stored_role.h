/* stored_role.h: the file `replication` of a data directory, which has the role and the history.
 *
 *   checksum of the rest u64 | struct stored_role */
#pragma once

#include "base/status.h"
#include "replication/history.h"
#include "replication/report.h"

struct stored_role {
    struct address primary; /* port 0 if this node is one */
    struct address option;  /* the last --replicaof, which counts only when it changes */
    uint32_t may_lose;      /* until it next follows */
    struct history history;
};

enum status stored_role_load(const char *directory,
                             struct stored_role *out); /* or STATUS_NOT_FOUND */
enum status stored_role_save(const char *directory, const struct stored_role *role); /* blocks */

/* Takes only what may be a host's name or address, so that it is safe to show anywhere. */
bool address_set(struct address *address, const char *host, size_t host_bytes, uint64_t port);
bool address_equal(const struct address *a, const struct address *b);
