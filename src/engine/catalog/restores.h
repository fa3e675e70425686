/* restores.h: filters that are arriving in chunks, by name. Any thread may call. */
#pragma once

#include "engine/access.h"

struct restore;

/* Keeps `restore` for the next chunk, in place of any other for `name`. Takes it even on failure.
 */
enum status restores_put(struct engine *engine, struct bytes name, struct restore *restore);
struct restore *restores_take(struct engine *engine, struct bytes name); /* NULL if none */

void restores_abandon_all(struct engine *engine);

/* Abandons those whose time is up. Returns the Unix time at which to call again, or INT64_MAX. */
int64_t restores_abandon_idle(struct engine *engine);
