/* keys.c: decoding, checking and hashing keys. */
#include "filter/keys/keys.h"

#include <assert.h>
#include <ctype.h>
#include <float.h>
#include <inttypes.h>
#include <stdio.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/offsets.h"
#include "filter/keys/kmer.h"
#include "filter/simd/simd.h"

static const char *const type_names[] = {[KEY_TEXT] = "text",
                                         [KEY_HEX] = "hex",
                                         [KEY_INT] = "int",
                                         [KEY_WORDS] = "words",
                                         [KEY_KMERS] = "kmers"};

enum status key_format_check(struct key_format format)
{
    if ((size_t)format.type >= COUNT_OF(type_names) ||
        format.span > (format.type == KEY_KMERS ? KMER_MAX_SPAN : KEY_MAX_SPAN) ||
        (format.span != 0) != key_format_has_records(format))
        return fail_with(STATUS_INVALID, "the key type must be " KEY_TYPE_CHOICES);
    if (format.hex_bytes > (format.type == KEY_HEX ? KEY_MAX_HEX_BYTES : 0))
        return fail_with(STATUS_INVALID, "only hex keys have a fixed length, of at most %d bytes",
                         KEY_MAX_HEX_BYTES);
    return STATUS_OK;
}

struct short_text key_format_name(struct key_format format)
{
    struct short_text name;
    uint32_t number = key_format_number(format);
    snprintf(name.text, sizeof name.text, number ? "%s:%" PRIu32 : "%s", type_names[format.type],
             number);
    return name;
}

bool key_format_from_name(struct bytes name, struct key_format *out)
{
    const char *colon = name.size ? memchr(name.data, ':', name.size) : NULL;
    struct bytes word = {name.data, colon ? (size_t)(colon - name.data) : name.size};
    uint64_t number = 0;
    if (colon && (!text_to_u64((struct bytes){colon + 1, name.size - word.size - 1}, &number) ||
                  number == 0 || number > UINT32_MAX))
        return false;
    size_t type = 0;
    while (type < COUNT_OF(type_names) && !bytes_is_word(word, type_names[type]))
        type++;
    *out = key_format_of((enum key_type)type, (uint32_t)number);
    return key_format_check(*out) == STATUS_OK;
}

struct short_text key_type_name(struct key_format format)
{
    format.hex_bytes = 0;
    return key_format_name(format);
}

bool key_type_from_name(struct bytes name, struct key_format *out)
{
    return key_format_from_name(name, out) && out->hex_bytes == 0;
}

bool key_formats_agree(struct key_format a, struct key_format b)
{
    return a.type == b.type && a.span == b.span &&
           (a.hex_bytes == b.hex_bytes || a.hex_bytes == 0 || b.hex_bytes == 0);
}

/* ---- Text forms ---- */

enum { HEX_RUN_DIGITS = 16, UUID_DIGITS = 32 };

typedef uint8_t u8x8 __attribute__((vector_size(8)));
typedef uint8_t u8x16 __attribute__((vector_size(16)));
typedef uint16_t u16x8 __attribute__((vector_size(16)));
typedef uint64_t u64x2 __attribute__((vector_size(16)));

/* Returns all ones in the lanes that held a hex digit. */
static inline u8x16 decode_hex_run(const char *digits, uint8_t *out)
{
    u8x16 text;
    memcpy(&text, digits, sizeof text);
    u8x16 is_decimal = (u8x16)(text - '0' < 10), is_letter = (u8x16)((text | 0x20) - 'a' < 6);
    u16x8 pairs = (u16x8)((text & 15) + (is_letter & 9));
    u8x8 decoded = __builtin_convertvector((pairs << 4 | pairs >> 8) & 255, u8x8);
    memcpy(out, &decoded, sizeof decoded);
    return is_decimal | is_letter;
}

