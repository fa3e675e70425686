/* test_kernels.c: every kernel gives the CPU's answers: on the emulator, as the stand-in has
 * rewritten it, and on a card. An argument is a pattern for the names of the tests to run. */
#include "kernels/kernels.h"

#include "base/bitmap.h"
#include "card_memory.h"
#include "filter/bloom/probe.h"
#include "filter/bulk.h"
#include "filter/cuckoo/probe.h"
#include "filter/keys/kmers.h"
#include "filter/sieve.h"
#include "filter/static/probe.h"

/* Sizes of work: one item, a block's share, one more, and enough to go round the grid again. */
enum { N_SIZES = 4 };

static size_t nth_size(size_t index, size_t block_items)
{
    size_t sizes[N_SIZES] = {1, block_items, block_items + 1,
                             block_items * KERNEL_MAX_BLOCKS * 3 / 2 + 5};
    return sizes[index];
}

enum { N_MEMBERS = 1500, MAX_LAYERS = 8 };

static uint64_t seed = 13;

/* ---- Filters on the card ---- */

static const struct sample {
    enum filter_kind kind;
    double error_rate;
    uint8_t tag_bits;
    uint64_t capacity;
    uint64_t fold; /* 0, or that of the sieves. The oldest of several layers stays whole */
} samples[] = {
    {FILTER_BLOOM, 1e-2, 0, N_MEMBERS, 0},      {FILTER_BLOOM, 1e-9, 0, N_MEMBERS, 0},
    {FILTER_BLOOM, 1e-4, 0, N_MEMBERS / 5, 0},  {FILTER_BLOOM, 1e-9, 0, N_MEMBERS, 1},
    {FILTER_BLOOM, 1e-3, 0, N_MEMBERS, 3},      {FILTER_BLOOM, 1e-4, 0, N_MEMBERS / 5, 2},
    {FILTER_CUCKOO, 0.1, 8, N_MEMBERS, 0},      {FILTER_CUCKOO, 0.1, 16, N_MEMBERS, 0},
    {FILTER_CUCKOO, 0.1, 32, N_MEMBERS, 0},     {FILTER_CUCKOO, 1e-3, 0, N_MEMBERS / 5, 0},
    {FILTER_CUCKOO, 0.1, 16, N_MEMBERS, 1},     {FILTER_CUCKOO, 0.1, 32, N_MEMBERS, 1},
    {FILTER_CUCKOO, 1e-3, 0, N_MEMBERS / 5, 1}, {FILTER_STATIC, 0.3, 0, N_MEMBERS, 0},
    {FILTER_STATIC, 1e-3, 0, 80000, 0},         {FILTER_STATIC, 1e-9, 0, N_MEMBERS, 0},
    {FILTER_STATIC, 1e-6, 0, 80000, 3},
};

static struct subject {
    struct filter *filter;
    struct sieve sieves[MAX_LAYERS];
    const struct table_view *views;
} subjects[COUNT_OF(samples)];

static void add_members(struct filter *filter)
{
    uint64_t digests[N_MEMBERS];
    uint8_t was_new[N_MEMBERS / 8 + 1];
    size_t n_added;
    for (size_t i = 0; i < N_MEMBERS; i++)
        digests[i] = i;
    keys_digest_words(digests, N_MEMBERS);
    assert_ok(filter_spec(filter)->kind == FILTER_STATIC
                  ? bulk_add(filter, digests, N_MEMBERS)
                  : filter_add(filter, digests, N_MEMBERS, ADD_ALWAYS, was_new, &n_added, NULL));
}

/* Makes some members miss by a single bit, as random keys almost never do. */
static void flip_bits(const struct layer *layer)
{
    unsigned lines_a_flip = layer->shape.kind == FILTER_STATIC ? 8 : 1; /* many keys share a bit */
    for (uint64_t i = 0; i < layer->size_bytes / LINE_BYTES; i += lines_a_flip) {
        uint64_t bit = random_below(&seed, 8 * layer->size_bytes);
        bitmap_put(layer->table, bit, !bitmap_get(layer->table, bit));
    }
}

