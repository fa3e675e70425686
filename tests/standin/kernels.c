/* kernels.c: kernels.h as plain loops, run by the stand-in's streams.
 *
 * The real kernels are too slow on the host to serve a daemon, and cannot count managed pages.
 * tests/kernels holds both to the same answers. */
#include "kernels/kernels.h"

#include <assert.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/bytes.h"
#include "filter/bloom/probe.h"
#include "filter/cuckoo/probe.h"
#include "filter/keys/kmer.h"
#include "filter/static/probe.h"
#include "runtime.h"

#define ENQUEUE(stream, run, arguments)                                                            \
    standin_enqueue(stream, run, &(arguments), sizeof(arguments))

static bool bloom_has(const struct table_view *view, struct reached table, uint64_t digest)
{
    for (unsigned stage = 0; stage < view->shape.n_stages; stage++) {
        uint64_t hash = bloom_stage_hash(digest, stage),
                 pattern = bloom_pattern(&view->shape, hash);
        uint64_t block = stage * view->shape.n_cells + bloom_block(&view->shape, hash) / view->fold;
        struct line room;
        const uint64_t *words = standin_read(table, block * LINE_BYTES, LINE_BYTES, &room);
        for (unsigned word = 0; word < BLOOM_BLOCK_WORDS; word++)
            if (!(words[word] >> bloom_bit(pattern, word) & 1))
                return false;
    }
    return true;
}

/* A bit for each of the two buckets that has the tag. */
static unsigned cuckoo_has(const struct layer_shape *shape, struct reached table, uint64_t digest)
{
    uint64_t bucket = cuckoo_bucket(shape, cuckoo_key_hash(shape, digest));
    uint32_t tag = cuckoo_tag(shape, digest, 32), wanted = cuckoo_low_bits(tag, shape->tag_bits);
    unsigned sides = 0;
    for (int turn = 0; turn < 2; turn++, bucket = cuckoo_other_bucket(shape, bucket, tag)) {
        size_t size = CUCKOO_BUCKET_SLOTS * shape->tag_bits / 8;
        struct line room;
        const void *slots = standin_read(table, bucket * size, size, &room);
        for (unsigned i = 0; i < CUCKOO_BUCKET_SLOTS; i++)
            if (wanted == (shape->tag_bits == 8    ? ((const uint8_t *)slots)[i]
                           : shape->tag_bits == 16 ? ((const uint16_t *)slots)[i]
                                                   : ((const uint32_t *)slots)[i]))
                sides |= 1U << turn;
    }
    return sides;
}

static uint32_t read_from(struct reached table, uint64_t at)
{
    struct line room;
    return load_u32(standin_read(table, at - at % 4, 4, &room)) >> at % 4 * 8;
}

static bool static_has(const struct layer_shape *shape, struct reached table, uint64_t digest)
{
    struct ribbon ribbon = ribbon_of(shape);
    uint64_t shard = ribbon_shard(&ribbon, digest);
    unsigned seed = (uint8_t)read_from(table, shard);
    struct ribbon_row row = ribbon_row_of(&ribbon, shard, seed, digest);
    for (unsigned plane = 0; seed != RIBBON_NO_KEYS && plane < ribbon_n_planes(&ribbon); plane++) {
        struct ribbon_place place = ribbon_place_of(&ribbon, plane, row.unit);
        uint64_t picked = 0;
        for (unsigned i = 0; i < RIBBON_WINDOW_UNITS * place.n_lanes; i++) {
            uint64_t lane = (uint16_t)read_from(table, place.at + 2 * (uint64_t)i);
            picked ^= lane << 16 * (i % place.n_lanes) & ribbon_mask(row.picks, i / place.n_lanes);
        }
        if (ribbon_errors(picked, row.fingerprint, plane, place.n_lanes))
            return false;
    }
    return seed != RIBBON_NO_KEYS;
}

