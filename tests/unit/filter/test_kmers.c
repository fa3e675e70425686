/* test_kmers.c: the keys of bases, against a plain reading of docs/file-format.md. */
#include <ctype.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/bitmap.h"
#include "filter/keys/kmers.h"
#include "filter/simd/simd.h"
#include "tests/unit/unit.h"

enum { MAX_BYTES = 2500, RUN_BYTES = 64 * KMERS_RUN_WORDS };

static bool model_window(const char *window, unsigned span, uint64_t *digest)
{
    static const char bases[] = "ACTG", complements[] = "TGAC";
    uint64_t forward = 0, reverse = 0;
    for (unsigned i = 0; i < span; i++) {
        int letter = toupper((unsigned char)window[i]);
        letter = letter == 'U' ? 'T' : letter;
        if (!letter || !strchr(bases, letter))
            return false;
        forward |= (uint64_t)(strchr(bases, letter) - bases) << 2 * i;
        reverse = reverse << 2 | (uint64_t)(strchr(complements, letter) - complements);
    }
    uint64_t key = min_u64(forward, reverse);
    *digest = XXH3_64bits(&key, sizeof key);
    return true;
}

static size_t model(struct bytes record, unsigned span, uint64_t *digests)
{
    size_t n_keys = 0;
    for (size_t at = 0; at + span <= record.size; at++)
        n_keys += model_window(record.data + at, span, digests + n_keys);
    return n_keys;
}

/* With anything from no other bytes to mostly others. */
static void make_letters(uint64_t *seed, char *letters, size_t size)
{
    uint64_t gap_odds = UINT64_C(2) << random_below(seed, 14);
    for (size_t i = 0; i < size; i++) {
        uint64_t bits = random_next(seed);
        letters[i] = (char)(bits % gap_odds ? "ACGTUacgtu"[(bits >> 32) % 10] : (char)(bits >> 32));
    }
}

static size_t cut(struct bytes record, unsigned span, uint64_t *digests)
{
    return record_digests(key_format_of(KEY_KMERS, span), record, digests);
}

TEST(only_ten_bytes_are_bases)
{
    for (int byte = 0; byte < 256; byte++)
        assert_int_equal(cut((struct bytes){&(char){(char)byte}, 1}, 1, &(uint64_t){0}),
                         byte && strchr("ACGTUacgtu", byte));
}

/* Records and rooms are allocated to size, for the sanitizer's sake. */
TEST(a_record_gives_the_models_keys_in_rooms_of_any_size)
{
    uint64_t seed = 1, expected[MAX_BYTES];
    for (unsigned round = 0; round < 20 * KMER_MAX_SPAN; round++) {
        unsigned span = 1 + round % KMER_MAX_SPAN;
        size_t size = random_below(&seed, round % 5 ? 200 : MAX_BYTES), n_cut;
        size_t room = 1 + random_below(&seed, round % 3 ? 70 : MAX_BYTES), n_keys = 0;
        char *letters = malloc(size + !size);
        uint64_t *digests = malloc(room * sizeof *digests);
        make_letters(&seed, letters, size);
        size_t n_expected = model((struct bytes){letters, size}, span, expected);
        struct record_cut going;
        record_cut_start(&going, key_format_of(KEY_KMERS, span), (struct bytes){letters, size});
        do {
            n_cut = record_cut_next(&going, digests, room);
            assert_int_equal(n_cut, min_u64(room, n_expected - n_keys));
            assert_memory_equal(digests, expected + n_keys, n_cut * sizeof *digests);
            n_keys += n_cut;
        } while (n_cut == room);
        assert_int_equal(going.rest.size, 0);
        free(letters);
        free(digests);
    }
}

