/* body.h: the loops of simd.h, written once. Each instruction set defines these and includes it:
 *
 *   LOOP                             the attributes that select the instruction set
 *   block_lacks(block, pattern)      a byte, not 0 if a bit of the pattern is clear in the block
 *   block_lacking(block, pattern)    the same, with a bit for each word in which one is
 *   block_set(block, pattern)
 *
 * Keys go a group at a time. A group's hashing is a loop of fixed length, which the compiler turns
 * into vector code, and each probe prefetches for the key one group ahead. */
#pragma once

#include "filter/bloom/group_keys.h"
#include "filter/bloom/probe.h"
#include "filter/cuckoo/table.h"
#include "filter/keys/word_digest.h"
#include "filter/simd/simd.h"

#define LOOP_PART LOOP __attribute__((always_inline)) static inline
#define LOOP_ENTRY LOOP __attribute__((flatten)) static

/* Into the second-level cache, which can wait for more lines at once than the first. */
LOOP_PART void prefetch_line(const void *address)
{
    __builtin_prefetch(address, 0, 2);
}

/* Bit i says that byte i is 0. */
LOOP_PART uint64_t zero_bytes(const uint8_t *bytes, size_t n_bytes)
{
    const uint64_t low7 = UINT64_C(0x7F7F7F7F7F7F7F7F);
    uint64_t bits = 0;
    for (size_t at = 0; at < n_bytes; at += 8) {
        uint64_t word = load_u64(bytes + at);
        uint64_t tops = ~(((word & low7) + low7) | word | low7);
        bits |= (tops * UINT64_C(0x0002040810204081) >> 56) << at;
    }
    return bits & UINT64_MAX >> (GROUP_KEYS - n_bytes);
}

LOOP_ENTRY void digest_words(const char *words, size_t n_keys, uint64_t *digests)
{
#pragma omp simd
    for (size_t i = 0; i < n_keys; i++)
        digests[i] = word_digest(load_u64(words + i * sizeof *digests));
}

#include "filter/simd/kmers.h"
#include "filter/simd/rows.h"

/* ---- Bloom ---- */

struct bloom_group {
    _Alignas(LINE_BYTES) uint64_t block_hashes[GROUP_KEYS], patterns[GROUP_KEYS];
};

LOOP_PART void bloom_hash_group(const struct layer_shape *shape, const uint64_t *restrict hashes,
                                size_t n_keys, struct bloom_group *restrict group)
{
    for (size_t i = 0; i < n_keys; i++) {
        group->block_hashes[i] = bloom_block_hash(shape, hashes[i]);
        group->patterns[i] = bloom_pattern(shape, hashes[i]);
    }
}

LOOP_PART char *bloom_block_of(char *blocks, uint64_t n_blocks, const struct bloom_group *group,
                               size_t i)
{
    return blocks + multiply_high(group->block_hashes[i], n_blocks) * LINE_BYTES;
}

/* Returns which keys had all their bits already. `ahead` is n_keys to prefetch for. */
LOOP_PART uint64_t bloom_probe_group(char *blocks, uint64_t n_blocks,
                                     const struct bloom_group *group,
                                     const struct bloom_group *ahead, size_t n_keys, bool setting)
{
    uint8_t lacks[GROUP_KEYS] = {0};
#pragma GCC unroll 8
    for (size_t i = 0; i < n_keys; i++) {
        if (ahead)
            prefetch_line(bloom_block_of(blocks, n_blocks, ahead, i));
        char *block = bloom_block_of(blocks, n_blocks, group, i);
        uint8_t lacking = block_lacks(block, group->patterns[i]);
        lacks[i] = lacking;
        if (setting && lacking) /* a needless write would cost a managed page its card copy */
            block_set(block, group->patterns[i]);
    }
    return zero_bytes(lacks, n_keys);
}

