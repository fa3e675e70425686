/* test_words.c: the keys of records, against a plain reading of docs/file-format.md. */
#include <stdlib.h>
#include <xxhash.h>

#include "filter/keys/records.h"
#include "tests/unit/unit.h"

enum { MAX_BYTES = 8192 };

static struct key_format words(uint32_t span)
{
    return (struct key_format){.type = KEY_WORDS, .span = span};
}

/* ---- The model ---- */

static const uint32_t spaces[][2] = {
    {9, 13},          {32, 32},         {0x85, 0x85},     {0xA0, 0xA0},
    {0x1680, 0x1680}, {0x2000, 0x200B}, {0x2028, 0x2029}, {0x202F, 0x202F},
    {0x205F, 0x205F}, {0x3000, 0x3000}, {0xFEFF, 0xFEFF},
};

static const uint32_t not_letters[][2] = {
    {0, 0x40},        {0x5B, 0x60},     {0x7B, 0xA9},     {0xAB, 0xAC},       {0xAE, 0xB4},
    {0xB6, 0xB9},     {0xBB, 0xBF},     {0xD7, 0xD7},     {0xF7, 0xF7},       {0x60C, 0x60C},
    {0x61B, 0x61F},   {0x6D4, 0x6D4},   {0x964, 0x965},   {0x2010, 0x2BFF},   {0x2E00, 0x9FFF},
    {0xE000, 0xFAFF}, {0xFE00, 0xFE6F}, {0xFF00, 0xFFFF}, {0x1F000, 0x3FFFF},
};

static bool is_within(uint32_t code, const uint32_t (*ranges)[2], size_t n_ranges)
{
    for (size_t i = 0; i < n_ranges; i++)
        if (code >= ranges[i][0] && code <= ranges[i][1])
            return true;
    return false;
}

/* A letter is 'a', a digit '0', a space ' ', and any other character itself or '#'. */
static char kind_of(uint32_t code)
{
    if (is_within(code, spaces, COUNT_OF(spaces)))
        return ' ';
    if (!is_within(code, not_letters, COUNT_OF(not_letters)))
        return 'a';
    if (code >= '0' && code <= '9')
        return '0';
    if (code == 0x2018 || code == 0x2019)
        return '\'';
    return (char)(code > 0 && code < 0x80 ? code : '#');
}

static size_t encode(uint32_t code, char *to)
{
    size_t size = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    for (size_t i = size - 1; i > 0; i--, code >>= 6)
        to[i] = (char)(0x80 | (code & 0x3F));
    to[0] = (char)(size == 1 ? code : code | 0xFF00 >> size);
    return size;
}

/* Bytes are a character only if encoding it gives them back. */
static size_t decode(const char *text, size_t left, char *kind)
{
    for (size_t size = 1; size <= min_u64(left, 4); size++) {
        uint32_t code = (uint8_t)text[0] & (size == 1 ? 0x7F : 0x7F >> size);
        for (size_t i = 1; i < size; i++)
            code = code << 6 | (text[i] & 0x3F);
        char again[4];
        if (encode(code, again) == size && memcmp(again, text, size) == 0) {
            *kind = kind_of(code);
            return size;
        }
    }
    *kind = 'a';
    return 1;
}

static bool is_joining(const char *kind)
{
    return strchr("a0_", *kind) || (kind[-1] == 'a' && kind[1] == 'a' && strchr(".':", *kind)) ||
           (kind[-1] == '0' && kind[1] == '0' && strchr(".',;", *kind));
}

static size_t model_words(struct bytes text, struct bytes *out)
{
    static char padded[MAX_BYTES + 2] = " ";
    static size_t starts[MAX_BYTES + 1];
    char *kinds = padded + 1;
    size_t n = 0, n_words = 0;
    for (; starts[n] < text.size; n++)
        starts[n + 1] = starts[n] + decode(text.data + starts[n], text.size - starts[n], &kinds[n]);
    kinds[n] = ' ';
    for (size_t i = 0; i < n; i++) {
        if (kinds[i] == ' ')
            continue;
        if (n_words == 0 || !is_joining(&kinds[i]) || !is_joining(&kinds[i - 1]))
            out[n_words++] = (struct bytes){text.data + starts[i], 0};
        out[n_words - 1].size += starts[i + 1] - starts[i];
    }
    return n_words;
}

