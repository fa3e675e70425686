/* incoming.h: a replica's new copy, which takes the old one's place whole or not at all.
 *
 * It is written in `incoming/`. Renaming that to `arrived/` decides the matter, and the files are
 * then linked into the directory, which can be done again after a crash. */
#pragma once

#include "store/state.h"

/* A whole data directory is written at this path, and then discarded or accepted. Once accepted, it
 * is what the next store_reload() or start finds. */
struct path store_incoming_path(const struct store *store);
void store_discard_copy(struct store *store);
enum status store_accept_copy(struct store *store);

/* Finishes a swap that was decided, and deletes what is left of any copy. Nothing else may be using
 * the directory's files. */
enum status incoming_settle(struct store *store);
