/* test_groups.c: the conditional add gives what a plain loop over the groups does.
 * FILTERD_GROUP_ROUNDS in the environment makes the random test longer. */
#include "filter/effects.h"
#include "filter/groups.h"
#include "filter/merge.h"
#include "filter/simd/simd.h"
#include "filter/state.h"
#include "support.h"

enum { MAX_KEYS = 60000, MAX_GROUPS = 30000, MAX_GROUP_KEYS = 9000 };

#ifdef __SANITIZE_THREAD__
enum { N_ROUNDS = 4 };
#else
enum { N_ROUNDS = 42 };
#endif

static struct {
    size_t n_groups;
    double share;
    bool has_receipts;
    uint32_t offsets[MAX_GROUPS + 1];
    uint64_t receipts[MAX_GROUPS], digests[MAX_KEYS + MAX_GROUP_KEYS];
} batch;

struct answers {
    enum status status;
    size_t n_applied;
    uint8_t added[MAX_GROUPS / 8];
    uint32_t hits[MAX_GROUPS];
};

/* ---- The model ---- */

static size_t count_hits(const struct filter *filter, const uint64_t *digests, size_t n_keys)
{
    uint8_t present[MAX_GROUP_KEYS / 8];
    filter_query(filter, digests, n_keys, present);
    return bitmap_count(present, 0, n_keys);
}

static void add_plainly(struct filter *filter, struct answers *out)
{
    static uint64_t keys[MAX_GROUP_KEYS + RECEIPT_MAX_KEYS];
    uint8_t was_new[COUNT_OF(keys) / 8];
    *out = (struct answers){0};
    for (size_t group = 0; group < batch.n_groups; out->n_applied = ++group) {
        size_t n_keys = batch.offsets[group + 1] - batch.offsets[group], n_all = n_keys;
        memcpy(keys, batch.digests + batch.offsets[group], n_keys * sizeof *keys);
        if (batch.has_receipts && n_keys > 0)
            n_all += filter_receipt_keys(filter_spec(filter)->error_rate);
        for (size_t i = n_keys; i < n_all; i++)
            keys[i] = mix64((mix64(batch.receipts[group]) ^ load_u64("receipts")) +
                            (i - n_keys) * MIX_GOLDEN);
        size_t n_hits = out->hits[group] = (uint32_t)count_hits(filter, keys, n_keys);
        bool wanted = n_keys == 0 || (double)n_hits / (double)n_keys <= batch.share;
        bool repeated = n_all > n_keys && count_hits(filter, keys, n_all) == n_all;
        if (repeated ? filter_spec(filter)->window_ms != 0 : wanted)
            out->status = filter_add_whole(filter, keys, n_all, was_new, NULL);
        if (out->status != STATUS_OK)
            return;
        bitmap_put(out->added, group, wanted || repeated);
    }
}

/* ---- Batches, and adding them in calls of random sizes ---- */

static void add_in_calls(struct filter *filter, uint64_t *seed, struct buffer *effects,
                         struct answers *out)
{
    *out = (struct answers){0};
    struct group_add add = {.offsets = batch.offsets,
                            .digests = batch.digests,
                            .max_seen_share = batch.share,
                            .receipts = batch.has_receipts ? batch.receipts : NULL,
                            .added = out->added,
                            .hits = out->hits};
    while (out->status == STATUS_OK && add.n_applied < batch.n_groups) {
        add.n_groups =
            min_u64(add.n_applied + 1 + random_below(seed, 2 * batch.n_groups), batch.n_groups);
        add.n_threads = 1 + (unsigned)random_below(seed, 16);
        out->status = filter_add_groups(filter, &add, effects);
    }
    out->n_applied = add.n_applied;
}

/* Groups are runs of numbered keys: new ones, copies of earlier groups, or parts of such. In a
 * chain, each overlaps the one before. */
