/* test_every_layout.c: what the rest of filterd relies on, asked of each row of layout.h. */
#include "filter/bulk.h"
#include "filter/growth.h"
#include "filter/merge.h"
#include "support.h"

enum { CAPACITY = 3000 };

typedef void sample_check(const struct layout *layout, struct filter_spec spec);

static void for_each_sample(sample_check *check)
{
    for (enum filter_kind kind = 0; layout_of(kind); kind++)
        for (const struct layout_sample *sample = layout_of(kind)->samples; sample->name; sample++)
            check(layout_of(kind), (struct filter_spec){.kind = kind,
                                                        .capacity = CAPACITY,
                                                        .error_rate = sample->error_rate,
                                                        .tag_bits = sample->tag_bits});
}

TEST(rows_are_whole_and_have_names_of_their_own)
{
    enum filter_kind kind = 0;
    for (; layout_of(kind); kind++) {
        const struct layout *row = layout_of(kind);
        assert_true(row->title && row->plan && row->validate && row->rate && row->add_stats &&
                    row->query && row->key_lines && row->samples[0].name);
        assert_true(!row->add == !row->add_whole && (!row->add || (row->room && row->effects)));
        assert_true(!row->plan_sieve == !row->fold_lines && row->counts_copies == !!row->count);
        assert_true(!row->trim_sieve == !row->trim_lines && (!row->trim_sieve || !row->add));
        assert_true(!row->add != !row->build);
        assert_in_range(strlen(row->stored_name), 1, 23);
        for (enum filter_kind other = 0; other < kind; other++) {
            assert_string_not_equal(row->name, layout_of(other)->name);
            assert_string_not_equal(row->stored_name, layout_of(other)->stored_name);
        }
    }
    assert_true(kind > FILTER_CUCKOO);
    struct filter_spec unknown = {.kind = kind, .capacity = CAPACITY, .error_rate = 0.01};
    assert_int_equal(filter_plan(&unknown, &(struct layer){0}), STATUS_INVALID);
}

static void check_plan(const struct layout *layout, struct filter_spec spec)
{
    struct layer planned;
    assert_ok(filter_plan(&spec, &planned));
    assert_int_equal(planned.shape.kind, spec.kind);
    assert_at_most(layout->rate(&planned.shape, CAPACITY), spec.error_rate);
    struct layer loaded = {.shape = planned.shape, .capacity = planned.capacity};
    assert_true(layout->validate(&loaded, NULL));
    assert_int_equal(loaded.size_bytes, planned.size_bytes);
    /* Only the stored kind tells a static table's columns from a Bloom table's stages. */
    for (enum filter_kind other = 0; other < FILTER_STATIC && spec.kind < FILTER_STATIC; other++)
        assert_true(other == spec.kind || !layout_of(other)->validate(&loaded, NULL));
}

TEST(a_planned_shape_is_valid_for_its_layout_alone)
{
    for_each_sample(check_plan);
}

static void check_key_lines(const struct layout *layout, struct filter_spec spec)
{
    struct filter *filter = make_filter(spec);
    const struct layer *layer = filter_layer(filter, 0);
    struct sieve sieve = sieve_of(layer, 3);
    struct table_view whole = sieve_view(layer, &(struct sieve){0}, layer->table);
    struct table_view sieved = sieve_view(layer, &sieve, NULL);
    for (uint64_t key = 0; key < 200; key++) {
        uint64_t lines[LAYOUT_MAX_KEY_LINES], sieve_lines[LAYOUT_MAX_KEY_LINES], fed;
        char planted[LAYOUT_MAX_KEY_LINES][LINE_BYTES];
        memset(layer->table, 0, layer->size_bytes);
        size_t n_lines = layout->key_lines(&whole, digest_of(key), lines, planted);
        for (size_t i = 0; i < n_lines; i++) {
            assert_int_equal(count_present(filter, key, 1), 0);
            assert_true(lines[i] < layer->size_bytes / LINE_BYTES);
            memcpy((char *)layer->table + lines[i] * LINE_BYTES, planted[i], LINE_BYTES);
        }
        assert_int_equal(count_present(filter, key, 1), 1);

        assert_true(layout->key_lines(&sieved, digest_of(key), sieve_lines, planted) > 0);
        assert_true(sieve_line_fed_by(&sieve, lines[0], &fed));
        assert_int_equal(sieve_lines[0], fed);
    }
    filter_free(filter);
}

TEST(a_key_is_found_once_its_lines_are_planted)
{
    for_each_sample(check_key_lines);
}

