/* preamble.h: the 16 bytes that open every file and chunk, and that no version will change.
 *
 *   magic 8 | format version u32 | low half of the checksum of those 12 bytes u32 */
#pragma once

#include "store/disk.h"

enum { PREAMBLE_BYTES = 16, FORMAT_VERSION = 2 };

enum preamble_kind { PREAMBLE_FILTER, PREAMBLE_CHUNK, PREAMBLE_LOG, PREAMBLE_SNAPSHOT };

void preamble_write(enum preamble_kind kind, char *to);

/* Earlier versions pass: what follows says by itself how it is to be read.
 * STATUS_UNSUPPORTED for what is foreign or newer, STATUS_DAMAGED for what is cut or altered. */
enum status preamble_check(enum preamble_kind kind, struct bytes start);
enum status preamble_check_file(enum preamble_kind kind, const struct disk_file *file,
                                uint32_t *version);

bool preamble_has_magic(enum preamble_kind kind, struct bytes start); /* as far as it goes */
