/* replication.h: a node that is a primary or a replica. docs/replication.md has the argument.
 *
 * Any thread may call, and nothing blocks unless it says so. */
#pragma once

#include "engine/engine.h"
#include "filterd/client.h"
#include "replication/messages.h"
#include "replication/standing.h"

struct replication_options {
    struct address primary; /* --replicaof; port 0 if it was not given */
    uint64_t min_replicas;
    bool is_async;
    struct file_names files;
    struct budget *buffers; /* for commits that are larger than a frame; may be NULL */
    struct address own;     /* where this node listens; the host may be empty */
    struct filterd_client_options access; /* the password and TLS for reaching other nodes */
};

/* For engine_options.starts_following. */
bool replication_may_follow(const struct replication_options *options, const char *data_dir);

/* Borrows the engine and the strings. A node that has never replicated writes no file. */
enum status replication_start(const struct replication_options *options, struct engine *engine,
                              struct replication **out);
void replication_stop(struct replication *self); /* NULL is fine */

const struct standing *replication_standing(const struct replication *self);

/* Why a lookup or a write is refused, as an error that starts with its code. */
const char *replication_refusal(struct replication *self, bool writes);

/* Blocks until the role is stored, and with `awaits` briefly for it to take hold. NULL makes this
 * node a primary. */
enum status replication_set_primary(struct replication *self, const struct address *primary,
                                    bool awaits);

/* ---- What replicas ask: replicas.c. STATUS_BUSY asks them to greet again. ---- */

/* Each takes the `bytes` of a message. `peer_host` is where the greeting came from. */
enum status replicas_greet(struct replication *self, struct bytes bytes, const char *peer_host,
                           struct holding *out);
enum status replicas_hear(struct replication *self, struct bytes bytes, struct grant *out);
size_t replicas_count_at(struct replication *self, uint64_t position);

/* Both block, the first for a moment even if there is nothing new. `out` must be empty. */
enum status replicas_read_log(struct replication *self, uint64_t token, uint64_t position,
                              struct buffer *out, bool *is_cut);
enum status replicas_read_piece(struct replication *self, uint64_t token, uint64_t file_number,
                                uint64_t offset, struct buffer *out);
