/* cores.h: one caller's large batch on all cores, with the answers that one core would give.
 *
 * Any thread may call. A small batch, or one that finds the crew taken, runs on the caller's. */
#pragma once

#include "engine/access.h"

/* As engine_query() and engine_query_records(). */
enum status cores_query(struct entry *entry, const struct keys *keys, uint8_t *present);
enum status cores_query_records(struct entry *entry, const struct keys *records, uint32_t *counts);
