/* batch.c: filling a slab, and turning what the card said of it into final answers. */
#include "engine/lookup/batch.h"

#include "base/bitmap.h"
#include "engine/info.h"
#include "engine/quick.h"
#include "engine/state.h"
#include "engine/turning.h"

enum {
    CONFIRM_KEYS = 1024,
    LIST_STEP = 6,
    MIN_SAMPLE_KEYS = 256, /* fewer say little about a filter's traffic */
    MAX_SAMPLE_KEYS = 2048,
};

static struct gpu_job *last_job(const struct batch *batch)
{
    return &batch->slab->jobs[batch->slab->n_jobs - 1];
}

static enum job_output job_output_for(enum lookup_output output)
{
    switch (output) {
    case LOOKUP_BITS:
    case LOOKUP_GROUP_HITS: /* counted by answers_store(), after a sieve's bits are confirmed */
        break;
    }
    return JOB_BITS;
}

size_t batch_open_job(struct batch *batch, const struct lookup *lookup)
{
    struct gpu_slab *slab = batch->slab;
    if (batch->n_parts == BATCH_MAX_PARTS)
        return SLAB_KEYS;
    enum job_output output = job_output_for(lookup->output);
    size_t used = 0;
    if (slab->n_jobs > 0) {
        const struct gpu_job *last = last_job(batch);
        used = last->first_key + last->n_keys;
        if (batch->entries[slab->n_jobs - 1] == lookup->entry && last->input == lookup->input &&
            last->output == output)
            return used;
    }
    used = round_up(used, JOB_ALIGN_KEYS);
    if (used == SLAB_KEYS || slab->n_jobs == SLAB_MAX_JOBS)
        return SLAB_KEYS;
    batch->waiter = lookup->waiter;
    if (!batch->waiter)
        quick_retain(lookup->entry);
    batch->entries[slab->n_jobs] = lookup->entry;
    slab->jobs[slab->n_jobs++] = (struct gpu_job){
        .placed = lookup->entry->placed,
        .first_key = (uint32_t)used,
        .input = lookup->input,
        .place = JOB_IN_SLAB,
        .output = output,
        .outcome = JOB_UNANSWERED,
    };
    return used;
}

void batch_commit(struct batch *batch, struct ticket ticket, size_t n_keys)
{
    struct gpu_job *last = last_job(batch);
    if (batch->n_parts == 0)
        batch->started_ns = clock_monotonic_ns();
    batch->parts[batch->n_parts++] = (struct batch_part){
        .ticket = ticket,
        .first_word = last->first_key + last->n_keys,
        .n_keys = (uint32_t)n_keys,
        .job = (uint32_t)(batch->slab->n_jobs - 1),
    };
    last->n_keys += (uint32_t)n_keys;
    batch->n_keys += n_keys;
}

/* One job, as the CPU sees it. */
struct run {
    struct access *access;
    struct entry *entry;
    uint64_t *words;
    uint8_t *bits;
    size_t n_keys;
    enum job_input input;
};

static void query_words(struct run *run, uint64_t *words, size_t n_keys, uint8_t *present)
{
    switch (run->input) {
    case JOB_DIGESTS:
        break;
    case JOB_WORD_KEYS:
        keys_digest_words(words, n_keys);
        break;
    }
    entry_query(run->access, run->entry, words, n_keys, present);
}

/* Appends the places of the set bits, and may write one more. A fixed number of steps covers
 * most words, which spares a mispredicted branch on each. */
static size_t list_bits(uint64_t bits, uint32_t first_place, uint32_t *places)
{
    size_t n = 0;
    do {
#pragma GCC unroll 6
        for (int step = 0; step < LIST_STEP; step++) {
            places[n] = first_place + (uint32_t)__builtin_ctzll(bits | UINT64_C(1) << 63);
            n += bits != 0;
            bits &= bits - 1;
        }
    } while (bits);
    return n;
}

