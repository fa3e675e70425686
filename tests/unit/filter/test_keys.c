/* test_keys.c: every form of a key gives xxHash's digest of its bytes, or a clear error. */
#include <stdio.h>
#include <xxhash.h>

#include "support.h"

static uint64_t digest_text(enum key_type type, const char *text)
{
    uint64_t digest = 0;
    assert_ok(key_digest_text(&(struct key_format){.type = type}, bytes_of(text), &digest));
    return digest;
}

static enum status try_text(struct key_format format, struct bytes text)
{
    uint64_t digest;
    return key_digest_text(&format, text, &digest);
}

TEST(text_is_hashed_as_it_is)
{
    assert_int_equal(digest_text(KEY_TEXT, ""), 0x2D06800538D394C2);
    assert_int_equal(digest_text(KEY_TEXT, " Oak\r"), XXH3_64bits(" Oak\r", 5));
}

TEST(hex_of_any_length_and_case_is_decoded)
{
    uint64_t seed = 1;
    for (size_t size = 1; size <= KEY_MAX_HEX_BYTES; size += 1 + size / 40) {
        uint8_t key[KEY_MAX_HEX_BYTES];
        char text[2 * KEY_MAX_HEX_BYTES + 1];
        for (size_t i = 0; i < size; i++) {
            key[i] = (uint8_t)random_next(&seed);
            snprintf(text + 2 * i, 3, random_below(&seed, 2) ? "%02x" : "%02X", key[i]);
        }
        assert_int_equal(digest_text(KEY_HEX, text), XXH3_64bits(key, size));
    }
}

TEST(every_other_byte_at_every_place_is_not_hex)
{
    for (size_t size = 2; size <= 42; size += 8)
        for (size_t at = 0; at < size; at++)
            for (int byte = 0; byte < 256; byte++) {
                char text[42];
                memset(text, 'a', size);
                text[at] = (char)byte;
                bool is_digit = byte != 0 && strchr("0123456789abcdefABCDEF", byte);
                assert_int_equal(
                    try_text((struct key_format){KEY_HEX, 0, 0}, (struct bytes){text, size}),
                    is_digit ? STATUS_OK : STATUS_INVALID);
            }
}

TEST(the_first_hex_key_fixes_the_length)
{
    struct key_format format = {.type = KEY_HEX};
    uint64_t digest;
    assert_fails(key_digest_text(&format, bytes_of("abcx"), &digest), STATUS_INVALID,
                 "character 4");
    assert_fails(try_text(format, bytes_of("abc")), STATUS_INVALID, "even number");
    assert_fails(try_text(format, bytes_of("")), STATUS_INVALID, "0 hex digits");
    char too_long[2 * KEY_MAX_HEX_BYTES + 2];
    memset(too_long, '1', sizeof too_long);
    assert_fails(try_text(format, (struct bytes){too_long, sizeof too_long}), STATUS_INVALID,
                 "2048");
    assert_int_equal(format.hex_bytes, 0);
    assert_ok(key_digest_text(&format, bytes_of("abcdef"), &digest));
    assert_fails(try_text(format, bytes_of("abcd")), STATUS_INVALID, "keys have 6");
}