/* `text` has an even size, and `out` room for half of it and for one whole run. */
static inline bool decode_hex(struct bytes text, uint8_t *out)
{
    char padded[HEX_RUN_DIGITS];
    if (text.size < sizeof padded) {
        memset(padded, '0', sizeof padded);
        memcpy(padded, text.data, text.size);
        text = (struct bytes){padded, sizeof padded};
    }
    size_t last = text.size - HEX_RUN_DIGITS; /* may overlap the run before it */
    u8x16 valid = decode_hex_run(text.data + last, out + last / 2);
    for (size_t at = 0; at < last; at += HEX_RUN_DIGITS)
        valid &= decode_hex_run(text.data + at, out + at / 2);
    u64x2 halves = (u64x2)valid;
    return (halves[0] & halves[1]) == UINT64_MAX;
}

static inline bool fits_hex(struct key_format format, size_t size_bytes)
{
    return size_bytes > 0 && size_bytes <= KEY_MAX_HEX_BYTES &&
           (format.hex_bytes == 0 || size_bytes == format.hex_bytes);
}

__attribute__((always_inline)) static inline bool
digest_hex_digits(struct key_format *format, struct bytes digits, uint64_t *digest)
{
    uint8_t key[KEY_MAX_HEX_BYTES];
    size_t size_bytes = digits.size / 2;
    if (digits.size % 2 != 0 || !fits_hex(*format, size_bytes) || !decode_hex(digits, key))
        return false;
    if (format->hex_bytes == 0)
        format->hex_bytes = (uint32_t)size_bytes;
    *digest = XXH3_64bits(key, size_bytes);
    return true;
}

static bool has_hex_prefix(struct bytes text)
{
    return text.size >= 2 && text.data[0] == '0' && (text.data[1] | 0x20) == 'x';
}

/* 8-4-4-4-12 characters, which need not be digits. */
static bool has_uuid_dashes(struct bytes text)
{
    const char *c = text.data;
    return text.size == UUID_DIGITS + 4 && c[8] == '-' && c[13] == '-' && c[18] == '-' &&
           c[23] == '-';
}

static enum status fail_hex(struct key_format format, struct bytes text, size_t n_digits)
{
    size_t first = has_hex_prefix(text) ? 2 : 0;
    bool is_uuid = first == 0 && has_uuid_dashes(text);
    for (size_t i = first; i < text.size; i++)
        if (!isxdigit((unsigned char)text.data[i]) &&
            !(is_uuid && (i == 8 || i == 13 || i == 18 || i == 23)))
            return fail_with(STATUS_INVALID, "%s is not hex: character %zu is not a hex digit",
                             text_quote(text).text, i + 1);
    if (format.hex_bytes != 0)
        return fail_with(STATUS_INVALID,
                         "%s has %zu hex digits, but this filter's keys have %" PRIu32,
                         text_quote(text).text, n_digits, 2 * format.hex_bytes);
    return fail_with(STATUS_INVALID,
                     "%s has %zu hex digits, but a hex key has an even number from 2 to %d",
                     text_quote(text).text, n_digits, 2 * KEY_MAX_HEX_BYTES);
}

/* 0x... and UUIDs. Out of line, so that bare digits do not pay for them. */
__attribute__((noinline)) static enum status digest_marked_hex(struct key_format *format,
                                                               struct bytes text, uint64_t *digest)
{
    char joined[UUID_DIGITS];
    struct bytes digits = text;
    if (has_hex_prefix(text)) {
        digits = (struct bytes){text.data + 2, text.size - 2};
    } else if (has_uuid_dashes(text)) {
        memcpy(joined, text.data, 8);
        memcpy(joined + 8, text.data + 9, 4);
        memcpy(joined + 12, text.data + 14, 4);
        memcpy(joined + 16, text.data + 19, 4);
        memcpy(joined + 20, text.data + 24, 12);
        digits = (struct bytes){joined, sizeof joined};
    }
    return digest_hex_digits(format, digits, digest) ? STATUS_OK
                                                     : fail_hex(*format, text, digits.size);
}

static enum status digest_hex(struct key_format *format, struct bytes text, uint64_t *digest)
{
    return digest_hex_digits(format, text, digest) ? STATUS_OK
                                                   : digest_marked_hex(format, text, digest);
}

