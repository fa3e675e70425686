/* support.c: see support.h. */
#include "support.h"

#include <math.h>

#include "filter/bloom/probe.h"
#include "filter/image.h"

void *allocate(size_t size_bytes)
{
    void *memory = calloc(1, size_bytes + 1);
    if (!memory)
        abort();
    return memory;
}

uint64_t *digests_of(uint64_t first_key, size_t n_keys)
{
    uint64_t *digests = allocate(n_keys * sizeof *digests);
    for (size_t i = 0; i < n_keys; i++)
        digests[i] = digest_of(first_key + i);
    return digests;
}

struct filter *make_filter(struct filter_spec spec)
{
    struct filter *filter = NULL;
    assert_ok(filter_new(&spec, (struct filter_memory){0}, &filter));
    filter_simulate_time(filter, (struct filter_time){0});
    return filter;
}

struct filter_stats stats_of(const struct filter *filter)
{
    struct filter_stats stats;
    filter_stats(filter, &stats);
    return stats;
}

static size_t count_and_free(uint64_t *digests, uint8_t *answers, size_t n_keys)
{
    size_t n_set = bitmap_count(answers, 0, n_keys);
    free(digests);
    free(answers);
    return n_set;
}

size_t add_keys(struct filter *filter, uint64_t first_key, size_t n_keys, struct buffer *effects)
{
    uint64_t *digests = digests_of(first_key, n_keys);
    uint8_t *was_new = allocate(bitmap_bytes(n_keys));
    size_t n_applied;
    assert_ok(filter_add(filter, digests, n_keys, ADD_ALWAYS, was_new, &n_applied, effects));
    assert_int_equal(n_applied, n_keys);
    return count_and_free(digests, was_new, n_keys);
}

size_t delete_keys(struct filter *filter, uint64_t first_key, size_t n_keys, struct buffer *effects)
{
    uint64_t *digests = digests_of(first_key, n_keys);
    uint8_t *removed = allocate(bitmap_bytes(n_keys));
    size_t n_applied;
    assert_ok(filter_delete(filter, digests, n_keys, removed, &n_applied, effects));
    assert_int_equal(n_applied, n_keys);
    return count_and_free(digests, removed, n_keys);
}

size_t count_present(const struct filter *filter, uint64_t first_key, size_t n_keys)
{
    uint64_t *digests = digests_of(first_key, n_keys);
    uint8_t *present = allocate(bitmap_bytes(n_keys));
    filter_query(filter, digests, n_keys, present);
    return count_and_free(digests, present, n_keys);
}

size_t add_until_refused(struct filter *filter, uint64_t first_key, enum status *refusal)
{
    enum { BATCH_KEYS = 200 };
    size_t n_added = 0;
    for (*refusal = STATUS_OK; *refusal == STATUS_OK;) {
        uint64_t *digests = digests_of(first_key + n_added, BATCH_KEYS);
        uint8_t was_new[BATCH_KEYS / 8];
        size_t n_applied;
        *refusal = filter_add(filter, digests, BATCH_KEYS, ADD_ALWAYS, was_new, &n_applied, NULL);
        n_added += n_applied;
        free(digests);
    }
    return n_added;
}

double most_hits(double rate, uint64_t n_probes)
{
    double expected = rate * (double)n_probes;
    return expected + 3 * sqrt(expected);
}

static double stage_rate_from_bits(const uint64_t *words, uint64_t n_blocks)
{
    double sum = 0;
#pragma omp parallel for reduction(+ : sum) if (n_blocks > 1000000)
    for (uint64_t block = 0; block < n_blocks; block++) {
        double passing = 1;
        for (unsigned word = 0; word < BLOOM_BLOCK_WORDS; word++)
            passing *= __builtin_popcountll(words[block * BLOOM_BLOCK_WORDS + word]) / 64.0;
        sum += passing;
    }
    return sum / (double)n_blocks;
}

double rate_from_bits(const struct filter *filter)
{
    double rate = 0;
    for (size_t i = 0; i < filter_n_layers(filter); i++) {
        const struct layer *layer = filter_layer(filter, i);
        uint64_t n_blocks = layer->shape.n_cells;
        double layer_rate = 1;
        for (unsigned stage = 0; stage < layer->shape.n_stages; stage++)
            layer_rate *= stage_rate_from_bits(
                (const uint64_t *)layer->table + stage * n_blocks * BLOOM_BLOCK_WORDS, n_blocks);
        rate += (1 - rate) * layer_rate;
    }
    return rate;
}

static struct buffer all_copies(const struct filter *filter, uint64_t serial)
{
    struct buffer copies = {0};
    for (uint64_t cursor = 0; image_next_copies(filter, serial, &cursor, &copies);)
        assert_false(copies.failed);
    return copies;
}

struct filter *copy_filter(const struct filter *filter)
{
    struct buffer description = {0};
    image_describe(filter, &description);
    struct filter *copy = NULL;
    assert_ok(image_new_filter(buffer_bytes(&description), (struct filter_memory){0}, &copy));
    buffer_free(&description);
    for (size_t i = 0; i < filter_n_layers(filter); i++) {
        const struct layer *layer = filter_layer(filter, i);
        memcpy(filter_layer(copy, i)->table, layer->table, layer->size_bytes);
        struct buffer copies = all_copies(filter, layer->serial);
        assert_ok(image_load_copies(copy, layer->serial, buffer_bytes(&copies)));
        buffer_free(&copies);
    }
    return copy;
}

static int compare_copies(const void *a, const void *b)
{
    return memcmp(a, b, COPY_COUNT_BYTES);
}

/* The description, the tables, and the copy counts in a fixed order. */
static struct buffer whole_image(const struct filter *filter)
{
    struct buffer image = {0};
    image_describe(filter, &image);
    for (size_t i = 0; i < filter_n_layers(filter); i++) {
        const struct layer *layer = filter_layer(filter, i);
        buffer_append(&image, layer->table, layer->size_bytes);
        struct buffer copies = all_copies(filter, layer->serial);
        if (copies.size > 0)
            qsort(copies.data, copies.size / COPY_COUNT_BYTES, COPY_COUNT_BYTES, compare_copies);
        buffer_append(&image, copies.data, copies.size);
        buffer_free(&copies);
    }
    return image;
}

void assert_filters_equal(const struct filter *a, const struct filter *b)
{
    struct buffer image_a = whole_image(a), image_b = whole_image(b);
    assert_int_equal(image_a.size, image_b.size);
    assert_memory_equal(image_a.data, image_b.data, image_a.size);
    buffer_free(&image_a);
    buffer_free(&image_b);
}