static uint64_t view_bytes(const struct table_view *view)
{
    const struct layer_shape *shape = &view->shape;
    switch ((enum filter_kind)shape->kind) {
    case FILTER_BLOOM:
        return divide_up(shape->n_cells, view->fold) * shape->n_stages * LINE_BYTES;
    case FILTER_CUCKOO:
        return shape->n_cells * CUCKOO_BUCKET_SLOTS * shape->tag_bits / 8;
    case FILTER_STATIC:
        return ribbon_table_bytes(shape);
    }
    abort();
}

static bool layer_has(const struct table_view *view, struct reached table, uint64_t digest)
{
    switch ((enum filter_kind)view->shape.kind) {
    case FILTER_BLOOM:
        return bloom_has(view, table, digest);
    case FILTER_CUCKOO:
        return cuckoo_has(&view->shape, table, digest);
    case FILTER_STATIC:
        return static_has(&view->shape, table, digest);
    }
    abort();
}

static uint64_t digest_of(enum job_input input, uint64_t word)
{
    switch (input) {
    case JOB_DIGESTS:
        return word;
    case JOB_WORD_KEYS:
        return word_digest(word);
    case JOB_BASES:
        break;
    }
    abort();
}

/* Sets the answers of the words that are found. */
static void probe_layers(const struct lookup_run *run, const uint64_t *words, size_t n_keys,
                         enum job_input input, uint8_t *answers)
{
    enum standin_flaw flaw = standin.flaw;
    for (size_t layer = 0; layer < run->n_views && flaw != STANDIN_FINDS_NOTHING; layer++) {
        const struct table_view *view = standin_reach(run->views + layer, sizeof *view);
        struct reached table = standin_reach_table(view->table, view_bytes(view));
        for (size_t i = 0; i < n_keys; i++) {
            bool found = layer_has(view, table, digest_of(input, words[i]));
            size_t bit = run->wants_bytes ? 8 * i : i;
            answers[bit / 8] |= (found || flaw == STANDIN_FINDS_EVERYTHING) << bit % 8;
        }
    }
}

static unsigned clue_of(const struct lookup_run *run, uint64_t digest)
{
    if (run->n_views != 1)
        return CLUE_NONE;
    const struct table_view *view = standin_reach(run->views, sizeof *view);
    switch ((enum filter_kind)view->shape.kind) {
    case FILTER_BLOOM:
        return view->fold == 1 ? view->shape.n_stages : 0;
    case FILTER_CUCKOO: /* both buckets are no clue */
        return cuckoo_has(&view->shape, standin_reach_table(view->table, view_bytes(view)),
                          digest) %
               3;
    case FILTER_STATIC:
        return ribbon_clue(&view->shape, digest);
    }
    abort();
}

static void list_passed(const struct lookup_run *run, const uint64_t *words, const uint8_t *bits)
{
    for (size_t first = 0; first < run->n_keys; first += TILE_KEYS) {
        struct passed_list *list = standin_reach(run->lists + first / TILE_KEYS, sizeof *list);
        list->n_keys = 0;
        for (size_t i = first; i < min_u64(first + TILE_KEYS, run->n_keys); i++) {
            size_t rank = list->n_keys;
            list->n_keys += bits[i / 8] >> i % 8 & 1;
            if (list->n_keys == rank || rank >= LIST_KEYS)
                continue;
            list->digests[rank] = digest_of(run->input, words[i]);
            list->notes[rank] =
                (uint16_t)(i - first + TILE_KEYS * clue_of(run, list->digests[rank]));
        }
    }
}

static void answer_run(const struct lookup_run *run)
{
    size_t size = run->wants_bytes ? run->n_keys : divide_up(run->n_keys, 64) * sizeof *run->bits;
    const uint64_t *words = standin_reach(run->words, run->n_keys * sizeof *words);
    uint8_t *answers = memset(standin_reach(run->bytes, size), 0, size);
    probe_layers(run, words, run->n_keys, run->input, answers);
    if (run->lists)
        list_passed(run, words, answers);
}

