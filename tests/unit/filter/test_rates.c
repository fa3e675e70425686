/* test_rates.c: the error rate on the keys that weak hashing fails on: sequential integers, and
 * strings with a long common prefix.
 *
 * FILTERD_LONG_TESTS=1 probes enough to measure 1e-7, and adds tables past 2^32 bytes. That takes
 * 5 GiB and all cores. */
#include <inttypes.h>
#include <math.h>

#include "base/clock.h"
#include "filter/bulk.h"
#include "support.h"

enum family { INTEGERS, STRINGS, BOTH };
enum { BATCH_KEYS = 1024, BUILD_KEYS = 1 << 24 };

static const char *const family_names[] = {"integers", "strings", "both"};
static const char prefix[] = "https://www.example.org/archive/2020/items/by-number/";

static bool is_long_run(void)
{
    return getenv("FILTERD_LONG_TESTS") != NULL;
}

static void digest_integers(uint64_t first, size_t n_keys, uint64_t *digests)
{
    for (size_t i = 0; i < n_keys; i++)
        digests[i] = first + i;
    keys_digest_words(digests, n_keys);
}

/* The prefix, then the key's number in 13 decimal digits. */
static void digest_strings(uint64_t first, size_t n_keys, uint64_t *digests)
{
    enum { PREFIX_BYTES = sizeof prefix - 1, WIDTH = PREFIX_BYTES + 13 };
    char key[WIDTH], data[BATCH_KEYS][WIDTH];
    memcpy(key, prefix, PREFIX_BYTES);
    for (size_t at = WIDTH; at-- > PREFIX_BYTES; first /= 10)
        key[at] = (char)('0' + first % 10);
    for (size_t i = 0; i < n_keys; i++) {
        memcpy(data[i], key, WIDTH);
        for (size_t at = WIDTH - 1; key[at]++ == '9'; at--)
            key[at] = '0';
    }
    struct keys keys = {.form = KEYS_WIDTH, .n_keys = n_keys, .data = *data, .width_bytes = WIDTH};
    keys_digest(&keys, (struct key_format){0}, 0, n_keys, digests);
}

static void digest_batch(enum family family, uint64_t first, size_t n_keys, uint64_t *digests)
{
    if (family == STRINGS || (family == BOTH && first / BATCH_KEYS % 2))
        digest_strings(first, n_keys, digests);
    else
        digest_integers(first, n_keys, digests);
}

static uint64_t count_hits(const struct filter *filter, enum family family, uint64_t first,
                           uint64_t n_keys)
{
    uint64_t n_hits = 0;
#pragma omp parallel for reduction(+ : n_hits) if (is_long_run())
    for (uint64_t at = 0; at < n_keys; at += BATCH_KEYS) {
        uint64_t digests[BATCH_KEYS];
        uint8_t present[BATCH_KEYS / 8];
        size_t n_batch = min_u64(n_keys - at, BATCH_KEYS);
        digest_batch(family, first + at, n_batch, digests);
        filter_query(filter, digests, n_batch, present);
        n_hits += bitmap_count(present, 0, n_batch);
    }
    return n_hits;
}

/* Returns the seconds spent in bulk_add(). */
static double fill(struct filter *filter, enum family family, uint64_t first, uint64_t n_keys)
{
    uint64_t *digests = allocate(min_u64(n_keys, BUILD_KEYS) * sizeof *digests);
    uint64_t spent_ns = 0;
    for (uint64_t done = 0; done < n_keys; done += BUILD_KEYS) {
        size_t n_call = min_u64(n_keys - done, BUILD_KEYS);
#pragma omp parallel for if (is_long_run())
        for (size_t at = 0; at < n_call; at += BATCH_KEYS)
            digest_batch(family, first + done + at, min_u64(n_call - at, BATCH_KEYS), digests + at);
        uint64_t start_ns = clock_monotonic_ns();
        assert_ok(bulk_add(filter, digests, n_call));
        spent_ns += clock_monotonic_ns() - start_ns;
    }
    free(digests);
    return (double)spent_ns / 1e9;
}

/* Probes show that real keys behave as ideal ones. A Bloom filter's bits then give its rate more
 * exactly than any affordable number of probes. */
