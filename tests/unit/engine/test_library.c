/* test_library.c: the public in-process API. */
#include "support.h"

#include <stdio.h>
#include <unistd.h>

#include "filter/foreign/imported.h"
#include "filterd/filter.h"
#include "store/file.h"

#undef assert_ok
#define assert_ok(call) assert_int_equal(call, FILTERD_OK)

enum { N_KEYS = 50000 };

static uint64_t numbers[2 * N_KEYS];
static uint8_t answers[2 * N_KEYS / 8];

static size_t count_found(struct filterd_filter *filter)
{
    struct filterd_keys keys = filterd_keys_width(numbers, sizeof *numbers, COUNT_OF(numbers));
    assert_ok(filterd_filter_query(filter, &keys, answers));
    return bitmap_count(answers, 0, keys.n_keys);
}

TEST(a_filter_is_built_saved_and_opened_on_either_processor)
{
    struct path folder = make_folder(), file = path_in(&folder, "numbers.flt");
    struct filterd_filter_spec spec = {FILTERD_CUCKOO, FILTERD_KEY_INT, N_KEYS, .error_rate = 1e-7};
    run_of(numbers, 0, COUNT_OF(numbers));
    for (int use = FILTERD_USE_CPU; use <= FILTERD_USE_GPU; use++) {
        struct filterd_engine *engine;
        struct filterd_filter *built, *opened;
        struct filterd_filter_info info;
        struct filterd_keys keys = filterd_keys_width(numbers, sizeof *numbers, N_KEYS);
        size_t n_applied;
        assert_ok(filterd_engine_open(&(struct filterd_engine_options){.processor = use}, &engine));
        assert_ok(filterd_filter_create(engine, &spec, &built));
        assert_ok(filterd_filter_add(built, &keys, NULL, NULL));
        assert_ok(filterd_filter_save(built, file.text));
        assert_ok(filterd_filter_open(engine, file.text, &opened));

        keys.n_keys = 1000;
        assert_ok(filterd_filter_delete(opened, &keys, answers, &n_applied));
        assert_int_equal(bitmap_count(answers, 0, n_applied), 1000);
        assert_int_equal(count_found(built), N_KEYS);
        filterd_filter_close(built);
        assert_int_equal(count_found(opened), N_KEYS - 1000);
        filterd_filter_get_info(opened, &info);
        assert_int_equal(info.spec.kind, FILTERD_CUCKOO);
        assert_int_equal(info.key_bytes, 8);
        assert_int_equal(info.n_keys, N_KEYS - 1000);
        assert_string_equal(info.placement, use == FILTERD_USE_GPU ? "mirror" : "cpu");
        filterd_filter_close(opened);
        filterd_engine_close(engine);
    }
    remove_folder(&folder);
}

TEST(every_form_of_a_key_is_the_same_key_and_a_misfit_is_an_error)
{
    struct filterd_engine *engine;
    struct filterd_filter *filter;
    struct filterd_filter_spec spec = {
        .key_type = FILTERD_KEY_INT, .capacity = 2, .nonscaling = true};
    assert_ok(filterd_engine_open(NULL, &engine));
    assert_int_equal(filterd_filter_create(engine, &spec, &filter), FILTERD_INVALID);
    assert_int_not_equal(filterd_filter_open(engine, "/nonexistent.flt", &filter), FILTERD_OK);
    assert_non_null(strstr(filterd_error_message(), "nonexistent.flt"));
    spec.error_rate = 1e-6;
    assert_ok(filterd_filter_create(engine, &spec, &filter));

    uint64_t words[] = {7, 8, 9, 10};
    const uint32_t offsets[] = {8, 16, 24, 32};
    struct filterd_keys keys = filterd_keys_offsets(words, offsets, 3);
    uint8_t bits;
    size_t n_applied;
    assert_int_equal(filterd_filter_add(filter, &keys, &bits, &n_applied), FILTERD_FULL);
    assert_int_equal(n_applied, 2);
    assert_int_equal(filterd_filter_delete(filter, &keys, NULL, NULL), FILTERD_WRONG_KIND);
    keys = filterd_keys_width(words, 4, 8);
    assert_int_equal(filterd_filter_query(filter, &keys, &bits), FILTERD_INVALID);
    keys = filterd_keys_width(NULL, 8, 0);
    assert_ok(filterd_filter_query(filter, &keys, NULL));
    keys_digest_words(words, COUNT_OF(words));
    keys = filterd_keys_digests(words, COUNT_OF(words));
    assert_ok(filterd_filter_query(filter, &keys, &bits));
    assert_int_equal(bits, 0x06);
    filterd_filter_close(filter);
    filterd_engine_close(engine);
}