static void make_batch(uint64_t *seed, uint64_t *n_made)
{
    static const double shares[] = {0, 0.5, 0.8, 0.8, 1};
    static const unsigned sizes[] = {1, 4, 100, 100, MAX_GROUP_KEYS}, percents[] = {0, 30, 95};
    size_t max_keys = sizes[random_below(seed, COUNT_OF(sizes))], n_keys = 0;
    unsigned copied_percent = percents[random_below(seed, COUNT_OF(percents))];
    bool is_chain = random_below(seed, 5) == 0;
    batch.share = shares[random_below(seed, COUNT_OF(shares))];
    batch.has_receipts = random_below(seed, 2);
    size_t group = 0;
    for (; group < MAX_GROUPS / (1 + 4 * (size_t)batch.has_receipts) && n_keys < MAX_KEYS;
         group++) {
        size_t size = random_below(seed, 20) ? 1 + random_below(seed, max_keys) : 0;
        uint64_t *digests = batch.digests + n_keys, receipt = random_next(seed);
        uint64_t first = *n_made - (is_chain ? min_u64(*n_made, size - size / 8) : 0);
        bool is_copy = random_below(seed, 100) < copied_percent;
        if (is_copy && random_below(seed, 2))
            first = random_below(seed, *n_made);
        for (size_t i = 0; i < size; i++)
            digests[i] = digest_of(first + (random_below(seed, 50) ? i : i / 2));
        if (is_copy && group > 0 && first == *n_made) {
            size_t source = random_below(seed, group);
            size = batch.offsets[source + 1] - batch.offsets[source];
            memcpy(digests, batch.digests + batch.offsets[source], size * sizeof *digests);
            receipt = random_below(seed, 4) ? receipt : batch.receipts[source];
        } else {
            *n_made = max_u64(*n_made, first + size);
        }
        batch.receipts[group] = receipt;
        batch.offsets[group + 1] = (uint32_t)(n_keys += size);
    }
    batch.n_groups = group;
}

/* ---- Tests ---- */

static const struct {
    struct filter_spec spec;
    size_t n_old_keys;
    bool has_twin; /* which holds the old keys */
} setups[] = {
    {{.capacity = 150000, .error_rate = 1e-3}, .n_old_keys = 0},
    {{.capacity = 450000, .error_rate = 0.1},
     .n_old_keys = 350000}, /* many false positives, and then full */
    {{.capacity = 100000, .error_rate = 1e-6}, .n_old_keys = 0}, /* in stages */
    {{.capacity = 30000, .error_rate = 0.01, .expansion = 8}, .n_old_keys = 10000},
    {{.capacity = 500, .error_rate = 0.01, .expansion = 2}, .n_old_keys = 0},
    {{.capacity = 80000, .error_rate = 0.01, .window_ms = 1000}, .n_old_keys = 0},
    {{.kind = FILTER_CUCKOO, .capacity = 20000, .error_rate = 1e-3}, .n_old_keys = 0},
    {{.capacity = 150000, .error_rate = 1e-3, .expansion = 2},
     .n_old_keys = 50000,
     .has_twin = true},
};

static struct filter *as_twin(struct filter *from)
{
    struct filter_spec spec = *filter_spec(from);
    spec.unsalted = true;
    struct filter *into = make_filter(spec);
    struct merge merge;
    assert_ok(merge_begin(into, from, &merge));
    while (!merge.done)
        assert_ok(merge_step(&merge, into, from, NULL));
    filter_free(from);
    return into;
}

static void compare_with_the_model(uint64_t round)
{
    static struct answers expected, got;
    uint64_t seed = round, n_made = setups[round % COUNT_OF(setups)].n_old_keys;
    struct filter *model = make_filter(setups[round % COUNT_OF(setups)].spec);
    add_keys(model, 0, n_made, NULL);
    if (setups[round % COUNT_OF(setups)].has_twin)
        model = as_twin(model);
    struct filter *filter = copy_filter(model), *replayed = copy_filter(model);
    size_t n_simds = 1;
    while (simd_all[n_simds])
        n_simds++;
    if (simd_all[round % n_simds]->is_supported())
        filter->more->simd = simd_all[round % n_simds];
    for (int64_t i = 0; i < 3; i++) {
        struct buffer effects = {0};
        assert_ok(filter_advance(model, 400 * i, NULL));
        assert_ok(filter_advance(filter, 400 * i, &effects));
        filter_simulate_time(replayed, filter_now(filter));
        make_batch(&seed, &n_made);
        add_plainly(model, &expected);
        add_in_calls(filter, &seed, &effects, &got);
        assert_int_equal(got.status, expected.status);
        assert_int_equal(got.n_applied, expected.n_applied);
        assert_memory_equal(got.added, expected.added, sizeof got.added);
        assert_memory_equal(got.hits, expected.hits, got.n_applied * sizeof *got.hits);
        assert_filters_equal(filter, model);
        assert_ok(effects_replay(replayed, buffer_bytes(&effects)));
        assert_filters_equal(replayed, model);
        buffer_free(&effects);
    }
    filter_free(model);
    filter_free(filter);
    filter_free(replayed);
}

