/* test_writes.c: adds, deletes, groups, merges and windows, from one thread. */
#include "support.h"

#define A bytes_of("a")

static struct entry *create_with(struct access *access, struct filter_spec spec)
{
    struct entry *entry;
    assert_ok(engine_create(access, A, &spec, &entry));
    return entry;
}

TEST(answers_line_up_with_keys_across_slices)
{
    enum { N_KEYS = 13001, FIRST_OLD = 4090, N_OLD = 4200 };
    struct access access = open_cpu_engine();
    for (enum filter_kind kind = FILTER_BLOOM; kind <= FILTER_CUCKOO; kind++) {
        uint8_t was_new[N_KEYS / 8 + 1];
        create(&access, "a", kind, 1000);
        assert_ok(add_run(&access, "a", FIRST_OLD, N_OLD, NULL));
        assert_ok(add_run(&access, "a", 0, N_KEYS, was_new));
        for (size_t i = 0; i < 8 * sizeof was_new; i++)
            assert_int_equal(bitmap_get(was_new, i),
                             i < FIRST_OLD || (i >= FIRST_OLD + N_OLD && i < N_KEYS));
        if (kind == FILTER_BLOOM) {
            assert_fails(delete_run(&access, "a", 0, 1), STATUS_WRONG_KIND, "cuckoo");
        } else {
            assert_ok(delete_run(&access, "a", 0, N_KEYS));
            assert_int_equal(count_present(&access, "a", 0, N_KEYS), N_OLD);
        }
        assert_ok(engine_drop(&access, A));
    }
    close_engine(&access);
}

TEST(a_full_filter_says_how_many_keys_it_took)
{
    struct access access = open_cpu_engine();
    struct filter_spec spec = spec_of(FILTER_BLOOM, 5000);
    spec.expansion = 0;
    struct entry *entry = create_with(&access, spec);
    uint64_t words[9000];
    struct keys keys = run_of(words, 0, COUNT_OF(words));
    size_t n_applied;
    assert_int_equal(engine_add(&access, entry, &keys, ADD_ALWAYS, NULL, &n_applied), STATUS_FULL);
    assert_int_equal(n_applied, 5000);
    assert_int_equal(count_present(&access, "a", 0, 9000), 5000);
    entry_release(entry);
    close_engine(&access);
}

TEST(the_first_hex_keys_fix_the_length_and_a_bad_key_stops_the_whole_batch)
{
    struct access access = open_cpu_engine();
    struct filter_spec spec = spec_of(FILTER_CUCKOO, 100);
    spec.key_format.type = KEY_HEX;
    struct entry *entry = create_with(&access, spec);
    const struct bytes items[] = {bytes_of("abCD"), bytes_of("ABcd"), bytes_of("abcdef")};
    struct keys keys = {.form = KEYS_TEXT, .n_keys = 3, .items = items};
    size_t n_applied;
    uint64_t n_copies;
    assert_int_equal(engine_add(&access, entry, &keys, ADD_ALWAYS, NULL, &n_applied),
                     STATUS_INVALID);
    assert_int_equal(info_of(&access, "a").stats.n_keys, 0);
    assert_int_equal(info_of(&access, "a").key_bytes, 0);

    struct keys none = {.form = KEYS_WIDTH, .data = "", .width_bytes = 2};
    assert_ok(engine_add(&access, entry, &none, ADD_ALWAYS, NULL, &n_applied));
    assert_int_equal(entry_key_format(entry).hex_bytes, 2);
    none.width_bytes = 3;
    assert_int_equal(engine_add(&access, entry, &none, ADD_ALWAYS, NULL, &n_applied),
                     STATUS_INVALID);
    keys.n_keys = 2;
    assert_ok(engine_add(&access, entry, &keys, ADD_ALWAYS, NULL, &n_applied));
    assert_ok(entry_count(&access, entry, bytes_of("ABCD"), &n_copies));
    assert_int_equal(n_copies, 2);
    assert_int_equal(entry_count(&access, entry, items[2], &n_copies), STATUS_INVALID);
    entry_release(entry);
    close_engine(&access);
}