static unsigned n_lines;

static void count_line(const char *line)
{
    n_lines += strstr(line, "serving from the CPU") != NULL;
}

TEST(a_missing_card_is_one_line_to_the_sink_and_nothing_to_standard_error)
{
    struct filterd_engine_options options = {.device = 99};
    struct filterd_engine *engine;
    FILE *captured = tmpfile();
    assert_non_null(captured);
    int standard_error = dup(STDERR_FILENO);
    dup2(fileno(captured), STDERR_FILENO);
    for (int asked = 0; asked < 2; asked++) {
        filterd_set_log(asked ? count_line : NULL);
        assert_ok(filterd_engine_open(&options, &engine));
        filterd_engine_close(engine);
    }
    dup2(standard_error, STDERR_FILENO);
    close(standard_error);
    assert_int_equal(lseek(fileno(captured), 0, SEEK_END), 0);
    fclose(captured);
    assert_int_equal(n_lines, 1);

    options.processor = FILTERD_USE_GPU;
    assert_int_equal(filterd_engine_open(&options, &engine), FILTERD_GPU);
}

TEST(records_are_judged_in_order_and_are_not_keys)
{
    static const char text[] = "a b c d"
                               "a b c x"
                               "b c d"
                               "a b";
    static const uint32_t offsets[] = {0, 7, 14, 19, 22};
    struct filterd_keys records = filterd_keys_offsets(text, offsets, 4);
    struct filterd_filter_spec spec = {FILTERD_BLOOM, FILTERD_KEY_WORDS(65), 100,
                                       .error_rate = 1e-9};
    struct filterd_engine *engine;
    struct filterd_filter *filter;
    struct filterd_filter_info info;
    uint32_t counts[8];
    size_t n_applied;
    assert_ok(filterd_engine_open(&(struct filterd_engine_options){.processor = FILTERD_USE_CPU},
                                  &engine));
    assert_int_equal(filterd_filter_create(engine, &spec, &filter), FILTERD_INVALID);
    spec.key_type = FILTERD_KEY_WORDS(3);
    assert_ok(filterd_filter_create(engine, &spec, &filter));
    filterd_filter_get_info(filter, &info);
    assert_int_equal(info.spec.key_type, FILTERD_KEY_WORDS(3));

    assert_fails(filterd_filter_add(filter, &records, NULL, NULL), FILTERD_INVALID, "RECORDS");
    assert_fails(filterd_filter_add_records(filter, &records, 1.5, NULL, NULL, NULL),
                 FILTERD_INVALID, "share");
    assert_ok(filterd_filter_add_records(filter, &records, 0.4, answers, counts, &n_applied));
    assert_int_equal(n_applied, 4);
    assert_int_equal(answers[0] & 7, 1);
    assert_memory_equal(counts, ((uint32_t[]){0, 2, 1, 2, 1, 1, 0, 0}), sizeof counts);
    assert_ok(filterd_filter_query_records(filter, &records, counts));
    assert_memory_equal(counts, ((uint32_t[]){2, 2, 1, 2, 1, 1, 0, 0}), sizeof counts);

    assert_ok(filterd_filter_add_records(filter, &records, 1, NULL, NULL, NULL));
    records = filterd_keys_width(text, 7, 2);
    assert_ok(filterd_filter_query_records(filter, &records, counts));
    assert_memory_equal(counts, ((uint32_t[]){2, 2, 2, 2}), 4 * sizeof *counts);
    filterd_filter_close(filter);
    filterd_engine_close(engine);
}

