/* filters.c: each layout's samples, held to their promise on the CPU and then to the CPU's answers
 * on the card, which is asked by the same path that serves requests. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bitmap.h"
#include "base/clock.h"
#include "base/random.h"
#include "filter/bulk.h"
#include "filter/keys/kmers.h"
#include "filter/layout.h"
#include "gpu/selftest/run.h"

/* The first N_MEMBERS keys are added. Neither count is a multiple of a warp. */
enum { N_MEMBERS = 50021, N_KEYS = 2 * N_MEMBERS + 1, SIEVE_PERCENT = 55 };

/* The k-mers of some bases take the place of digests on both sides of the last member, within a
 * slab that is asked for as digests. */
enum { N_ROWS = 301, SPAN = 31, FIRST_KMER = 44000 };

/* The last slab has a few members again: few enough that a sieve lists the keys that it passes. */
enum { FIRST_SPARSE = 3 * SLAB_KEYS, SPARSE_STEP = 32 };

/* The keys, and the CPU's answers for the filter in hand. */
struct key_set {
    uint64_t keys[N_KEYS], digests[N_KEYS];
    uint8_t present[N_KEYS / 8 + 1];
    char bases[1 + N_ROWS][ROW_BASES];
    uint64_t starts[1 + N_ROWS], keyed[N_ROWS];
};

static void make_keys(struct key_set *set, uint64_t *seed)
{
    for (size_t i = 0; i < N_KEYS; i++)
        set->digests[i] = set->keys[i] = random_next(seed);
    keys_digest_words(set->digests, N_KEYS);
    for (size_t row = 0; row <= N_ROWS; row++) {
        for (size_t i = 0; i < ROW_BASES; i++)
            set->bases[row][i] = "ACGTacguN"[random_below(seed, row % 16 ? 8 : 9)];
        set->starts[row] = (uint64_t)(row % 3 == 0) << random_below(seed, ROW_BASES);
    }
    for (size_t row = 0, at = FIRST_KMER; row < N_ROWS; row++)
        at += kmers_cut_run(SPAN, (const char *)set->bases + (1 + row) * ROW_BASES, 1,
                            set->starts + 1 + row, set->keyed + row, set->digests + at);
    for (size_t i = FIRST_SPARSE; i < N_KEYS; i += SPARSE_STEP)
        set->digests[i] = set->digests[i - FIRST_SPARSE];
}

/* Sets *out, which the caller frees, even if the filter then proves wrong. */
static enum status check_on_cpu(const struct filter_spec *spec, struct key_set *set,
                                struct timings *timings, struct filter **out)
{
    size_t n_added;
    enum status status = filter_new(spec, (struct filter_memory){0}, out);
    if (status == STATUS_OK)
        status = layout_of(spec->kind)->add ? filter_add(*out, set->digests, N_MEMBERS, ADD_ALWAYS,
                                                         set->present, &n_added, NULL)
                                            : bulk_add(*out, set->digests, N_MEMBERS);
    if (status != STATUS_OK)
        return status;
    uint64_t start_ns = clock_monotonic_ns();
    filter_query(*out, set->digests, N_KEYS, set->present);
    timings->cpu_ns = clock_monotonic_ns() - start_ns;

    if (bitmap_count(set->present, 0, N_MEMBERS) != N_MEMBERS)
        return fail_with(STATUS_DAMAGED, "a key that was added is absent");
    double expected = spec->error_rate * (FIRST_SPARSE - N_MEMBERS);
    size_t n_wrong = bitmap_count(set->present, N_MEMBERS, FIRST_SPARSE - N_MEMBERS);
    if ((double)n_wrong > expected + 6 * sqrt(expected) + 6) /* by chance, under once in 1e9 */
        return fail_with(STATUS_DAMAGED, "%zu absent keys passed, not %.0f", n_wrong, expected);
    return STATUS_OK;
}

