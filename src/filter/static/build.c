/* build.c: a static table from any number of digests, in bounded memory and on all cores.
 *
 * A round takes as many neighbouring shards as the memory has room for. The source's threads deal
 * those shards' digests into bins. Then each thread takes a bin, deals it into its shards, and
 * solves them. A bin or a shard has room for as many digests as it has slots, since more could not
 * be solved anyway. */
#include "filter/static/build.h"

#include <omp.h>
#include <stdatomic.h>

#include "filter/simd/simd.h"

enum {
    SHARD_SLOTS = RIBBON_SHARD_UNITS * RIBBON_UNIT_SLOTS,
    SHARD_STRIDE = SHARD_SLOTS + 8, /* keeps the ends of a bin's shards in different cache sets */
    N_BINS = 256,
    MAX_BIN_SHARDS = 512,
    TRAY_KEYS = 120, /* likewise no power of two */
    PICKED_KEYS = 512,
    MAX_SHUFFLES = 8,
};

struct worker {
    uint64_t trays[N_BINS][TRAY_KEYS]; /* digests on their way to each bin */
    uint8_t n_on_tray[N_BINS];
    struct static_equation slots[2 * SHARD_SLOTS]; /* only the last shard touches them all */
    uint64_t digests[];                            /* a bin's, by shard */
};

struct build {
    struct ribbon ribbon;
    char *table;
    uint64_t first_shard, end_shard; /* of this round */
    unsigned bin_shift;              /* a bin has 2^bin_shift shards */
    uint64_t *digests;               /* the round's, by bin */
    char *workers;
    size_t worker_bytes;
    atomic_bool is_crowded;
    struct {
        _Alignas(LINE_BYTES) _Atomic uint64_t n_keys;
    } bins[N_BINS];
};

static struct worker *worker_at(const struct build *build, int thread)
{
    return (struct worker *)(build->workers + (size_t)thread * build->worker_bytes);
}

static uint64_t bin_first_shard(const struct build *build, uint64_t bin)
{
    return min_u64(build->first_shard + (bin << build->bin_shift), build->end_shard);
}

static uint64_t *bin_digests(const struct build *build, uint64_t bin)
{
    return build->digests + (bin << build->bin_shift) * SHARD_SLOTS;
}

static uint64_t count_slots(const struct ribbon *ribbon, uint64_t first_shard, uint64_t end_shard)
{
    return (ribbon_first_unit(ribbon, end_shard) - ribbon_first_unit(ribbon, first_shard)) *
           RIBBON_UNIT_SLOTS;
}

static void empty_tray(struct build *build, struct worker *worker, uint64_t bin)
{
    size_t n_keys = worker->n_on_tray[bin];
    uint64_t at = atomic_fetch_add(&build->bins[bin].n_keys, n_keys);
    if (at + n_keys <=
        count_slots(&build->ribbon, bin_first_shard(build, bin), bin_first_shard(build, bin + 1)))
        memcpy(bin_digests(build, bin) + at, worker->trays[bin], n_keys * sizeof(uint64_t));
    else
        build->is_crowded = true;
    worker->n_on_tray[bin] = 0;
}

static void deal(void *context, const uint64_t *digests, size_t n_keys)
{
    struct build *build = context;
    struct worker *worker = worker_at(build, omp_get_thread_num());
    const struct ribbon ribbon = build->ribbon;
    const uint64_t first_shard = build->first_shard, n_shards = build->end_shard - first_shard;
    for (size_t at = 0; at < n_keys;) {
        /* A loop of its own picks this round's digests, since a branch would be mispredicted. */
        uint64_t picked[PICKED_KEYS], shards[PICKED_KEYS];
        size_t n_picked = 0;
        for (size_t end = min_u64(at + PICKED_KEYS, n_keys); at < end; at++) {
            uint64_t shard = ribbon_shard(&ribbon, digests[at]) - first_shard;
            picked[n_picked] = digests[at];
            shards[n_picked] = shard;
            n_picked += shard < n_shards;
        }
        for (size_t i = 0; i < n_picked; i++) {
            uint64_t bin = shards[i] >> build->bin_shift;
            worker->trays[bin][worker->n_on_tray[bin]] = picked[i];
            if (++worker->n_on_tray[bin] == TRAY_KEYS)
                empty_tray(build, worker, bin);
        }
    }
}

static bool solve_bin(const struct build *build, struct worker *worker, uint64_t bin)
{
    const struct ribbon ribbon = build->ribbon;
    uint64_t first = bin_first_shard(build, bin), end = bin_first_shard(build, bin + 1);
    const uint64_t *digests = bin_digests(build, bin);
    uint32_t counts[MAX_BIN_SHARDS] = {0};
    for (uint64_t i = 0, n_keys = build->bins[bin].n_keys; i < n_keys; i++) {
        uint64_t shard = ribbon_shard(&ribbon, digests[i]), at = counts[shard - first]++;
        if (at >= SHARD_SLOTS && at >= count_slots(&ribbon, shard, shard + 1))
            return false;
        uint64_t *to = worker->digests + (shard - first) * SHARD_STRIDE + at;
        __builtin_prefetch(to + 16, 1);
        *to = digests[i];
    }
    for (uint64_t i = 0; i < end - first; i++)
        if (!simd_fastest()->static_solve(
                &ribbon, &(struct static_shard){first + i, worker->digests + i * SHARD_STRIDE,
                                                counts[i], worker->slots, build->table}))
            return false;
    return true;
}