static struct table_view place_layer(const struct layer *layer, const struct sieve *sieve)
{
    if (!sieve->fold)
        return sieve_view(layer, sieve, to_card(layer->table, layer->size_bytes));
    void *lines = test_malloc(sieve->size_bytes);
    sieve_derive(layer, sieve, 0, sieve->n_lines, lines);
    void *table = to_card(lines, sieve->size_bytes);
    test_free(lines);
    return sieve_view(layer, sieve, table);
}

static void place(const struct sample *sample, struct subject *subject)
{
    struct filter_spec spec = {.kind = sample->kind,
                               .capacity = sample->capacity,
                               .error_rate = sample->error_rate,
                               .tag_bits = sample->tag_bits,
                               .expansion = sample->capacity < N_MEMBERS ? 2 : 0};
    assert_ok(filter_new(&spec, (struct filter_memory){0}, &subject->filter));
    add_members(subject->filter);
    size_t n_layers = filter_n_layers(subject->filter);
    assert_in_range(n_layers, spec.expansion ? 3 : 1, MAX_LAYERS);

    struct table_view views[MAX_LAYERS];
    for (size_t i = 0; i < n_layers; i++) {
        const struct layer *layer = filter_layer(subject->filter, i);
        flip_bits(layer);
        if (sample->fold && (i > 0 || n_layers == 1))
            subject->sieves[i] = sieve_can_trim(layer)
                                     ? sieve_within(layer, layer->size_bytes / sample->fold)
                                     : sieve_of(layer, sample->fold);
        views[i] = place_layer(layer, &subject->sieves[i]);
    }
    subject->views = to_card(views, n_layers * sizeof *views);
}

/* ---- What a sieve passes, by sieve.h's words and from the layer's own table ---- */

static bool bloom_sieve_passes(const struct layer *layer, uint64_t fold, uint64_t digest)
{
    const uint64_t *words = layer->table;
    uint64_t first = bloom_block(&layer->shape, digest) / fold * fold;
    for (unsigned word = 0; word < BLOOM_BLOCK_WORDS; word++) {
        uint64_t folded = 0;
        for (uint64_t block = first; block < min_u64(first + fold, layer->shape.n_cells); block++)
            folded |= words[block * BLOOM_BLOCK_WORDS + word];
        if (!(folded >> bloom_bit(bloom_pattern(&layer->shape, digest), word) & 1))
            return false;
    }
    return true;
}

static bool cuckoo_sieve_passes(const struct layer *layer, uint64_t digest)
{
    const uint8_t *bytes = layer->table;
    uint64_t hash = cuckoo_key_hash(&layer->shape, digest);
    uint32_t tag = cuckoo_tag(&layer->shape, digest, layer->shape.tag_bits);
    uint64_t buckets[2] = {cuckoo_bucket(&layer->shape, hash)};
    buckets[1] = cuckoo_other_bucket(&layer->shape, buckets[0], tag);
    for (unsigned i = 0; i < 2 * CUCKOO_BUCKET_SLOTS; i++) {
        uint64_t slot = buckets[i % 2] * CUCKOO_BUCKET_SLOTS + i / 2;
        if (bytes[slot * layer->shape.tag_bits / 8] == (uint8_t)tag)
            return true;
    }
    return false;
}

static bool static_sieve_passes(const struct layer *layer, const struct sieve *sieve,
                                uint64_t digest)
{
    const struct ribbon whole = ribbon_of(&layer->shape), kept = ribbon_of(&sieve->view.shape);
    const uint8_t *bytes = layer->table;
    uint64_t shard = ribbon_shard(&whole, digest);
    struct ribbon_row row = ribbon_row_of(&whole, shard, bytes[shard], digest);
    for (unsigned column = 0; column < kept.n_columns + (row.unit < kept.n_wide_units); column++) {
        unsigned plane = column / 4, lane_bit = column % 4 * 16;
        unsigned sum = row.fingerprint >> (lane_bit + plane) & 1;
        for (unsigned slot = 0; slot < 64; slot++)
            sum ^= row.picks >> slot &
                   bitmap_get(bytes + ribbon_place_of(&whole, plane, row.unit + slot / 16).at,
                              lane_bit + slot % 16);
        if (sum)
            return false;
    }
    return bytes[shard] != RIBBON_NO_KEYS;
}

