/* test_cuckoo_batches.c: adds and deletes, on any threads, answer and store as single ones do. */
#include "filter/cuckoo/batch.h"
#include "filter/effects.h"
#include "support.h"

enum { MAX_KEYS = 9000 };

static uint64_t hash_of(struct cuckoo_place place)
{
    return mix64(min_u64(place.buckets[0], place.buckets[1]) << 32 | place.tag);
}

/* Changes if a tag is lost or doubled, but not if one moves. */
static uint64_t sum_tags(const struct filter *filter)
{
    const struct layer *layer = filter_layer(filter, 0);
    uint64_t sum = 0;
    for (uint64_t slot = 0; slot < layer->shape.n_cells * CUCKOO_BUCKET_SLOTS; slot++) {
        uint32_t tag = cuckoo_slot_get(layer->table, layer->shape.tag_bits, slot);
        sum += tag ? hash_of(cuckoo_place_at(&layer->shape, slot / CUCKOO_BUCKET_SLOTS, tag)) : 0;
    }
    return sum;
}

static enum status write_keys(struct filter *filter, const uint64_t *digests, size_t n_keys,
                              unsigned action, uint8_t *answers, size_t *n_applied,
                              struct buffer *effects)
{
    return action == 0
               ? filter_delete(filter, digests, n_keys, answers, n_applied, effects)
               : filter_add(filter, digests, n_keys, action == 1 ? ADD_IF_ABSENT : ADD_ALWAYS,
                            answers, n_applied, effects);
}

/* Fills all but 1 in `gap_odds` slots behind the filter's back, so that adds need moves. */
static struct filter *make_crowded(struct filter_spec spec, uint64_t gap_odds)
{
    struct filter *filter = make_filter(spec);
    const struct layer *layer = filter_layer(filter, 0);
    for (uint64_t slot = 0; gap_odds > 1 && slot < layer->shape.n_cells * CUCKOO_BUCKET_SLOTS;
         slot++)
        if (multiply_high(digest_of(ABSENT_KEYS + slot), gap_odds) != 0)
            cuckoo_slot_put(layer->table, layer->shape.tag_bits, slot, (uint32_t)mix64(slot) | 1);
    return filter;
}

struct outcome {
    size_t n_refusals, n_layers;
};

/* Draws from `n_pool` keys, so that they repeat and deletes find some. The model is not crowded,
 * and takes one by one the keys that the filter took. */
static struct outcome compare(struct filter_spec spec, unsigned n_threads, uint64_t gap_odds,
                              size_t n_pool, size_t n_rounds, size_t max_effect_bytes)
{
    struct filter *filter = make_crowded(spec, gap_odds), *replica = copy_filter(filter);
    struct filter *model = make_filter(spec);
    filter_use_threads(filter, n_threads);
    uint64_t seed = n_pool, digests[MAX_KEYS], crowd = sum_tags(filter);
    struct outcome outcome = {0};
    for (size_t round = 0; round < n_rounds; round++) {
        size_t n_keys = 1 + random_below(&seed, MAX_KEYS), n_applied;
        for (size_t i = 0; i < n_keys; i++)
            digests[i] = digest_of(random_below(&seed, n_pool));
        uint8_t answers[MAX_KEYS / 8], answer;
        struct buffer effects = {.budget = &(struct budget){.limit_bytes = max_effect_bytes}};
        unsigned action = (round + 1) % 4;
        enum status status =
            write_keys(filter, digests, n_keys, action, answers, &n_applied, &effects);
        assert_int_equal(status != STATUS_OK, n_applied < n_keys);
        outcome.n_refusals += status != STATUS_OK;
        for (size_t i = 0; i < n_keys; i++) {
            answer = 0;
            if (i < n_applied)
                assert_ok(write_keys(model, digests + i, 1, action, &answer, &(size_t){0}, NULL));
            assert_int_equal(bitmap_get(answers, i), answer);
        }
        assert_ok(effects_replay(replica, buffer_bytes(&effects)));
        buffer_free(&effects);
    }
    assert_filters_equal(filter, replica);
    for (size_t key = 0; key < n_pool; key++)
        assert_int_equal(cuckoo_count(filter, digest_of(key)), cuckoo_count(model, digest_of(key)));
    assert_int_equal(stats_of(filter).n_keys, stats_of(model).n_keys);
    assert_int_equal(stats_of(filter).n_deletes, stats_of(model).n_deletes);
    if ((outcome.n_layers = filter_n_layers(filter)) == 1)
        assert_int_equal(sum_tags(filter), crowd + sum_tags(model));
    filter_free(filter);
    filter_free(replica);
    filter_free(model);
    return outcome;
}

TEST(one_thread_writes_as_if_key_by_key)
{
    struct filter_spec spec = {FILTER_CUCKOO, .capacity = 40000, .error_rate = 0.1};
    for (spec.tag_bits = 8; spec.tag_bits <= 32; spec.tag_bits *= 2)
        compare(spec, 1, 1, 30000, 12, GiB);
}

