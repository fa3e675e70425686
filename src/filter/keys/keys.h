/* keys.h: from keys, in any form that they arrive in, to XXH3-64 digests. Pure functions. */
#pragma once

#include "base/bytes.h"
#include "base/status.h"
#include "base/text.h"

enum key_type { KEY_TEXT, KEY_HEX, KEY_INT, KEY_WORDS, KEY_KMERS };

enum { KEY_MAX_HEX_BYTES = 1024, KEY_MAX_SPAN = 64 };

#define KEY_TYPE_CHOICES "text, hex, int, words:N for 1 to 64 words, or kmers:K for 1 to 32 bases"

struct key_format {
    enum key_type type;
    uint32_t hex_bytes; /* a decoded hex key's length; 0 until a first key fixes it */
    uint32_t span;      /* the N of words:N or K of kmers:K, and else 0 */
};

/* Whether keys are cut from records (records.h), and not given one by one. */
static inline bool key_format_has_records(struct key_format format)
{
    return format.type == KEY_WORDS || format.type == KEY_KMERS;
}

/* Whether some texts are no key. */
static inline bool key_format_is_numeric(struct key_format format)
{
    return format.type == KEY_HEX || format.type == KEY_INT;
}

/* A format is named and stored as its type and one number. */
static inline uint32_t key_format_number(struct key_format format)
{
    return key_format_has_records(format) ? format.span : format.hex_bytes;
}

static inline struct key_format key_format_of(enum key_type type, uint32_t number)
{
    struct key_format format = {.type = type};
    *(key_format_has_records(format) ? &format.span : &format.hex_bytes) = number;
    return format;
}

enum status key_format_check(struct key_format format);

/* As a filter is made: "text", "int", "hex", "words:13" or "kmers:31". */
struct short_text key_type_name(struct key_format format);
bool key_type_from_name(struct bytes name, struct key_format *out);

/* As a request states it: a type's name, or "hex:20" with the length in bytes. */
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
    const char *card_data;            /* NULL, or where the card can read 8-byte `data` in place */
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
 * STATUS_WRONG_KEYS if they were packed for another format. Only digests fit a format that has
 * records. */
enum status keys_check(const struct keys *keys, struct key_format *format);

/* Whether the format has records, and is the one that a batch of them was packed for. */
enum status keys_check_records(const struct keys *records, struct key_format format);

/* Key or record i of a batch in any form. */
struct bytes keys_item(const struct keys *keys, size_t i);

size_t keys_size_bytes(const struct keys *keys); /* of all of them */

/* Hashes keys [first, first + n_keys) of a batch that passed keys_check() with this format. */
void keys_digest(const struct keys *keys, struct key_format format, size_t first, size_t n_keys,
                 uint64_t *digests);

/* Replaces 8-byte keys by their digests. */
void keys_digest_words(uint64_t *words, size_t n_keys);
