/* commits.h: how the engine's changes reach the log. Any thread may call. */
#pragma once

#include "engine/engine.h"

/* An empty commit. It grows only as far as the disk has room for it. */
struct buffer engine_new_commit(struct engine *engine);

/* Appends a commit, if it is not empty and there is a log, and returns the position to wait for.
 * Once tables are lost it logs nothing, and that position fails. It may leave the commit empty. */
uint64_t engine_log_commit(struct engine *engine, struct buffer *commit);
