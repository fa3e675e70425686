/* merge.c: ORing one Bloom filter into another, and counting the keys of the union. */
#include "filter/merge.h"

#include <inttypes.h>
#include <math.h>

#include "base/bitmap.h"
#include "filter/bloom/probe.h"
#include "filter/change.h"

enum { STEP_LINES = 4096 };

static enum status check_kinds(const struct filter_spec *into, const struct filter_spec *from)
{
    if (into->kind != FILTER_BLOOM || from->kind != FILTER_BLOOM)
        return fail_with(STATUS_WRONG_KIND, "only Bloom filters can be merged, not cuckoo filters");
    if (into->window_ms != 0 || from->window_ms != 0)
        return fail_with(STATUS_WRONG_KIND, "a filter with a window cannot be merged");
    struct key_format a = into->key_format, b = from->key_format;
    if (a.type != b.type)
        return fail_with(STATUS_INVALID, "the key types differ: %s and %s", key_type_name(a.type),
                         key_type_name(b.type));
    if (a.hex_bytes != 0 && b.hex_bytes != 0 && a.hex_bytes != b.hex_bytes)
        return fail_with(STATUS_INVALID,
                         "the key lengths differ: %" PRIu32 " and %" PRIu32 " hex digits",
                         2 * a.hex_bytes, 2 * b.hex_bytes);
    return STATUS_OK;
}

static enum status fail_shapes(const struct filter_spec *a, const struct filter_spec *b)
{
    if (a->capacity != b->capacity)
        return fail_with(STATUS_INVALID,
                         "the shapes differ: the capacities are %" PRIu64 " and %" PRIu64,
                         a->capacity, b->capacity);
    if (a->error_rate != b->error_rate)
        return fail_with(STATUS_INVALID, "the shapes differ: the error rates are %g and %g",
                         a->error_rate, b->error_rate);
    if (a->expansion != b->expansion)
        return fail_with(STATUS_INVALID,
                         "the shapes differ: the expansions are %" PRIu32 " and %" PRIu32
                         " (0 is a filter that may not grow)",
                         a->expansion, b->expansion);
    return fail_with(STATUS_INVALID, "the shapes differ: %s",
                     a->default_sized != b->default_sized
                         ? "only one filter was created with a chosen capacity"
                         : "the tables have different sizes");
}

enum status merge_begin(const struct filter *into, const struct filter *from, struct merge *out)
{
    enum status status = check_kinds(&into->spec, &from->spec);
    if (status != STATUS_OK)
        return status;
    for (size_t i = 0; i < min_u64(into->n_layers, from->n_layers); i++) {
        const struct layer_shape *a = &into->layers[i]->layer.shape;
        const struct layer_shape *b = &from->layers[i]->layer.shape;
        if (a->n_cells != b->n_cells || a->n_stages != b->n_stages)
            return fail_shapes(&into->spec, &from->spec);
    }
    if (from->n_layers > into->n_layers)
        return fail_with(STATUS_INVALID,
                         "the shapes differ: the source has grown to %zu layers and the "
                         "destination has %zu; merge into the larger",
                         from->n_layers, into->n_layers);
    *out = (struct merge){.n_layers = from->n_layers};
    return STATUS_OK;
}

/* Each key sets a given bit of a stage with chance 1 / (64 n_cells). The estimate is kept between
 * the counts for no overlap and for whole overlap, which also covers a table with no clear bit. */
static uint64_t estimate_union(const struct merge *merge, const struct layer *into,
                               const struct layer *from)
{
    double set_share = (double)merge->n_set_bits / (8 * (double)into->size_bytes);
    double n_keys = log1p(-set_share) / log1p(-1 / (64 * (double)into->shape.n_cells)) +
                    (double)(into->n_keys - merge->n_keys_before);
    uint64_t least = max_u64(into->n_keys, from->n_keys);
    uint64_t most = min_u64(into->n_keys + from->n_keys, FILTER_MAX_COUNT);
    return (uint64_t)llround(fmin(fmax(n_keys, (double)least), (double)most));
}

static bool adds_bits(const uint64_t *into, const uint64_t *from)
{
    uint64_t added = 0;
    for (unsigned word = 0; word < BLOOM_BLOCK_WORDS; word++)
        added |= from[word] & ~into[word];
    return added != 0;
}

/* Records only the runs of lines that change, so that merging a small filter logs little. */
static void merge_lines(struct change *change, const struct layer *into, const struct layer *from,
                        uint64_t line, uint64_t end)
{
    uint64_t *words = into->table;
    const uint64_t *others = from->table;
    for (; line < end; line++) {
        uint64_t first = line;
        while (line < end &&
               adds_bits(words + line * BLOOM_BLOCK_WORDS, others + line * BLOOM_BLOCK_WORDS))
            line++;
        if (line == first)
            continue;
        for (uint64_t i = first * BLOOM_BLOCK_WORDS; i < line * BLOOM_BLOCK_WORDS; i++)
            words[i] |= others[i];
        size_t size_bytes = (line - first) * LINE_BYTES;
        char *to =
            change_append(change, EFFECT_BLOOM_LINES, into->serial, sizeof first + size_bytes);
        if (to) {
            store_u64(to, first);
            memcpy(to + sizeof first, others + first * BLOOM_BLOCK_WORDS, size_bytes);
        }
    }
}

enum status merge_step(struct merge *merge, struct filter *into, const struct filter *from,
                       struct buffer *effects)
{
    struct change change = {.filter = into, .effects = effects};
    struct layer_state *state = into->layers[merge->layer];
    const struct layer *other = &from->layers[merge->layer]->layer;
    uint64_t n_table_lines = other->size_bytes / LINE_BYTES;
    uint64_t n_lines = min_u64(n_table_lines - merge->line, STEP_LINES);

    /* A write since merge_begin() may have fixed either filter's key length. A skipped line saves
     * more room than the header of the run after it takes. */
    enum status status = check_kinds(&into->spec, &from->spec);
    if (status == STATUS_OK)
        status =
            change_reserve(&change, EFFECT_HEADER_BYTES + sizeof(uint64_t) + n_lines * LINE_BYTES);
    if (status != STATUS_OK)
        return status;
    if (into->spec.key_format.hex_bytes < from->spec.key_format.hex_bytes) {
        into->spec.key_format = from->spec.key_format;
        change.filter_counts_changed = true;
    }

    if (merge->line == 0)
        merge->n_keys_before = state->layer.n_keys;
    merge_lines(&change, &state->layer, other, merge->line, merge->line + n_lines);
    merge->n_set_bits +=
        bitmap_count(state->layer.table, merge->line * LINE_BYTES * 8, n_lines * LINE_BYTES * 8);
    merge->line += n_lines;
    if (merge->line == n_table_lines) {
        state->layer.n_keys = estimate_union(merge, &state->layer, other);
        state->counts_changed = true;
        merge->line = merge->n_set_bits = 0;
        merge->done = ++merge->layer == merge->n_layers;
    }
    change_finish(&change);
    return STATUS_OK;
}