TEST(a_dropped_entry_answers_lookups_and_sends_writes_back)
{
    struct access access = open_cpu_engine();
    struct entry *entry = create_with(&access, spec_of(FILTER_BLOOM, 100));
    uint64_t words[8];
    struct keys keys = run_of(words, 0, COUNT_OF(words));
    uint8_t present;
    size_t n_applied;
    assert_ok(add_run(&access, "a", 0, 4, NULL));
    assert_ok(engine_clear(&access, A));
    assert_fails(engine_add(&access, entry, &keys, ADD_ALWAYS, NULL, &n_applied), STATUS_BUSY,
                 "dropped");
    assert_ok(engine_query(&access, entry, &keys, &present));
    assert_int_equal(present, 0x0f);
    entry_release(entry);
    close_engine(&access);
}

/* ---- Groups ---- */

static enum status parse_groups(const uint32_t *offsets, size_t n_groups, size_t n_keys,
                                struct groups *out)
{
    struct bytes bytes = {(const char *)offsets, (n_groups + 1) * sizeof *offsets};
    return groups_from_offsets(bytes, n_keys, out);
}

TEST(bad_group_offsets_are_refused)
{
    struct groups groups;
    assert_fails(groups_from_offsets(bytes_of(""), 0, &groups), STATUS_INVALID, "uint32");
    assert_fails(groups_from_offsets(bytes_of("12345"), 0, &groups), STATUS_INVALID, "uint32");
    assert_fails(parse_groups((uint32_t[]){1, 4}, 1, 4, &groups), STATUS_INVALID, "from 0");
    assert_fails(parse_groups((uint32_t[]){0, 5}, 1, 4, &groups), STATUS_INVALID, "from 0");
    assert_fails(parse_groups((uint32_t[]){0, 9, 4}, 2, 4, &groups), STATUS_INVALID, "offset 2");
    assert_ok(parse_groups((uint32_t[]){0}, 0, 0, &groups));
}

TEST(groups_are_judged_in_order_as_an_exact_set_would)
{
    enum { N_GROUPS = 400, N_DISTINCT = 30000, LARGE_KEYS = 6000 };
    static uint64_t words[N_GROUPS * 100 + LARGE_KEYS];
    static bool exact[N_DISTINCT];
    uint32_t offsets[N_GROUPS + 1] = {0}, hits[N_GROUPS];
    uint8_t added[N_GROUPS / 8];
    uint64_t seed = 3;
    for (size_t i = 0; i < N_GROUPS; i++) {
        size_t n_keys = i == 50 ? LARGE_KEYS : random_below(&seed, 100);
        run_of(words + offsets[i], random_below(&seed, N_DISTINCT - n_keys), n_keys);
        offsets[i + 1] = offsets[i] + (uint32_t)n_keys;
    }
    struct keys keys;
    struct groups groups;
    assert_ok(keys_from_width(8, (struct bytes){(char *)words, offsets[N_GROUPS] * 8}, &keys));
    assert_ok(parse_groups(offsets, N_GROUPS, keys.n_keys, &groups));
    struct access access = open_cpu_engine();
    struct entry *entry = create_with(&access, spec_of(FILTER_BLOOM, 1000));
    size_t n_applied;
    assert_ok(engine_add_groups(&access, entry, &keys, groups, 0.8, NULL, added, hits, &n_applied));
    assert_int_equal(n_applied, N_GROUPS);
    assert_in_range(bitmap_count(added, 0, N_GROUPS), 100, N_GROUPS - 50);

    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < N_GROUPS; i++) {
            uint32_t n_hits = 0;
            for (size_t k = offsets[i]; k < offsets[i + 1]; k++)
                n_hits += exact[words[k]];
            assert_int_equal(hits[i], n_hits);
            if (pass == 0)
                assert_int_equal(bitmap_get(added, i),
                                 5 * n_hits <= 4 * (offsets[i + 1] - offsets[i]));
            for (size_t k = offsets[i]; k < offsets[i + 1]; k++)
                exact[words[k]] |= bitmap_get(added, i);
        }
        assert_ok(engine_query_groups(&access, entry, &keys, groups, hits));
    }
    entry_release(entry);
    close_engine(&access);
}