static enum status ask(struct gpu *gpu, struct gpu_slab *slab, struct gpu_job job,
                       struct timings *timings)
{
    slab->jobs[0] = job;
    slab->n_jobs = 1;
    uint64_t start_ns = clock_monotonic_ns();
    gpu_submit_and_wait(gpu, slab);
    timings->gpu_ns += clock_monotonic_ns() - start_ns;
    if (slab->jobs->outcome == JOB_SIEVED || slab->jobs->outcome == JOB_ANSWERED)
        return STATUS_OK;
    struct gpu_stats stats;
    gpu_stats(gpu, &stats);
    return stats.faulted ? fail_with(STATUS_GPU, "%s", stats.fault)
                         : fail_with(STATUS_NO_MEMORY, "the card has no room for the filter");
}

static enum status check_bits(const struct gpu_job *job, const uint8_t *bits,
                              const uint8_t *present, size_t n_keys)
{
    size_t n_extra = 0;
    for (size_t i = 0; i < n_keys; i++) {
        bool differs = bitmap_get(bits, i) != bitmap_get(present, i);
        if (differs && (job->outcome != JOB_SIEVED || bitmap_get(present, i)))
            return fail_with(STATUS_GPU, "the card's answers differ from the CPU's");
        n_extra += differs;
    }
    if (n_extra > SLAB_KEYS / 10)
        return fail_with(STATUS_GPU, "the sieve passed %zu absent keys", n_extra);
    return STATUS_OK;
}

/* Each listed key must be the one at its place, and its clue must lead to the right answer. */
static enum status check_lists(const struct gpu_slab *slab, const struct filter *filter,
                               const uint64_t *digests, const uint8_t *present)
{
    const struct gpu_job *job = slab->jobs;
    for (size_t first = 0; job->lists && first < job->n_keys; first += TILE_KEYS) {
        const struct passed_list *list = &job->lists[first / TILE_KEYS];
        size_t n_keys = min_u64(job->n_keys - first, TILE_KEYS);
        bool is_right = list->n_keys == bitmap_count(slab->bits, first, n_keys);
        for (size_t i = 0; is_right && list->n_keys <= LIST_KEYS && i < list->n_keys; i++) {
            size_t key = first + list->notes[i] % TILE_KEYS;
            uint8_t clue = (uint8_t)(list->notes[i] / TILE_KEYS), found;
            filter_confirm(filter, &list->digests[i], &clue, 1, &found);
            is_right = key < job->n_keys && list->digests[i] == digests[key] &&
                       found == bitmap_get(present, key);
        }
        if (!is_right)
            return fail_with(STATUS_GPU, "the card lists the wrong keys for its sieve");
    }
    return STATUS_OK;
}

static enum status check_words(struct gpu *gpu, struct gpu_slab *slab, struct gpu_filter *placed,
                               const struct key_set *set, size_t first, struct timings *timings)
{
    struct gpu_job job = {.placed = placed};
    job.input = first / SLAB_KEYS % 2 ? JOB_DIGESTS : JOB_WORD_KEYS;
    job.n_keys = (uint32_t)min_u64(N_KEYS - first, SLAB_KEYS);
    memcpy(slab->words, (job.input == JOB_WORD_KEYS ? set->keys : set->digests) + first,
           job.n_keys * sizeof *slab->words);
    enum status status = ask(gpu, slab, job, timings);
    return status == STATUS_OK
               ? check_bits(slab->jobs, slab->bits, set->present + first / 8, job.n_keys)
               : status;
}

static enum status check_bases(struct gpu *gpu, struct gpu_slab *slab, struct gpu_filter *placed,
                               const struct key_set *set, struct timings *timings)
{
    memcpy(slab->words, set->bases, sizeof set->bases);
    memcpy(slab->starts, set->starts, sizeof set->starts);
    struct gpu_job job = {placed, ROW_BASES, N_ROWS * ROW_BASES, JOB_BASES, .span = SPAN};
    enum status status = ask(gpu, slab, job, timings);
    const struct row_bits *rows = (const void *)job_bits(slab, &job);
    uint8_t hits[N_ROWS * ROW_BASES / 8] = {0};
    size_t n_keys = 0;
    for (size_t i = 0; i < N_ROWS && status == STATUS_OK; i++) {
        if (rows[i].keys != set->keyed[i] || rows[i].hits & ~rows[i].keys)
            return fail_with(STATUS_GPU, "the card's k-mers differ from the CPU's");
        for (uint64_t rest = rows[i].keys; rest; rest &= rest - 1)
            bitmap_put(hits, n_keys++, rows[i].hits & rest & -rest);
    }
    return status == STATUS_OK ? check_bits(slab->jobs, hits, set->present + FIRST_KMER / 8, n_keys)
                               : status;
}