static bool sieve_passes(const struct layer *layer, const struct sieve *sieve, uint64_t digest)
{
    switch ((enum filter_kind)layer->shape.kind) {
    case FILTER_BLOOM:
        return bloom_sieve_passes(layer, sieve->fold, digest);
    case FILTER_CUCKOO:
        return cuckoo_sieve_passes(layer, digest);
    case FILTER_STATIC:
        return static_sieve_passes(layer, sieve, digest);
    }
    return false;
}

/* ---- Lookups ---- */

static size_t answer_bytes(size_t n_keys)
{
    return divide_up(n_keys, 64) * sizeof(uint64_t);
}

static uint8_t *cpu_answers(const struct subject *subject, const uint64_t *digests, size_t n_keys)
{
    uint8_t *bits = test_calloc(answer_bytes(n_keys), 1);
    filter_query_layers(subject->filter, digests, n_keys, bits);
    for (size_t layer = 0; layer < MAX_LAYERS; layer++)
        for (size_t i = 0; subject->sieves[layer].fold && i < n_keys; i++)
            if (sieve_passes(filter_layer(subject->filter, layer), &subject->sieves[layer],
                             digests[i]))
                bitmap_put(bits, i, true);
    return bits;
}

struct lookups {
    struct lookup_run runs[LOOKUP_MAX_RUNS];
    uint8_t *expected[LOOKUP_MAX_RUNS];
    unsigned n_runs;
};

/* A warp's keys are all absent, all members or half of each, since warps leave loops together. */
static void add_run(struct lookups *lookups, const struct subject *subject, size_t n_keys,
                    enum job_input input)
{
    uint64_t *keys = test_malloc(n_keys * sizeof *keys), *digests = test_malloc(n_keys * 8);
    for (size_t i = 0; i < n_keys; i++) {
        size_t warp = i / 32 % 5;
        bool absent = warp == 3 || (warp < 3 && random_below(&seed, 2));
        digests[i] = keys[i] = absent ? random_next(&seed) : random_below(&seed, N_MEMBERS);
    }
    keys_digest_words(digests, n_keys);
    lookups->expected[lookups->n_runs] = cpu_answers(subject, digests, n_keys);
    lookups->runs[lookups->n_runs++] = (struct lookup_run){
        .words = to_card(input == JOB_DIGESTS ? digests : keys, n_keys * sizeof *keys),
        .bits = card_results(answer_bytes(n_keys)),
        .views = subject->views,
        .n_keys = (uint32_t)n_keys,
        .n_views = (uint8_t)filter_n_layers(subject->filter),
        .input = input,
    };
    test_free(keys);
    test_free(digests);
}

static void check_launch(struct lookups *lookups)
{
    bool has_bases = lookups->runs->input == JOB_BASES;
    assert_cuda(
        (has_bases ? kernel_lookup_bases : kernel_lookup)(lookups->runs, lookups->n_runs, stream));
    for (unsigned i = 0; i < lookups->n_runs; i++) {
        const struct lookup_run *run = &lookups->runs[i];
        assert_results(run->bits, lookups->expected[i], answer_bytes(run->n_keys) << has_bases);
        test_free(lookups->expected[i]);
    }
}

TEST(lookup_probes_every_shape_of_table)
{
    enum { N_KEYS = 1000 };
    for (size_t i = 0; i < COUNT_OF(subjects); i++) {
        struct lookups lookups = {0};
        add_run(&lookups, &subjects[i], N_KEYS, JOB_DIGESTS);
        add_run(&lookups, &subjects[i], N_KEYS, JOB_WORD_KEYS);
        assert_in_range(bitmap_count(lookups.expected[0], 0, N_KEYS), N_KEYS / 4, N_KEYS * 9 / 10);
        check_launch(&lookups);
    }
}