TEST(a_group_at_exactly_the_share_is_added_and_one_that_does_not_fit_leaves_nothing)
{
    struct access access = open_cpu_engine();
    struct filter_spec spec = spec_of(FILTER_BLOOM, 150);
    spec.expansion = 0;
    struct entry *entry = create_with(&access, spec);
    assert_ok(add_run(&access, "a", 0, 57, NULL));
    uint64_t words[200];
    struct keys keys = run_of(words, 0, COUNT_OF(words));
    struct groups groups;
    uint32_t offsets[] = {0, 100, 200}, hits[2];
    uint8_t added;
    size_t n_applied;
    assert_ok(parse_groups(offsets, 2, 200, &groups));
    assert_fails(
        engine_add_groups(&access, entry, &keys, groups, 0.57, NULL, &added, hits, &n_applied),
        STATUS_FULL, "room for 100");
    assert_int_equal(n_applied, 1);
    assert_int_equal(added, 1);
    assert_int_equal(count_present(&access, "a", 0, 200), 100);
    entry_release(entry);
    close_engine(&access);
}

/* ---- Merges and windows ---- */

TEST(a_merge_takes_all_its_sources_or_none)
{
    struct access access = open_cpu_engine();
    const struct bytes sources[] = {bytes_of("b"), A, bytes_of("other shape")};
    double error_rate;
    create(&access, "a", FILTER_BLOOM, 200000);
    create(&access, "b", FILTER_BLOOM, 200000);
    assert_ok(add_run(&access, "a", 0, 10000, NULL));
    assert_ok(add_run(&access, "b", 5000, 10000, NULL));
    assert_fails(engine_merge(&access, A, sources, 3, &error_rate), STATUS_NOT_FOUND, "other");
    create(&access, "other shape", FILTER_BLOOM, 1000);
    assert_fails(engine_merge(&access, A, sources, 3, &error_rate), STATUS_INVALID, "other");
    assert_int_equal(count_present(&access, "a", 0, 20000), 10000);

    assert_ok(engine_merge(&access, A, sources, 2, &error_rate));
    assert_int_equal(count_present(&access, "a", 0, 20000), 15000);
    assert_int_equal(count_present(&access, "b", 0, 20000), 10000);
    assert_true(error_rate > 0 && error_rate < EXACT_RATE);
    close_engine(&access);
}

TEST(a_window_forgets_keys_and_frees_their_memory_unasked)
{
    enum { WINDOW_MS = 100 };
    for (enum engine_choice choice = ENGINE_CPU; choice <= ENGINE_GPU; choice++) {
        struct access access = open_engine((struct engine_options){.choice = choice});
        struct filter_spec spec = spec_of(FILTER_BLOOM, 1000);
        spec.window_ms = WINDOW_MS;
        entry_release(create_with(&access, spec));
        for (int round = 0; round < 2; round++) {
            int64_t added_ms = filter_clock_ms();
            assert_ok(add_run(&access, "a", 0, MAX_RUN_KEYS, NULL));
            wait_until(count_present(&access, "a", 0, 1000) < 1000);
            assert_true(filter_clock_ms() - added_ms >= WINDOW_MS);
            wait_until(count_present(&access, "a", 0, MAX_RUN_KEYS) == 0);
            /* All those keys took five bytes each. */
            wait_until(stats_of(&access).used_memory_bytes < 4 * MAX_RUN_KEYS);
        }
        close_engine(&access);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(answers_line_up_with_keys_across_slices),
        cmocka_unit_test(a_full_filter_says_how_many_keys_it_took),
        cmocka_unit_test(the_first_hex_keys_fix_the_length_and_a_bad_key_stops_the_whole_batch),
        cmocka_unit_test(a_dropped_entry_answers_lookups_and_sends_writes_back),
        cmocka_unit_test(bad_group_offsets_are_refused),
        cmocka_unit_test(groups_are_judged_in_order_as_an_exact_set_would),
        cmocka_unit_test(
            a_group_at_exactly_the_share_is_added_and_one_that_does_not_fit_leaves_nothing),
        cmocka_unit_test(a_merge_takes_all_its_sources_or_none),
        cmocka_unit_test(a_window_forgets_keys_and_frees_their_memory_unasked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