static void check_rate(enum filter_kind kind, uint64_t n_keys, double rate, enum family family)
{
    struct filter *filter =
        make_filter((struct filter_spec){.kind = kind, .capacity = n_keys, .error_rate = rate});
    double fill_s = fill(filter, family, 0, n_keys);
    uint64_t n_sampled = min_u64(n_keys, BUILD_KEYS);
    assert_int_equal(count_hits(filter, family, 0, n_sampled), n_sampled);

    /* A large Bloom filter sits only a tenth under its target, which 100 hits cannot resolve. */
    double n_hits_wanted = kind == FILTER_BLOOM && n_keys > BUILD_KEYS ? 1000 : 100;
    uint64_t n_probes = (uint64_t)(is_long_run() ? fmin(1e5 / rate, fmax(1e8, n_hits_wanted / rate))
                                                 : fmin(1e4 / rate, 3e6));
    uint64_t n_hits = count_hits(filter, family, n_keys, n_probes);
    struct filter_stats stats = stats_of(filter);
    double computed = kind == FILTER_BLOOM ? rate_from_bits(filter) : stats.estimated_error_rate;
    if (is_long_run())
        print_message(
            "%-6s %-8s %10" PRIu64 " %10" PRIu64 " %7.1e %9.2e %9.2e %10" PRIu64 " %8.0f\n",
            filter_kind_name(kind), family_names[family], n_keys, stats.table_bytes, rate,
            (double)n_hits / (double)n_probes, computed, n_probes, (double)n_keys / fill_s / 1e6);
    assert_at_most(computed, rate);
    assert_at_most(n_hits, most_hits(computed, n_probes) + 1);
    filter_free(filter);
}

static void print_heading(void)
{
    if (is_long_run())
        print_message(
            "kind   keys          count      bytes  target  measured  computed     probes "
            "fill M/s\n");
}

TEST(small_filters_hold_their_rate)
{
    print_heading();
    for (enum family family = INTEGERS; family <= STRINGS; family++) {
        for (int exponent = 1; exponent <= 7; exponent++) {
            check_rate(FILTER_BLOOM, 100, pow(10, -exponent), family);
            check_rate(FILTER_BLOOM, 15000, pow(10, -exponent), family);
        }
        check_rate(FILTER_CUCKOO, 100, 0.03, family);
        check_rate(FILTER_CUCKOO, 15000, 1.3e-4, family);
    }
}

TEST(static_filters_hold_their_rate)
{
    print_heading();
    for (enum family family = INTEGERS; family <= STRINGS; family++)
        for (int exponent = 1; exponent <= 7; exponent += is_long_run() ? 1 : 2)
            check_rate(FILTER_STATIC, is_long_run() ? 1000000 : 70000, pow(10, -exponent), family);
}

/* A small filter's rate varies with its keys, so one sample proves little. */
TEST(nearly_all_tiny_filters_hold_their_rate)
{
    enum { N_FILTERS = 200 };
    for (uint64_t n_keys = 1; n_keys <= 1000; n_keys *= 10)
        for (int exponent = 1; exponent <= 7; exponent++) {
            double rate = pow(10, -exponent), sum = 0;
            int n_over = 0;
            for (uint64_t i = 0; i < N_FILTERS; i++) {
                struct filter *filter =
                    make_filter((struct filter_spec){.capacity = n_keys, .error_rate = rate});
                fill(filter, i % 2 ? STRINGS : INTEGERS, i * n_keys, n_keys);
                sum += rate_from_bits(filter);
                n_over += rate_from_bits(filter) > rate;
                filter_free(filter);
            }
            assert_at_most(sum / N_FILTERS, 0.7 * rate);
            assert_at_most(n_over, 2);
        }
}

TEST(a_default_filter_starts_small_and_well_within_its_rate)
{
    enum { N_FILTERS = 1000 };
    double sum = 0;
    for (uint64_t i = 0; i < N_FILTERS; i++) {
        struct filter *filter = make_filter(filter_default_spec);
        fill(filter, STRINGS, i * 100, 100);
        assert_int_equal(stats_of(filter).table_bytes, 192);
        assert_at_most(rate_from_bits(filter), filter_default_spec.error_rate);
        sum += rate_from_bits(filter);
        filter_free(filter);
    }
    assert_at_most(sum / N_FILTERS, 0.15 * filter_default_spec.error_rate);
}

static uint64_t keys_for_32_bit_size(enum filter_kind kind, double rate)
{
    struct layer layer;
    assert_ok(filter_plan(
        &(struct filter_spec){.kind = kind, .capacity = 1000000000, .error_rate = rate}, &layer));
    return (uint64_t)(1.02e9 * ldexp(1, 32) / (double)layer.size_bytes);
}

TEST(tables_past_32_bit_sizes_hold_their_rate)
{
    if (!is_long_run())
        skip();
    print_heading();
    check_rate(FILTER_CUCKOO, keys_for_32_bit_size(FILTER_CUCKOO, 1e-7), 1e-7, BOTH);
    for (int exponent = 7; exponent >= 1; exponent -= 2) {
        double rate = pow(10, -exponent);
        check_rate(FILTER_BLOOM, keys_for_32_bit_size(FILTER_BLOOM, rate), rate, BOTH);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_filters_hold_their_rate),
        cmocka_unit_test(static_filters_hold_their_rate),
        cmocka_unit_test(nearly_all_tiny_filters_hold_their_rate),
        cmocka_unit_test(a_default_filter_starts_small_and_well_within_its_rate),
        cmocka_unit_test(tables_past_32_bit_sizes_hold_their_rate),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
