/* imported.h: filters that hold another program's bits, as frozen layers beside their own.
 *
 * Those bits were set by another hash, so these filters need their keys' bytes. The calls on
 * digests in filter.h refuse to write to them, and read every digest as present. Their keys are
 * text. Threads and bitmaps are as in filter.h. */
#pragma once

#include "filter/filter.h"

size_t filter_n_frozen_layers(const struct filter *filter); /* 0 unless imported; needs no lock */

static inline enum status fail_imported_digests(void)
{
    return fail_with(STATUS_WRONG_KEYS, "the filter was imported, and its old bits have another "
                                        "hash: send the keys, not their digests");
}

/* ---- imported.c. Each takes keys [first, first + n_keys) of a batch that is not digests. ---- */

void imported_query(const struct filter *filter, const struct keys *keys, size_t first,
                    size_t n_keys, uint8_t *present);
uint64_t imported_count(const struct filter *filter, struct bytes key); /* as filter_count() */

/* As filter_add(). A key that a frozen layer holds is not new. */
enum status imported_add(struct filter *filter, const struct keys *keys, size_t first,
                         size_t n_keys, enum add_mode mode, uint8_t *was_new, size_t *n_applied,
                         struct buffer *effects);

/* As filter_delete(), but leaves a key that both a frozen layer and one of the filter's own match:
 * either match may be another key's. */
enum status imported_delete(struct filter *filter, const struct keys *keys, size_t first,
                            size_t n_keys, uint8_t *removed, size_t *n_applied,
                            struct buffer *effects);

/* ---- headers.c. Each allocates a whole filter, which the caller owns on STATUS_OK. Another
 * format gets STATUS_UNSUPPORTED. ---- */

enum { DCSO_HEADER_BYTES = 48 };

/* From the first chunk of BF.SCANDUMP or CF.SCANDUMP. */
enum status imported_new_redisbloom(struct bytes header, struct filter_memory memory,
                                    struct filter **out);

/* Unless `is_exact`, a key of 40 hex digits is also looked for in upper case. */
enum status imported_new_dcso(struct bytes header, bool is_exact, struct filter_memory memory,
                              struct filter **out);

/* Where the caller puts what follows the header, before anything else is done with the filter. */
char *imported_table(struct filter *filter, uint64_t *size_bytes);
