/* backup_fetch.h: copying a running server's data directory, for `filterd backup` and replicas. */
#pragma once

#include "base/status.h"
#include "filterd/client.h"

struct backup_point {
    uint64_t position;          /* where the copy's log ends */
    uint64_t n_filters, n_lost; /* the first counts those that are sound */
    uint64_t size_bytes;        /* of all that came */
};

/* Does early what backup_fetch() does first, so that no start takes `path` for a new directory. */
enum status backup_prepare(const char *path);

/* Blocks. `path` is created if need be, and must hold no data. The copy is the server as it was at
 * one moment of this call, with every checksum verified. A failure leaves no data in `path`, and a
 * crash none that a start would take; after either, close the client. `show`, unless NULL, is told
 * how many bytes have come. A node that answers no lookups serves only a replica. */
enum status backup_fetch(struct filterd_client *client, const char *path, bool is_for_replica,
                         void (*show)(void *context, uint64_t size_bytes), void *context,
                         struct backup_point *out);
