/* transfer.h: a filter out of, and into, the engine in chunks. Any thread may call, and each chunk
 * may come from another. Cursors are below 2^53. */
#pragma once

#include "engine/engine.h"

/* Appends the chunk at `cursor`, which starts at 0, and gives the cursor that goes with it and
 * asks for the next. After the last chunk comes an empty one with cursor 0. STATUS_BUSY if the
 * filter has changed since cursor 0. */
enum status engine_dump(struct access *access, struct entry *entry, uint64_t cursor,
                        struct buffer *chunk, uint64_t *next_cursor);

/* Takes the pairs that engine_dump() gave, in order. The last one blocks as engine_install() does,
 * and until then the name keeps its meaning. STATUS_NOT_FOUND if the chunk is not a first one and
 * no restore is waiting for it. A restore is given up when another begins for its name, at a flush,
 * or when no chunk comes.
 *
 * With a `kind` this is RedisBloom's LOADCHUNK, which takes only a dump of that kind
 * (STATUS_WRONG_KIND) and replaces nothing (STATUS_EXISTS). */
enum status engine_restore(struct access *access, struct bytes name, const enum filter_kind *kind,
                           uint64_t cursor, struct bytes chunk);