TEST(lookup_finds_each_tile_its_run_whatever_their_lengths)
{
    static const size_t lengths[] = {1, 3, 31, 32, 33, 63, 64, 65, 449, 511, 512, 513, 1025};
    static const unsigned counts[] = {LOOKUP_MAX_RUNS, 1, 2, 7, LOOKUP_MAX_RUNS / 2 + 1};
    for (size_t i = 0, n_made = 0; i < COUNT_OF(counts); i++) {
        struct lookups lookups = {0};
        while (lookups.n_runs < counts[i])
            add_run(&lookups, &subjects[random_below(&seed, COUNT_OF(subjects))],
                    lengths[n_made++ % COUNT_OF(lengths)], random_below(&seed, 2));
        check_launch(&lookups);
    }
}

TEST(lookup_goes_round_the_grid_three_times)
{
    struct lookups lookups = {0};
    add_run(&lookups, &subjects[0], (size_t)KERNEL_MAX_BLOCKS * 512 * 5 / 2 + 77, JOB_WORD_KEYS);
    check_launch(&lookups);
}

TEST(lookup_writes_a_byte_for_each_key_if_asked)
{
    enum { N_KEYS = 1027 };
    struct lookups lookups = {0};
    add_run(&lookups, &subjects[2], N_KEYS, JOB_WORD_KEYS);
    struct lookup_run *run = lookups.runs;
    run->wants_bytes = true;
    run->bytes = card_results(N_KEYS);
    uint8_t expected[N_KEYS];
    for (size_t i = 0; i < N_KEYS; i++)
        expected[i] = bitmap_get(lookups.expected[0], i);
    test_free(lookups.expected[0]);
    assert_cuda(kernel_lookup(run, 1, stream));
    assert_results(run->bytes, expected, N_KEYS);
}

/* Returns how many of its keys have a clue. */
static size_t check_list(const struct filter *filter, const struct passed_list *list,
                         const uint64_t *digests, const uint8_t *bits, size_t n_keys)
{
    size_t n_clues = 0, n_passed = bitmap_count(bits, 0, n_keys);
    bool is_right = list->n_keys == n_passed;
    for (size_t i = 0, rank = 0; is_right && n_passed <= LIST_KEYS && i < n_keys; i++) {
        if (!bitmap_get(bits, i))
            continue;
        uint8_t clue = (uint8_t)(list->notes[rank] / TILE_KEYS), present, confirmed;
        filter_query(filter, &digests[i], 1, &present);
        filter_confirm(filter, &digests[i], &clue, 1, &confirmed);
        is_right = list->notes[rank] % TILE_KEYS == i && list->digests[rank++] == digests[i] &&
                   confirmed == present;
        n_clues += clue != CLUE_NONE;
    }
    if (!is_right)
        fail_msg("wrong answer in a list");
    return n_clues;
}