/* Asks the whole filter about the keys that its sieve let through. */
static void confirm(struct run *run)
{
    uint64_t words[CONFIRM_KEYS];
    uint32_t places[CONFIRM_KEYS + 1];
    uint8_t present[CONFIRM_KEYS / 8];
    size_t n_passed = 0;
    for (size_t at = 0; at < bitmap_bytes(run->n_keys); at += LINE_BYTES)
        __builtin_prefetch(run->bits + at, 1, 2);
    for (size_t at = 0; at < run->n_keys;) {
        size_t n = 0;
        for (; at < run->n_keys && n + 64 <= CONFIRM_KEYS; at += 64) {
            uint64_t passed = load_u64(run->bits + at / 8);
            if (run->n_keys - at < 64)
                passed &= (UINT64_C(1) << (run->n_keys - at)) - 1;
            n += list_bits(passed, (uint32_t)at, places + n);
        }
        for (size_t i = 0; i < n; i++)
            words[i] = run->words[places[i]];
        query_words(run, words, n, present);
        for (size_t i = 0; i < n; i++)
            run->bits[places[i] / 8] ^= (uint8_t)(!bitmap_get(present, i) << places[i] % 8);
        n_passed += n;
    }
    struct sieve_stats *stats = &run->entry->sieve_stats;
    atomic_fetch_add_explicit(&stats->n_asked, run->n_keys, memory_order_relaxed);
    atomic_fetch_add_explicit(&stats->n_passed, n_passed, memory_order_relaxed);
}

/* A moving average; an update lost to another thread does no harm. */
static void note_present_share(const struct run *run)
{
    size_t n_sampled = min_u64(run->n_keys, MAX_SAMPLE_KEYS);
    if (n_sampled < MIN_SAMPLE_KEYS)
        return;
    _Atomic uint32_t *permille = &run->entry->sieve_stats.recent_present_permille;
    uint32_t now = (uint32_t)(1000 * bitmap_count(run->bits, 0, n_sampled) / n_sampled);
    uint32_t before = atomic_load_explicit(permille, memory_order_relaxed);
    atomic_store_explicit(permille, (7 * before + now) / 8, memory_order_relaxed);
}

static void finish_bits(struct run *run, const struct gpu_job *job)
{
    if (job->outcome == JOB_UNANSWERED)
        query_words(run, run->words, run->n_keys, run->bits);
    else if (job->outcome == JOB_SIEVED)
        confirm(run);
    if (job->placed && gpu_placement(job->placed) == PLACEMENT_SIEVE)
        note_present_share(run);
}

static void finish_job(struct batch *batch, size_t index, struct engine *engine)
{
    struct gpu_job *job = &batch->slab->jobs[index];
    if (job->n_keys == 0 || job->outcome == JOB_LOST)
        return;
    job->outcome = turning_judge(batch->entries[index], job->outcome);
    struct run run = {
        .access = batch->waiter ? batch->waiter : &(struct access){.engine = engine},
        .entry = batch->entries[index],
        .n_keys = job->n_keys,
        .input = job->input,
    };
    switch (job->place) {
    case JOB_IN_SLAB:
        run.words = batch->slab->words + job->first_key;
        run.bits = batch->slab->bits + job->first_key / 8;
        break;
    }
    switch (job->output) {
    case JOB_BITS:
        finish_bits(&run, job);
        break;
    }

    struct batch_stats *stats =
        job->outcome == JOB_UNANSWERED ? &engine->lookup_stats.cpu : &engine->lookup_stats.gpu;
    histogram_add(&stats->keys, run.n_keys);
    histogram_add(&stats->latency_ns, clock_monotonic_ns() - batch->started_ns);
}

void batch_finish(struct batch *batch, struct engine *engine, const struct batcher_hooks *hooks)
{
    struct gpu_slab *slab = batch->slab;
    for (size_t i = 0; i < slab->n_jobs; i++) {
        finish_job(batch, i, engine);
        if (!batch->waiter)
            quick_release(batch->entries[i]);
    }
    bool all_lost = engine_check_tables(engine) != STATUS_OK;
    for (size_t i = 0; i < batch->n_parts; i++) {
        const struct batch_part *part = &batch->parts[i];
        bool lost = all_lost || slab->jobs[part->job].outcome == JOB_LOST;
        hooks->deliver(part->ticket,
                       (struct answers){lost ? NULL : slab->bits, part->first_word, part->n_keys});
    }
    slab->n_jobs = batch->n_parts = batch->n_keys = 0;
}
