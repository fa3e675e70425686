/* test_cuckoo.c: load, refusals, copies and deletes, against an exact count of each key. */
#include "filter/cuckoo/table.h"
#include "filter/image.h"
#include "support.h"

static struct filter *make_cuckoo(uint64_t capacity, double rate, uint32_t expansion)
{
    return make_filter((struct filter_spec){
        .kind = FILTER_CUCKOO, .capacity = capacity, .error_rate = rate, .expansion = expansion});
}

static enum status add_digest(struct filter *filter, uint64_t digest)
{
    uint8_t was_new;
    size_t n_applied;
    return filter_add(filter, &digest, 1, ADD_ALWAYS, &was_new, &n_applied, NULL);
}

static const double rate_for_width[] = {0.04, 1.3e-4, 1e-8}; /* 8, 16 and 32 bits */

TEST(large_tables_reach_95_percent_load_within_17_1_bits_a_key)
{
    const uint64_t capacities[] = {100000, 123457, 1000003};
    for (size_t i = 0; i < COUNT_OF(capacities); i++) {
        uint64_t n_keys = capacities[i];
        struct filter *filter = make_cuckoo(n_keys, 1.3e-4, 0);
        add_keys(filter, 0, n_keys, NULL);
        struct filter_stats stats = stats_of(filter);
        assert_at_most(0.95, (double)n_keys / (double)(stats.n_buckets * CUCKOO_BUCKET_SLOTS));
        assert_at_most((double)stats.host_bytes * 8 / (double)n_keys, 17.1);
        assert_int_equal(count_present(filter, 0, n_keys), n_keys);
        assert_at_most(count_present(filter, ABSENT_KEYS, 5000000), 1.3e-4 * 5000000);
        filter_free(filter);
    }
}

TEST(no_size_refuses_before_its_capacity)
{
    uint64_t first_key = 0;
    for (size_t width = 0; width < COUNT_OF(rate_for_width); width++)
        for (uint64_t capacity = 1; capacity < 150000; capacity += 1 + capacity / 500 * 150) {
            struct filter *filter = make_cuckoo(capacity, rate_for_width[width], 0);
            enum status refusal;
            assert_int_equal(add_until_refused(filter, first_key, &refusal), capacity);
            assert_fails(refusal, STATUS_FULL, "may not grow");
            assert_int_equal(count_present(filter, first_key, capacity), capacity);
            first_key += capacity;
            filter_free(filter);
        }
}

/* Keys confined to a few buckets make the search itself fail, long before the capacity. */
TEST(a_refused_add_changes_nothing)
{
    struct filter *filter = make_cuckoo(300, 1e-8, 0);
    const struct layer_shape *shape = &filter_layer(filter, 0)->shape;
    uint64_t accepted[300];
    size_t n_accepted = 0, n_refused = 0;
    for (uint64_t key = 0; n_refused < 50; key++) {
        struct cuckoo_place place = cuckoo_place_of(shape, digest_of(key));
        if (max_u64(place.buckets[0], place.buckets[1]) >= 12)
            continue;
        struct filter *before = copy_filter(filter);
        enum status status = add_digest(filter, digest_of(key));
        if (status == STATUS_OK) {
            accepted[n_accepted++] = key;
        } else {
            assert_fails(status, STATUS_FULL, "the filter is full");
            assert_filters_equal(filter, before);
            n_refused++;
        }
        filter_free(before);
    }
    assert_int_equal(n_accepted, 12 * CUCKOO_BUCKET_SLOTS);
    for (size_t i = 0; i < n_accepted; i++)
        assert_int_equal(count_present(filter, accepted[i], 1), 1);
    filter_free(filter);
}

TEST(deleting_and_readding_a_second_set_spares_the_first)
{
    enum { N_KEYS = 15000 };
    for (uint32_t expansion = 1; expansion <= 3; expansion++) {
        struct filter *filter = make_cuckoo(1000, 0.2, expansion);
        add_keys(filter, 0, 2 * N_KEYS, NULL);
        size_t n_layers = filter_n_layers(filter);
        for (int round = 0; round < 3; round++) {
            assert_int_equal(delete_keys(filter, N_KEYS, N_KEYS, NULL), N_KEYS);
            assert_int_equal(count_present(filter, 0, N_KEYS), N_KEYS);
            add_keys(filter, N_KEYS, N_KEYS, NULL);
        }
        assert_int_equal(filter_n_layers(filter), n_layers);
        assert_int_equal(delete_keys(filter, 0, 2 * N_KEYS, NULL), 2 * N_KEYS);
        assert_int_equal(count_present(filter, 0, 2 * N_KEYS), 0);
        assert_int_equal(stats_of(filter).n_keys, 0);
        assert_int_equal(stats_of(filter).n_deletes, 5 * N_KEYS);
        filter_free(filter);
    }
}