/* 17.00 becomes 17; anything else stays. */
static struct bytes without_zero_fraction(struct bytes text)
{
    size_t end = text.size;
    while (end > 0 && text.data[end - 1] == '0')
        end--;
    bool has_fraction = end > 0 && end < text.size && text.data[end - 1] == '.';
    return has_fraction ? (struct bytes){text.data, end - 1} : text;
}

/* +17 and 17.0. The point shows that the number has been a float, and a double that has reached
 * 2^53 may stand for a neighbour of the key that was meant. */
__attribute__((noinline)) static enum status parse_marked_int(struct bytes text, uint64_t *word)
{
    struct bytes whole = without_zero_fraction(text);
    bool is_negative = whole.size > 0 && whole.data[0] == '-';
    bool has_sign = is_negative || (whole.size > 0 && whole.data[0] == '+');
    uint64_t magnitude;
    if (!text_to_u64((struct bytes){whole.data + has_sign, whole.size - has_sign}, &magnitude) ||
        (is_negative && magnitude > UINT64_C(1) << 63))
        return fail_with(STATUS_INVALID, "%s is not a decimal integer from -2^63 to 2^64 - 1",
                         text_quote(text).text);
    if (whole.size < text.size && magnitude >= UINT64_C(1) << DBL_MANT_DIG)
        return fail_with(STATUS_INVALID,
                         "%s may have been rounded, as floats are from 2^53 on: "
                         "write the keys as integers",
                         text_quote(text).text);
    *word = is_negative ? 0 - magnitude : magnitude;
    return STATUS_OK;
}

/* Negative numbers are two's complement, so -1 and 2^64 - 1 are one key, as they are packed. */
static enum status digest_int(struct bytes text, uint64_t *digest)
{
    uint64_t word;
    if (!text_to_u64(text, &word) && !text_to_i64(text, (int64_t *)&word) &&
        parse_marked_int(text, &word) != STATUS_OK)
        return STATUS_INVALID;
    *digest = XXH3_64bits(&word, sizeof word);
    return STATUS_OK;
}

/* Hashed whole, a text would read absent as a record, and the other way round. */
__attribute__((cold, noinline)) static enum status fail_not_record(struct key_format format)
{
    return fail_with(STATUS_INVALID,
                     "a filter with %s keys cuts them from text itself: send that as RECORDS",
                     key_type_name(format).text);
}

enum status key_digest_text(struct key_format *format, struct bytes text, uint64_t *digest)
{
    if (format->type == KEY_HEX)
        return digest_hex(format, text, digest);
    if (format->type == KEY_INT)
        return digest_int(text, digest);
    if (key_format_has_records(*format))
        return fail_not_record(*format);
    *digest = XXH3_64bits(text.data, text.size);
    return STATUS_OK;
}

/* ---- Batches ---- */

enum status keys_from_width(uint64_t width_bytes, struct bytes data, struct keys *out)
{
    if (width_bytes == 0)
        return fail_with(STATUS_INVALID, "the width of a key must be 1 byte or more");
    if (data.size % width_bytes != 0)
        return fail_with(STATUS_INVALID, "%zu bytes is not a multiple of the key width, %" PRIu64,
                         data.size, width_bytes);
    *out = (struct keys){.form = KEYS_WIDTH,
                         .n_keys = data.size / width_bytes,
                         .data = data.data,
                         .width_bytes = width_bytes};
    return STATUS_OK;
}

enum status keys_from_offsets(struct bytes offsets, struct bytes data, struct keys *out)
{
    if (offsets.size == 0 || offsets.size % sizeof(uint32_t) != 0)
        return fail_with(STATUS_INVALID,
                         "offsets take 4 bytes each, one more than there are keys, not %zu bytes",
                         offsets.size);
    size_t n_keys = offsets.size / sizeof(uint32_t) - 1;
    size_t fall = offsets_find_fall(offsets.data, n_keys);
    if (fall < n_keys)
        return fail_with(STATUS_INVALID, "offset %zu is less than the one before it", fall + 1);
    if (offset_at(offsets.data, n_keys) > data.size)
        return fail_with(STATUS_INVALID,
                         "the last offset is %" PRIu32 ", past the %zu bytes of keys",
                         offset_at(offsets.data, n_keys), data.size);
    *out = (struct keys){
        .form = KEYS_OFFSETS, .n_keys = n_keys, .data = data.data, .offsets = offsets.data};
    return STATUS_OK;
}

