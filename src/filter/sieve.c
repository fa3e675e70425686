/* sieve.c: deriving a sieve from its layer's table. */
#include "filter/sieve.h"

#include <assert.h>

#include "filter/bloom/probe.h"
#include "filter/cuckoo/table.h"
#include "filter/sizing.h"

struct sieve sieve_of(const struct layer *layer, uint64_t fold)
{
    assert(fold >= 1);
    bool is_bloom = layer->shape.kind == FILTER_BLOOM;
    struct sieve sieve = {
        .fold = is_bloom ? fold : layer->shape.tag_bits / 8U,
        .n_source_lines = is_bloom ? layer->shape.n_cells : layer->size_bytes / LINE_BYTES,
    };
    sieve.n_lines = divide_up(sieve.n_source_lines, sieve.fold);
    sieve.size_bytes = sieve.n_lines * LINE_BYTES;
    return sieve;
}

double sieve_pass_share(const struct layer *layer, const struct sieve *sieve, uint64_t n_keys)
{
    struct layer_shape shape = layer->shape;
    if (shape.kind == FILTER_BLOOM)
        return sizing_stage_rate((double)n_keys / (double)shape.n_cells *
                                 (double)min_u64(sieve->fold, shape.n_cells));
    shape.tag_bits = 8;
    return sizing_rate(&shape, n_keys);
}

static void fold_blocks(const uint64_t *words, uint64_t n_blocks, char *out)
{
    uint64_t folded[BLOOM_BLOCK_WORDS] = {0};
    for (uint64_t block = 0; block < n_blocks; block++)
#pragma GCC unroll 8
        for (unsigned word = 0; word < BLOOM_BLOCK_WORDS; word++)
            folded[word] |= words[block * BLOOM_BLOCK_WORDS + word];
    memcpy(out, folded, sizeof folded);
}

/* Inlined with a constant tag size, this becomes vector code. */
static inline void narrow_tags(const void *tags, unsigned tag_bits, uint64_t n_lines, char *out)
{
    uint8_t low_bytes[LINE_BYTES] = {0};
    if (n_lines == tag_bits / 8)
        for (unsigned slot = 0; slot < LINE_BYTES; slot++)
            low_bytes[slot] = (uint8_t)cuckoo_slot_get(tags, tag_bits, slot);
    else /* the table ends within this sieve line */
        for (unsigned slot = 0; slot < n_lines * LINE_BYTES / (tag_bits / 8); slot++)
            low_bytes[slot] = (uint8_t)cuckoo_slot_get(tags, tag_bits, slot);
    memcpy(out, low_bytes, sizeof low_bytes);
}

void sieve_derive(const struct layer *layer, const struct sieve *sieve, uint64_t first_line,
                  uint64_t n_lines, void *out)
{
    assert(first_line <= sieve->n_lines && n_lines <= sieve->n_lines - first_line);
    for (uint64_t i = 0; i < n_lines; i++) {
        uint64_t source = (first_line + i) * sieve->fold;
        uint64_t n_sources = min_u64(sieve->fold, sieve->n_source_lines - source);
        const void *from = (const char *)layer->table + source * LINE_BYTES;
        char *to = (char *)out + i * LINE_BYTES;
        if (sieve->fold == 1)
            memcpy(to, from, LINE_BYTES);
        else if (layer->shape.kind == FILTER_BLOOM)
            fold_blocks(from, n_sources, to);
        else if (layer->shape.tag_bits == 16)
            narrow_tags(from, 16, n_sources, to);
        else
            narrow_tags(from, 32, n_sources, to);
    }
}
