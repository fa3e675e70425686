/* sizing.c: error rates and table sizes. */
#include "filter/sizing.h"

#include <math.h>

#include "filter/bloom/probe.h"
#include "filter/cuckoo/table.h"

#define SATURATED_KEYS_PER_BLOCK 700.0 /* passes 99.98%; exp(-x) underflows soon after */

/* A block's load is Poisson, and a word in which j keys set a bit has 1 - (63/64)^j of them set.
 * Full blocks pass far more than their share, which the textbook formula leaves out. */
double sizing_stage_rate(double keys_per_block)
{
    if (keys_per_block >= SATURATED_KEYS_PER_BLOCK)
        return 1;
    int max_load = (int)(keys_per_block + 10 * sqrt(keys_per_block)) + 20;
    double rate = 0, chance = exp(-keys_per_block), clear = 1;
    for (int load = 1; load <= max_load; load++) {
        chance *= keys_per_block / load;
        clear *= 63.0 / 64;
        double two_words = (1 - clear) * (1 - clear), four_words = two_words * two_words;
        rate += chance * four_words * four_words;
    }
    return rate;
}

double sizing_rate(const struct layer_shape *shape, uint64_t n_keys)
{
    double keys_per_cell = (double)n_keys / (double)shape->n_cells;
    if (shape->kind == FILTER_BLOOM)
        return pow(sizing_stage_rate(keys_per_cell), shape->n_stages);
    double n_tags = ldexp(255, shape->tag_bits - 8);
    return fmin(1, 2 * keys_per_cell / n_tags);
}

double sizing_floor(uint64_t n_keys)
{
    return ldexp((double)n_keys, -64);
}

uint64_t sizing_table_bytes(const struct layer_shape *shape)
{
    if (shape->kind == FILTER_BLOOM)
        return shape->n_cells * shape->n_stages * LINE_BYTES;
    return round_up(shape->n_cells * cuckoo_bucket_bytes(shape->tag_bits), LINE_BYTES);
}

static enum status check_size(double size_bytes)
{
    if (size_bytes > (double)FILTER_MAX_TABLE_BYTES)
        return fail_with(STATUS_NO_MEMORY, "%.0f bytes are needed, but a table has at most 2^50",
                         size_bytes);
    return STATUS_OK;
}

static double most_keys_per_block(double stage_rate)
{
    double low = 1e-12, high = SATURATED_KEYS_PER_BLOCK;
    while (high > low * 1.0001) {
        double middle = sqrt(low * high);
        if (sizing_stage_rate(middle) > stage_rate)
            high = middle;
        else
            low = middle;
    }
    return low;
}

enum status sizing_bloom(uint64_t capacity, double rate, struct layer *out)
{
    /* The model gives the mean over all filters, so without margins half would miss the rate. A
     * false positive at its add is not counted either, and on average under rate / 2 of adds are.
     */
    double n_keys = (double)capacity / (1 - rate / 2);
    n_keys += 3 * sqrt(n_keys);
    double design_rate = 0.9 * rate;

    /* A stage costs every member another memory access, so it must save 3%. */
    double n_blocks = INFINITY;
    unsigned n_stages = 1;
    for (unsigned tried = 1; tried <= n_stages + 2 && tried <= BLOOM_MAX_STAGES; tried++) {
        double blocks = ceil(n_keys / most_keys_per_block(pow(design_rate, 1.0 / tried)));
        if (blocks * tried < 0.97 * n_blocks * n_stages) {
            n_blocks = blocks;
            n_stages = tried;
        }
    }

    enum status status = check_size(n_blocks * n_stages * LINE_BYTES);
    if (status != STATUS_OK)
        return status;
    struct layer_shape shape = {
        .kind = FILTER_BLOOM, .n_cells = (uint64_t)n_blocks, .n_stages = (uint8_t)n_stages};
    *out = (struct layer){
        .shape = shape, .size_bytes = sizing_table_bytes(&shape), .capacity = capacity};
    return STATUS_OK;
}

/* 95% of the slots. The first refusal comes near 97% in a large table, but varies in a small one.
 */
double sizing_cuckoo_buckets(uint64_t capacity)
{
    double n_keys = (double)capacity;
    return capacity >= 100000 ? floor(n_keys / 3.8) : ceil((n_keys + 3 * sqrt(n_keys) + 32) / 3.8);
}

enum status sizing_cuckoo(uint64_t capacity, double n_buckets, unsigned tag_bits,
                          unsigned pair_bits, struct layer *out)
{
    enum status status = check_size(n_buckets * (double)cuckoo_bucket_bytes(tag_bits));
    if (status != STATUS_OK)
        return status;
    struct layer_shape shape = {.kind = FILTER_CUCKOO,
                                .n_cells = (uint64_t)n_buckets,
                                .reciprocal = UINT64_MAX / (uint64_t)n_buckets,
                                .tag_bits = (uint8_t)tag_bits,
                                .pair_bits = (uint8_t)pair_bits};
    *out = (struct layer){
        .shape = shape, .size_bytes = sizing_table_bytes(&shape), .capacity = capacity};
    return STATUS_OK;
}
