/* words.c: the word rule for any character, and again for 64 bytes of ASCII at a time.
 * Stored filters depend on every detail of it. */
#include "filter/keys/words.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum role {
    LETTER,
    DIGIT,
    CONNECTOR,
    SPACE,
    SINGLE,
    IN_LETTERS, /* these three are single too, unless they stand between two of a kind */
    IN_DIGITS,
    IN_EITHER,
};

/* Beyond ASCII. Each range runs up to the next. */
static const struct {
    uint32_t first;
    enum role role;
} ranges[] = {
    {0x80, SINGLE},    {0x85, SPACE},       {0x86, SINGLE},    {0xA0, SPACE},    {0xA1, SINGLE},
    {0xAA, LETTER},    {0xAB, SINGLE},      {0xAD, LETTER},    {0xAE, SINGLE},   {0xB5, LETTER},
    {0xB6, SINGLE},    {0xBA, LETTER},      {0xBB, SINGLE},    {0xC0, LETTER},   {0xD7, SINGLE},
    {0xD8, LETTER},    {0xF7, SINGLE},      {0xF8, LETTER},    {0x60C, SINGLE},  {0x60D, LETTER},
    {0x61B, SINGLE},   {0x620, LETTER},     {0x6D4, SINGLE},   {0x6D5, LETTER},  {0x964, SINGLE},
    {0x966, LETTER},   {0x1680, SPACE},     {0x1681, LETTER},  {0x2000, SPACE},  {0x200C, LETTER},
    {0x2010, SINGLE},  {0x2018, IN_EITHER}, {0x201A, SINGLE},  {0x2028, SPACE},  {0x202A, SINGLE},
    {0x202F, SPACE},   {0x2030, SINGLE},    {0x205F, SPACE},   {0x2060, SINGLE}, {0x2C00, LETTER},
    {0x2E00, SINGLE},  {0x3000, SPACE},     {0x3001, SINGLE},  {0xA000, LETTER}, {0xE000, SINGLE},
    {0xFB00, LETTER},  {0xFE00, SINGLE},    {0xFE70, LETTER},  {0xFEFF, SPACE},  {0xFF00, SINGLE},
    {0x10000, LETTER}, {0x1F000, SINGLE},   {0x40000, LETTER},
};

struct character {
    enum role role;
    uint32_t size;
};

static inline enum role ascii_role(uint8_t c)
{
    if ((uint8_t)((c | 0x20) - 'a') < 26)
        return LETTER;
    if ((uint8_t)(c - '0') < 10)
        return DIGIT;
    if (c == ' ' || (uint8_t)(c - '\t') < 5)
        return SPACE;
    if (c == '.' || c == '\'')
        return IN_EITHER;
    return c == ',' || c == ';' ? IN_DIGITS : c == ':' ? IN_LETTERS : c == '_' ? CONNECTOR : SINGLE;
}

static inline enum role wide_role(uint32_t code)
{
    /* Most characters of most languages need no search. */
    if (code >= 0xF8 && code < 0x60C)
        return LETTER;
    if (code >= 0x3001 && code < 0xA000)
        return SINGLE;
    size_t low = 0;
    for (size_t n = COUNT_OF(ranges); n > 1; n -= n / 2)
        low += ranges[low + n / 2].first <= code ? n / 2 : 0;
    return ranges[low].role;
}

