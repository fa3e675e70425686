/* test_static.c: the static layout's sizes, its build and its sieves. */
#include <math.h>
#include <omp.h>
#include <sys/mman.h>

#include "base/random.h"
#include "filter/bulk.h"
#include "filter/chunk.h"
#include "filter/image.h"
#include "filter/layout.h"
#include "filter/static/build.h"
#include "support.h"

static struct filter_spec spec_of(uint64_t capacity, double error_rate)
{
    return (struct filter_spec){FILTER_STATIC, .capacity = capacity, .error_rate = error_rate};
}

static size_t count_digests(const struct filter *filter, const uint64_t *digests, size_t n_keys)
{
    uint8_t *present = allocate(bitmap_bytes(n_keys) + 1);
    filter_query(filter, digests, n_keys, present);
    size_t n_present = bitmap_count(present, 0, n_keys);
    free(present);
    return n_present;
}

static struct filter *build(size_t n_keys, double error_rate)
{
    struct filter *filter = make_filter(spec_of(max_u64(n_keys, 1), error_rate));
    uint64_t *digests = digests_of(0, n_keys + 1);
    assert_ok(bulk_add(filter, digests, n_keys));
    free(digests);
    return filter;
}

TEST(a_million_keys_or_more_take_at_most_15_percent_over_the_least)
{
    for (uint64_t seed = 1, round = 0; round < 3000; round++) {
        uint64_t n_keys = 1000000 + (random_next(&seed) >> (round % 2 ? 46 : 28));
        double lowest = ldexp(4.0 * (double)n_keys, -64);
        double rate = 0.1 * pow(10 * lowest, (double)(round % 1000) / 1000);
        struct filter_spec spec = spec_of(n_keys, rate);
        struct layer layer;
        assert_ok(filter_plan(&spec, &layer));
        assert_at_most(8.0 * (double)layer.size_bytes / (double)n_keys, -1.15 * log2(rate));
        assert_at_most(layout_of(FILTER_STATIC)->rate(&layer.shape, 1) + lowest / 4, rate);
    }
}

TEST(rates_are_planned_down_to_the_floor_and_no_further)
{
    const uint64_t sizes[] = {1, 1000, 1000000, UINT64_C(50000000000)};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct filter_spec spec = spec_of(sizes[i], ldexp((double)sizes[i] + 1, -64));
        struct layer layer;
        assert_ok(filter_plan(&spec, &layer));
        assert_true(layout_of(FILTER_STATIC)->validate(&layer, NULL));
        spec.error_rate = ldexp((double)sizes[i], -64);
        assert_int_equal(filter_plan(&spec, &layer), STATUS_INVALID);
    }
    struct filter_spec huge = spec_of(UINT64_C(1) << 53, 0.1);
    assert_int_equal(filter_plan(&huge, &(struct layer){0}), STATUS_NO_MEMORY);
}

/* The sizes lie either side of a cell, of a shard, and of two. */
TEST(members_are_present_and_others_pass_at_the_planned_rate)
{
    enum { N_PROBES = 60000 };
    const size_t sizes[] = {0, 1, 2, 58, 59, 1000, 29700, 59300, 59500, 130000};
    const double rates[] = {0.9, 0.3, 0.1, 0.04, 0.02, 0.006, 1e-3, 1e-7};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        for (size_t j = 0; j<COUNT_OF(rates); j += sizes[i]> 1000 ? 2 + i % 2 : 1) {
            struct filter *filter = build(sizes[i], rates[j]);
            double rate = stats_of(filter).estimated_error_rate, expected = rate * N_PROBES;
            assert_at_most(rate, sizes[i] ? rates[j] : 0);
            assert_int_equal(count_present(filter, 0, sizes[i]), sizes[i]);
            double n_wrong = (double)count_present(filter, ABSENT_KEYS, N_PROBES);
            assert_at_most(fabs(n_wrong - expected), 5 * sqrt(expected) + (sizes[i] > 0));
            filter_free(filter);
        }
    struct filter *widest = build(1, ldexp(1, -63));
    assert_int_equal(count_present(widest, 0, 1000), 1);
    filter_free(widest);
}

