/* settle.c: turning what the card said of a job into final answers. */
#include "engine/lookup/settle.h"

#include "base/bitmap.h"
#include "engine/info.h"
#include "engine/lookup/bases.h"
#include "engine/state.h"
#include "filter/keys/kmers.h"

enum {
    STEP_KEYS = 1024, /* looked up at once */
    STEP_ROWS = KMERS_RUN_WORDS,
    LIST_STEP = 6,
    MIN_SAMPLE_KEYS = 256, /* fewer say little about a filter's traffic */
    MAX_SAMPLE_KEYS = 2048,
};

/* One job, as the CPU sees it. */
struct run {
    struct access *access;
    struct entry *entry;
    const struct gpu_job *job;
    uint64_t *words, *bits;
    const uint64_t *starts;
};

static void answer_bases(const struct run *run)
{
    struct row_bits *rows = (struct row_bits *)run->bits;
    for (size_t at = 0, n_rows; at < run->job->n_keys / ROW_BASES; at += n_rows) {
        uint64_t keys[STEP_ROWS], digests[KMERS_RUN_ROOM], present[STEP_ROWS + 1] = {0};
        n_rows = min_u64(run->job->n_keys / ROW_BASES - at, STEP_ROWS);
        size_t n_keys = kmers_cut_run(run->job->span, (const char *)run->words + at * ROW_BASES,
                                      n_rows, run->starts + at, keys, digests);
        entry_query(run->access, run->entry, digests, n_keys, (uint8_t *)present);
        for (size_t i = 0; i < n_rows; i++)
            rows[at + i].keys = keys[i];
        bases_set_hits(rows + at, n_rows, present);
    }
}

static void answer_all(const struct run *run)
{
    switch (run->job->input) {
    case JOB_BASES:
        answer_bases(run);
        return;
    case JOB_WORD_KEYS:
        keys_digest_words(run->words, run->job->n_keys);
        break;
    case JOB_DIGESTS:
        break;
    }
    entry_query(run->access, run->entry, run->words, run->job->n_keys, (uint8_t *)run->bits);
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

static void digest_places(const struct run *run, const uint32_t *places, size_t n_keys,
                          uint64_t *digests)
{
    if (run->job->input == JOB_BASES) {
        kmers_digest_at(run->job->span, (const char *)run->words, places, n_keys, digests);
        return;
    }
    for (size_t i = 0; i < n_keys; i++)
        digests[i] = run->words[places[i]];
    if (run->job->input == JOB_WORD_KEYS)
        keys_digest_words(digests, n_keys);
}

/* Asks the whole filter about the keys that its sieve let through. Returns how many they were. */
static size_t confirm(const struct run *run)
{
    uint64_t digests[STEP_KEYS];
    uint32_t places[STEP_KEYS + 1];
    uint8_t present[STEP_KEYS / 8];
    size_t n_keys = run->job->n_keys, n_passed = 0, stride = run->job->input == JOB_BASES ? 2 : 1;
    for (size_t at = 0; at < n_keys; at += 8 * LINE_BYTES / stride)
        __builtin_prefetch(run->bits + at / 64 * stride, 1, 2);
    for (size_t at = 0; at < n_keys;) {
        size_t n = 0;
        for (; at < n_keys && n + 64 <= STEP_KEYS; at += 64)
            n += list_bits(run->bits[at / 64 * stride], (uint32_t)at, places + n);
        digest_places(run, places, n, digests);
        entry_query(run->access, run->entry, digests, n, present);
        for (size_t i = 0; i < n; i++)
            run->bits[places[i] / 64 * stride] ^= (uint64_t)!bitmap_get(present, i)
                                                  << places[i] % 64;
        n_passed += n;
    }
    return n_passed;
}

struct tally {
    uint32_t n_hits, n_keys;
};

static struct tally tally_bases(const struct run *run)
{
    struct tally tally = {0};
    const uint32_t offsets[] = {0, run->job->n_keys};
    bases_count((const struct row_bits *)run->bits, 0, run->job->n_keys,
                (struct groups){1, (const char *)offsets}, &tally);
    return tally;
}

static struct tally sample_words(const struct run *run)
{
    uint32_t n_keys = (uint32_t)min_u64(run->job->n_keys, MAX_SAMPLE_KEYS);
    return (struct tally){(uint32_t)bitmap_count((const uint8_t *)run->bits, 0, n_keys), n_keys};
}

/* A moving average; an update lost to another thread does no harm. */
static void note_present_share(struct sieve_stats *stats, struct tally sample)
{
    if (sample.n_keys < MIN_SAMPLE_KEYS)
        return;
    _Atomic uint32_t *permille = &stats->recent_present_permille;
    uint32_t now = 1000 * sample.n_hits / sample.n_keys;
    uint32_t before = atomic_load_explicit(permille, memory_order_relaxed);
    atomic_store_explicit(permille, (7 * before + now) / 8, memory_order_relaxed);
}

size_t settle_job(struct access *access, struct entry *entry, const struct gpu_slab *slab,
                  const struct gpu_job *job)
{
    struct run run = {access,
                      entry,
                      job,
                      job_words(slab, job),
                      (uint64_t *)job_bits(slab, job),
                      slab->starts + job->first_key / ROW_BASES};
    if (job->outcome == JOB_UNANSWERED)
        answer_all(&run);
    size_t n_passed = job->outcome == JOB_SIEVED ? confirm(&run) : 0;

    bool has_bases = job->input == JOB_BASES;
    struct tally tally = has_bases ? tally_bases(&run) : (struct tally){.n_keys = job->n_keys};
    struct sieve_stats *stats = &entry->extras->sieve_stats;
    if (job->outcome == JOB_SIEVED) {
        atomic_fetch_add_explicit(&stats->n_asked, tally.n_keys, memory_order_relaxed);
        atomic_fetch_add_explicit(&stats->n_passed, n_passed, memory_order_relaxed);
    }
    if (job->placed && gpu_placement(job->placed) == PLACEMENT_SIEVE)
        note_present_share(stats, has_bases ? tally : sample_words(&run));
    return tally.n_keys;
}