TEST(ints_span_the_signed_and_the_unsigned_range)
{
    const struct {
        const char *text;
        uint64_t word;
    } good[] = {{"0", 0},
                {"007", 7},
                {"-1", UINT64_MAX},
                {"18446744073709551615", UINT64_MAX},
                {"-9223372036854775808", UINT64_C(1) << 63},
                {"9223372036854775808", UINT64_C(1) << 63}};
    for (size_t i = 0; i < COUNT_OF(good); i++)
        assert_int_equal(digest_text(KEY_INT, good[i].text), XXH3_64bits(&good[i].word, 8));
    const char *bad[] = {
        "", "-", "1.5", "1e3", "0x10", "18446744073709551616", "-9223372036854775809"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_fails(try_text((struct key_format){KEY_INT, 0, 0}, bytes_of(bad[i])), STATUS_INVALID,
                     "decimal integer");
}

TEST(hex_may_have_a_prefix_or_be_a_uuid)
{
    const char *same[] = {
        "0x00112233445566778899aabbccddeeff", "0X00112233445566778899AABBCCDDEEFF",
        "00112233-4455-6677-8899-aabbccddeeff", "00112233-4455-6677-8899-AABBCCDDEEFF"};
    for (size_t i = 0; i < COUNT_OF(same); i++) {
        struct key_format format = {.type = KEY_HEX};
        uint64_t digest;
        assert_ok(key_digest_text(&format, bytes_of(same[i]), &digest));
        assert_int_equal(digest, digest_text(KEY_HEX, "00112233445566778899aabbccddeeff"));
        assert_int_equal(format.hex_bytes, 16);
        assert_fails(try_text((struct key_format){KEY_HEX, 17, 0}, bytes_of(same[i])),
                     STATUS_INVALID, "has 32 hex digits");
    }
    const char *bad[][2] = {{"0x", "0 hex digits"},
                            {"0xabc", "3 hex digits"},
                            {"0x0xab", "character 4"},
                            {"ab-cd", "character 3"},
                            {"0x112233-4455-6677-8899-aabbccddeeff", "character 9"},
                            {"00112233-4455-6677-8899-aabbccddee-f", "character 35"},
                            {"0011223-34455-6677-8899-aabbccddeeff", "character 8"}};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_fails(try_text((struct key_format){KEY_HEX, 0, 0}, bytes_of(bad[i][0])),
                     STATUS_INVALID, bad[i][1]);
}

TEST(ints_may_have_a_plus_and_an_exact_fraction)
{
    const char *same[][2] = {{"+17", "17"},
                             {"170.0", "170"},
                             {"+17.000", "17"},
                             {"-17.0", "-17"},
                             {"-0.0", "0"},
                             {"+18446744073709551615", "-1"},
                             {"-9007199254740991.0", "-9007199254740991"}};
    for (size_t i = 0; i < COUNT_OF(same); i++)
        assert_int_equal(digest_text(KEY_INT, same[i][0]), digest_text(KEY_INT, same[i][1]));
    struct key_format ints = {.type = KEY_INT};
    const char *bad[] = {"+", "+-1", "-+1", "++1", ".0", "+.0", "17.", "17.01", "17.10", "1.0.0"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_fails(try_text(ints, bytes_of(bad[i])), STATUS_INVALID, "decimal integer");
    assert_fails(try_text(ints, bytes_of("9007199254740992.0")), STATUS_INVALID, "rounded");
    assert_fails(try_text(ints, bytes_of("-9007199254740992.0")), STATUS_INVALID, "rounded");
}

TEST(all_forms_of_a_batch_agree)
{
    enum { N_KEYS = 150, FIRST = 3, MAX_WIDTH = 260 };
    static char storage[1 + N_KEYS * MAX_WIDTH];
    char *data = storage + 1; /* unaligned */
    uint64_t seed = 2;
    for (size_t i = 0; i < N_KEYS * MAX_WIDTH; i++)
        data[i] = (char)random_next(&seed);

    for (size_t width = 1; width <= MAX_WIDTH; width++) {
        uint64_t expected[N_KEYS];
        struct bytes items[N_KEYS], all = {data, N_KEYS * width};
        uint32_t offsets[N_KEYS + 1] = {0};
        for (size_t i = 0; i < N_KEYS; i++) {
            items[i] = (struct bytes){data + i * width, width};
            expected[i] = XXH3_64bits(items[i].data, width);
            offsets[i + 1] = (uint32_t)((i + 1) * width);
        }
        struct keys forms[4] = {{.form = KEYS_TEXT, .n_keys = N_KEYS, .items = items}};
        assert_ok(keys_from_width(width, all, &forms[1]));
        assert_ok(
            keys_from_offsets((struct bytes){(char *)offsets, sizeof offsets}, all, &forms[2]));
        assert_ok(keys_from_digests((struct bytes){(char *)expected, sizeof expected}, &forms[3]));
        for (size_t form = 0; form < COUNT_OF(forms); form++) {
            uint64_t digests[N_KEYS - FIRST];
            assert_int_equal(forms[form].n_keys, N_KEYS);
            keys_digest(&forms[form], (struct key_format){0}, FIRST, N_KEYS - FIRST, digests);
            assert_memory_equal(digests, expected + FIRST, sizeof digests);
        }
    }
}

TEST(bad_layouts_are_named)
{
    struct keys keys;
    struct bytes data = bytes_of("0123456789");
    assert_fails(keys_from_width(0, data, &keys), STATUS_INVALID, "width");
    assert_fails(keys_from_width(4, data, &keys), STATUS_INVALID, "multiple");
    assert_fails(keys_from_digests(data, &keys), STATUS_INVALID, "multiple");
    const uint32_t falling[] = {0, 5, 4}, beyond[] = {0, 11};
    assert_fails(keys_from_offsets((struct bytes){0}, data, &keys), STATUS_INVALID, "4 bytes each");
    assert_fails(
        keys_from_offsets((struct bytes){(const char *)falling, sizeof falling}, data, &keys),
        STATUS_INVALID, "offset 2");
    assert_fails(
        keys_from_offsets((struct bytes){(const char *)beyond, sizeof beyond}, data, &keys),
        STATUS_INVALID, "past the 10 bytes");
}

TEST(a_key_of_the_wrong_size_is_an_error_and_fixes_nothing)
{
    struct keys keys;
    struct key_format ints = {.type = KEY_INT}, hex = {.type = KEY_HEX};
    const uint32_t offsets[] = {0, 4, 8, 11};
    assert_ok(keys_from_offsets((struct bytes){(const char *)offsets, sizeof offsets},
                                bytes_of("aaaabbbbccc"), &keys));
    assert_fails(keys_check(&keys, &ints), STATUS_INVALID, "int keys have 8");
    assert_fails(keys_check(&keys, &hex), STATUS_INVALID, "key 3");
    assert_int_equal(hex.hex_bytes, 0);
    assert_ok(keys_from_width(20, bytes_of(""), &keys));
    assert_ok(keys_check(&keys, &hex));
    assert_int_equal(hex.hex_bytes, 20);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_is_hashed_as_it_is),
        cmocka_unit_test(hex_of_any_length_and_case_is_decoded),
        cmocka_unit_test(every_other_byte_at_every_place_is_not_hex),
        cmocka_unit_test(the_first_hex_key_fixes_the_length),
        cmocka_unit_test(ints_span_the_signed_and_the_unsigned_range),
        cmocka_unit_test(hex_may_have_a_prefix_or_be_a_uuid),
        cmocka_unit_test(ints_may_have_a_plus_and_an_exact_fraction),
        cmocka_unit_test(all_forms_of_a_batch_agree),
        cmocka_unit_test(bad_layouts_are_named),
        cmocka_unit_test(a_key_of_the_wrong_size_is_an_error_and_fixes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