static enum status check_on_card(struct gpu *gpu, struct filter *filter,
                                 enum gpu_placement placement, const struct key_set *set,
                                 struct timings *timings)
{
    struct rwlock lock;
    struct gpu_filter *placed;
    rwlock_init(&lock);
    enum status status = gpu_attach(gpu, filter, &lock, &placed);
    if (status != STATUS_OK)
        return status;
    gpu_settle(placed);
    struct gpu_slab *slab = gpu_slab_take(gpu); /* the pool is ours alone */
    for (size_t first = 0; first < N_KEYS && status == STATUS_OK; first += SLAB_KEYS) {
        status = check_words(gpu, slab, placed, set, first, timings);
        if (status == STATUS_OK)
            status = check_lists(slab, filter, set->digests + first, set->present + first / 8);
    }
    if (status == STATUS_OK)
        status = check_bases(gpu, slab, placed, set, timings);
    gpu_slab_give(gpu, slab);
    if (status == STATUS_OK && gpu_placement(placed) != placement)
        status = fail_with(STATUS_NO_MEMORY, "the filter was placed as %s instead",
                           gpu_placement_name(gpu_placement(placed)));
    gpu_detach(placed);
    return status;
}

static enum status check_sample(const struct selftest *test, enum filter_kind kind,
                                const struct layout_sample *sample, bool on_card,
                                struct key_set *set, struct timings *timings)
{
    struct filter_spec spec = {.kind = kind,
                               .capacity = sample->layered ? N_MEMBERS / 6 : N_MEMBERS,
                               .error_rate = sample->error_rate,
                               .expansion = sample->layered ? 2 : 0,
                               .tag_bits = sample->tag_bits};
    struct layer layer;
    struct gpu *gpu = NULL;
    struct filter *filter = NULL;
    enum status status = filter_plan(&spec, &layer);
    if (status == STATUS_OK && on_card)
        status =
            selftest_open(test, sample->sieved ? layer.size_bytes * SIEVE_PERCENT / 100 : 0, &gpu);
    if (status == STATUS_OK)
        status = check_on_cpu(&spec, set, timings, &filter);
    if (status == STATUS_OK && gpu)
        status = check_on_card(gpu, filter, sample->sieved ? PLACEMENT_SIEVE : test->placement, set,
                               timings);
    filter_free(filter);
    if (gpu)
        gpu_close(gpu);
    return status;
}

static void check_layout(struct selftest *test, enum filter_kind kind, bool on_card,
                         struct key_set *set)
{
    for (const struct layout_sample *sample = layout_of(kind)->samples; sample->name; sample++) {
        if (sample->sieved && (!on_card || test->options.memory == GPU_MEMORY_PINNED))
            continue;
        char name[64];
        struct timings timings = {0};
        snprintf(name, sizeof name, "%s lookups, %s", on_card ? "GPU" : "CPU", sample->name);
        enum status status = check_sample(test, kind, sample, on_card, set, &timings);
        selftest_record(test, name, status, timings);
    }
}

void selftest_filters(struct selftest *test)
{
    struct key_set *set = malloc(sizeof *set);
    if (!set) {
        selftest_record(test, "lookups", fail_no_memory(), (struct timings){0});
        return;
    }
    make_keys(set, &test->seed);

    for (int on_card = 0; on_card <= 1; on_card++)
        for (enum filter_kind kind = 0; layout_of(kind); kind++)
            check_layout(test, kind, on_card, set);
    free(set);
}