/* Tiles have from no members to more than a list holds. */
TEST(lookup_lists_what_a_sieve_passes)
{
    enum { N_TILES = 5, N_KEYS = N_TILES * TILE_KEYS - 100 };
    for (const struct subject *subject = subjects; subject < subjects + COUNT_OF(subjects);
         subject++) {
        const struct sample *sample = &samples[subject - subjects];
        if (!sample->fold)
            continue;
        uint64_t keys[N_KEYS], digests[N_KEYS];
        for (size_t i = 0; i < N_KEYS; i++) {
            bool is_member = random_below(&seed, TILE_KEYS) < i / TILE_KEYS * 22;
            digests[i] = keys[i] = is_member ? random_below(&seed, N_MEMBERS) : random_next(&seed);
        }
        keys_digest_words(digests, N_KEYS);
        struct passed_list lists[N_TILES];
        struct lookups lookups = {.expected = {cpu_answers(subject, digests, N_KEYS)}, .n_runs = 1};
        lookups.runs[0] = (struct lookup_run){.words = to_card(keys, sizeof keys),
                                              .bits = card_results(answer_bytes(N_KEYS)),
                                              .views = subject->views,
                                              .lists = card_results(sizeof lists),
                                              .n_keys = N_KEYS,
                                              .n_views = (uint8_t)filter_n_layers(subject->filter),
                                              .input = JOB_WORD_KEYS};
        uint8_t bits[N_KEYS / 8 + 1];
        memcpy(bits, lookups.expected[0], sizeof bits);
        check_launch(&lookups);
        assert_cuda(
            cudaMemcpyAsync(lists, lookups.runs->lists, sizeof lists, cudaMemcpyDefault, stream));
        assert_cuda(cudaStreamSynchronize(stream));
        size_t n_clues = 0;
        for (size_t at = 0; at < N_KEYS; at += TILE_KEYS)
            n_clues += check_list(subject->filter, &lists[at / TILE_KEYS], digests + at,
                                  bits + at / 8, min_u64(N_KEYS - at, TILE_KEYS));
        bool is_folded = sample->kind == FILTER_BLOOM && sample->fold > 1;
        assert_int_equal(n_clues > 30, lookups.runs->n_views == 1 && !is_folded);
    }
}

/* ---- Bases ---- */

/* The members are small numbers, and so are the k-mers that end in many A's. */
static void add_bases(struct lookups *lookups, const struct subject *subject, size_t n_rows,
                      unsigned span)
{
    char *bases = test_malloc((1 + n_rows) * ROW_BASES);
    uint64_t *starts = test_calloc(1 + n_rows, sizeof *starts);
    for (size_t i = 0; i < (1 + n_rows) * ROW_BASES; i++) {
        bool is_plain = i % 256 < 160 && i % 40 > 4;
        bases[i] = "AaCcGgTtUu"[random_below(&seed, is_plain ? 2 : 10)];
        if (random_below(&seed, 150) == 0)
            bases[i] = (char)random_next(&seed);
        starts[i / ROW_BASES] |= (uint64_t)(random_below(&seed, 150) == 0) << i % ROW_BASES;
    }
    struct row_bits *rows = test_calloc(n_rows, sizeof *rows);
    for (size_t row = 0; row < n_rows; row++) {
        uint64_t digests[KMERS_RUN_ROOM], *keys = &rows[row].keys;
        kmers_cut_run(span, bases + (1 + row) * ROW_BASES, 1, starts + 1 + row, keys, digests);
        uint8_t *present = cpu_answers(subject, digests, max_u64(__builtin_popcountll(*keys), 1));
        for (uint64_t rest = *keys, i = 0; rest; rest &= rest - 1)
            rows[row].hits |= bitmap_get(present, i++) ? rest & -rest : 0;
        test_free(present);
    }
    lookups->expected[lookups->n_runs] = (uint8_t *)rows;
    lookups->runs[lookups->n_runs++] = (struct lookup_run){
        .words = (uint64_t *)to_card(bases, (1 + n_rows) * ROW_BASES) + ROW_BASES / 8,
        .bits = card_results(n_rows * sizeof *rows),
        .views = subject->views,
        .starts = (uint64_t *)to_card(starts, (1 + n_rows) * sizeof *starts) + 1,
        .n_keys = (uint32_t)(n_rows * ROW_BASES),
        .n_views = (uint8_t)filter_n_layers(subject->filter),
        .input = JOB_BASES,
        .span = (uint8_t)span,
    };
    test_free(bases), test_free(starts);
}

TEST(bases_are_cut_for_every_span_and_table)
{
    static const size_t lengths[] = {1, 2, 7, 31, 32, 33, 3, 5};
    struct lookups lookups = {0};
    for (unsigned span = 1; span <= KMER_MAX_SPAN; span++)
        add_bases(&lookups, &subjects[span % COUNT_OF(subjects)], lengths[span % COUNT_OF(lengths)],
                  span);
    check_launch(&lookups);
}