TEST(any_threads_and_calls_give_the_answers_and_bits_of_a_plain_loop)
{
    const char *n_rounds = getenv("FILTERD_GROUP_ROUNDS");
    for (uint64_t round = 0; round < (n_rounds ? strtoull(n_rounds, NULL, 10) : N_ROUNDS); round++)
        compare_with_the_model(round);
}

TEST(with_receipts_a_repeat_gets_the_first_verdicts_and_changes_nothing)
{
    static struct answers first, again;
    for (uint64_t round = 0; round < 8; round++) {
        uint64_t seed = round, n_made = 0;
        struct filter *filter = make_filter((struct filter_spec){
            round % 4 ? FILTER_BLOOM : FILTER_CUCKOO, .capacity = 300000, .error_rate = 1e-3});
        make_batch(&seed, &n_made);
        batch.has_receipts = true;
        batch.share = 0.8;
        for (size_t i = 0; i < batch.n_groups; i++)
            batch.receipts[i] = i;
        add_in_calls(filter, &seed, NULL, &first);
        struct buffer effects = {0};
        add_in_calls(filter, &seed, &effects, &again);
        assert_int_equal(again.n_applied, batch.n_groups);
        assert_memory_equal(again.added, first.added, sizeof first.added);
        assert_int_equal(effects.size, 0);
        buffer_free(&effects);
        filter_free(filter);
    }
}

TEST(a_group_whose_effects_find_no_room_leaves_nothing)
{
    static struct answers expected, got;
    for (uint64_t round = 0; round < 6; round++) {
        uint64_t seed = round, n_made = 0;
        struct filter *filter = make_filter(setups[0].spec), *model = make_filter(setups[0].spec);
        struct budget memory = {.name = "the limit", .limit_bytes = 4000};
        struct buffer effects = {.budget = &memory};
        make_batch(&seed, &n_made);
        add_in_calls(filter, &seed, &effects, &got);
        assert_int_equal(got.status, STATUS_NO_MEMORY);
        batch.n_groups = got.n_applied;
        add_plainly(model, &expected);
        assert_memory_equal(got.added, expected.added, sizeof got.added);
        assert_filters_equal(filter, model);
        buffer_free(&effects);
        filter_free(filter);
        filter_free(model);
    }
}

TEST(the_effects_of_mostly_refused_groups_take_little_room)
{
    static struct answers got;
    uint64_t seed = 1;
    struct filter *filter = make_filter(setups[0].spec);
    struct buffer effects = {0};
    batch.n_groups = MAX_KEYS / 50;
    batch.share = 0.8;
    for (uint32_t i = 0; i <= batch.n_groups; i++)
        batch.offsets[i] = 50 * i;
    for (size_t i = 0; i < MAX_KEYS; i++)
        batch.digests[i] = digest_of(i % 500);
    add_in_calls(filter, &seed, &effects, &got);
    assert_int_equal(bitmap_count(got.added, 0, batch.n_groups), 10);
    assert_at_most(effects.capacity, 64 * KiB);
    buffer_free(&effects);
    filter_free(filter);
}

TEST(the_number_of_keys_in_a_receipt_is_part_of_the_format)
{
    static const double rates[] = {0.9, 0.1, 0.01, 1e-3, 1e-4, 1e-6, 1e-12};
    static const unsigned n_keys[] = {64, 12, 6, 4, 3, 2, 1};
    for (size_t i = 0; i < COUNT_OF(rates); i++)
        assert_int_equal(filter_receipt_keys(rates[i]), n_keys[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_threads_and_calls_give_the_answers_and_bits_of_a_plain_loop),
        cmocka_unit_test(with_receipts_a_repeat_gets_the_first_verdicts_and_changes_nothing),
        cmocka_unit_test(a_group_whose_effects_find_no_room_leaves_nothing),
        cmocka_unit_test(the_effects_of_mostly_refused_groups_take_little_room),
        cmocka_unit_test(the_number_of_keys_in_a_receipt_is_part_of_the_format),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