/* Slides a window over the bases, and looks up a row at a time. */
static void answer_bases(const struct lookup_run *run)
{
    size_t n_rows = run->n_keys / ROW_BASES;
    assert(run->input == JOB_BASES && run->n_keys % ROW_BASES == 0);
    assert(run->span >= 1 && run->span <= KMER_MAX_SPAN);
    const uint8_t *letters = standin_reach(run->words - ROW_BASES / 8, ROW_BASES + run->n_keys);
    const uint64_t *starts = standin_reach(run->starts - 1, (1 + n_rows) * sizeof *starts);
    struct row_bits *rows = standin_reach(run->bits, n_rows * sizeof *rows);
    uint64_t last = 0;
    for (size_t row = 0, n_bases = 0; row <= n_rows; row++) {
        uint64_t digests[ROW_BASES], keys = 0, hits = 0;
        for (size_t i = 0; i < ROW_BASES; i++) {
            uint8_t letter = *letters++;
            last = last >> 2 | kmer_codes(letter) << 62;
            n_bases = !kmer_is_base(letter) ? 0 : starts[row] >> i & 1 ? 1 : n_bases + 1;
            keys |= (uint64_t)(n_bases >= run->span) << i;
            digests[i] = kmer_digest(kmer_other_strand(last), last, run->span);
        }
        if (row > 0) {
            probe_layers(run, digests, ROW_BASES, JOB_DIGESTS, (uint8_t *)&hits);
            rows[row - 1] = (struct row_bits){hits & keys, keys};
        }
    }
}

struct lookup {
    void (*answer)(const struct lookup_run *run);
    struct lookup_run runs[LOOKUP_MAX_RUNS];
    unsigned n_runs;
};

static void stall_while_there(const char *path)
{
    if (!path || access(path, F_OK) != 0)
        return;
    char seen[PATH_MAX];
    snprintf(seen, sizeof seen, "%s.seen", path);
    close(creat(seen, 0600));
    while (access(path, F_OK) == 0)
        usleep(1000);
}

static void run_lookup(void *arguments)
{
    const struct lookup *lookup = arguments;
    stall_while_there(standin.stall_file);
    if (++standin.n_lookups == standin.faulting_lookup ||
        (standin.fault_file && access(standin.fault_file, F_OK) == 0)) {
        *(uint64_t *)standin_reach(lookup->runs[0].bits, sizeof(uint64_t)) = 0; /* half done */
        standin_fault();
        return;
    }
    for (unsigned i = 0; i < lookup->n_runs; i++)
        lookup->answer(&lookup->runs[i]);
}

static cudaError_t enqueue_lookup(struct lookup lookup, const struct lookup_run *runs,
                                  cudaStream_t stream)
{
    assert(lookup.n_runs > 0 && lookup.n_runs <= LOOKUP_MAX_RUNS);
    memcpy(lookup.runs, runs, lookup.n_runs * sizeof *runs);
    return ENQUEUE(stream, run_lookup, lookup);
}

cudaError_t kernel_lookup(const struct lookup_run *runs, unsigned n_runs, cudaStream_t stream)
{
    return enqueue_lookup((struct lookup){answer_run, .n_runs = n_runs}, runs, stream);
}

cudaError_t kernel_lookup_bases(const struct lookup_run *runs, unsigned n_runs, cudaStream_t stream)
{
    return enqueue_lookup((struct lookup){answer_bases, .n_runs = n_runs}, runs, stream);
}

struct patch {
    void *const *targets;
    const void *lines;
    uint64_t n_lines;
};

/* Backwards, since a card keeps no order, and with a pause that lets any overlap show. */
static void run_patch(void *arguments)
{
    const struct patch *patch = arguments;
    void *const *targets = standin_reach(patch->targets, patch->n_lines * sizeof *targets);
    struct reached lines = standin_reach_table(patch->lines, patch->n_lines * LINE_BYTES);
    if (standin.flaw == STANDIN_DROPS_UPLOADS && patch->n_lines > 16)
        return;
    for (uint64_t i = patch->n_lines; i-- > 0;) {
        struct line room;
        memcpy(standin_reach(targets[i], LINE_BYTES),
               standin_read(lines, i * LINE_BYTES, LINE_BYTES, &room), LINE_BYTES);
        if (i > 8 && i == patch->n_lines / 2)
            sched_yield();
    }
}