TEST(every_instruction_set_gives_the_same_answers)
{
    const double rates[] = {0.2, 0.05, 1e-3};
    uint64_t *digests = digests_of(69500, CHUNK_KEYS);
    for (size_t i = 0; i < COUNT_OF(rates); i++) {
        struct filter *filter = build(70000, rates[i]);
        struct chunk_bits expected = {0};
        for (size_t n_keys = 1; n_keys <= CHUNK_KEYS; n_keys++) {
            if (filter_count(filter, digests[n_keys - 1]))
                chunk_set_bit(&expected, n_keys - 1);
            for (const struct simd *const *simd = simd_all; *simd && n_keys % 31 == 1; simd++) {
                struct chunk_bits passed = {0};
                if (!(*simd)->is_supported())
                    continue;
                (*simd)->static_test(filter_layer(filter, 0), digests, NULL, n_keys, &passed);
                assert_memory_equal(&passed, &expected, sizeof passed);
            }
        }
        filter_free(filter);
    }
    free(digests);
}

TEST(every_instruction_set_builds_the_same_table)
{
    enum { N_KEYS = 3000 };
    struct filter *filter = build(N_KEYS, 1e-11);
    const struct layer *layer = filter_layer(filter, 0);
    struct ribbon ribbon = ribbon_of(&layer->shape);
    uint64_t *digests = digests_of(0, N_KEYS);
    for (const struct simd *const *simd = simd_all; *simd; simd++) {
        struct static_shard shard = {
            0, digests, N_KEYS, allocate(ribbon.n_units * RIBBON_UNIT_SLOTS * sizeof *shard.slots),
            allocate(layer->size_bytes)};
        if ((*simd)->is_supported()) {
            assert_true((*simd)->static_solve(&ribbon, &shard));
            assert_memory_equal(shard.table, layer->table, layer->size_bytes);
        }
        free(shard.slots);
        free(shard.table);
    }
    free(digests);
    filter_free(filter);
}

/* Gives only the range that was asked for, and from its end. */
static enum status visit_backwards(void *context, struct digest_range range, digests_fn *take,
                                   void *taker)
{
    for (uint64_t key = *(size_t *)context; key-- > 0;) {
        uint64_t digest = digest_of(key);
        if (digest >= range.first && digest <= range.last)
            take(taker, &digest, 1);
    }
    return STATUS_OK;
}

TEST(the_table_depends_on_neither_order_nor_threads_nor_memory)
{
    size_t n_keys = 160000;
    omp_set_num_threads(3);
    struct filter *filter = build(n_keys, 0.01);
    omp_set_num_threads(1);
    for (uint64_t spare_bytes = 0; spare_bytes <= 512 * KiB; spare_bytes += 512 * KiB) {
        struct filter *other = make_filter(spec_of(n_keys, 0.01));
        assert_ok(bulk_fill(
            other, &(struct digest_source){n_keys, visit_backwards, &n_keys, 256, spare_bytes}));
        assert_filters_equal(filter, other);
        filter_free(other);
    }
    assert_int_equal(bulk_add(filter, &(uint64_t){1}, 1), STATUS_WRONG_KIND);
    filter_free(filter);
}

/* Small numbers, numbers with no low bits, and even digests with a crowd among them. */
TEST(skewed_digests_keep_the_rate)
{
    enum { N_KEYS = 100000 };
    uint64_t *digests = allocate(2 * sizeof *digests * N_KEYS);
    for (int skew = 0; skew < 3; skew++) {
        for (uint64_t i = 0; i < 2 * (uint64_t)N_KEYS; i++)
            digests[i] = skew == 1 ? i << 46 : skew == 0 || i % 10 == 0 ? i : digest_of(i);
        struct filter *filter = make_filter(spec_of(N_KEYS, 0.01));
        assert_ok(bulk_add(filter, digests, N_KEYS));
        struct filter *copy = copy_filter(filter);
        assert_int_not_equal(filter_layer(copy, 0)->shape.shuffle, 0);
        assert_int_equal(count_digests(copy, digests, N_KEYS), N_KEYS);
        assert_at_most(count_digests(copy, digests + N_KEYS, N_KEYS), most_hits(0.01, N_KEYS));
        filter_free(copy);
        filter_free(filter);
    }
    free(digests);
}

