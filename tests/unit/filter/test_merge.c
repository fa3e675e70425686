/* test_merge.c: unions of Bloom filters. */
#include "filter/effects.h"
#include "filter/merge.h"
#include "support.h"

static const struct filter_spec plain = {.capacity = 300000, .error_rate = 1e-4};

static void merge_all(struct filter *into, const struct filter *from)
{
    struct merge merge;
    assert_ok(merge_begin(into, from, &merge));
    while (!merge.done)
        assert_ok(merge_step(&merge, into, from, NULL));
}

TEST(a_union_has_the_bits_count_and_rate_of_adding_both)
{
    const size_t overlaps[] = {0, 50000, 200000};
    for (size_t i = 0; i < COUNT_OF(overlaps); i++) {
        size_t n_union = 400000 - overlaps[i];
        struct filter *into = make_filter(plain), *from = make_filter(plain);
        add_keys(into, 0, 200000, NULL);
        add_keys(from, 200000 - overlaps[i], 200000, NULL);
        merge_all(into, from);
        assert_int_equal(count_present(into, 0, n_union), n_union);
        struct filter_stats stats = stats_of(into);
        assert_in_range(stats.n_keys, n_union * 0.995, n_union * 1.005);
        assert_in_range(100 * stats.estimated_error_rate / rate_from_bits(into), 90, 110);

        merge_all(from, into);
        const struct layer *layer = filter_layer(into, 0);
        assert_memory_equal(layer->table, filter_layer(from, 0)->table, layer->size_bytes);
        filter_free(into);
        filter_free(from);
    }
}

TEST(both_filters_may_grow_between_steps)
{
    struct filter_spec spec = {.capacity = 200000, .error_rate = 1e-4, .expansion = 2};
    struct filter *into = make_filter(spec), *from = make_filter(spec);
    add_keys(from, 1000000, 199000, NULL);
    struct merge merge;
    assert_ok(merge_begin(into, from, &merge));
    size_t n_steps = 0;
    for (; !merge.done; n_steps++) {
        add_keys(into, n_steps * 110000, 110000, NULL);
        add_keys(from, 2000000 + n_steps * 1000, 1000, NULL);
        assert_ok(merge_step(&merge, into, from, NULL));
    }
    assert_true(n_steps > 1 && filter_n_layers(into) > 1 && filter_n_layers(from) > 1);
    assert_int_equal(count_present(into, 0, n_steps * 110000), n_steps * 110000);
    assert_int_equal(count_present(into, 1000000, 199000), 199000);
    filter_free(into);
    filter_free(from);
}

static enum status try_merge(struct filter_spec a, struct filter_spec b, size_t n_keys_in_b)
{
    struct filter *into = make_filter(a), *from = make_filter(b);
    add_keys(from, 0, n_keys_in_b, NULL);
    struct merge merge;
    enum status status = merge_begin(into, from, &merge);
    filter_free(into);
    filter_free(from);
    return status;
}

TEST(a_refusal_names_the_difference)
{
#define SPEC(...) ((struct filter_spec){__VA_ARGS__})
#define SMALL(...) SPEC(.capacity = 1000, .error_rate = 0.01, __VA_ARGS__)
    assert_fails(try_merge(SMALL(), SMALL(.kind = FILTER_CUCKOO), 0), STATUS_WRONG_KIND, "cuckoo");
    assert_fails(try_merge(SMALL(.window_ms = 5), SMALL(), 0), STATUS_WRONG_KIND, "window");
    assert_fails(try_merge(SMALL(), SMALL(.key_format = {.type = KEY_INT}), 0), STATUS_INVALID,
                 "text and int");
    assert_fails(try_merge(SMALL(.key_format = {.type = KEY_HEX, .hex_bytes = 16}),
                           SMALL(.key_format = {.type = KEY_HEX, .hex_bytes = 20}), 0),
                 STATUS_INVALID, "32 and 40");
    assert_fails(try_merge(SMALL(), plain, 0), STATUS_INVALID, "1000 and 300000");
    assert_fails(try_merge(SMALL(), SPEC(.capacity = 1000, .error_rate = 0.1), 0), STATUS_INVALID,
                 "0.01 and 0.1");
    assert_fails(try_merge(SMALL(), SMALL(.expansion = 2), 0), STATUS_INVALID, "expansions");
    assert_fails(try_merge(SMALL(.expansion = 2), SMALL(.expansion = 2), 2000), STATUS_INVALID,
                 "2 layers");
}

