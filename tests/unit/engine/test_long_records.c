/* test_long_records.c: the library's cores share a record of bases, and count it as one would. */
#include "support.h"

#include <stdlib.h>

#include "filterd/filter.h"

#undef assert_ok
#define assert_ok(call) assert_int_equal(call, FILTERD_OK)

enum { SPAN = 31, SHARE = 65536, KNOWN = SHARE + 5000, SIZE = 3 * SHARE, LONGEST = 5 << 20 };

static char bases[SIZE];

static void check_counts(struct filterd_filter *filter, const struct filterd_text *texts, size_t n)
{
    uint32_t *counts = malloc(2 * n * sizeof *counts);
    struct filterd_keys records = filterd_keys_texts(texts, n);
    assert_ok(filterd_filter_query_records(filter, &records, counts));
    for (size_t i = 0; i < n; i++) {
        size_t first = (size_t)(texts[i].data - bases), end = first + texts[i].size_bytes;
        assert_int_equal(counts[2 * i],
                         max_u64(min_u64(end, KNOWN) + 1, first + SPAN) - first - SPAN);
        assert_int_equal(counts[2 * i + 1], max_u64(end + 1, first + SPAN) - first - SPAN);
    }
    free(counts);
}

TEST(pieces_neither_lose_nor_repeat_a_kmer)
{
    uint64_t seed = 1;
    for (size_t i = 0; i < SIZE; i++)
        bases[i] = "ACGT"[random_below(&seed, 4)];
    /* Large enough to be read from its file on demand. */
    struct filterd_filter_spec spec = {FILTERD_BLOOM, FILTERD_KEY_KMERS(SPAN), 10000000,
                                       .error_rate = 1e-3};
    struct filterd_engine *engine;
    struct filterd_filter *built, *opened;
    struct path folder = make_folder(), file = path_in(&folder, "bases.flt");
    assert_ok(filterd_engine_open(&(struct filterd_engine_options){.processor = FILTERD_USE_CPU},
                                  &engine));
    assert_ok(filterd_filter_create(engine, &spec, &built));
    /* Too long for a group: the known bases twice, and then no more bases. */
    char *twice = calloc(LONGEST, 1);
    memcpy(twice, bases, KNOWN);
    memcpy(twice + KNOWN + 1, bases, KNOWN);
    struct filterd_keys known = filterd_keys_width(twice, LONGEST, 1);
    uint32_t counts[2];
    assert_ok(filterd_filter_add_records(built, &known, 1, NULL, counts, NULL));
    assert_int_equal(counts[0], KNOWN - SPAN + 1);
    assert_int_equal(counts[1], 2 * counts[0]);
    free(twice);
    assert_ok(filterd_filter_save(built, file.text));
    assert_ok(filterd_filter_open_read_only(engine, file.text, &opened));

    const struct filterd_text texts[] = {
        {bases, SPAN},         {bases + 7, SHARE + 1},    {bases, 0},
        {bases + 9, SHARE},    {bases, SHARE + SPAN - 1}, {bases + 1, SHARE + SPAN},
        {bases + SHARE, 9000}, {bases + 5, SPAN - 1},     {bases, SIZE},
    };
    check_counts(opened, texts, 1);
    check_counts(opened, texts + COUNT_OF(texts) - 1, 1);
    check_counts(opened, texts, COUNT_OF(texts));
    filterd_filter_close(opened);
    filterd_filter_close(built);
    filterd_engine_close(engine);
    remove_folder(&folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(pieces_neither_lose_nor_repeat_a_kmer)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