static void check_probed_lines(const struct layout *layout, struct filter_spec spec)
{
    struct filter *full = make_filter(spec), *sparse = make_filter(spec);
    const struct layer *from = filter_layer(full, 0), *to = filter_layer(sparse, 0);
    uint64_t *digests = digests_of(0, CAPACITY);
    assert_ok(bulk_add(full, digests, CAPACITY));
    free(digests);
    for (uint64_t key = 0; layout->probed_lines && key < CAPACITY; key += 10) {
        struct line_span spans[LAYOUT_MAX_KEY_LINES];
        memset(to->table, 0, to->size_bytes);
        for (size_t i = layout->probed_lines(&to->shape, digest_of(key), spans); i-- > 0;)
            memcpy((char *)to->table + spans[i].first * LINE_BYTES,
                   (char *)from->table + spans[i].first * LINE_BYTES,
                   (spans[i].last - spans[i].first + 1) * LINE_BYTES);
        assert_int_equal(count_present(sparse, key, 1), 1);
    }
    filter_free(full);
    filter_free(sparse);
}

TEST(a_lookup_needs_only_its_probed_lines)
{
    for_each_sample(check_probed_lines);
}

/* The first keys go in twice, since copies are where two ideas of room would part. */
static void check_room(const struct layout *layout, struct filter_spec spec)
{
    if (!layout->add)
        return;
    struct filter *filter = make_filter(spec);
    add_keys(filter, 0, CAPACITY / 4, NULL);
    add_keys(filter, 0, CAPACITY / 4, NULL);
    size_t room = growth_room(filter);
    assert_int_equal(room, CAPACITY - stats_of(filter).n_keys);

    uint64_t *digests = digests_of(CAPACITY, 2 * room);
    uint8_t was_new[2 * CAPACITY / 8];
    assert_int_equal(bulk_add(filter, digests, room + 1), STATUS_FULL);
    assert_int_equal(filter_add_whole(filter, digests, 2 * room, was_new, NULL), STATUS_FULL);
    assert_int_equal(growth_room(filter), room);
    assert_ok(filter_add_whole(filter, digests, room, was_new, NULL));
    enum status refusal;
    add_until_refused(filter, 3 * (uint64_t)CAPACITY, &refusal);
    assert_int_equal(refusal, STATUS_FULL);
    assert_int_equal(growth_room(filter), 0);
    free(digests);
    filter_free(filter);
}

TEST(every_way_of_adding_sees_the_same_room)
{
    for_each_sample(check_room);
}

static void check_read_only(const struct layout *layout, struct filter_spec spec)
{
    if (!layout->add)
        return;
    struct filter *filter = make_filter(spec), *writable = make_filter(spec);
    struct buffer effects = {0};
    add_keys(filter, 0, 100, &effects);
    struct filter *before = copy_filter(filter);
    const struct layout read_only = {.title = "static",
                                     .rate = layout->rate,
                                     .add_stats = layout->add_stats,
                                     .query = layout->query};
    filter->more->layout = &read_only;

    uint64_t digest = digest_of(0);
    uint8_t bit;
    size_t n;
    struct merge merge;
    assert_int_equal(filter_add(filter, &digest, 1, ADD_ALWAYS, &bit, &n, NULL), STATUS_WRONG_KIND);
    assert_int_equal(filter_add_whole(filter, &digest, 1, &bit, NULL), STATUS_WRONG_KIND);
    assert_int_equal(filter_delete(filter, &digest, 1, &bit, &n, NULL), STATUS_WRONG_KIND);
    assert_int_equal(merge_begin(filter, writable, &merge), STATUS_WRONG_KIND);
    assert_int_equal(merge_begin(writable, filter, &merge), STATUS_WRONG_KIND);
    assert_int_equal(effects_replay(filter, buffer_bytes(&effects)), STATUS_DAMAGED);
    assert_int_equal(growth_room(filter), 0);
    assert_int_equal(filter_count(filter, digest), 1);
    assert_int_equal(count_present(filter, 0, 100), 100);
    assert_filters_equal(filter, before);
    buffer_free(&effects);
    filter_free(before);
    filter_free(writable);
    filter_free(filter);
}

TEST(a_layout_with_no_writes_answers_lookups_and_refuses_the_rest)
{
    for_each_sample(check_read_only);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_are_whole_and_have_names_of_their_own),
        cmocka_unit_test(a_planned_shape_is_valid_for_its_layout_alone),
        cmocka_unit_test(a_key_is_found_once_its_lines_are_planted),
        cmocka_unit_test(a_lookup_needs_only_its_probed_lines),
        cmocka_unit_test(every_way_of_adding_sees_the_same_room),
        cmocka_unit_test(a_layout_with_no_writes_answers_lookups_and_refuses_the_rest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
