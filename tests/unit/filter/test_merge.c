/* test_merge.c: unions of Bloom filters. */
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_union_has_the_bits_count_and_rate_of_adding_both),
        cmocka_unit_test(both_filters_may_grow_between_steps),
        cmocka_unit_test(a_refusal_names_the_difference),
        cmocka_unit_test(an_empty_hex_filter_takes_the_sources_key_length),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