/* A byte that starts no UTF-8 character is a letter, as it mostly is in older encodings. */
static inline struct character character_at(const uint8_t *at, const uint8_t *end)
{
    static const uint32_t least_code[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const struct character stray = {LETTER, 1};
    if (at == end)
        return (struct character){SPACE, 0};
    if (*at < 0x80)
        return (struct character){ascii_role(*at), 1};
    uint32_t size = *at < 0xE0 ? 2 : *at < 0xF0 ? 3 : 4, code = *at & 0xFFu >> size;
    if (*at < 0xC0 || size > (size_t)(end - at))
        return stray;
    for (size_t i = 1; i < size; i++) {
        if ((at[i] & 0xC0) != 0x80)
            return stray;
        code = code << 6 | (at[i] & 0x3F);
    }
    return code < least_code[size] ? stray : (struct character){wide_role(code), size};
}

static inline bool joins(enum role mark, enum role kind)
{
    return (kind == LETTER && (mark == IN_LETTERS || mark == IN_EITHER)) ||
           (kind == DIGIT && (mark == IN_DIGITS || mark == IN_EITHER));
}

/* `at` follows a word's first character, which had the role `last`. */
static inline const uint8_t *word_end(enum role last, const uint8_t *at, const uint8_t *end)
{
    while (last <= CONNECTOR) {
        struct character next = character_at(at, end);
        if (next.role <= CONNECTOR)
            last = next.role;
        else if (!joins(next.role, last) || character_at(at + next.size, end).role != last)
            break;
        at += next.size;
    }
    return at;
}

__attribute__((noinline)) static uint64_t long_code(const uint8_t *word, size_t size)
{
    return XXH3_64bits(word, size);
}

/* Reads 8 bytes, however short the word. */
static inline uint64_t padded_code(const uint8_t *word, size_t size)
{
    return size > 8 ? long_code(word, size) : load_u64(word) & UINT64_MAX >> (64 - 8 * size);
}

static inline uint64_t word_code(const uint8_t *word, size_t size, const uint8_t *end)
{
    if (end - word >= 8)
        return padded_code(word, size);
    uint64_t code = 0;
    memcpy(&code, word, size);
    return code;
}

/* ---- ASCII, as masks in which bit i stands for byte i ---- */

enum { BLOCK_BYTES = 64, BLOCK_READ_BYTES = BLOCK_BYTES + 8 };

typedef uint8_t u8x16 __attribute__((vector_size(16)));
typedef int8_t i8x16 __attribute__((vector_size(16)));

static inline uint64_t top_bits(i8x16 lanes)
{
#ifdef __SSE2__
    return (uint64_t)_mm_movemask_epi8((__m128i)lanes);
#else
    const uint64_t tops = UINT64_C(0x8080808080808080), gather = UINT64_C(0x0002040810204081);
    uint64_t halves[2];
    memcpy(halves, &lanes, sizeof halves);
    return (halves[0] & tops) * gather >> 56 | (halves[1] & tops) * gather >> 56 << 8;
#endif
}

/* Takes the words up to the last space that only ASCII precedes. Returns the bytes passed. */
static inline size_t take_block(const uint8_t *block, uint64_t **codes)
{
    uint64_t wide = 0, spaces = 0, letters = 0, digits = 0, connectors = 0;
    uint64_t in_letters = 0, in_digits = 0;
#pragma GCC unroll 4
    for (unsigned at = 0; at < BLOCK_BYTES; at += sizeof(u8x16)) {
        u8x16 c;
        memcpy(&c, block + at, sizeof c);
        i8x16 in_either = (c == '.') | (c == '\'');
        wide |= top_bits((i8x16)c) << at;
        spaces |= top_bits((c == ' ') | (c - '\t' < 5)) << at;
        letters |= top_bits((c | 0x20) - 'a' < 26) << at;
        digits |= top_bits(c - '0' < 10) << at;
        connectors |= top_bits(c == '_') << at;
        in_letters |= top_bits(in_either | (c == ':')) << at;
        in_digits |= top_bits(in_either | (c == ',') | (c == ';')) << at;
    }
    uint64_t stops = spaces & (wide - 1) & ~wide;
    if (stops == 0)
        return 0;
    unsigned n_left = (unsigned)__builtin_clzll(stops);
    uint64_t joining = letters | digits | connectors | (in_letters & letters << 1 & letters >> 1) |
                       (in_digits & digits << 1 & digits >> 1);
    uint64_t taken = ~spaces & UINT64_MAX >> n_left;
    uint64_t firsts = taken & ~(joining & joining << 1), lasts = taken & ~(joining & joining >> 1);
    for (; firsts; firsts &= firsts - 1, lasts &= lasts - 1) {
        size_t first = (size_t)__builtin_ctzll(firsts), last = (size_t)__builtin_ctzll(lasts);
        *(*codes)++ = padded_code(block + first, last + 1 - first);
    }
    return BLOCK_BYTES - n_left;
}

static inline size_t take_ascii(const uint8_t *at, size_t size, uint64_t **codes)
{
    uint8_t padded[BLOCK_READ_BYTES];
    if (size < sizeof padded) {
        memset(padded, ' ', sizeof padded);
        at = memcpy(padded, at, size);
    }
    return min_u64(take_block(at, codes), size);
}

size_t words_take(struct bytes *text, uint64_t *codes, size_t room)
{
    const uint8_t *at = (const uint8_t *)text->data, *end = at + text->size;
    uint64_t *out = codes, *full = codes + room;
    while (at < end && out < full) {
        size_t size = (size_t)(end - at);
        bool block_fits = (size_t)(full - out) >= min_u64(size, BLOCK_BYTES);
        size_t n_passed = *at < 0x80 && block_fits ? take_ascii(at, size, &out) : 0;
        at += n_passed;
        for (bool is_due = n_passed == 0; is_due && at < end && out < full;) {
            struct character first = character_at(at, end);
            const uint8_t *word = at;
            at = word_end(first.role, at + first.size, end);
            is_due = first.role != SPACE;
            if (is_due)
                *out++ = word_code(word, (size_t)(at - word), end);
        }
    }
    *text = (struct bytes){(const char *)at, (size_t)(end - at)};
    return (size_t)(out - codes);
}