static uint64_t model_digest(const struct bytes *list, size_t n_words)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < n_words; i++) {
        uint64_t code = list[i].size > 8 ? XXH3_64bits(list[i].data, list[i].size) : 0;
        if (list[i].size <= 8)
            memcpy(&code, list[i].data, list[i].size);
        sum = sum << 1 ^ (sum >> 63 ? 0x1B : 0) ^ XXH3_64bits(&code, sizeof code);
    }
    return XXH3_64bits(&sum, sizeof sum);
}

/* Cuts a copy of the exact size, so that a sanitizer sees any read past its end. */
static void check_against_model(struct bytes text, uint32_t span, size_t room)
{
    static struct bytes list[MAX_BYTES];
    static uint64_t expected[MAX_BYTES];
    size_t n_words = model_words(text, list), n_keys = 0;
    for (; n_keys + span <= n_words; n_keys++)
        expected[n_keys] = model_digest(list + n_keys, span);
    if (n_keys == 0 && n_words >= 5)
        expected[n_keys++] = model_digest(list, n_words);

    char *copy = malloc(max_u64(text.size, 1));
    uint64_t *found = malloc(max_u64(record_max_keys(text.size), 1) * sizeof *found);
    uint64_t *piece = malloc(room * sizeof *piece);
    struct bytes record = {memcpy(copy, text.data, text.size), text.size};
    assert_int_equal(record_digests(words(span), record, found), n_keys);
    assert_memory_equal(found, expected, n_keys * sizeof *found);

    struct record_cut cut;
    record_cut_start(&cut, words(span), record);
    for (size_t at = 0, n = room; n == room; at += n) {
        n = record_cut_next(&cut, piece, room);
        assert_int_equal(n, min_u64(room, n_keys - at));
        assert_memory_equal(piece, expected + at, n * sizeof *piece);
    }
    assert_int_equal(record_cut_next(&cut, piece, room), 0);

    struct buffer appended = {0};
    assert_ok(record_append_digests(words(span), record, &appended));
    assert_true(bytes_equal(buffer_bytes(&appended),
                            (struct bytes){(const char *)expected, n_keys * sizeof *expected}));
    buffer_free(&appended);
    free(piece);
    free(found);
    free(copy);
}

/* ---- Tests ---- */

