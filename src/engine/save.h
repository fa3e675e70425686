/* save.h: snapshots on request. The engine also takes them by itself as the log grows. */
#pragma once

#include "engine/engine.h"

/* Makes the access rest on a snapshot begun after this call. Refused inside a transaction. Both
 * give STATUS_UNSUPPORTED without a data directory. */
enum status engine_request_save(struct access *access);

/* STATUS_BUSY if one is being taken. */
enum status engine_save_in_background(struct engine *engine);