TEST(bases_go_round_the_grid_three_times)
{
    /* On a card, the CPU would take too long over a grid of the full size. */
    size_t n_rows = min_u64(KERNEL_MAX_BLOCKS, 100) * 32 * 5 / 2 + 3, n_hits = 0;
    struct lookups lookups = {0};
    add_bases(&lookups, &subjects[0], n_rows, 31);
    for (size_t i = 0; i < n_rows; i++)
        n_hits += __builtin_popcountll(((const struct row_bits *)lookups.expected[0])[i].hits);
    assert_in_range(n_hits, 3 * n_rows, 30 * n_rows);
    check_launch(&lookups);
}

/* ---- Lines ---- */

static void *random_bytes(size_t size_bytes)
{
    uint64_t *words = test_malloc(round_up(size_bytes, sizeof *words));
    for (size_t i = 0; i < divide_up(size_bytes, sizeof *words); i++)
        words[i] = random_next(&seed);
    return words;
}

TEST(patch_writes_its_lines_and_no_others)
{
    for (size_t size = 0; size < N_SIZES; size++) {
        size_t n_lines = nth_size(size, 64), size_bytes = 2 * n_lines * LINE_BYTES;
        char *before = random_bytes(size_bytes), *after = random_bytes(size_bytes);
        char *table = to_card(before, size_bytes), *lines = test_malloc(n_lines * LINE_BYTES);
        void **targets = test_malloc(n_lines * sizeof *targets);
        for (size_t i = 0; i < n_lines; i++) { /* some targets come twice */
            size_t at = random_below(&seed, 2 * n_lines) * LINE_BYTES;
            targets[i] = table + at;
            memcpy(lines + i * LINE_BYTES, after + at, LINE_BYTES);
            memcpy(before + at, after + at, LINE_BYTES);
        }
        assert_cuda(kernel_patch(to_card(targets, n_lines * sizeof *targets),
                                 to_card(lines, n_lines * LINE_BYTES), n_lines, stream));
        assert_card_holds(table, before, size_bytes);
        test_free(before), test_free(after), test_free(lines), test_free(targets);
    }
}

/* The kernel's one trace: a thread whose words come to MIX_GOLDEN stores that atop the table. */
static void check_read(uint64_t n_reads, uint64_t read, unsigned word)
{
    enum { N_LINES = 4099, LINE_WORDS = LINE_BYTES / sizeof(uint32_t) };
    uint32_t *words = test_calloc(N_LINES, LINE_BYTES);
    uint64_t line = multiply_high(mix64(read), N_LINES);
    words[line * LINE_WORDS + word] = (uint32_t)MIX_GOLDEN;
    void *table = to_card(words, N_LINES * LINE_BYTES);
    for (uint64_t i = 0; i < n_reads; i++)
        if (multiply_high(mix64(i), N_LINES) == line)
            words[0] = (uint32_t)MIX_GOLDEN;
    assert_cuda(kernel_read_lines(table, N_LINES, n_reads, stream));
    assert_card_holds(table, words, N_LINES * LINE_BYTES);
    test_free(words);
}

TEST(read_lines_reads_as_many_whole_lines_as_it_is_told)
{
    for (size_t size = 0; size < N_SIZES; size++) {
        size_t n_reads = nth_size(size, 64);
        check_read(n_reads, n_reads, 1);
        for (unsigned word = 5; word < 16; word += 5)
            check_read(n_reads, n_reads - 1, word);
    }
}

/* ---- Arithmetic ---- */

/* Small whole numbers, so that every sum and product is exact. */
static float *random_floats(size_t n)
{
    float *numbers = test_malloc(n * sizeof *numbers);
    for (size_t i = 0; i < n; i++)
        numbers[i] = (float)random_below(&seed, 201) - 100;
    return numbers;
}

