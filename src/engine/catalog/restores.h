/* restores.h: filters that are arriving in chunks, by name. Any thread may call. */
#pragma once

#include "engine/access.h"

struct restores;
struct restore;

enum status restores_new(struct engine *engine, uint64_t timeout_ms, uint64_t seed,
                         struct restores **out);
void restores_free(struct restores *restores); /* NULL is fine */

/* Keeps `restore` for the next chunk, in place of any other for `name`. Takes it even on failure.
 */
enum status restores_put(struct restores *restores, struct bytes name, struct restore *restore);
struct restore *restores_take(struct restores *restores, struct bytes name); /* NULL if none */

void restores_abandon_all(struct restores *restores);

/* Abandons those whose time is up. Returns the Unix time at which to call again, or INT64_MAX. */
int64_t restores_abandon_idle(struct restores *restores);