LOOP_PART void bloom_run(char *blocks, struct layer_shape shape, const uint64_t *hashes,
                         size_t n_keys, bool setting, uint64_t *answers)
{
    const uint64_t flip = setting ? UINT64_MAX : 0, n_blocks = shape.n_cells;
    bool cached = n_blocks * LINE_BYTES <= CACHED_TABLE_BYTES;
    struct bloom_group groups[2], *current = &groups[0], *next = &groups[1];

    /* Each round hashes one group, and probes the group before if that is whole. */
    for (size_t at = 0;; at += GROUP_KEYS) {
        size_t n_next = min_u64(n_keys - at, GROUP_KEYS);
        if (n_next == GROUP_KEYS)
            bloom_hash_group(&shape, hashes + at, GROUP_KEYS, next);
        else
            bloom_hash_group(&shape, hashes + at, n_next, next);
        if (!cached && at > 0 && n_next == GROUP_KEYS) {
            *answers++ =
                flip ^ bloom_probe_group(blocks, n_blocks, current, next, GROUP_KEYS, setting);
        } else {
            for (size_t i = 0; !cached && i < n_next; i++)
                prefetch_line(bloom_block_of(blocks, n_blocks, next, i));
            if (at > 0)
                *answers++ =
                    flip ^ bloom_probe_group(blocks, n_blocks, current, NULL, GROUP_KEYS, setting);
        }
        if (n_next < GROUP_KEYS)
            break;
        struct bloom_group *done = current;
        current = next;
        next = done;
    }
    size_t n_last = n_keys % GROUP_KEYS;
    if (n_last > 0)
        *answers = flip >> (GROUP_KEYS - n_last) ^
                   bloom_probe_group(blocks, n_blocks, next, NULL, n_last, setting);
}

LOOP_ENTRY void bloom_test(const void *blocks, const struct layer_shape *shape,
                           const uint64_t *hashes, size_t n_keys, uint64_t *passed)
{
    bloom_run((char *)blocks, *shape, hashes, n_keys, false, passed);
}

LOOP_ENTRY void bloom_set(void *blocks, const struct layer_shape *shape, const uint64_t *hashes,
                          size_t n_keys, uint64_t *changed)
{
    bloom_run(blocks, *shape, hashes, n_keys, true, changed);
}

/* ---- Bloom, conditional adds. A group's tests all come before its sets. ---- */

enum probe_action { PROBE_PREFETCH, PROBE_TEST, PROBE_SET };

/* Says whether the key lacked a bit in any stage. */
LOOP_PART bool bloom_key(struct table_view view, uint64_t digest, enum probe_action action)
{
    uint8_t lacking = 0;
    for (unsigned stage = 0; stage < view.shape.n_stages; stage++) {
        uint64_t hash = bloom_stage_hash(digest, stage), n_blocks = view.shape.n_cells;
        char *block =
            (char *)view.table + (stage * n_blocks + bloom_block(&view.shape, hash)) * LINE_BYTES;
        if (action == PROBE_PREFETCH)
            prefetch_line(block);
        else
            lacking |= block_lacks(block, bloom_pattern(&view.shape, hash));
        if (action == PROBE_SET && lacking)
            block_set(block, bloom_pattern(&view.shape, hash));
    }
    return lacking;
}

LOOP_PART size_t bloom_take(struct table_view view, const struct group_keys *groups)
{
    const struct group_run run = groups->run;
    const uint32_t *ends = groups->ends;
    uint64_t *keys = groups->keys;
    size_t at = 0, last = groups->n_keys - 1, n_fresh = 0;
    for (size_t i = 0; i < min_u64(groups->n_keys, GROUP_KEYS); i++)
        bloom_key(view, keys[i], PROBE_PREFETCH);
    for (size_t group = run.add.n_applied; group < run.add.n_groups; group++, ends += 2) {
        size_t first = at, n_absent[2] = {0};
#pragma GCC unroll 2
        for (size_t half = 0; half < 2; half++)
            for (size_t end = ends[half]; at < end; at++) {
                bloom_key(view, keys[min_u64(at + GROUP_KEYS, last)], PROBE_PREFETCH);
                n_absent[half] += bloom_key(view, keys[at], PROBE_TEST);
            }
        if (run_judge(&run, group, n_absent[0], n_absent[1]))
            for (size_t i = first; i < at; i++) {
                uint64_t digest = keys[n_fresh] = keys[i];
                n_fresh += bloom_key(view, digest, PROBE_SET);
            }
    }
    return n_fresh;
}