/* The shard's least digest, or one less. */
static uint64_t digest_before(const struct ribbon *ribbon, uint64_t shard)
{
    __extension__ unsigned __int128 unit = ribbon_first_unit(ribbon, shard);
    return shard < ribbon->n_shards ? (uint64_t)((unit << 64) / ribbon->n_units) : UINT64_MAX;
}

static enum status run_round(struct build *build, const struct digest_source *source, int n_threads)
{
    struct digest_range range = ALL_DIGESTS;
    if (!build->ribbon.shuffle)
        range = (struct digest_range){digest_before(&build->ribbon, build->first_shard),
                                      digest_before(&build->ribbon, build->end_shard)};
    uint64_t n_bins = divide_up(build->end_shard - build->first_shard, 1U << build->bin_shift);
    memset(build->bins, 0, sizeof build->bins);
    enum status status = source->visit(source->context, range, deal, build);
    if (status != STATUS_OK)
        return status;
#pragma omp parallel for schedule(dynamic) if (n_bins > 1)
    for (uint64_t bin = 0; bin < n_bins; bin++) {
        for (int thread = 0; thread < n_threads; thread++)
            if (worker_at(build, thread)->n_on_tray[bin] > 0)
                empty_tray(build, worker_at(build, thread), bin);
        if (!build->is_crowded && !solve_bin(build, worker_at(build, omp_get_thread_num()), bin))
            build->is_crowded = true;
    }
    return STATUS_OK;
}

/* A source that can skip digests gives each only about once, however small the rounds are. */
static uint64_t shards_per_round(const struct ribbon *ribbon, const struct digest_source *source)
{
    uint64_t n_shards = source->spare_bytes / (SHARD_SLOTS * sizeof(uint64_t));
    if (source->n_ranges > 1 && !ribbon->shuffle)
        n_shards = min_u64(n_shards, max_u64(2 * ribbon->n_shards / source->n_ranges, N_BINS));
    n_shards = max_u64(min_u64(n_shards, (uint64_t)N_BINS * MAX_BIN_SHARDS), 1);
    return divide_up(ribbon->n_shards, divide_up(ribbon->n_shards, n_shards));
}

static enum status run_rounds(struct build *build, const struct digest_source *source)
{
    uint64_t n_shards = shards_per_round(&build->ribbon, source);
    while ((uint64_t)N_BINS << build->bin_shift < n_shards)
        build->bin_shift++;
    /* Both have room for one more shard, since the last may be twice as long. */
    size_t shard_bytes = SHARD_STRIDE * sizeof(uint64_t),
           round_bytes = (n_shards + 1) * shard_bytes;
    build->worker_bytes = sizeof(struct worker) + ((1U << build->bin_shift) + 1) * shard_bytes;
    int n_threads = omp_get_max_threads();
    uint64_t size_bytes = round_bytes + (size_t)n_threads * build->worker_bytes;
    void *memory;
    enum status status = host_table_allocator.alloc(NULL, size_bytes, &memory);
    if (status != STATUS_OK)
        return status;
    build->digests = memory;
    build->workers = (char *)memory + round_bytes;
    while (status == STATUS_OK && !build->is_crowded && build->end_shard < build->ribbon.n_shards) {
        build->first_shard = build->end_shard;
        build->end_shard = min_u64(build->first_shard + n_shards, build->ribbon.n_shards);
        status = run_round(build, source, n_threads);
    }
    host_table_allocator.free(NULL, memory, size_bytes);
    return status;
}

/* Only keys that were picked for their digests crowd a shard. The build then starts again, with
 * shuffles that depend on the number of keys, which whoever picked some can hardly know. */
enum status static_build(struct layer *layer, const struct digest_source *source)
{
    for (uint64_t n_shuffles = 0; n_shuffles <= MAX_SHUFFLES; n_shuffles++) {
        layer->shape.shuffle =
            n_shuffles ? (uint8_t)(1 + (mix64(source->n_keys) % UINT8_MAX + n_shuffles) % UINT8_MAX)
                       : 0;
        struct build build = {.ribbon = ribbon_of(&layer->shape), .table = layer->table};
        enum status status = run_rounds(&build, source);
        if (status != STATUS_OK || !build.is_crowded)
            return status;
    }
    return fail_with(STATUS_INVALID, "the keys were picked to crowd one part of a static filter");
}
