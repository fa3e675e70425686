/* restores.h: filters that are arriving in chunks, by name. Any thread may call. */
#pragma once

#include "engine/access.h"

struct restore;

/* Keeps `restore` for the next chunk, in place of any other for `name`. Always takes it. */
enum status restores_put(struct engine *engine, struct bytes name, struct restore *restore);
struct restore *restores_take(struct engine *engine, struct bytes name); /* NULL if none */

/* Abandons those whose time is up by then. Returns the next such Unix time, or INT64_MAX. */
int64_t restores_abandon_until(struct engine *engine, int64_t until_ms);
