/* test_layout.c: the stored bits, which files depend on, and that every loop finds the same ones.
 */
#include <sys/mman.h>
#include <xxhash.h>

#include "filter/bloom/probe.h"
#include "filter/cuckoo/table.h"
#include "filter/effects.h"
#include "filter/image.h"
#include "filter/simd/simd.h"
#include "filter/state.h"
#include "support.h"

static const struct filter_spec specs[] = {
    {.capacity = 3000, .error_rate = 1e-2},
    {.capacity = 3000, .error_rate = 1e-6},
    {.capacity = 100, .error_rate = 0.3, .expansion = 2},
    {.capacity = 4000, .error_rate = 1e-3, .window_ms = 1000},
    {.kind = FILTER_CUCKOO, .capacity = 3000, .error_rate = 0.04},
    {.kind = FILTER_CUCKOO, .capacity = 3000, .error_rate = 1e-3},
    {.kind = FILTER_CUCKOO, .capacity = 3000, .error_rate = 1e-6},
    {.kind = FILTER_CUCKOO, .capacity = 200, .error_rate = 0.03, .expansion = 2},
};

/* A change here makes every stored filter answer wrongly. It needs a new layout in the file format.
 */
TEST(the_probe_arithmetic_is_pinned)
{
    const uint64_t digest = UINT64_C(0x0123456789ABCDEF), n_cells = UINT64_C(10000000019);
    struct layer_shape shape = {
        .n_cells = n_cells, .reciprocal = UINT64_MAX / n_cells, .tag_bits = 32, .pair_bits = 16};
    struct cuckoo_place place = cuckoo_place_of(&shape, digest);
    assert_int_equal(bloom_stage_hash(digest, 2), 0xD573529B34A1D093);
    assert_int_equal(bloom_block(&shape, digest), 44444444);
    assert_int_equal(bloom_pattern(&shape, digest), 0x1296FD1BD012FBF2);
    assert_int_equal(place.tag, 0xB5112CB3);
    assert_int_equal(place.buckets[0], digest % n_cells);
    assert_int_equal(place.buckets[1], 208651855);

    shape.salt = shape_salt(&shape);
    assert_int_equal(shape.salt, 0xA0CDB0BE);
    assert_int_equal(bloom_block(&shape, digest), 49743551);
    assert_int_equal(bloom_pattern(&shape, digest), 0x6666BAB038691F40);
    assert_int_equal(cuckoo_key_hash(&shape, digest), 0xCC966AFF99DEEDFB);
    assert_int_equal(cuckoo_tag(&shape, digest, 32), 0x752014CD);
    shape.n_cells = 65535;
    assert_int_equal(bloom_block(&shape, digest), 26437);
    shape.n_cells = 65536;
    assert_int_equal(bloom_block(&shape, digest), 325);
}

/* These also move with sizing and with the choice of slots, which old files survive. */
TEST(tables_descriptions_and_effects_are_pinned)
{
    const uint64_t expected[2 * COUNT_OF(specs)] = {
        0x6F46637FF2E85905, 0xF4737B4C7C94987B, 0xC2DAFEBF44D79DD4, 0x92D785BA1FB2F092,
        0x61DA32E8EF7749EA, 0x386786EDF513CC85, 0x7ECE27D16F4665A7, 0x24AE0F022BBA5FA2,
        0x7E719150DE53C9C0, 0x072BE2072C49687B, 0x21B8ABE0B4778E90, 0x66DAC84527E3E47D,
        0x74E5B91431357209, 0xB6F2E2779B27FB16, 0x793089B65991DAD4, 0x1495547777AB0C87,
    };
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        struct filter_spec spec = specs[i % COUNT_OF(specs)];
        spec.unsalted = i < COUNT_OF(specs);
        struct filter *filter = make_filter(spec);
        struct buffer bytes = {0};
        assert_ok(filter_advance(filter, 5000, &bytes));
        add_keys(filter, 0, 2900, &bytes);
        add_keys(filter, 0, 50, &bytes);
        image_describe(filter, &bytes);
        for (size_t layer = 0; layer < filter_n_layers(filter); layer++)
            buffer_append(&bytes, filter_layer(filter, layer)->table,
                          filter_layer(filter, layer)->size_bytes);
        assert_int_equal(XXH3_64bits(bytes.data, bytes.size), expected[i]);
        buffer_free(&bytes);
        filter_free(filter);
    }
}

static bool plainly_in_layer(const struct layer *layer, uint64_t digest)
{
    const struct layer_shape *shape = &layer->shape;
    if (shape->kind == FILTER_CUCKOO) {
        struct cuckoo_place place = cuckoo_place_of(shape, digest);
        for (unsigned i = 0; i < 2 * CUCKOO_BUCKET_SLOTS; i++) {
            uint64_t slot = place.buckets[i % 2] * CUCKOO_BUCKET_SLOTS + i / 2;
            if (cuckoo_slot_get(layer->table, shape->tag_bits, slot) == place.tag)
                return true;
        }
        return false;
    }
    for (unsigned stage = 0; stage < shape->n_stages; stage++) {
        uint64_t hash = bloom_stage_hash(digest, stage);
        uint64_t line = stage * shape->n_cells + bloom_block(shape, hash);
        const uint64_t *block = (const uint64_t *)layer->table + line * BLOOM_BLOCK_WORDS;
        for (unsigned word = 0; word < BLOOM_BLOCK_WORDS; word++)
            if (!(block[word] >> bloom_bit(bloom_pattern(shape, hash), word) & 1))
                return false;
    }
    return true;
}