/* As a vector if `n_rows` is 0. */
static void check_float_sum(unsigned n_rows, size_t n_columns)
{
    size_t n = max_u64(n_rows, 1) * n_columns, size_bytes = n * sizeof(float);
    float *a = random_floats(n), *b = random_floats(n), *sum = card_results(size_bytes);
    const float *card_a = to_card(a, size_bytes), *card_b = to_card(b, size_bytes);
    assert_cuda(n_rows ? kernel_add_matrices(card_a, card_b, sum, n_rows, n_columns, stream)
                       : kernel_add_floats(card_a, card_b, sum, n, stream));
    for (size_t i = 0; i < n; i++)
        a[i] += b[i];
    assert_results(sum, a, size_bytes);
    test_free(a), test_free(b);
}

static void check_integer_sum(size_t n)
{
    size_t size_bytes = n * sizeof(uint32_t);
    uint32_t *a = random_bytes(size_bytes), *b = random_bytes(size_bytes);
    uint32_t *sum = card_results(size_bytes);
    assert_cuda(
        kernel_add_integers(to_card(a, size_bytes), to_card(b, size_bytes), sum, n, stream));
    for (size_t i = 0; i < n; i++)
        a[i] += b[i];
    assert_results(sum, a, size_bytes);
    test_free(a), test_free(b);
}

TEST(arithmetic_adds_vectors)
{
    for (size_t size = 0; size < N_SIZES; size++) {
        check_float_sum(0, nth_size(size, 256));
        check_integer_sum(nth_size(size, 256));
    }
}

static void check_product(unsigned n_rows, unsigned n_inner, unsigned n_columns)
{
    size_t size_bytes = sizeof(float) * n_rows * n_columns;
    float *a = random_floats(n_rows * n_inner), *b = random_floats(n_inner * n_columns);
    float *expected = test_calloc(size_bytes, 1), *product = card_results(size_bytes);
    for (unsigned i = 0; i < n_rows * n_columns; i++)
        for (unsigned k = 0; k < n_inner; k++)
            expected[i] += a[i / n_columns * n_inner + k] * b[k * n_columns + i % n_columns];
    assert_cuda(kernel_multiply_matrices(to_card(a, sizeof *a * n_rows * n_inner),
                                         to_card(b, sizeof *b * n_inner * n_columns), product,
                                         n_rows, n_inner, n_columns, stream));
    assert_results(product, expected, size_bytes);
    test_free(a), test_free(b), test_free(expected);
}

TEST(arithmetic_adds_and_multiplies_matrices)
{
    static const unsigned sides[][3] = {{1, 1, 1}, {16, 16, 16}, {17, 50, 35}, {40, 7, 15}};
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        check_float_sum(sides[i][0], sides[i][2]);
        check_product(sides[i][0], sides[i][1], sides[i][2]);
    }
}

static int set_up(void **state)
{
    assert_int_equal(open_stream(state), 0);
    for (size_t i = 0; i < COUNT_OF(samples); i++)
        place(&samples[i], &subjects[i]);
    return 0;
}

static int tear_down(void **state)
{
    for (size_t i = 0; i < COUNT_OF(subjects); i++)
        filter_free(subjects[i].filter);
    return close_stream(state);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lookup_probes_every_shape_of_table),
        cmocka_unit_test(lookup_finds_each_tile_its_run_whatever_their_lengths),
        cmocka_unit_test(lookup_goes_round_the_grid_three_times),
        cmocka_unit_test(lookup_writes_a_byte_for_each_key_if_asked),
        cmocka_unit_test(lookup_lists_what_a_sieve_passes),
        cmocka_unit_test(bases_are_cut_for_every_span_and_table),
        cmocka_unit_test(bases_go_round_the_grid_three_times),
        cmocka_unit_test(patch_writes_its_lines_and_no_others),
        cmocka_unit_test(read_lines_reads_as_many_whole_lines_as_it_is_told),
        cmocka_unit_test(arithmetic_adds_vectors),
        cmocka_unit_test(arithmetic_adds_and_multiplies_matrices),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