TEST(the_other_strand_and_a_split_at_any_point_give_the_same_keys)
{
    enum { SIZE = 100 };
    uint64_t seed = 2, whole[SIZE], other[2 * SIZE];
    for (unsigned span = 1; span <= KMER_MAX_SPAN; span++) {
        char letters[SIZE], reversed[SIZE];
        for (size_t i = 0; i < SIZE; i++) {
            size_t pick = i == 60 ? 5 : random_below(&seed, 5);
            letters[i] = "ACGTuN"[pick];
            reversed[SIZE - 1 - i] = "UgcaAN"[pick];
        }
        size_t n_keys = cut((struct bytes){letters, SIZE}, span, whole);
        assert_int_equal(n_keys, SIZE + 1 - 2 * span);
        assert_int_equal(cut((struct bytes){reversed, SIZE}, span, other), n_keys);
        for (size_t i = 0; i < n_keys; i++)
            assert_int_equal(other[n_keys - 1 - i], whole[i]);
        for (size_t at = 0; at <= SIZE; at++) {
            size_t n_cut = cut((struct bytes){letters, min_u64(at + span - 1, SIZE)}, span, other);
            n_cut += cut((struct bytes){letters + at, SIZE - at}, span, other + n_cut);
            assert_int_equal(n_cut, n_keys);
            assert_memory_equal(other, whole, n_keys * sizeof *whole);
        }
    }
}

TEST(every_instruction_set_cuts_records_that_lie_back_to_back)
{
    uint64_t seed = 3, expected[RUN_BYTES], digests[KMERS_RUN_ROOM], keyed[KMERS_RUN_WORDS];
    for (unsigned round = 0; round < 6 * KMER_MAX_SPAN; round++) {
        unsigned span = 1 + round % KMER_MAX_SPAN;
        size_t n_words = 1 + random_below(&seed, KMERS_RUN_WORDS), n_keys = 0;
        uint64_t starts[1 + KMERS_RUN_WORDS] = {0}, start_odds = 4U << random_below(&seed, 8);
        uint8_t has_key[RUN_BYTES / 8] = {0};
        uint32_t ends[RUN_BYTES];
        char letters[64 + RUN_BYTES];
        make_letters(&seed, letters, sizeof letters);
        for (size_t at = 0, start = 0; at < 64 + 64 * n_words; at++) {
            if (random_below(&seed, start_odds) == 0)
                bitmap_put((uint8_t *)starts, start = at, true);
            if (at >= 64 && at + 1 >= start + span &&
                model_window(letters + at + 1 - span, span, expected + n_keys))
                bitmap_put(has_key, ends[n_keys++] = (uint32_t)at - 64, true);
        }
        for (const struct simd *const *simd = simd_all; *simd; simd++) {
            if (!(*simd)->is_supported())
                continue;
            assert_int_equal(
                (*simd)->cut_kmers(span, letters + 64, n_words, starts + 1, keyed, digests),
                n_keys);
            assert_memory_equal(keyed, has_key, n_words * sizeof *keyed);
            assert_memory_equal(digests, expected, n_keys * sizeof *digests);
        }
        memset(digests, 0, sizeof digests);
        kmers_digest_at(span, letters + 64, ends, n_keys, digests);
        assert_memory_equal(digests, expected, n_keys * sizeof *digests);
    }
}

TEST(the_span_is_from_1_to_32)
{
    struct key_format format;
    assert_true(key_type_from_name(bytes_of("KMERS:32"), &format));
    assert_string_equal(key_type_name(format).text, "kmers:32");
    assert_false(key_formats_agree(format, key_format_of(KEY_WORDS, 32)));
    assert_false(key_formats_agree(format, key_format_of(KEY_KMERS, 31)));
    const char *const bad[] = {"kmers", "kmers:", "kmers:0", "kmers:33"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(key_type_from_name(bytes_of(bad[i]), &format));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_ten_bytes_are_bases),
        cmocka_unit_test(a_record_gives_the_models_keys_in_rooms_of_any_size),
        cmocka_unit_test(the_other_strand_and_a_split_at_any_point_give_the_same_keys),
        cmocka_unit_test(every_instruction_set_cuts_records_that_lie_back_to_back),
        cmocka_unit_test(the_span_is_from_1_to_32),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