TEST(words_are_cut_as_the_manual_shows)
{
    static const char *const cases[][2] = {
        {"Don't pay $3.14, or 1,000.", "Don't|pay|$|3.14|,|or|1,000|.|"},
        {"e.g. a.b:c 12:30 x-ray snake_case_2 a..b",
         "e.g|.|a.b:c|12|:|30|x|-|ray|snake_case_2|a|.|.|b|"},
        {"“it’s” naïve—Привет,\u00a0мир", "“|it’s|”|naïve|—|Привет|,|мир|"},
        {"日本語abcです。한국어 😀😀", "日|本|語|abc|で|す|。|한국어|😀|😀|"},
        {"caf\xe9 au\r\nlait\xe2\x80", "caf\xe9|au|lait\xe2\x80|"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct bytes list[64];
        struct buffer joined = {0};
        size_t n_words = model_words(bytes_of(cases[i][0]), list);
        for (size_t word = 0; word < n_words; word++)
            buffer_printf(&joined, "%.*s|", (int)list[word].size, list[word].data);
        buffer_append(&joined, "", 1);
        assert_string_equal(joined.data, cases[i][1]);
        buffer_free(&joined);
        check_against_model(bytes_of(cases[i][0]), 1, 3);
    }
}

TEST(every_character_has_the_role_that_the_manual_gives)
{
    for (uint32_t code = 0; code < 0x200000; code += code < 0x20000 ? 1 : 0x3FF) {
        char text[16] = "x";
        size_t size = 1 + encode(code, text + 1);
        memcpy(text + size, "x 1", sizeof "x 1");
        size += 3 + encode(code, text + size + 3);
        text[size] = '1';
        check_against_model((struct bytes){text, size + 1}, 1, 8);
    }
}

static size_t random_piece(uint64_t *random, unsigned wide_percent, char *to)
{
    static const char ascii[] = "aaaabcZ019_     \n\t..'':,;-\"\0\x1f\x7f@[`{/";
    uint64_t draw = random_next(random), pick = draw >> 16;
    if (draw % 100 >= wide_percent) {
        size_t size = pick % 200 == 0 ? pick / 200 % 90 : 1;
        memset(to, ascii[(pick >> 24) % (sizeof ascii - 1)], size);
        return size;
    }
    if (pick % 4 == 0) {
        *to = (char)(0x80 | pick >> 8);
        return 1;
    }
    const uint32_t codes[] = {0xE9, 0xA0, 0x2019, 0x4E2D, 0x1F600, (pick >> 20) % 0x11000};
    return encode(codes[pick / 4 % COUNT_OF(codes)], to) - (pick % 61 == 0);
}

TEST(any_bytes_give_the_keys_of_the_model_whole_and_in_pieces)
{
    uint64_t random = 14;
    for (size_t round = 0; round < 4000; round++) {
        char text[MAX_BYTES];
        size_t size = 0, wanted = random_next(&random) % (round % 50 ? 250 : MAX_BYTES - 100);
        while (size < wanted)
            size += random_piece(&random, (unsigned[]){0, 2, 40}[round % 3], text + size);
        uint32_t span = round % 2 ? 13 : 1 + (uint32_t)(random_next(&random) % KEY_MAX_SPAN);
        size_t room = 1 + random_next(&random) % (round % 7 ? 4 : 700);
        check_against_model((struct bytes){text, size}, span, room);
    }
}

/* Two words make the n-grams that weak rolling hashes confuse. The Thue-Morse sequence and its
 * complement collide in sums modulo 2^64, and words that repeat cancel in rotations. */
TEST(digests_of_two_words_in_any_order_differ_in_both_halves)
{
    enum { N_PATTERNS = 1 << 12 };
    static uint64_t digests[N_PATTERNS], halves[N_PATTERNS];
    for (uint32_t span = 16; span <= KEY_MAX_SPAN; span *= 2) {
        for (unsigned pattern = 0; pattern < N_PATTERNS; pattern++) {
            char text[KEY_MAX_SPAN];
            uint64_t found[KEY_MAX_SPAN];
            for (unsigned i = 0; i < span; i++)
                text[i] = "+-"[__builtin_parity(i) ^ (pattern >> i * 12 / span & 1)];
            assert_int_equal(record_digests(words(span), (struct bytes){text, span}, found), 1);
            digests[pattern] = found[0];
        }
        for (unsigned shift = 0; shift <= 32; shift += 32) {
            for (size_t i = 0; i < N_PATTERNS; i++)
                halves[i] = (uint32_t)(digests[i] >> shift);
            qsort(halves, N_PATTERNS, sizeof *halves, compare_leading_u64);
            for (size_t i = 1; i < N_PATTERNS; i++)
                assert_int_not_equal(halves[i - 1], halves[i]);
        }
    }
}

TEST(formats_are_named_and_compared_with_their_span)
{
    static const char *const bad[] = {"words",    "words:",          "words:0", "words:65",
                                      "words:-1", "words:1x",        "text:13", "hex:20",
                                      ":13",      "words:4294967309"};
    struct key_format format;
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(key_type_from_name(bytes_of(bad[i]), &format));
    assert_true(key_type_from_name(bytes_of("WORDS:64"), &format));
    assert_string_equal(key_type_name(format).text, "words:64");
    assert_true(key_formats_agree(format, words(64)));
    assert_false(key_formats_agree(format, words(13)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(words_are_cut_as_the_manual_shows),
        cmocka_unit_test(every_character_has_the_role_that_the_manual_gives),
        cmocka_unit_test(any_bytes_give_the_keys_of_the_model_whole_and_in_pieces),
        cmocka_unit_test(digests_of_two_words_in_any_order_differ_in_both_halves),
        cmocka_unit_test(formats_are_named_and_compared_with_their_span),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
