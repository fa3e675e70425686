/* test_cuckoo_batches.c: planned adds and deletes, on any threads, do what single ones do. */
#include "filter/change.h"
#include "filter/cuckoo/batch.h"
#include "support.h"

enum { MAX_KEYS = 9000 };

/* The items of the effects on slots and copies, which are lists however the write was cut. */
static void append_items(struct buffer *effects, struct buffer *items)
{
    for (size_t at = 0, size; at < effects->size; at += EFFECT_HEADER_BYTES + size) {
        const char *effect = effects->data + at;
        size = load_u32(effect + 9);
        if (*effect == EFFECT_CUCKOO_SLOTS || *effect == EFFECT_CUCKOO_COPIES)
            buffer_append(items, effect + EFFECT_HEADER_BYTES, size);
    }
    buffer_free(effects);
}

/* Writes `step` keys at a time, a multiple of 8. Returns how many it applied. */
static size_t write_in_steps(struct filter *filter, const uint64_t *digests, size_t n_keys,
                             size_t step, unsigned action, uint8_t *answers, struct buffer *items)
{
    size_t at = 0;
    for (enum status status = STATUS_OK; status == STATUS_OK && at < n_keys;) {
        struct buffer effects = {0};
        size_t n = min_u64(step, n_keys - at), n_applied;
        status =
            action == 0
                ? filter_delete(filter, digests + at, n, answers + at / 8, &n_applied, &effects)
                : filter_add(filter, digests + at, n, action == 1 ? ADD_IF_ABSENT : ADD_ALWAYS,
                             answers + at / 8, &n_applied, &effects);
        at += n_applied;
        append_items(&effects, items);
    }
    return at;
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

/* Draws from `n_pool` keys, so that they repeat and deletes find some. Returns the layers. */
static size_t compare(struct filter_spec spec, unsigned n_threads, uint64_t gap_odds, size_t n_pool,
                      size_t n_rounds)
{
    struct filter *single = make_crowded(spec, gap_odds), *batched = copy_filter(single);
    filter_use_threads(batched, n_threads);
    uint64_t seed = n_pool, digests[MAX_KEYS];
    for (size_t round = 0; round < n_rounds; round++) {
        size_t n_keys = 1 + random_below(&seed, MAX_KEYS);
        for (size_t i = 0; i < n_keys; i++)
            digests[i] = digest_of(random_below(&seed, n_pool));
        uint8_t answers[2][MAX_KEYS / 8] = {0};
        struct buffer items[2] = {0};
        unsigned action = (round + 1) % 4;
        assert_int_equal(
            write_in_steps(batched, digests, n_keys, MAX_KEYS, action, answers[0], &items[0]),
            write_in_steps(single, digests, n_keys, 8, action, answers[1], &items[1]));
        assert_memory_equal(answers[0], answers[1], sizeof *answers);
        assert_true(bytes_equal(buffer_bytes(&items[0]), buffer_bytes(&items[1])));
        buffer_free(&items[0]);
        buffer_free(&items[1]);
    }
    assert_filters_equal(single, batched);
    size_t n_layers = filter_n_layers(batched);
    filter_free(single);
    filter_free(batched);
    return n_layers;
}

TEST(one_thread_deletes_as_if_key_by_key)
{
    struct filter_spec spec = {FILTER_CUCKOO, .capacity = 40000, .error_rate = 0.1};
    for (spec.tag_bits = 8; spec.tag_bits <= 32; spec.tag_bits *= 2)
        compare(spec, 1, 1, 30000, 12);
}

/* The table is just large enough to be shared. */
TEST(the_crew_writes_as_if_key_by_key)
{
    struct filter_spec spec = {FILTER_CUCKOO, .capacity = 2100000, .error_rate = 1e-6};
    compare(spec, 16, 1, 20000, 8);
    compare(spec, 4, 12, 60000, 12);
    compare(spec, 5, 2000, 60000, 3); /* until no slot is found */
    spec.expansion = 1;
    assert_int_equal(compare(spec, 5, 2000, 60000, 1), 2);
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

/* Only a table of over 16 GiB has two such buckets. A later key would take the planned slot. */
TEST(a_move_in_a_bucket_with_the_same_low_bits_hides_no_plan)
{
    struct filter *filter =
        make_filter((struct filter_spec){FILTER_CUCKOO, .capacity = 1000, .error_rate = 1e-3});
    struct slot_batch batch;
    batch_begin(&batch, filter, (uint64_t[]){digest_of(0)}, 1, false);
    uint64_t bucket = batch.plans[0].slot / CUCKOO_BUCKET_SLOTS;
    assert_int_equal(batch_accept(&batch, 0, 1), 1);
    batch_note_write(&batch, bucket + (UINT64_C(1) << 32), BATCH_MAX_KEYS);
    batch_settle(&batch, bucket);
    assert_int_equal(count_present(filter, 0, 1), 1);
    batch_end(&batch, 1);
    filter_free(filter);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_thread_deletes_as_if_key_by_key),
        cmocka_unit_test(the_crew_writes_as_if_key_by_key),
        cmocka_unit_test(keys_with_one_tag_and_swapped_buckets_are_copies),
        cmocka_unit_test(a_move_in_a_bucket_with_the_same_low_bits_hides_no_plan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