LOOP_ENTRY size_t bloom_take_groups(const struct layer *layer, const struct group_keys *groups)
{
    struct table_view view = {.table = layer->table, .shape = layer->shape};
    if (view.shape.n_stages != 1)
        return bloom_take(view, groups);
    view.shape.n_stages = 1; /* now a constant */
    return bloom_take(view, groups);
}

LOOP_PART char *bloom_probed_block(const struct probes *probes, size_t i)
{
    return probes->blocks + bloom_block(&probes->shape, probes->hashes[i]) * LINE_BYTES;
}

/* Takes back what these probes set, and tries them again. A group's tests all precede its sets. */
LOOP_PART void bloom_redo(struct probes probes, const uint32_t *picked, size_t first, size_t end)
{
#define PLACE(i) (picked ? picked[i] : (i))
#define BLOCK(i) bloom_probed_block(&probes, PLACE(i))
#define PATTERN(i) bloom_pattern(&probes.shape, probes.hashes[PLACE(i)])
    for (size_t i = first; i < end; i++) {
        uint64_t *words = (void *)BLOCK(i), set_words = probes.outcomes[PLACE(i)].set_words;
#pragma GCC unroll 8
        for (unsigned word = 0; word < BLOOM_BLOCK_WORDS; word++)
            words[word] &= ~((set_words >> word & 1) << bloom_bit(PATTERN(i), word));
    }
    for (size_t at = first; at < end; first = at) {
        uint32_t group = probes.groups[PLACE(at)];
        for (; at < end && probes.groups[PLACE(at)] == group; at++)
            probes.outcomes[PLACE(at)] = (struct outcome){block_lacks(BLOCK(at), PATTERN(at)), 0};
        for (size_t i = first; i < at && !(probes.guesses[group] & GUESS_REFUSED); i++)
            if ((probes.outcomes[PLACE(i)].set_words = block_lacking(BLOCK(i), PATTERN(i))))
                block_set(BLOCK(i), PATTERN(i));
    }
#undef PLACE
#undef BLOCK
#undef PATTERN
}

/* Tests and sets in one pass, which is right unless a group meets a block twice. */
LOOP_PART void bloom_try_all(struct probes probes, size_t n_probes)
{
    uint16_t last_groups[4096] = {0}; /* to set a bit in any block with this remainder */
    for (size_t i = 0; i < min_u64(n_probes, GROUP_KEYS); i++)
        prefetch_line(bloom_probed_block(&probes, i));
    for (size_t i = 0, doubted_end = 0, doubted_first = 0; i < n_probes;) {
        prefetch_line(bloom_probed_block(&probes, min_u64(i + GROUP_KEYS, n_probes - 1)));
        char *block = bloom_probed_block(&probes, i);
        uint16_t *last_group = &last_groups[(uintptr_t)block / LINE_BYTES % COUNT_OF(last_groups)];
        uint64_t pattern = bloom_pattern(&probes.shape, probes.hashes[i]);
        uint8_t lacking = block_lacking(block, pattern);
        uint32_t group = probes.groups[i];
        probes.outcomes[i] = (struct outcome){lacking, lacking};
        if (lacking) {
            block_set(block, pattern);
            *last_group = (uint16_t)group;
        } else if (*last_group == (uint16_t)group && i >= doubted_end) {
            for (doubted_first = i; doubted_first > 0 && probes.groups[doubted_first - 1] == group;)
                doubted_first--;
            for (doubted_end = i; doubted_end < n_probes && probes.groups[doubted_end] == group;)
                doubted_end++;
        }
        if (++i == doubted_end)
            bloom_redo(probes, NULL, doubted_first, doubted_end);
    }
}

LOOP_ENTRY void bloom_try_probes(const struct probes *probes, const uint32_t *picked,
                                 size_t n_probes)
{
    if (picked)
        bloom_redo(*probes, picked, 0, n_probes);
    else
        bloom_try_all(*probes, n_probes);
}

/* ---- Cuckoo ---- */

struct cuckoo_group {
    uint64_t key_hashes[GROUP_KEYS], tags[GROUP_KEYS], pair_hashes[GROUP_KEYS],
        buckets[2][GROUP_KEYS];
};