enum status keys_from_digests(struct bytes data, struct keys *out)
{
    if (data.size % sizeof(uint64_t) != 0)
        return fail_with(STATUS_INVALID, "%zu bytes is not a multiple of a digest's 8", data.size);
    *out = (struct keys){.form = KEYS_DIGESTS,
                         .n_keys = data.size / sizeof(uint64_t),
                         .data = data.data,
                         .width_bytes = sizeof(uint64_t)};
    return STATUS_OK;
}

/* How many keys end at or before this offset. */
static size_t count_until(const struct keys *keys, size_t offset)
{
    size_t low = 0, high = keys->n_keys;
    while (low < high) {
        size_t middle = high - (high - low) / 2;
        if (offset_at(keys->offsets, middle) <= offset)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

size_t keys_take_front(struct keys *rest, struct bytes data, struct keys *front)
{
    *front = *rest;
    front->data = data.data;
    size_t size_bytes;
    if (rest->form == KEYS_OFFSETS) {
        front->passed_bytes = offset_at(rest->offsets, 0);
        front->n_keys = count_until(rest, front->passed_bytes + data.size);
        rest->offsets += front->n_keys * sizeof(uint32_t);
        size_bytes = offset_at(rest->offsets, 0) - front->passed_bytes;
    } else {
        front->n_keys = min_u64(rest->n_keys, data.size / rest->width_bytes);
        size_bytes = front->n_keys * rest->width_bytes;
    }
    rest->n_keys -= front->n_keys;
    return size_bytes;
}

struct bytes keys_item(const struct keys *keys, size_t i)
{
    if (keys->form == KEYS_TEXT)
        return keys->items[i];
    if (keys->form != KEYS_OFFSETS)
        return (struct bytes){keys->data + i * keys->width_bytes, keys->width_bytes};
    size_t start = offset_at(keys->offsets, i), size = offset_at(keys->offsets, i + 1) - start;
    return (struct bytes){size ? keys->data + (start - keys->passed_bytes) : "", size};
}

size_t keys_size_bytes(const struct keys *keys)
{
    if (keys->form == KEYS_OFFSETS)
        return offset_at(keys->offsets, keys->n_keys) - offset_at(keys->offsets, 0);
    size_t size = keys->n_keys * keys->width_bytes;
    for (size_t i = 0; keys->form == KEYS_TEXT && i < keys->n_keys; i++)
        size += keys->items[i].size;
    return size;
}

static enum status check_binary_size(struct key_format *format, size_t size_bytes)
{
    size_t expected = format->type == KEY_INT ? sizeof(uint64_t) : format->hex_bytes;
    if (expected != 0 && size_bytes != expected)
        return fail_with(STATUS_INVALID, "it has %zu bytes, but this filter's %s keys have %zu",
                         size_bytes, type_names[format->type], expected);
    if (format->type == KEY_HEX) {
        if (!fits_hex(*format, size_bytes))
            return fail_with(STATUS_INVALID, "it has %zu bytes, but a hex key has 1 to %d",
                             size_bytes, KEY_MAX_HEX_BYTES);
        format->hex_bytes = (uint32_t)size_bytes;
    }
    return STATUS_OK;
}

static enum status check_key(const struct keys *keys, size_t i, struct key_format *format)
{
    uint64_t digest;
    if (keys->form == KEYS_TEXT)
        return key_digest_text(format, keys->items[i], &digest);
    if (keys->form == KEYS_WIDTH)
        return check_binary_size(format, keys->width_bytes);
    return check_binary_size(format, offset_at(keys->offsets, i + 1) - offset_at(keys->offsets, i));
}

static enum status check_assumed(const struct keys *keys, struct key_format format)
{
    if (keys->has_assumed_format && !key_formats_agree(format, keys->assumed_format))
        return fail_with(STATUS_WRONG_KEYS, "the filter has %s keys, but these are %s keys",
                         key_format_name(format).text, key_format_name(keys->assumed_format).text);
    return STATUS_OK;
}

enum status keys_check_records(const struct keys *records, struct key_format format)
{
    enum status status = check_assumed(records, format);
    if (status == STATUS_OK && !key_format_has_records(format))
        return fail_with(STATUS_INVALID,
                         "RECORDS need a filter with words:N or kmers:K keys, not %s keys",
                         key_type_name(format).text);
    if (status == STATUS_OK && records->form == KEYS_DIGESTS)
        return fail_with(STATUS_INVALID, "digests are not records");
    return status;
}

enum status keys_check(const struct keys *keys, struct key_format *format)
{
    enum status status = check_assumed(keys, *format);
    if (status != STATUS_OK)
        return status;
    if (key_format_has_records(*format) && keys->form != KEYS_DIGESTS)
        return fail_not_record(*format);
    struct key_format fixed =
        keys->has_assumed_format && format->hex_bytes == 0 ? keys->assumed_format : *format;
    bool any_key_fits = fixed.type == KEY_TEXT || keys->form == KEYS_DIGESTS;
    size_t n_checked = any_key_fits ? 0 : keys->form == KEYS_WIDTH ? 1 : keys->n_keys;
    for (size_t i = 0; i < n_checked; i++)
        if (check_key(keys, i, &fixed) != STATUS_OK)
            return fail_with(STATUS_INVALID, "key %zu: %s", i + 1, status_message());
    *format = fixed;
    return STATUS_OK;
}

/* Flattened, so that each length class of XXH3 is a predicted branch and not a call. */
__attribute__((flatten)) static void digest_width(const char *data, size_t width_bytes,
                                                  size_t n_keys, uint64_t *digests)
{
    for (size_t i = 0; i < n_keys; i++)
        digests[i] = XXH3_64bits(data + i * width_bytes, width_bytes);
}

__attribute__((flatten)) static void digest_offsets(const struct keys *keys, size_t first,
                                                    size_t n_keys, uint64_t *digests)
{
    const char *data = keys->data, *offsets = keys->offsets + first * sizeof(uint32_t);
    size_t passed_bytes = keys->passed_bytes;
    for (size_t i = 0; i < n_keys; i++) {
        size_t start = offset_at(offsets, i);
        digests[i] = XXH3_64bits(data + (start - passed_bytes), offset_at(offsets, i + 1) - start);
    }
}

static void digest_items(const struct bytes *items, struct key_format format, size_t n_keys,
                         uint64_t *digests)
{
    for (size_t i = 0; i < n_keys; i++) {
        enum status status = key_digest_text(&format, items[i], &digests[i]);
        assert(status == STATUS_OK);
        (void)status;
    }
}

void keys_digest(const struct keys *keys, struct key_format format, size_t first, size_t n_keys,
                 uint64_t *digests)
{
    if (n_keys == 0)
        return;
    if (keys->form == KEYS_TEXT)
        digest_items(keys->items + first, format, n_keys, digests);
    else if (keys->form == KEYS_OFFSETS)
        digest_offsets(keys, first, n_keys, digests);
    else if (keys->form == KEYS_DIGESTS)
        memmove(digests, keys->data + first * sizeof *digests, n_keys * sizeof *digests);
    else if (keys->width_bytes == sizeof(uint64_t))
        simd_fastest()->digest_words(keys->data + first * sizeof(uint64_t), n_keys, digests);
    else
        digest_width(keys->data + first * keys->width_bytes, keys->width_bytes, n_keys, digests);
}

void keys_digest_words(uint64_t *words, size_t n_keys)
{
    simd_fastest()->digest_words((const char *)words, n_keys, words);
}