/* Across a growth, with repeats, and with the card's copy where there is one. */
TEST(a_large_batch_gets_the_answers_of_small_ones)
{
    enum { N_MANY = 300003, N_FEW = 8000 };
    static uint64_t many[N_MANY];
    static uint8_t bits[2][N_MANY / 8 + 1];
    for (size_t i = 0; i < N_MANY; i++)
        many[i] = i % 5 ? i : mix64(i) % N_MANY;
    struct filterd_filter_spec spec = {
        .key_type = FILTERD_KEY_INT, .capacity = 200000, .error_rate = 1e-9};
    struct filterd_engine *engine;
    struct filterd_filter *filters[2];
    struct filterd_filter_info infos[2];
    assert_ok(filterd_engine_open(NULL, &engine));
    for (size_t side = 0, step = N_MANY; side < 2; side++, step = N_FEW) {
        assert_ok(filterd_filter_create(engine, &spec, &filters[side]));
        for (size_t at = 0; at < N_MANY; at += step) {
            struct filterd_keys keys = filterd_keys_width(many + at, 8, min_u64(step, N_MANY - at));
            assert_ok(filterd_filter_add(filters[side], &keys, bits[side] + at / 8, NULL));
        }
        filterd_filter_get_info(filters[side], &infos[side]);
    }
    assert_memory_equal(bits[0], bits[1], sizeof bits[0]);
    assert_int_equal(infos[0].n_keys, infos[1].n_keys);
    assert_true(infos[0].n_layers > 1);

    for (size_t i = 0; i < N_MANY; i += 3)
        many[i] += N_MANY;
    struct filterd_keys keys = filterd_keys_width(many, 8, N_MANY);
    assert_ok(filterd_filter_query(filters[0], &keys, bits[0]));
    for (size_t i = 0; i < N_MANY; i++)
        assert_int_equal(filterd_bit(bits[0], i), i % 3 != 0);
    filterd_filter_close(filters[0]);
    filterd_filter_close(filters[1]);
    filterd_engine_close(engine);
}

TEST(texts_go_in_as_groups_and_are_merged_and_cleared)
{
    struct filterd_filter_spec spec = {
        .key_type = FILTERD_KEY_INT, .capacity = 100, .error_rate = 1e-9};
    struct filterd_engine *engine;
    struct filterd_filter *filter, *source;
    assert_ok(filterd_engine_open(NULL, &engine));
    assert_ok(filterd_filter_create(engine, &spec, &filter));
    assert_ok(filterd_filter_create(engine, &spec, &source));
    struct filterd_text texts[] = {{"17", 2}, {"+17", 3}, {"5", 1}};
    struct filterd_keys keys = filterd_keys_texts(texts, 3);
    uint32_t offsets[] = {0, 1, 3}, hits[2];
    assert_ok(filterd_filter_add_groups(source, &keys, offsets, 2, 0.4, answers, hits, NULL));
    assert_int_equal(answers[0], 1);
    assert_int_equal(hits[1], 1);

    bool present;
    assert_ok(filterd_filter_merge(filter, source));
    assert_ok(filterd_filter_clear(source));
    assert_ok(filterd_filter_contains(source, "17", 2, &present));
    assert_false(present);
    assert_int_equal(filterd_filter_contains(filter, "oak", 3, &present), FILTERD_INVALID);
    uint64_t digests[3];
    assert_ok(filterd_digest_keys(FILTERD_KEY_INT, &keys, digests));
    keys = filterd_keys_digests(digests, 3);
    assert_ok(filterd_filter_query(filter, &keys, answers));
    assert_int_equal(answers[0], 3);
    filterd_filter_close(filter);
    filterd_filter_close(source);
    filterd_engine_close(engine);
}

/* Each use is the first of a newly opened filter. */
TEST(every_use_of_a_read_only_file_finds_its_keys)
{
    struct path folder = make_folder(), file = path_in(&folder, "large.flt");
    struct filterd_keys record = filterd_keys_width("a b c d e f g", 13, 1);
    struct filterd_keys key = filterd_keys_texts(&(struct filterd_text){"17", 2}, 1);
    enum { CONTAINS, QUERY, QUERY_MANY, MERGE, SAVE, ON_CARD, RECORDS };
    run_of(numbers, 0, COUNT_OF(numbers));
    for (int use = CONTAINS; use <= RECORDS; use++) {
        struct filterd_filter_spec spec = {FILTERD_BLOOM,
                                           use == RECORDS ? FILTERD_KEY_WORDS(7) : FILTERD_KEY_INT,
                                           5000000, .error_rate = 1e-6};
        struct filterd_engine_options options = {.processor = use == ON_CARD ? FILTERD_USE_GPU
                                                                             : FILTERD_USE_CPU};
        struct filterd_engine *engine;
        struct filterd_filter *built, *opened;
        assert_ok(filterd_engine_open(&options, &engine));
        assert_ok(filterd_filter_create(engine, &spec, &built));
        assert_ok(use == RECORDS ? filterd_filter_add_records(built, &record, 1, NULL, NULL, NULL)
                                 : filterd_filter_add(built, &key, NULL, NULL));
        assert_ok(filterd_filter_save(built, file.text));
        assert_ok(filterd_filter_open_read_only(engine, file.text, &opened));
        assert_int_equal(filterd_filter_add(opened, &key, NULL, NULL), FILTERD_READ_ONLY);
        assert_int_equal(filterd_filter_merge(opened, built), FILTERD_READ_ONLY);
        assert_int_equal(filterd_filter_clear(opened), FILTERD_READ_ONLY);

        bool present = false;
        uint32_t counts[2];
        if (use == CONTAINS) {
            assert_ok(filterd_filter_contains(opened, "17", 2, &present));
        } else if (use == QUERY) {
            assert_ok(filterd_filter_query(opened, &key, answers));
            present = answers[0];
        } else if (use == RECORDS) {
            assert_ok(filterd_filter_query_records(opened, &record, counts));
            present = counts[0] == 1;
        } else if (use == MERGE) {
            assert_ok(filterd_filter_clear(built));
            assert_ok(filterd_filter_merge(built, opened));
            present = count_found(built) == 1;
        } else if (use == SAVE) {
            assert_ok(filterd_filter_save(opened, file.text));
            filterd_filter_close(built);
            assert_ok(filterd_filter_open(engine, file.text, &built));
            present = count_found(built) == 1;
        } else {
            present = count_found(opened) == 1;
        }
        assert_true(present);
        filterd_filter_close(built);
        filterd_filter_close(opened);
        filterd_engine_close(engine);
    }
    remove_folder(&folder);
}