TEST(filters_of_other_rates_err_on_other_keys)
{
    enum { N_PROBES = 64000 };
    struct filter *filters[] = {build(1000, 0.0626), build(1000, 0.0313)};
    uint64_t *digests = digests_of(ABSENT_KEYS, N_PROBES);
    size_t n_both = 0;
    for (size_t i = 0; i < N_PROBES; i++)
        n_both += filter_count(filters[0], digests[i]) && filter_count(filters[1], digests[i]);
    assert_at_most(n_both, most_hits(1.0 / 512, N_PROBES));
    free(digests);
    filter_free(filters[0]);
    filter_free(filters[1]);
}

/* Reads a sieve as the static table that it is, from a block of exactly its size. */
static size_t count_passed(const struct sieve *sieve, void *table, uint64_t first_key,
                           size_t n_keys)
{
    struct filter *filter = make_filter(spec_of(1, 0.5));
    struct layer *layer = (struct layer *)filter_layer(filter, 0), own = *layer;
    layer->shape = sieve->view.shape;
    layer->table = table;
    size_t n_passed = count_present(filter, first_key, n_keys);
    *layer = own;
    filter_free(filter);
    return n_passed;
}

TEST(a_sieve_fills_its_room_and_passes_its_share)
{
    enum { N_KEYS = 150000, N_PROBES = 30000 };
    struct filter *filter = build(N_KEYS, 1.2e-3);
    const struct layer *layer = filter_layer(filter, 0);
    for (uint64_t seed = 5, percent = 12; percent < 105; percent += 7) {
        uint64_t room_bytes = layer->size_bytes * percent / 100;
        struct sieve sieve = sieve_within(layer, room_bytes);
        double share = sieve_pass_share(layer, &sieve, N_KEYS);
        assert_at_most(sieve.size_bytes, min_u64(room_bytes, layer->size_bytes));
        assert_at_most(share, 1.25 * pow(1.2e-3, (double)min_u64(percent, 100) / 100));

        char *table = allocate(sieve.size_bytes);
        for (uint64_t line = 0, n_lines; line < sieve.n_lines; line += n_lines) {
            n_lines = min_u64(1 + random_below(&seed, 40), sieve.n_lines - line);
            sieve_derive(layer, &sieve, line, n_lines, table + line * LINE_BYTES);
        }
        assert_int_equal(count_passed(&sieve, table, 0, N_KEYS), N_KEYS);
        assert_at_most(count_passed(&sieve, table, ABSENT_KEYS, N_PROBES),
                       most_hits(share, N_PROBES));
        free(table);
    }
    filter_free(filter);
}

static char *map_sparse(uint64_t size_bytes)
{
    void *pages = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert_true(pages != MAP_FAILED);
    (void)madvise(pages, size_bytes, MADV_NOHUGEPAGE);
    return pages;
}

