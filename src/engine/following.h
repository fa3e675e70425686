/* following.h: an engine that takes its changes from another's log, and makes none of its own.
 *
 * Its log gets the same operations at the same positions. It expires no filter and turns no window:
 * the other's log says when. Calls that give a status are for one thread, and block. */
#pragma once

#include "engine/access.h"
#include "store/operation.h"

struct store *engine_store(struct engine *engine); /* NULL without a data directory */

uint64_t engine_n_stored(const struct engine *engine); /* filters, hidden ones included */

/* Past this, a new copy costs a replica no more than the log would. */
uint64_t engine_max_kept_log_bytes(const struct engine *engine);

/* From now on writes are refused, or taken again. After the latter, call engine_resume_upkeep(). */
void engine_set_following(struct engine *engine, bool is_following);
void engine_resume_upkeep(struct engine *engine);

/* Whether the filters in memory are not those of the log, until engine_reload(). Lock-free. */
bool engine_is_torn(const struct engine *engine);

/* As store_accept_copy(). The engine is then torn, even after a failure. */
enum status engine_accept_copy(struct engine *engine);

/* Drops every stored filter, and reads the data directory again.
 * Free the applier first. After a failure the engine is torn. */
enum status engine_reload(struct engine *engine);

/* ---- applier.c ---- */

struct applier;

/* Returns once the writes that began before engine_set_following() are in the log. `on_torn` is
 * called before any lookup can see a change that failed half way. */
enum status applier_new(struct engine *engine, void (*on_torn)(void *context), void *context,
                        struct applier **out);
void applier_free(struct applier *applier); /* NULL is fine */

/* Gives a filter that the other engine has in a file. */
typedef enum status applier_fetch_fn(void *context, struct adopt_body file,
                                     struct filter_memory memory, struct filter **out);

/* Applies whole commits, which begin at `position`, in one step, and logs them as one. Every field
 * is checked. After a failure nothing is logged, and the engine may be torn. STATUS_LOST asks for a
 * new copy. */
enum status applier_apply(struct applier *applier, uint64_t position, struct bytes commits,
                          applier_fetch_fn *fetch, void *context);
