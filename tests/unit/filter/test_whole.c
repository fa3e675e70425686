/* test_whole.c: a group goes in whole or not at all, whatever refuses it. */
#include "filter/cuckoo/table.h"
#include "filter/effects.h"
#include "support.h"

enum { MAX_GROUP_KEYS = 1500 };

static const struct filter_spec specs[] = {
    {.capacity = 1000, .error_rate = 1e-3},
    {.capacity = 20, .error_rate = 1e-3, .expansion = 1},
    {.capacity = 50, .error_rate = 1e-14, .expansion = 4}, /* the rate ends its growth */
    {.capacity = 1000, .error_rate = 1e-3, .window_ms = 1000},
    {.capacity = 100, .error_rate = 0.1, .expansion = 2, .window_ms = 1000, .no_renew = true},
    {.kind = FILTER_CUCKOO, .capacity = 1000, .error_rate = 1e-6},
    {.kind = FILTER_CUCKOO, .capacity = 3000, .error_rate = 0.04},
    {.kind = FILTER_CUCKOO, .capacity = 30, .error_rate = 0.01, .expansion = 1},
    {.kind = FILTER_CUCKOO, .capacity = 100, .error_rate = 4e-9, .expansion = 2},
};

/* An accepted group must give what a plain add does. */
static enum status add_group(struct filter *filter, struct filter *twin, const uint64_t *digests,
                             size_t n_keys, struct buffer *log)
{
    uint8_t was_new[MAX_GROUP_KEYS / 8 + 1], expected[sizeof was_new];
    enum status status = filter_add_whole(filter, digests, n_keys, was_new, log);
    size_t n_applied;
    if (status == STATUS_OK) {
        assert_ok(filter_add(twin, digests, n_keys, ADD_ALWAYS, expected, &n_applied, NULL));
        assert_memory_equal(was_new, expected, bitmap_bytes(n_keys));
    }
    assert_filters_equal(filter, twin);
    return status;
}

/* Returns how many groups were refused. */
static size_t add_random_groups(struct filter_spec spec, uint64_t seed)
{
    struct filter *filter = make_filter(spec), *twin = make_filter(spec), *copy = make_filter(spec);
    struct budget memory = {.name = "the limit"}, log_memory = {.name = "the log's limit"};
    struct buffer log = {.budget = &log_memory};
    memory.used_bytes = filter_swap_budget(filter, &memory);
    memory.limit_bytes = memory.used_bytes + (seed % 3 == 0 ? random_below(&seed, 8000) : GiB);
    log_memory.limit_bytes = seed % 3 == 1 ? 1000 + random_below(&seed, 40000) : GiB;
    assert_ok(filter_advance(filter, 0, NULL));
    assert_ok(filter_advance(twin, 0, NULL));
    uint64_t digests[MAX_GROUP_KEYS] = {0};
    assert_ok(add_group(filter, twin, digests, 1, &log)); /* which starts a window's generation */

    size_t n_refused = 0;
    for (int n = 0; n < 30; n++) {
        size_t n_keys = random_below(&seed, n % 3 ? 100 : MAX_GROUP_KEYS);
        uint64_t n_choices = n % 4 ? 1000000 : 1 + random_below(&seed, 300);
        for (size_t i = 0; i < n_keys; i++)
            digests[i] = digest_of(random_below(&seed, n_choices));
        n_refused += add_group(filter, twin, digests, n_keys, &log) != STATUS_OK;
    }
    assert_ok(effects_replay(copy, buffer_bytes(&log)));
    assert_filters_equal(copy, filter);
    filter_free(filter);
    assert_int_equal(memory.used_bytes, 0);
    filter_free(twin);
    filter_free(copy);
    buffer_free(&log);
    return n_refused;
}

TEST(a_refused_group_leaves_every_byte_as_it_was)
{
    for (size_t i = 0; i < COUNT_OF(specs); i++) {
        size_t n_refused = 0;
        for (uint64_t seed = 0; seed < 12; seed++)
            n_refused += add_random_groups(specs[i], seed);
        assert_in_range(n_refused, 10, 12 * 30 - 10);
    }
}

TEST(a_group_whose_keys_find_no_slots_is_taken_back)
{
    struct filter_spec spec = {.kind = FILTER_CUCKOO, .capacity = 100, .error_rate = 1e-6};
    struct filter *filter = make_filter(spec), *twin = make_filter(spec);
    const struct layer_shape *shape = &filter_layer(filter, 0)->shape;
    uint64_t digests[2 * CUCKOO_BUCKET_SLOTS + 1];
    for (size_t n_keys = 0, key = 0; n_keys < COUNT_OF(digests); key++) {
        struct cuckoo_place place = cuckoo_place_of(shape, digests[n_keys] = digest_of(key));
        n_keys += place.buckets[0] + place.buckets[1] == 1;
    }
    assert_fails(add_group(filter, twin, digests, COUNT_OF(digests), NULL), STATUS_FULL, "full");
    assert_ok(add_group(filter, twin, digests, COUNT_OF(digests) - 1, NULL));
    filter_free(filter);
    filter_free(twin);
}

TEST(repeats_within_a_bloom_group_need_no_room)
{
    struct filter_spec spec = {.capacity = 100, .error_rate = 1e-9};
    struct filter *filter = make_filter(spec), *twin = make_filter(spec);
    uint64_t digests[MAX_GROUP_KEYS];
    for (size_t i = 0; i < MAX_GROUP_KEYS; i++)
        digests[i] = digest_of(i % 100);
    assert_ok(add_group(filter, twin, digests, MAX_GROUP_KEYS, NULL));
    assert_ok(add_group(filter, twin, digests, MAX_GROUP_KEYS, NULL));
    filter_free(filter);
    filter_free(twin);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_refused_group_leaves_every_byte_as_it_was),
        cmocka_unit_test(a_group_whose_keys_find_no_slots_is_taken_back),
        cmocka_unit_test(repeats_within_a_bloom_group_need_no_room),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