/* Only the first shard and the last are solved, so the tables take little memory. */
TEST(both_ends_of_a_table_for_50_billion_keys_are_found_there_and_in_its_sieve)
{
    const struct layout *layout = layout_of(FILTER_STATIC);
    struct filter_spec spec = spec_of(UINT64_C(50000000000), 1e-6);
    struct layer whole;
    assert_ok(filter_plan(&spec, &whole));
    struct sieve sieve = sieve_within(&whole, whole.size_bytes / 2);
    struct layer kept = {.shape = sieve.view.shape, .table = map_sparse(sieve.size_bytes)};
    whole.table = map_sparse(whole.size_bytes);
    struct ribbon ribbon = ribbon_of(&whole.shape);
    for (uint64_t seed = 3, end = 0; end < 2; end++) {
        uint64_t digests[CHUNK_KEYS];
        for (size_t i = 0; i < CHUNK_KEYS; i++)
            digests[i] = random_next(&seed) >> 24 ^ -end;
        struct static_shard shard = {
            end * (ribbon.n_shards - 1), digests, CHUNK_KEYS / 2,
            allocate(2 * RIBBON_SHARD_UNITS * RIBBON_UNIT_SLOTS * sizeof *shard.slots),
            whole.table};
        assert_true(simd_fastest()->static_solve(&ribbon, &shard));
        free(shard.slots);
        struct line_span spans[LAYOUT_MAX_KEY_LINES];
        for (size_t i = layout->probed_lines(&kept.shape, digests[0], spans); i-- > 0;)
            sieve_derive(&whole, &sieve, spans[i].first, spans[i].last + 1 - spans[i].first,
                         (char *)kept.table + spans[i].first * LINE_BYTES);
        for (int is_sieve = 0; is_sieve < 2; is_sieve++) {
            struct chunk_bits passed = {0};
            const uint8_t *bits = (const uint8_t *)passed.words;
            layout->query(simd_fastest(), is_sieve ? &kept : &whole, digests, CHUNK_KEYS, &passed);
            assert_int_equal(bitmap_count(bits, 0, CHUNK_KEYS / 2), CHUNK_KEYS / 2);
            assert_at_most(bitmap_count(bits, CHUNK_KEYS / 2, CHUNK_KEYS / 2), 5 * is_sieve);
        }
    }
    munmap(whole.table, whole.size_bytes);
    munmap(kept.table, sieve.size_bytes);
}

/* The sanitizers watch the reads, since the table is copied to a block of exactly its size. */
TEST(any_description_is_refused_or_safe_to_probe_whatever_the_table_holds)
{
    struct filter *sound = build(100, 0.01);
    struct buffer description = {0};
    image_describe(sound, &description);
    size_t n_accepted = 0;
    for (uint64_t seed = 9, round = 0; round < 300; round++) {
        char *shape = description.data + 64;
        store_u64(shape, random_below(&seed, round % 8 ? 4 : 1000));
        for (int i = 16; i < 19; i++)
            shape[i] = (char)random_next(&seed);
        struct filter *filter;
        enum status status =
            image_new_filter(buffer_bytes(&description), (struct filter_memory){0}, &filter);
        if (status != STATUS_OK) {
            assert_int_equal(status, STATUS_DAMAGED);
            continue;
        }
        const struct layer *layer = filter_layer(filter, 0);
        char *table = allocate(layer->size_bytes);
        for (uint64_t at = 0; at < layer->size_bytes; at += 8)
            store_u64(table + at, random_next(&seed));
        struct sieve whole = {.view.shape = layer->shape};
        assert_at_most(count_passed(&whole, table, 0, 2000), 1200);
        n_accepted++;
        free(table);
        filter_free(filter);
    }
    assert_in_range(n_accepted, 30, 100);
    buffer_free(&description);
    filter_free(sound);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_million_keys_or_more_take_at_most_15_percent_over_the_least),
        cmocka_unit_test(rates_are_planned_down_to_the_floor_and_no_further),
        cmocka_unit_test(members_are_present_and_others_pass_at_the_planned_rate),
        cmocka_unit_test(every_instruction_set_gives_the_same_answers),
        cmocka_unit_test(every_instruction_set_builds_the_same_table),
        cmocka_unit_test(the_table_depends_on_neither_order_nor_threads_nor_memory),
        cmocka_unit_test(skewed_digests_keep_the_rate),
        cmocka_unit_test(filters_of_other_rates_err_on_other_keys),
        cmocka_unit_test(a_sieve_fills_its_room_and_passes_its_share),
        cmocka_unit_test(both_ends_of_a_table_for_50_billion_keys_are_found_there_and_in_its_sieve),
        cmocka_unit_test(any_description_is_refused_or_safe_to_probe_whatever_the_table_holds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
