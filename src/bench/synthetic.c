/* synthetic.c: distinct indices give distinct keys. */
#include "bench/synthetic.h"

#include <assert.h>

#include "base/random.h"
#include "filter/keys/records.h"

static_assert((int)PROSE_KEYS == (int)KEYS_A_GROUP, "a record is a group");

enum {
    MAX_LONG_MEMBERS = 1 << 22, /* of each long shape: their lines outgrow any CPU's cache */
    MAX_URL_BYTES = 80,
    KMER_BASES = 31,
    READ_BASES = KEYS_A_READ + KMER_BASES - 1,
};

struct key_range synthetic_members(enum key_shape shape, uint64_t n_members)
{
    uint64_t n_long = min_u64(n_members / 4, MAX_LONG_MEMBERS);
    if (shape == SHAPE_8_BYTES)
        return (struct key_range){2 * n_long, n_members - 2 * n_long};
    if (shape_is_record(shape))
        return (struct key_range){0, n_long - n_long % keys_a_group(shape)};
    return (struct key_range){shape == SHAPE_URL ? n_long : 0, n_long};
}

struct key_format synthetic_format(enum key_shape shape)
{
    if (shape == SHAPE_READS)
        return key_format_of(KEY_KMERS, KMER_BASES);
    return shape == SHAPE_PROSE ? key_format_of(KEY_WORDS, 13) : key_format_of(KEY_TEXT, 0);
}

size_t synthetic_max_bytes(enum key_shape shape)
{
    if (shape == SHAPE_READS)
        return divide_up(READ_BASES, KEYS_A_READ);
    if (shape == SHAPE_PROSE)
        return PROSE_MAX_BYTES / PROSE_KEYS;
    return shape == SHAPE_8_BYTES ? 8 : shape == SHAPE_20_BYTES ? 20 : MAX_URL_BYTES;
}

static char *put_text(char *to, const char *text)
{
    return mempcpy(to, text, strlen(text));
}

/* One letter for each 4 bits. */
static char *put_letters(char *to, uint64_t bits, size_t n_letters)
{
    for (size_t i = 0; i < n_letters; i++, bits >>= 4)
        *to++ = (char)('a' + (bits & 15));
    return to;
}

static size_t put_url(char *start, uint64_t index)
{
    uint64_t unique = mix64(index), noise = mix64(unique);
    char *to = put_text(start, "https://www.");
    to = put_letters(to, noise, 3 + (noise >> 61));
    to = put_text(to, ".example/");
    to = put_letters(to, mix64(noise), 1 + (noise >> 57 & 15));
    to = put_text(to, "/item?id=");
    return (size_t)(put_letters(to, unique, 16) - start);
}

static size_t put_read(char *to, uint64_t number)
{
    uint64_t seed = mix64(number), bits = 0;
    for (size_t i = 0; i < READ_BASES; i++, bits >>= 2) {
        bits = i % 32 ? bits : random_next(&seed);
        to[i] = "ACGT"[bits & 3];
    }
    return READ_BASES;
}

static inline size_t put_key(enum key_shape shape, uint64_t index, char *to)
{
    if (shape == SHAPE_READS)
        return put_read(to, index / KEYS_A_READ);
    if (shape == SHAPE_PROSE)
        return prose_write(index / PROSE_KEYS, to);
    if (shape == SHAPE_URL)
        return put_url(to, index);
    store_u64(to, index * MIX_GOLDEN);
    if (shape == SHAPE_8_BYTES)
        return 8;
    store_u64(to + 8, mix64(index));
    store_u32(to + 16, (uint32_t)index);
    return 20;
}

size_t synthetic_keys(enum key_shape shape, const uint64_t *indices, size_t n_keys, char *data,
                      uint32_t *ends, size_t first_offset)
{
    size_t size = 0;
    for (size_t i = 0; i < n_keys; i += shape_is_record(shape) ? keys_a_group(shape) : 1) {
        size += put_key(shape, indices[i], data + size);
        if (ends)
            *ends++ = (uint32_t)(first_offset + size);
    }
    return size;
}

void synthetic_cut(enum key_shape shape, struct bytes record, uint64_t *digests)
{
    struct record_cut cut;
    record_cut_start(&cut, synthetic_format(shape), record);
    record_cut_next(&cut, digests, keys_a_group(shape));
}

void synthetic_digests(enum key_shape shape, uint64_t *indices, size_t n_keys)
{
    if (shape == SHAPE_8_BYTES) {
        for (size_t i = 0; i < n_keys; i++)
            put_key(SHAPE_8_BYTES, indices[i], (char *)&indices[i]);
        keys_digest_words(indices, n_keys);
        return;
    }
    if (shape_is_record(shape)) {
        char text[PROSE_MAX_BYTES];
        for (size_t i = 0; i < n_keys; i += keys_a_group(shape))
            synthetic_cut(shape, (struct bytes){text, put_key(shape, indices[i], text)},
                          indices + i);
        return;
    }
    for (size_t i = 0; i < n_keys; i++) {
        char key[MAX_URL_BYTES];
        struct keys one = {KEYS_WIDTH, 1, .data = key};
        one.width_bytes = put_key(shape, indices[i], key);
        keys_digest(&one, (struct key_format){.type = KEY_TEXT}, 0, 1, &indices[i]);
    }
}
