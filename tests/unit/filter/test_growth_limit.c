/* test_growth_limit.c: how far filters grow, and that their layers' rates add up within theirs. */
#include "filter/plan.h"
#include "support.h"

struct grown {
    size_t n_layers;
    uint64_t n_keys;
    double rate;
    enum status refusal;
    struct layer_state states[FILTER_MAX_LAYERS];
};

/* Plans every layer, and makes none. */
static const struct grown *grow(struct filter_spec spec)
{
    static struct grown grown;
    const struct filter outline = {.more =
                                       &(struct filter_more){spec, .layout = layout_of(spec.kind)}};
    struct layer_state *layers[FILTER_MAX_LAYERS];
    struct layer next;
    grown = (struct grown){0};
    while ((grown.refusal = plan_next_layer(&outline, layers, grown.n_layers, &next)) ==
           STATUS_OK) {
        const struct layer *last = grown.n_layers ? &layers[grown.n_layers - 1]->layer : NULL;
        assert_true(outline.more->layout->validate(&next, last));
        layers[grown.n_layers] = &grown.states[grown.n_layers];
        layers[grown.n_layers++]->layer = next;
        grown.n_keys += next.capacity;
        grown.rate += outline.more->layout->rate(&next.shape, (double)next.capacity);
    }
    grown.rate += (double)grown.n_keys / 0x1p64;
    return &grown;
}

TEST(the_rates_of_all_layers_add_up_within_the_filters)
{
    const uint32_t expansions[] = {0, 1, 2, 2, 2, 3, 10, 1000};
    uint64_t seed = 18;
    size_t n_quarters = 0;
    for (int round = 0; round < 2000; round++) {
        struct filter_spec spec = {
            .kind = round % 4 == 0 ? FILTER_CUCKOO : FILTER_BLOOM,
            .capacity = 1 + random_below(&seed, UINT64_C(1) << random_below(&seed, 36)),
            .error_rate = pow(10, -1 - (double)random_below(&seed, 1500) / 100),
            .expansion = expansions[random_below(&seed, COUNT_OF(expansions))],
            .default_sized = random_below(&seed, 8) == 0,
            .unsalted = round % 3 == 0,
            .window_ms = round % 4 == 1 ? 1000 : 0};
        spec.capacity = spec.default_sized ? 100 : spec.capacity;
        if (filter_plan(&spec, &(struct layer){0}) != STATUS_OK)
            continue;
        const struct grown *grown = grow(spec);
        assert_int_equal(filter_max_keys(&spec), grown->n_keys);
        assert_at_most(grown->rate * (spec.window_ms ? WINDOW_GENERATIONS : 1), spec.error_rate);
        if (spec.kind != FILTER_BLOOM || !spec.expansion || spec.window_ms ||
            grown->refusal != STATUS_FULL)
            continue;
        double quarter = spec.error_rate * 0x1p62;
        bool is_deep = spec.unsalted && (spec.expansion == 1 || quarter > 1e12);
        assert_at_most(is_deep ? quarter / 2 : quarter, grown->n_keys);
        n_quarters += !is_deep;
    }
    assert_true(n_quarters > 100);
    assert_at_most(grow(filter_default_spec)->rate, 0.95 * filter_default_spec.error_rate);
}

/* Stored filters merge with one another only while these stay, which are release 0.1.0's. */
TEST(layers_that_fit_their_share_keep_their_shapes)
{
    const struct grown *grown = grow((struct filter_spec){
        .capacity = 1000, .error_rate = 1e-12, .expansion = 4, .unsalted = true});
    const uint64_t n_cells[] = {27, 116, 453, 1798, 7395};
    for (size_t i = 0; i < COUNT_OF(n_cells); i++)
        assert_int_equal(grown->states[i].layer.shape.n_cells, n_cells[i]);
    assert_true(grown->n_layers > COUNT_OF(n_cells));
}

TEST(a_filter_with_a_low_rate_fills_to_its_limit_and_loses_nothing)
{
    struct filter_spec spec = {.capacity = 10000, .error_rate = 1e-14, .expansion = 2};
    struct filter *filter = make_filter(spec);
    enum status refusal;
    size_t n_added = add_until_refused(filter, 0, &refusal);
    assert_fails(refusal, STATUS_FULL, "more keys would pass its error rate of 1e-14");
    assert_int_equal(n_added, 46117); /* 1e-14 * 2^62 */
    assert_int_equal(filter_max_keys(&spec), n_added);
    assert_at_most(rate_from_bits(filter) + plan_floor(n_added), spec.error_rate);

    struct filter *copy = copy_filter(filter);
    assert_int_equal(count_present(copy, 0, n_added + 1), n_added);
    assert_int_equal(add_until_refused(copy, n_added, &refusal), 0);
    filter_free(copy);
    filter_free(filter);
}

TEST(a_cuckoo_filter_takes_a_smaller_step_before_it_gives_up)
{
    struct filter_spec spec = {FILTER_CUCKOO, .capacity = 1000000000, .error_rate = 1e-8,
                               .expansion = 1000};
    assert_at_most(1e-8 * 0x1p62, filter_max_keys(&spec));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_rates_of_all_layers_add_up_within_the_filters),
        cmocka_unit_test(layers_that_fit_their_share_keep_their_shapes),
        cmocka_unit_test(a_filter_with_a_low_rate_fills_to_its_limit_and_loses_nothing),
        cmocka_unit_test(a_cuckoo_filter_takes_a_smaller_step_before_it_gives_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