TEST(an_empty_hex_filter_takes_the_sources_key_length)
{
    struct filter *into = make_filter(SMALL(.key_format = {.type = KEY_HEX, .hex_bytes = 0}));
    struct filter *from = make_filter(SMALL(.key_format = {.type = KEY_HEX, .hex_bytes = 20}));
    merge_all(into, from);
    assert_int_equal(filter_spec(into)->key_format.hex_bytes, 20);
    filter_free(into);
    filter_free(from);
}

static struct filter *filled(struct filter_spec spec, bool unsalted, uint64_t first, size_t n_keys)
{
    spec.unsalted = unsalted;
    struct filter *filter = make_filter(spec);
    add_keys(filter, first, n_keys, NULL);
    return filter;
}

TEST(a_salted_and_an_unsalted_filter_share_one_capacity_and_rate)
{
    for (int unsalted = 0; unsalted < 2; unsalted++) {
        struct filter *into = filled(plain, unsalted, 0, 50000);
        for (uint64_t part = 1; part < 5; part++) {
            struct filter *from = filled(plain, unsalted ^ (part != 3), part * 50000, 50000);
            merge_all(into, from);
            filter_free(from);
        }
        assert_int_equal(filter_n_layers(into), 2);
        assert_int_equal(stats_of(into).capacity, plain.capacity);
        enum status refusal;
        size_t n_added = add_until_refused(into, 250000, &refusal);
        assert_fails(refusal, STATUS_FULL, "may not grow past 300000");
        assert_in_range(n_added, 49000, 51000);
        assert_at_most(rate_from_bits(into), plain.error_rate);
        struct filter *copy = copy_filter(into);
        assert_int_equal(count_present(copy, 0, 250000 + n_added), 250000 + n_added);
        filter_free(copy);
        filter_free(into);
    }
}

TEST(default_filters_merge_with_those_that_started_larger)
{
    for (int unsalted = 0; unsalted < 2; unsalted++) {
        struct filter *into = filled(filter_default_spec, unsalted, 0, 40);
        struct filter *from = filled(filter_default_spec, !unsalted, 40, 40);
        assert_int_not_equal(stats_of(into).table_bytes, stats_of(from).table_bytes);
        merge_all(into, from);
        add_keys(into, 80, 5000, NULL);
        assert_int_equal(count_present(into, 0, 5080), 5080);
        filter_free(from);
        filter_free(into);
    }
}

/* Each filter has a replica, which gets only effects. An expansion of 1 makes equal layers. */
TEST(no_order_of_adds_and_merges_across_salts_loses_a_key)
{
    enum { N_FILTERS = 4, N_RUNS = 40, RUN_KEYS = 100 };
    uint64_t seed = 5;
    size_t n_mixed = 0;
    for (uint32_t round = 0; round < 30; round++) {
        struct filter_spec spec = {.capacity = 150, .error_rate = 1e-3, .expansion = 1 + round % 2};
        struct filter *filters[N_FILTERS], *replicas[N_FILTERS];
        uint64_t runs[N_FILTERS] = {0};
        for (size_t i = 0; i < N_FILTERS; i++)
            replicas[i] = copy_filter(filters[i] = filled(spec, i % 2, 0, 0));
        for (uint64_t run = 0; run < N_RUNS; run++) {
            size_t into = random_below(&seed, N_FILTERS), from = random_below(&seed, N_FILTERS);
            struct buffer effects = {0};
            add_keys(filters[into], run * RUN_KEYS, RUN_KEYS, &effects);
            runs[into] |= UINT64_C(1) << run;
            struct merge merge;
            enum status status = merge_begin(filters[into], filters[from], &merge);
            if (status != STATUS_OK)
                assert_fails(status, STATUS_INVALID, "merge into the larger");
            while (status == STATUS_OK && !merge.done)
                assert_ok(merge_step(&merge, filters[into], filters[from], &effects));
            runs[into] |= status == STATUS_OK ? runs[from] : 0;
            n_mixed += status == STATUS_OK && (into + from) % 2;
            assert_ok(effects_replay(replicas[into], buffer_bytes(&effects)));
            buffer_free(&effects);
        }
        for (size_t i = 0; i < N_FILTERS; i++) {
            assert_filters_equal(filters[i], replicas[i]);
            struct filter *copy = copy_filter(filters[i]);
            assert_int_equal(filter_spec(copy)->unsalted, i % 2);
            for (uint64_t run = 0; run < N_RUNS; run++)
                if (runs[i] >> run & 1)
                    assert_int_equal(count_present(copy, run * RUN_KEYS, RUN_KEYS), RUN_KEYS);
            filter_free(copy);
            filter_free(filters[i]);
            filter_free(replicas[i]);
        }
    }
    assert_true(n_mixed > 100);
}

