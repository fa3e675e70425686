/* keys.h: from keys, in any form that they arrive in, to XXH3-64 digests. Pure functions. */
#pragma once

#include "base/bytes.h"
#include "base/status.h"
#include "base/text.h"

enum key_type { KEY_TEXT, KEY_HEX, KEY_INT };

enum { KEY_MAX_HEX_BYTES = 1024 };

struct key_format {
    enum key_type type;
    uint32_t hex_bytes; /* a decoded hex key's length; 0 until a first key fixes it */
};

const char *key_type_name(enum key_type type);
bool key_type_from_name(struct bytes name, enum key_type *out);

/* As a request states it: "text", "int", "hex", or "hex:20" with the length in bytes. */
struct short_text key_format_name(struct key_format format);
bool key_format_from_name(struct bytes name, struct key_format *out);

/* Whether a key means the same in both. A hex length that is not fixed agrees with any. */
bool key_formats_agree(struct key_format a, struct key_format b);

/* Decodes one key in text form and hashes it. Fixes format->hex_bytes if that is 0. Hex is bare
 * digits, 0x and digits, or a UUID; an int may have a sign and, below 2^53, a fraction of zeros. */
enum status key_digest_text(struct key_format *format, struct bytes text, uint64_t *digest);

enum keys_form {
    KEYS_TEXT,    /* `items`, to be decoded by the key type */
    KEYS_WIDTH,   /* `data` holds binary keys of `width_bytes` each */
    KEYS_OFFSETS, /* binary key i is data[offsets[i], offsets[i + 1]) */
    KEYS_DIGESTS, /* `data` holds digests */
};

/* A borrowed batch. `data` and `offsets` (uint32) need no alignment. */
struct keys {
    enum keys_form form;
    size_t n_keys;
    const struct bytes *items;
    const char *data;
    const char *offsets;
    size_t width_bytes;
    size_t passed_bytes; /* KEYS_OFFSETS: the offset at which `data` starts */
    bool has_assumed_format;
    struct key_format assumed_format; /* by whoever packed or hashed the keys */
};

/* Each checks the layout, and reads none of `data`. */
enum status keys_from_width(uint64_t width_bytes, struct bytes data, struct keys *out);
enum status keys_from_offsets(struct bytes offsets, struct bytes data, struct keys *out);
enum status keys_from_digests(struct bytes data, struct keys *out);

/* For packed keys whose bytes come in runs. `data` starts with the first key of `rest`; the keys
 * that lie wholly in it move to `front`. Returns the bytes that they take. */
size_t keys_take_front(struct keys *rest, struct bytes data, struct keys *front);

/* Whether every key fits the format; the error names the first that does not. Fixes
 * format->hex_bytes if that is 0, which a width or an assumed format does even with no keys.
 * STATUS_WRONG_KEYS if they were packed for another format. */
enum status keys_check(const struct keys *keys, struct key_format *format);

/* Hashes keys [first, first + n_keys) of a batch that passed keys_check() with this format. */
void keys_digest(const struct keys *keys, struct key_format format, size_t first, size_t n_keys,
                 uint64_t *digests);

/* Replaces 8-byte keys by their digests. */
void keys_digest_words(uint64_t *words, size_t n_keys);
