/* registry.h: which name means which entry, with the locks and claims that guard that.
 *
 * A transaction that changes the catalog holds the catalog's lock until it is logged, and claims
 * its names. Finding takes only names_lock, so it waits for no change but one to its own name. */
#pragma once

#include "engine/catalog/catalog.h"
#include "engine/state.h"

/* Sorts the distinct names into `bindings`, which has room for all. */
void claims_fill(struct claims *claims, const struct bytes *names, size_t n_names);
const struct binding *claims_find(const struct claims *claims, struct bytes name); /* or NULL */

/* ---- Without the catalog's lock ---- */

/* False if a transaction claims the name. Otherwise *out is a new reference, or NULL. */
bool registry_try_find(struct engine *engine, struct bytes name, struct entry **out);
struct entry *registry_find(struct engine *engine, struct bytes name); /* waits for the claim */

bool registry_any_slow(struct engine *engine, const struct bytes *names, size_t n_names,
                       bool writes);
bool registry_is_lost(struct engine *engine, struct bytes name);
/* Whether the name means a filter that has not expired, and is older than `entry` unless NULL. */
bool registry_shows_since(struct engine *engine, struct bytes name, const struct entry *entry);
uint64_t registry_n_filters(const struct engine *engine);    /* hidden ones included */
uint64_t registry_n_stored(const struct engine *engine);     /* the same, less the read-only ones */
uint64_t registry_log_position(const struct engine *engine); /* of the last change */
struct bytes registry_name(const struct entry *entry);       /* under that lock or the entry's */

/* A copy of `name`, charged to the memory limit with the entry that will bear it. */
enum status registry_copy_name(struct engine *engine, struct bytes name, struct bytes *out);
void registry_free_name(struct engine *engine, struct bytes copy); /* all zeros is fine */
uint64_t registry_charge_bytes(struct bytes name);
enum status registry_check_length(struct bytes name);

/* The catalog's lock, as far as `scope` needs it. */
void registry_lock(struct engine *engine, enum transaction_scope scope);
void registry_unlock(struct engine *engine, enum transaction_scope scope);

void registry_forget_log(struct engine *engine); /* its positions are about to mean others */

/* ---- With it ---- */

struct entry *registry_named(const struct engine *engine, struct bytes name); /* even if expired */
uint64_t registry_scan(struct engine *engine, uint64_t cursor, uint64_t n_wanted,
                       struct instant now, engine_visit_fn *visit, void *context);

/* For the snapshot thread: those stored at the beginning and not dropped since, then NULL. The lock
 * may be let go between calls. */
void registry_begin_list(struct engine *engine);
struct entry *registry_next_to_list(const struct engine *engine);
void registry_note_listed(struct entry *entry);

/* ---- With it for writing, and each entry locked for writing or unshared ---- */

/* Both raise engine_catalog_version(), so that covers whatever happens between them. */
void registry_claim(struct engine *engine, const struct claims *claims);
void registry_end_claims(struct engine *engine, uint64_t log_position);

void registry_link(struct entry *entry, struct bytes copy); /* takes it, and a reference */
void registry_move(struct entry *entry, struct bytes copy); /* takes it, as the new name */

/* Gives the name to `successor`, unless NULL, and the catalog's reference to the caller. */
void registry_unlink(struct entry *entry, struct entry *successor);

/* Moves all but the files to the transaction's `flushed`, in one step. */
enum status registry_flush(struct engine *engine, struct transaction *transaction);

/* These need only the entry's lock. The first starts after NULL, and the second is as unlinking. */
struct entry *registry_next_flushed(struct listed *flushed, const struct entry *entry);
void registry_forget_flushed(struct listed **flushed, struct entry *entry);