TEST(a_small_twin_leaves_a_grown_filter_its_room)
{
    struct filter_spec spec = {.capacity = 1000, .error_rate = 1e-3, .expansion = 2};
    struct filter *into = filled(spec, true, 0, 16000), *from = filled(spec, false, 16000, 10);
    merge_all(into, from);
    assert_in_range(add_keys(into, 0, 30000, NULL), 13900, 13990);
    assert_int_equal(stats_of(into).capacity, 31000);
    assert_int_equal(count_present(into, 0, 30000), 30000);
    filter_free(into);
    filter_free(from);
}

TEST(a_twin_does_not_change_the_capacity)
{
    struct filter_spec spec = {.capacity = 1000, .error_rate = 1e-3}, other = spec;
    struct filter *into = filled(spec, true, 0, 0);
    other.error_rate = 0.1;
    for (struct layer layer = {0}; layer.size_bytes < filter_layer(into, 0)->size_bytes;) {
        other.capacity += 10;
        assert_ok(filter_plan(&other, &layer));
    }
    struct filter *from = filled(other, false, 0, 0);
    merge_all(into, from);
    assert_in_range(add_until_refused(into, 0, &(enum status){0}), 1000, 1005);
    filter_free(into);
    filter_free(from);
}

TEST(unsalted_filters_of_records_keep_the_stages_that_they_were_stored_with)
{
    struct filter_spec spec = {
        .capacity = 10000000, .error_rate = 1e-3, .expansion = 2, .unsalted = true};
    struct layer of_keys, of_records;
    assert_ok(filter_plan(&spec, &of_keys));
    spec.key_format = key_format_of(KEY_WORDS, 13);
    assert_ok(filter_plan(&spec, &of_records));
    assert_int_equal(of_records.size_bytes, of_keys.size_bytes);
}

TEST(a_twin_that_does_not_fit_is_refused_with_the_reason)
{
    struct budget budget = {.limit_bytes = MiB};
    struct filter *into, *from = filled(plain, true, 0, 10);
    assert_ok(filter_new(&plain, (struct filter_memory){.budget = &budget}, &into));
    struct merge merge;
    assert_ok(merge_begin(into, from, &merge));
    assert_fails(merge_step(&merge, into, from, NULL), STATUS_NO_MEMORY, "an earlier filterd");
    assert_int_equal(filter_n_layers(into), 1);
    filter_free(into);
    filter_free(from);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_union_has_the_bits_count_and_rate_of_adding_both),
        cmocka_unit_test(both_filters_may_grow_between_steps),
        cmocka_unit_test(a_refusal_names_the_difference),
        cmocka_unit_test(an_empty_hex_filter_takes_the_sources_key_length),
        cmocka_unit_test(a_salted_and_an_unsalted_filter_share_one_capacity_and_rate),
        cmocka_unit_test(no_order_of_adds_and_merges_across_salts_loses_a_key),
        cmocka_unit_test(default_filters_merge_with_those_that_started_larger),
        cmocka_unit_test(a_small_twin_leaves_a_grown_filter_its_room),
        cmocka_unit_test(a_twin_does_not_change_the_capacity),
        cmocka_unit_test(unsalted_filters_of_records_keep_the_stages_that_they_were_stored_with),
        cmocka_unit_test(a_twin_that_does_not_fit_is_refused_with_the_reason),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
