/* test_gather.c: a log gives the same filters on any number of threads. */
#include "filter/effects.h"
#include "filter/merge.h"
#include "support.h"

/* The last stands for many, so that some rounds have more layers than lots. */
static const struct filter_spec specs[] = {
    {.capacity = 2000000, .error_rate = 0.1},
    {.capacity = 200000, .error_rate = 1e-6, .expansion = 2},
    {.capacity = 20000, .error_rate = 1e-4, .expansion = 4},
    {.capacity = 500000, .error_rate = 1e-4, .expansion = 2, .window_ms = 1000000},
    {.kind = FILTER_CUCKOO, .capacity = 200000, .error_rate = 1e-3, .expansion = 2},
    {.capacity = 200000, .error_rate = 1e-3, .expansion = 2},
};

enum { N_FILTERS = 40, N_COMMITS = 4000 };

static void make_filters(struct filter **filters)
{
    for (size_t i = 0; i < N_FILTERS; i++)
        filters[i] = make_filter(specs[min_u64(i, COUNT_OF(specs) - 1)]);
}

/* A merge logs whole lines, which the caller writes itself. */
static void merge_keys(struct filter *filter, uint64_t first_key, struct buffer *effects)
{
    struct filter *other = make_filter(*filter_spec(filter));
    add_keys(other, first_key, 20000, NULL);
    struct merge merge;
    assert_ok(merge_begin(filter, other, &merge));
    while (!merge.done)
        assert_ok(merge_step(&merge, filter, other, effects));
    filter_free(other);
}

TEST(parallel_replay_gives_the_bytes_of_serial_replay)
{
    static struct {
        size_t filter;
        struct buffer effects;
    } log[N_COMMITS];
    struct filter *written[N_FILTERS], *replayed[N_FILTERS];
    make_filters(written);
    uint64_t seed = 1, n_added = 0;
    for (size_t i = 0; i < N_COMMITS; i++) {
        bool is_tiny = i / 500 % 2 || random_below(&seed, 12) > 0;
        size_t n_keys = 1 + random_below(&seed, is_tiny ? 3 : 20000);
        log[i].filter = random_below(&seed, i / 500 % 2 ? N_FILTERS : COUNT_OF(specs));
        struct filter *filter = written[log[i].filter];
        filter_advance(filter, (int64_t)i * 1000, &log[i].effects);
        add_keys(filter, n_added, n_keys, &log[i].effects);
        if (filter_spec(filter)->kind == FILTER_CUCKOO)
            delete_keys(filter, n_added, n_keys / 2, &log[i].effects);
        if (log[i].filter == 0 && i % 8 == 0)
            merge_keys(filter, n_added + n_keys, &log[i].effects);
        n_added += n_keys + 20000;
    }
    assert_true(filter_n_layers(written[2]) > 1 && filter_layer(written[3], 0)->serial > 1);

    static const unsigned thread_counts[] = {0, 1, 5}; /* the first gathers nothing */
    for (size_t run = 0; run < COUNT_OF(thread_counts); run++) {
        struct gather gather = {.n_threads = thread_counts[run]};
        make_filters(replayed);
        for (size_t i = 0; i < N_COMMITS; i++)
            assert_ok(effects_apply(replayed[log[i].filter], buffer_bytes(&log[i].effects),
                                    run > 0 ? &gather : NULL, false));
        assert_int_equal(gather.gathered != NULL, run > 0);
        gather_free(&gather);
        for (size_t i = 0; i < N_FILTERS; i++) {
            assert_filters_equal(replayed[i], written[i]);
            filter_free(replayed[i]);
        }
    }
    for (size_t i = 0; i < N_FILTERS; i++)
        filter_free(written[i]);
    for (size_t i = 0; i < N_COMMITS; i++)
        buffer_free(&log[i].effects);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parallel_replay_gives_the_bytes_of_serial_replay),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