/* With 8-bit tags in small layers, a good share of keys collide within and across layers. */
static void churn(uint64_t capacity, double rate, uint32_t expansion, uint64_t seed)
{
    enum { N_KEYS = 2500, N_STEPS = 60000 };
    struct filter *filter = make_cuckoo(capacity, rate, expansion);
    uint64_t copies[N_KEYS] = {0}, n_copies = 0;
    for (int step = 1; step <= N_STEPS; step++) {
        uint64_t key = random_below(&seed, N_KEYS);
        bool filling = step / 10000 % 2 == 0;
        if (random_below(&seed, 10) < (filling ? 6 : 1)) {
            enum status status = add_digest(filter, digest_of(key));
            assert_true(status == STATUS_OK || (status == STATUS_FULL && expansion == 0));
            copies[key] += status == STATUS_OK;
            n_copies += status == STATUS_OK;
        } else if (copies[key] > 0) {
            assert_int_equal(delete_keys(filter, key, 1, NULL), 1);
            copies[key]--;
            n_copies--;
        }
        for (size_t i = 0; step % 4000 == 0 && i < N_KEYS; i++) {
            assert_at_most(copies[i], filter_count(filter, digest_of(i)));
            assert_true(copies[i] == 0 || count_present(filter, i, 1));
        }
    }
    assert_int_equal(stats_of(filter).n_keys, n_copies);
    assert_at_most(stats_of(filter).estimated_error_rate, rate);
    filter_free(filter);
}

TEST(random_adds_and_deletes_never_lose_a_copy)
{
    churn(1500, 0.04, 0, 1);
    churn(100, 0.9, 1, 2);
    churn(100, 0.1, 1, 3);
    churn(10, 0.9, 2, 4);
    churn(10, 0.01, 3, 5);
    churn(64, 3e-4, 2, 6);
}

TEST(repeats_take_no_slots)
{
    struct filter *filter = make_cuckoo(10000, 1e-3, 2);
    uint64_t *same = allocate(1000000 * sizeof *same);
    uint8_t *was_new = allocate(1000000 / 8);
    size_t n_applied;
    assert_ok(filter_add(filter, same, 1000000, ADD_ALWAYS, was_new, &n_applied, NULL));
    assert_int_equal(bitmap_count(was_new, 0, 1000000), 1);
    assert_int_equal(filter_count(filter, 0), 1000000);
    assert_ok(filter_add(filter, same, 1000, ADD_IF_ABSENT, was_new, &n_applied, NULL));
    assert_int_equal(filter_count(filter, 0), 1000000);
    assert_at_most(stats_of(filter).host_bytes, stats_of(filter).table_bytes + 2 * KiB);

    for (int round = 0; round < 8; round++)
        add_keys(filter, 0, 9999, NULL);
    assert_int_equal(filter_n_layers(filter), 1);
    for (int round = 0; round < 8; round++)
        assert_int_equal(delete_keys(filter, 0, 9999, NULL), 9999);
    assert_int_equal(stats_of(filter).n_keys, 1000000);
    assert_at_most(stats_of(filter).host_bytes, stats_of(filter).table_bytes + 2 * KiB);
    free(same);
    free(was_new);
    filter_free(filter);
}

TEST(copies_use_up_a_filter_that_may_not_grow)
{
    struct filter *filter = make_cuckoo(64, 1e-3, 0);
    for (int i = 0; i < 64; i++)
        assert_ok(add_digest(filter, 7));
    assert_fails(add_digest(filter, 7), STATUS_FULL, "64 keys");
    assert_fails(add_digest(filter, 8), STATUS_FULL, "64 keys");
    filter_free(filter);
}

TEST(a_copy_count_passes_32_bits)
{
    struct filter *filter = make_cuckoo(100, 1e-3, 2);
    assert_ok(add_digest(filter, 7));
    assert_ok(add_digest(filter, 7));
    struct buffer copies = {0};
    assert_true(image_next_copies(filter, 0, &(uint64_t){0}, &copies));
    store_u64(copies.data + COPY_COUNT_BYTES - 8, UINT32_MAX);
    assert_ok(image_load_copies(filter, 0, buffer_bytes(&copies)));
    assert_ok(add_digest(filter, 7));
    assert_int_equal(filter_count(filter, 7), (uint64_t)UINT32_MAX + 2);
    buffer_free(&copies);
    filter_free(filter);
}

TEST(tags_widen_before_the_rate_is_passed)
{
    struct filter *filter = make_cuckoo(100000, 0.0301, 1);
    add_keys(filter, 0, 500000, NULL);
    assert_int_equal(filter_layer(filter, 0)->shape.tag_bits, 8);
    assert_int_equal(filter_layer(filter, 1)->shape.tag_bits, 16);
    assert_int_equal(filter_layer(filter, 3)->shape.tag_bits, 32);
    assert_int_equal(count_present(filter, 0, 500000), 500000);
    assert_at_most(stats_of(filter).estimated_error_rate, 0.0301);
    assert_at_most(count_present(filter, ABSENT_KEYS, 100000), most_hits(0.0301, 100000));
    filter_free(filter);

    enum status refusal;
    filter = make_cuckoo(1000, 5e-9, 1);
    assert_int_equal(add_until_refused(filter, 0, &refusal), 3000);
    assert_fails(refusal, STATUS_FULL, "error rate");
    filter_free(filter);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(large_tables_reach_95_percent_load_within_17_1_bits_a_key),
        cmocka_unit_test(no_size_refuses_before_its_capacity),
        cmocka_unit_test(a_refused_add_changes_nothing),
        cmocka_unit_test(deleting_and_readding_a_second_set_spares_the_first),
        cmocka_unit_test(random_adds_and_deletes_never_lose_a_copy),
        cmocka_unit_test(repeats_take_no_slots),
        cmocka_unit_test(copies_use_up_a_filter_that_may_not_grow),
        cmocka_unit_test(a_copy_count_passes_32_bits),
        cmocka_unit_test(tags_widen_before_the_rate_is_passed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