LOOP_PART void cuckoo_hash_group(const struct layer_shape *shape, const uint64_t *restrict digests,
                                 size_t n_keys, struct cuckoo_group *restrict group)
{
    for (size_t i = 0; i < n_keys; i++) {
        group->key_hashes[i] = cuckoo_key_hash(shape, digests[i]);
        uint32_t tag = cuckoo_tag(shape, digests[i], shape->tag_bits);
        group->tags[i] = tag;
        group->pair_hashes[i] = cuckoo_pair_hash(shape, tag);
    }
}

/* A clue makes both buckets the same one. Which it is would be a branch to mispredict. */
LOOP_PART void cuckoo_locate(const char *table, const struct layer_shape *shape,
                             struct cuckoo_group *group, size_t i, uint8_t clue)
{
    uint64_t first = cuckoo_bucket(shape, group->key_hashes[i]);
    uint64_t second = cuckoo_paired_bucket(shape, first, group->pair_hashes[i]);
    uint64_t differ = first ^ second;
    first ^= differ & -(uint64_t)(clue == CLUE_OTHER_BUCKET);
    second ^= differ & -(uint64_t)(clue == CLUE_FIRST_BUCKET);
    group->buckets[0][i] = first;
    group->buckets[1][i] = second;
    prefetch_line(table + first * cuckoo_bucket_bytes(shape->tag_bits));
    if (clue == CLUE_NONE)
        prefetch_line(table + second * cuckoo_bucket_bytes(shape->tag_bits));
}

LOOP_PART void cuckoo_run(const struct layer *layer, unsigned tag_bits, const uint64_t *digests,
                          const uint8_t *clues, size_t n_keys, uint64_t *passed)
{
    struct layer_shape shape = layer->shape;
    shape.tag_bits = (uint8_t)tag_bits; /* now a constant */
    const char *table = layer->table;
    size_t bucket_bytes = cuckoo_bucket_bytes(tag_bits);
    struct cuckoo_group groups[2], *current = &groups[0], *next = &groups[1];

    /* Each round locates one group while it tests the group before. */
    size_t n_current = 0;
    for (size_t at = 0; at < n_keys || n_current > 0;) {
        size_t n_next = min_u64(n_keys - at, GROUP_KEYS);
        if (n_next == GROUP_KEYS)
            cuckoo_hash_group(&shape, digests + at, GROUP_KEYS, next);
        else
            cuckoo_hash_group(&shape, digests + at, n_next, next);

        uint8_t lacks[GROUP_KEYS] = {0};
        for (size_t i = 0; i < max_u64(n_current, n_next); i++) {
            if (i < n_next && clues)
                cuckoo_locate(table, &shape, next, i, clues[at + i]);
            else if (i < n_next)
                cuckoo_locate(table, &shape, next, i, CLUE_NONE);
            if (i < n_current)
                lacks[i] = !cuckoo_either_holds(table + current->buckets[0][i] * bucket_bytes,
                                                table + current->buckets[1][i] * bucket_bytes,
                                                tag_bits, (uint32_t)current->tags[i]);
        }
        if (n_current > 0)
            *passed++ = zero_bytes(lacks, n_current);

        struct cuckoo_group *done = current;
        current = next;
        next = done;
        n_current = n_next;
        at += n_next;
    }
}

LOOP_ENTRY void cuckoo_test(const struct layer *layer, const uint64_t *digests,
                            const uint8_t *clues, size_t n_keys, uint64_t *passed)
{
    if (layer->shape.tag_bits == 8)
        cuckoo_run(layer, 8, digests, clues, n_keys, passed);
    else if (layer->shape.tag_bits == 16)
        cuckoo_run(layer, 16, digests, clues, n_keys, passed);
    else
        cuckoo_run(layer, 32, digests, clues, n_keys, passed);
}

#include "filter/static/loops.h"
#include "filter/static/solve.h"

#define SIMD_NAMED(text)                                                                           \
    {                                                                                              \
        .name = (text), .is_supported = is_supported, .digest_words = digest_words,                \
        .cut_kmers = cut_kmers, .count_rows = count_rows, .bloom_test = bloom_test,                \
        .bloom_set = bloom_set, .bloom_take_groups = bloom_take_groups,                            \
        .bloom_try_probes = bloom_try_probes, .cuckoo_test = cuckoo_test,                          \
        .static_test = static_test, .static_solve = static_solve                                   \
    }