cudaError_t kernel_patch(void *const *targets, const void *lines, uint64_t n_lines,
                         cudaStream_t stream)
{
    assert(n_lines > 0);
    struct patch patch = {targets, lines, n_lines};
    return ENQUEUE(stream, run_patch, patch);
}

struct reads {
    void *table;
    uint64_t n_lines, n_reads;
};

static void run_reads(void *arguments)
{
    const struct reads *reads = arguments;
    uint32_t *table = standin_reach(reads->table, reads->n_lines * LINE_BYTES);
    for (uint64_t i = 0; i < reads->n_reads; i++) {
        const uint32_t *line = table + multiply_high(mix64(i), reads->n_lines) * LINE_BYTES / 4;
        for (const uint32_t *words = line; words < line + LINE_BYTES / 4; words += 4)
            if ((words[0] ^ words[1] ^ words[2] ^ words[3]) == (uint32_t)MIX_GOLDEN)
                table[0] = (uint32_t)MIX_GOLDEN;
    }
}

cudaError_t kernel_read_lines(void *table, uint64_t n_lines, uint64_t n_reads, cudaStream_t stream)
{
    struct reads reads = {table, n_lines, n_reads};
    return ENQUEUE(stream, run_reads, reads);
}

struct arithmetic {
    const void *a, *b;
    void *result;
    uint64_t n_rows, n_inner, n_columns;
};

#define DEFINE_ADD(name, Number)                                                                   \
    static void name(void *arguments)                                                              \
    {                                                                                              \
        typedef Number number;                                                                     \
        const struct arithmetic *sum = arguments;                                                  \
        size_t n = sum->n_rows * sum->n_columns, size = n * sizeof(number);                        \
        const number *a = standin_reach(sum->a, size), *b = standin_reach(sum->b, size);           \
        number *result = standin_reach(sum->result, size);                                         \
        for (size_t i = 0; i < n; i++)                                                             \
            result[i] = a[i] + b[i];                                                               \
        result[n - 1] += standin.flaw == STANDIN_ADDS_WRONGLY;                                     \
    }

DEFINE_ADD(run_add_floats, float)
DEFINE_ADD(run_add_integers, uint32_t)

static void run_multiply(void *arguments)
{
    const struct arithmetic *job = arguments;
    size_t n_rows = job->n_rows, n_inner = job->n_inner, n_columns = job->n_columns;
    const float *a = standin_reach(job->a, n_rows * n_inner * sizeof *a);
    const float *b = standin_reach(job->b, n_inner * n_columns * sizeof *b);
    float *product = standin_reach(job->result, n_rows * n_columns * sizeof *product);
    memset(product, 0, n_rows * n_columns * sizeof *product);
    for (size_t row = 0; row < n_rows; row++)
        for (size_t k = 0; k < n_inner; k++)
            for (size_t column = 0; column < n_columns; column++)
                product[row * n_columns + column] +=
                    a[row * n_inner + k] * b[k * n_columns + column];
}

cudaError_t kernel_add_floats(const float *a, const float *b, float *sum, uint64_t n,
                              cudaStream_t stream)
{
    struct arithmetic job = {a, b, sum, 1, 0, n};
    return ENQUEUE(stream, run_add_floats, job);
}

cudaError_t kernel_add_integers(const uint32_t *a, const uint32_t *b, uint32_t *sum, uint64_t n,
                                cudaStream_t stream)
{
    struct arithmetic job = {a, b, sum, 1, 0, n};
    return ENQUEUE(stream, run_add_integers, job);
}

cudaError_t kernel_add_matrices(const float *a, const float *b, float *sum, unsigned n_rows,
                                unsigned n_columns, cudaStream_t stream)
{
    return kernel_add_floats(a, b, sum, (uint64_t)n_rows * n_columns, stream);
}

cudaError_t kernel_multiply_matrices(const float *a, const float *b, float *product,
                                     unsigned n_rows, unsigned n_inner, unsigned n_columns,
                                     cudaStream_t stream)
{
    struct arithmetic job = {a, b, product, n_rows, n_inner, n_columns};
    return ENQUEUE(stream, run_multiply, job);
}