static void check_answers(const struct filter *filter, uint64_t n_members, size_t n_keys,
                          uint64_t *seed)
{
    uint64_t *digests = allocate(n_keys * sizeof *digests);
    uint8_t *expected = allocate(bitmap_bytes(n_keys)), *present = allocate(bitmap_bytes(n_keys));
    for (size_t i = 0; i < n_keys; i++) {
        digests[i] = digest_of(random_below(seed, 2 * n_members));
        for (size_t layer = 0; layer < filter_n_layers(filter); layer++)
            if (plainly_in_layer(filter_layer(filter, layer), digests[i]))
                bitmap_put(expected, i, true);
    }
    memset(present, 0xFF, bitmap_bytes(n_keys));
    filter_query(filter, digests, n_keys, present);
    assert_memory_equal(present, expected, bitmap_bytes(n_keys) + 1);
    free(digests);
    free(expected);
    free(present);
}

static void check_all_loops(struct filter_spec spec, uint64_t n_members)
{
    struct filter *reference = make_filter(spec);
    reference->more->simd = &simd_portable;
    size_t n_new = add_keys(reference, 0, n_members, NULL);
    uint64_t seed = 3;
    for (const struct simd *const *simd = simd_all; *simd; simd++) {
        if (!(*simd)->is_supported())
            continue;
        struct filter *filter = make_filter(spec);
        filter->more->simd = *simd;
        assert_int_equal(add_keys(filter, 0, n_members, NULL), n_new);
        assert_filters_equal(filter, reference);
        for (size_t n_keys = 0; n_keys < 5000; n_keys += 1 + n_keys / 200 * 191)
            check_answers(filter, n_members, n_keys, &seed);
        filter_free(filter);
    }
    filter_free(reference);
}

TEST(every_instruction_set_gives_the_plain_answers)
{
    for (size_t i = 0; i < COUNT_OF(specs); i++)
        check_all_loops(specs[i], 3000);
    check_all_loops((struct filter_spec){.capacity = 300000, .error_rate = 1e-4}, 300000);
}

TEST(every_instruction_set_hashes_words_as_xxhash_does)
{
    for (const struct simd *const *simd = simd_all; *simd; simd++) {
        print_message("%s: %s\n", (*simd)->name, (*simd)->is_supported() ? "run" : "skipped");
        for (size_t n_keys = 0; n_keys < 200 && (*simd)->is_supported(); n_keys++) {
            uint64_t *words = digests_of(0, n_keys);
            (*simd)->digest_words((const char *)words, n_keys, words);
            for (size_t i = 0; i < n_keys; i++)
                assert_int_equal(words[i], XXH3_64bits(&(uint64_t){digest_of(i)}, 8));
            free(words);
        }
    }
}

/* Address space only: a few thousand keys touch a few thousand small pages. */
static enum status sparse_alloc(void *context, uint64_t size_bytes, void **out)
{
    (void)context;
    *out = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (*out == MAP_FAILED)
        return fail_no_memory();
    madvise(*out, size_bytes, MADV_NOHUGEPAGE);
    return STATUS_OK;
}

static void sparse_free(void *context, void *table, uint64_t size_bytes)
{
    (void)context;
    munmap(table, size_bytes);
}

static void count_in_eighths(void *context, const struct layer *layer, uint64_t line,
                             uint64_t n_lines)
{
    uint64_t *eighths = context;
    const char *bytes = (const char *)layer->table + line * LINE_BYTES;
    assert_memory_not_equal(bytes, (char[LINE_BYTES]){0}, LINE_BYTES);
    eighths[line * 8 / (layer->size_bytes / LINE_BYTES)] += n_lines;
}

TEST(no_index_wraps_at_32_bits)
{
    enum { N_KEYS = 2000 };
    const struct filter_spec huge[] = {
        {.capacity = 200000000000, .error_rate = 1e-3},
        {.kind = FILTER_CUCKOO, .capacity = 40000000000, .error_rate = 1e-3}};
    const struct table_allocator sparse = {.alloc = sparse_alloc, .free = sparse_free};
    for (size_t i = 0; i < COUNT_OF(huge); i++) {
        struct filter *filter, *replayed;
        if (filter_new(&huge[i], (struct filter_memory){.tables = &sparse}, &filter) != STATUS_OK)
            skip();
        assert_ok(filter_new(&huge[i], (struct filter_memory){.tables = &sparse}, &replayed));
        assert_true(filter_layer(filter, 0)->shape.n_cells > UINT32_MAX);
        filter->layers[0]->layer.n_keys = UINT32_MAX;

        struct buffer effects = {0};
        assert_int_equal(add_keys(filter, 0, N_KEYS, &effects), N_KEYS);
        uint64_t eighths[8] = {0};
        effects_each_line(filter, buffer_bytes(&effects), count_in_eighths, eighths);
        for (size_t part = 0; part < COUNT_OF(eighths); part++)
            assert_in_range(eighths[part], N_KEYS / 12, N_KEYS / 6);

        assert_ok(effects_replay(replayed, buffer_bytes(&effects)));
        assert_int_equal(count_present(replayed, 0, 2 * N_KEYS), N_KEYS);
        assert_int_equal(stats_of(replayed).n_keys, (uint64_t)UINT32_MAX + N_KEYS);
        buffer_free(&effects);
        filter_free(filter);
        filter_free(replayed);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_probe_arithmetic_is_pinned),
        cmocka_unit_test(tables_descriptions_and_effects_are_pinned),
        cmocka_unit_test(every_instruction_set_gives_the_plain_answers),
        cmocka_unit_test(every_instruction_set_hashes_words_as_xxhash_does),
        cmocka_unit_test(no_index_wraps_at_32_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
