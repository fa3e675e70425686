/* filterd/keys.h: a batch of keys, packed as they go over the wire.
 *
 * Packed keys are binary: 8 little-endian bytes for an `int` filter, the decoded bytes for a `hex`
 * filter. The answer to a batch is a bitmap of (n_keys + 7) / 8 bytes, in which bit i % 8 of byte
 * i / 8 belongs to key i. */
#ifndef FILTERD_KEYS_H
#define FILTERD_KEYS_H

#include <stddef.h>
#include <stdint.h>

enum filterd_keys_form {
    FILTERD_KEYS_WIDTH,   /* `data` holds keys of `width_bytes` each, back to back */
    FILTERD_KEYS_OFFSETS, /* key i is data[offsets[i], offsets[i + 1]), as in Arrow */
    FILTERD_KEYS_DIGESTS, /* `data` holds the keys' XXH3-64 digests, seed 0 */
    FILTERD_KEYS_TEXTS    /* `data` holds a struct filterd_text for each. Not for the client */
};

/* A key as a file spells it: decimal for an `int` filter, and hex digits for a `hex` filter. */
struct filterd_text {
    const char *data;
    size_t size_bytes;
};

/* Borrows what it points to. */
struct filterd_keys {
    enum filterd_keys_form form;
    size_t n_keys;
    const void *data;
    size_t width_bytes;
    const uint32_t *offsets; /* n_keys + 1 of them; the first need not be 0 */
};

static inline struct filterd_keys filterd_keys_width(const void *data, size_t width_bytes,
                                                     size_t n_keys)
{
    struct filterd_keys keys = {FILTERD_KEYS_WIDTH, n_keys, data, width_bytes, NULL};
    return keys;
}

static inline struct filterd_keys filterd_keys_offsets(const void *data, const uint32_t *offsets,
                                                       size_t n_keys)
{
    struct filterd_keys keys = {FILTERD_KEYS_OFFSETS, n_keys, data, 0, offsets};
    return keys;
}

static inline struct filterd_keys filterd_keys_digests(const uint64_t *digests, size_t n_keys)
{
    struct filterd_keys keys = {FILTERD_KEYS_DIGESTS, n_keys, digests, sizeof *digests, NULL};
    return keys;
}

static inline struct filterd_keys filterd_keys_texts(const struct filterd_text *texts,
                                                     size_t n_keys)
{
    struct filterd_keys keys = {FILTERD_KEYS_TEXTS, n_keys, texts, 0, NULL};
    return keys;
}

/* The answer for key i: 0 or 1. */
static inline int filterd_bit(const uint8_t *bitmap, size_t i)
{
    return bitmap[i / 8] >> i % 8 & 1;
}

#endif
