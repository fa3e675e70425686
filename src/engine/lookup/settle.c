/* settle.c: turning what the card said of a job into final answers. */
#include "engine/lookup/settle.h"

#include "base/bitmap.h"
#include "engine/info.h"
#include "engine/locking.h"
#include "engine/lookup/bases.h"
#include "engine/state.h"
#include "filter/keys/kmers.h"

enum {
    STEP_KEYS = 960, /* looked up at once. With the rest of a tile's, that is about 1,024 */
    AHEAD_KEYS = 8 * TILE_KEYS,
    USUAL_LIST_KEYS = 24,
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

/* Keys that a sieve passed, on their way to the whole filter. */
struct passed {
    size_t n_keys, n_whole; /* the others have only a place so far */
    uint64_t digests[STEP_KEYS + TILE_KEYS];
    uint32_t places[STEP_KEYS + TILE_KEYS + 1];
    uint8_t clues[STEP_KEYS + TILE_KEYS];
};

/* The word of the job's bits that says whether a key passed. */
static uint64_t *hits_word(const struct run *run, size_t key)
{
    return run->bits + (key / 64 << (run->job->input == JOB_BASES));
}

/* What the card wrote is in no cache of this core. Most lists use only the lines fetched here. */
static void prefetch_tile(const struct run *run, size_t first_key)
{
    if (first_key >= run->job->n_keys)
        return;
    __builtin_prefetch(hits_word(run, first_key), 1, 2);
    __builtin_prefetch(hits_word(run, first_key + TILE_KEYS) - 1, 1, 2);
    if (!run->job->lists)
        return;
    const struct passed_list *list = &run->job->lists[first_key / TILE_KEYS];
    __builtin_prefetch(list, 0, 2);
    for (size_t i = 0; i < USUAL_LIST_KEYS; i += LINE_BYTES / sizeof(uint64_t))
        __builtin_prefetch(list->digests + i, 0, 2);
}

/* Hashes the keys that were found in the bits, together so that their cache misses overlap. */
static void fill_in(const struct run *run, struct passed *passed)
{
    size_t at = passed->n_whole, n_keys = passed->n_keys - at;
    digest_places(run, passed->places + at, n_keys, passed->digests + at);
    memset(passed->clues + at, CLUE_NONE, n_keys);
    passed->n_whole = passed->n_keys;
}

static void take_tile(const struct run *run, size_t first_key, struct passed *passed)
{
    const struct passed_list *list =
        run->job->lists ? &run->job->lists[first_key / TILE_KEYS] : NULL;
    size_t at = passed->n_keys, end_key = min_u64(first_key + TILE_KEYS, run->job->n_keys);
    if (!list || list->n_keys > LIST_KEYS) {
        for (size_t key = first_key; key < end_key; key += 64)
            at += list_bits(*hits_word(run, key), (uint32_t)key, passed->places + at);
        passed->n_keys = at;
        return;
    }
    if (passed->n_whole < at)
        fill_in(run, passed);
    for (size_t i = 0, n_keys = list->n_keys; i < n_keys; i++, at++) {
        unsigned note = list->notes[i];
        passed->digests[at] = list->digests[i];
        passed->places[at] = (uint32_t)first_key + note % TILE_KEYS;
        passed->clues[at] = (uint8_t)(note / TILE_KEYS);
    }
    passed->n_whole = passed->n_keys = at;
}

static void clear_absent(const struct run *run, const struct passed *passed)
{
    uint8_t present[sizeof passed->clues / 8];
    struct entry *entry = run->entry;
    if (engine_check_tables(run->access->engine) != STATUS_OK) /* the answers will be withheld */
        return;
    entry_begin_read(run->access, entry);
    if (gpu_clues_hold(run->job))
        filter_confirm(entry->filter, passed->digests, passed->clues, passed->n_keys, present);
    else
        filter_query(entry->filter, passed->digests, passed->n_keys, present);
    entry_end_read(run->access, entry);
    for (size_t i = 0; i < passed->n_keys; i++)
        *hits_word(run, passed->places[i]) ^= (uint64_t)!bitmap_get(present, i)
                                              << passed->places[i] % 64;
}

/* Asks the whole filter about the keys that its sieve let through. Returns how many they were. */
static size_t confirm(const struct run *run)
{
    size_t n_passed = 0;
    for (size_t key = 0; key < AHEAD_KEYS; key += TILE_KEYS)
        prefetch_tile(run, key);
    for (size_t key = 0; key < run->job->n_keys;) {
        struct passed passed;
        passed.n_keys = passed.n_whole = 0;
        for (; key < run->job->n_keys && passed.n_keys < STEP_KEYS; key += TILE_KEYS) {
            prefetch_tile(run, key + AHEAD_KEYS);
            take_tile(run, key, &passed);
        }
        fill_in(run, &passed);
        clear_absent(run, &passed);
        n_passed += passed.n_keys;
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
    if (job->lent_words && job->outcome == JOB_UNANSWERED) /* answer_all() overwrites them */
        memcpy(run.words, job->lent_words, job->n_keys * sizeof *run.words);
    else if (job->lent_words)
        run.words = (uint64_t *)job->lent_words;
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