/* The tables are just large enough to be shared. */
TEST(the_crew_writes_as_if_key_by_key)
{
    struct filter_spec spec = {FILTER_CUCKOO, .capacity = 8000000, .error_rate = 0.1};
    compare(spec, 16, 1, 20000, 8, GiB);
    spec = (struct filter_spec){FILTER_CUCKOO, .capacity = 4000000, .error_rate = 1e-3};
    compare(spec, 7, 1, 10, 8, GiB); /* a few threads get more keys than they have room for */
    spec = (struct filter_spec){FILTER_CUCKOO, .capacity = 2100000, .error_rate = 1e-6};
    assert_int_equal(compare(spec, 4, 12, 60000, 12, GiB).n_refusals, 0);
}

TEST(a_refusal_keeps_only_the_keys_before_it)
{
    struct filter_spec spec = {FILTER_CUCKOO, .capacity = 2100000, .error_rate = 1e-6};
    assert_true(compare(spec, 5, 2000, 60000, 3, GiB).n_refusals > 0);
    assert_true(compare(spec, 5, 12, 3000, 12, 200 * KiB).n_refusals > 0);
}

TEST(the_crew_sees_keys_in_older_layers)
{
    struct filter_spec spec = {FILTER_CUCKOO, .capacity = 2100000, .error_rate = 1e-6,
                               .expansion = 1};
    assert_int_equal(compare(spec, 5, 2000, 20000, 12, GiB).n_layers, 2);
}

TEST(deletes_that_find_nothing_log_nothing)
{
    struct filter *filter =
        make_filter((struct filter_spec){FILTER_CUCKOO, .capacity = 8000000, .error_rate = 0.1});
    filter_use_threads(filter, 4);
    uint64_t *digests = digests_of(0, MAX_KEYS);
    uint8_t found[MAX_KEYS / 8];
    struct buffer effects = {0};
    assert_ok(filter_delete(filter, digests, MAX_KEYS, found, &(size_t){0}, &effects));
    assert_int_equal(effects.size, 0);
    buffer_free(&effects);
    free(digests);
    filter_free(filter);
}

/* In so small a table, threads often want the same slot. */
TEST(threads_that_race_for_slots_lose_and_double_no_tag)
{
    enum { N_KEYS = 512, N_ROUNDS = 1000 };
    struct filter_spec spec = {FILTER_CUCKOO, .capacity = 2000, .error_rate = 0.1};
    for (size_t round = 0; round < N_ROUNDS; round++) {
        spec.tag_bits = 8 << round % 3;
        struct filter *filter = make_crowded(spec, 4), *replica = copy_filter(filter);
        uint64_t *digests = digests_of(round * N_KEYS, N_KEYS), sum = sum_tags(filter);
        struct buffer effects = {0};
        struct change change = {.filter = filter, .effects = &effects};
        struct batch batch = {digests, N_KEYS, .mode = ADD_ALWAYS};
        assert_ok(change_reserve(&change, N_KEYS * BATCH_SLOTS_PER_KEY * STORED_SLOT_BYTES));
        assert_true(batch_write(&batch, &change, 2 + round % 2));
        for (size_t i = 0; i < N_KEYS; i++)
            if (bitmap_get((uint8_t *)batch.written, i))
                sum += hash_of(cuckoo_place_of(&filter_layer(filter, 0)->shape, digests[i]));
        assert_int_equal(sum_tags(filter), sum);
        assert_ok(effects_replay(replica, buffer_bytes(&effects)));
        assert_filters_equal(filter, replica);
        buffer_free(&effects);
        free(digests);
        filter_free(filter);
        filter_free(replica);
    }
}

/* Each would take its own first bucket, so only the other one shows that they are one key. */
TEST(keys_with_one_tag_and_swapped_buckets_are_copies)
{
    enum { N_KEYS = 1024 };
    struct filter *filter =
        make_filter((struct filter_spec){FILTER_CUCKOO, .capacity = 8000000, .error_rate = 0.1});
    filter_use_threads(filter, 4);
    const struct layer_shape *shape = &filter_layer(filter, 0)->shape;
    uint32_t *first_in = allocate(shape->n_cells * sizeof *first_in);
    uint64_t *digests = digests_of(ABSENT_KEYS, N_KEYS);
    for (uint32_t key = 1;; key++) {
        struct cuckoo_place place = cuckoo_place_of(shape, digests[0] = digest_of(key));
        uint32_t other = first_in[place.buckets[1]];
        if (other &&
            cuckoo_place_of(shape, digests[N_KEYS - 1] = digest_of(other)).tag == place.tag)
            break;
        first_in[place.buckets[0]] = key;
    }
    uint8_t was_new[N_KEYS / 8];
    assert_ok(filter_add(filter, digests, N_KEYS, ADD_ALWAYS, was_new, &(size_t){0}, NULL));
    assert_true(bitmap_get(was_new, 0) && !bitmap_get(was_new, N_KEYS - 1));
    free(digests);
    free(first_in);
    filter_free(filter);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_thread_writes_as_if_key_by_key),
        cmocka_unit_test(the_crew_writes_as_if_key_by_key),
        cmocka_unit_test(a_refusal_keeps_only_the_keys_before_it),
        cmocka_unit_test(the_crew_sees_keys_in_older_layers),
        cmocka_unit_test(deletes_that_find_nothing_log_nothing),
        cmocka_unit_test(threads_that_race_for_slots_lose_and_double_no_tag),
        cmocka_unit_test(keys_with_one_tag_and_swapped_buckets_are_copies),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