/* The old bits let a quarter of all keys pass, and the batch is large enough for all cores. */
TEST(an_imported_filter_is_asked_and_added_to_by_its_keys)
{
    struct path folder = make_folder(), file = path_in(&folder, "imported.flt");
    const uint64_t header[] = {1, 8 * COUNT_OF(numbers), 0x3F50624DD2F1A9FC /* 0.001 */, 2, 999, 1};
    struct filter *made;
    uint64_t size_bytes;
    assert_ok(imported_new_dcso((struct bytes){(const char *)header, sizeof header}, true,
                                (struct filter_memory){0}, &made));
    char *table = imported_table(made, &size_bytes);
    memset(table, 0x55, size_bytes);
    assert_ok(filter_file_save(made, file.text));
    filter_free(made);

    struct filterd_engine *engine;
    struct filterd_filter *filter, *read_only;
    run_of(numbers, 0, COUNT_OF(numbers));
    assert_ok(filterd_engine_open(NULL, &engine));
    assert_ok(filterd_filter_open(engine, file.text, &filter));
    assert_ok(filterd_filter_open_read_only(engine, file.text, &read_only));
    size_t n_old = count_found(read_only);
    assert_in_range(n_old, N_KEYS / 3, N_KEYS * 2 / 3);
    for (size_t i = 0; i < 100; i++) {
        bool present;
        assert_ok(filterd_filter_contains(filter, (const char *)&numbers[i], 8, &present));
        assert_int_equal(present, bitmap_get(answers, i));
    }
    struct filterd_keys keys = filterd_keys_digests(numbers, COUNT_OF(numbers));
    assert_int_equal(filterd_filter_query(filter, &keys, answers), FILTERD_WRONG_KEYS);
    assert_int_equal(filterd_filter_add(filter, &keys, answers, NULL), FILTERD_WRONG_KEYS);
    keys.form = FILTERD_KEYS_WIDTH;
    assert_ok(filterd_filter_add(filter, &keys, answers, NULL));
    assert_in_range(bitmap_count(answers, 0, keys.n_keys) + n_old, keys.n_keys - 99, keys.n_keys);
    assert_int_equal(count_found(filter), keys.n_keys);
    filterd_filter_close(filter);
    filterd_filter_close(read_only);
    filterd_engine_close(engine);
    remove_folder(&folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_filter_is_built_saved_and_opened_on_either_processor),
        cmocka_unit_test(every_form_of_a_key_is_the_same_key_and_a_misfit_is_an_error),
        cmocka_unit_test(a_large_batch_gets_the_answers_of_small_ones),
        cmocka_unit_test(texts_go_in_as_groups_and_are_merged_and_cleared),
        cmocka_unit_test(every_use_of_a_read_only_file_finds_its_keys),
        cmocka_unit_test(an_imported_filter_is_asked_and_added_to_by_its_keys),
        cmocka_unit_test(records_are_judged_in_order_and_are_not_keys),
        cmocka_unit_test(a_missing_card_is_one_line_to_the_sink_and_nothing_to_standard_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
