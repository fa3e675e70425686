/* dirty_lines.c: noting the lines that a write changed, and copying them into a patch. */
#include "gpu/copy/dirty_lines.h"

#include <assert.h>
#include <stdlib.h>

#include "filter/effects.h"

enum {
    PREFETCH_LINES = 32,
    LINE_ID_BITS = 56,
    /* Past this fraction of a table, one pass over all of it is as quick as finding its lines. */
    UNTRACKED_DIVISOR = 8,
};

/* Lines wait here while their words of the bitmap are fetched. */
struct marker {
    struct dirty_lines *dirty;
    const struct layer *layer; /* the latest seen, whose table is at table_index */
    size_t table_index;
    uint64_t line_ids[PREFETCH_LINES];
    size_t n_lines;
};

static uint64_t line_id_of(size_t table_index, uint64_t line)
{
    return (uint64_t)table_index << LINE_ID_BITS | line;
}

static struct card_table *table_of(const struct dirty_lines *dirty, uint64_t line_id)
{
    return &dirty->tables[line_id >> LINE_ID_BITS];
}

static uint64_t line_of(uint64_t line_id)
{
    return line_id & ((UINT64_C(1) << LINE_ID_BITS) - 1);
}

static uint64_t *word_of(const struct dirty_lines *dirty, uint64_t line_id)
{
    return &table_of(dirty, line_id)->dirty.words[line_of(line_id) / 64];
}

enum status dirty_lines_reset(struct dirty_lines *dirty, struct card_table *tables, size_t n_tables)
{
    free(dirty->listed);
    *dirty = (struct dirty_lines){.overflowed = true};
    if (n_tables == 0)
        return STATUS_OK;
    uint64_t n_lines = 1;
    for (size_t i = 0; i < n_tables; i++)
        n_lines += tables[i].sieve.n_lines;
    dirty->max_listed = min_u64(n_lines, PATCH_MAX_LINES);
    dirty->listed = malloc(dirty->max_listed * sizeof *dirty->listed);
    if (!dirty->listed)
        return fail_no_memory();
    dirty->tables = tables;
    dirty->n_tables = n_tables;
    return STATUS_OK;
}

static void mark_line(struct dirty_lines *dirty, uint64_t line_id)
{
    uint64_t *word = word_of(dirty, line_id), bit = UINT64_C(1) << line_id % 64;
    if (*word & bit)
        return;
    *word |= bit;
    struct card_table *table = table_of(dirty, line_id);
    size_t n_ranges = dirty->n_listed_ranges + (table->home == HOME_MANAGED);
    if (dirty->n_listed < dirty->max_listed && n_ranges <= MAX_LISTED_RANGES) {
        dirty->listed[dirty->n_listed++] = line_id;
        dirty->n_listed_ranges = n_ranges;
        return;
    }
    dirty->overflowed = true;
    table->dirty.tracked = ++table->dirty.n_unlisted <= table->sieve.n_lines / UNTRACKED_DIVISOR;
}

static void queue_lines(void *context, const struct layer *layer, uint64_t first_line,
                        uint64_t n_lines)
{
    struct marker *marker = context;
    struct dirty_lines *dirty = marker->dirty;
    if (marker->layer != layer) {
        marker->layer = layer;
        marker->table_index = 0;
        while (marker->table_index < dirty->n_tables &&
               dirty->tables[marker->table_index].layer.serial != layer->serial)
            marker->table_index++;
    }
    if (marker->table_index == dirty->n_tables)
        return; /* a layer that the placer has yet to see, and will send whole */

    const struct card_table *table = &dirty->tables[marker->table_index];
    for (uint64_t i = first_line; i < first_line + n_lines && table->dirty.tracked; i++) {
        uint64_t line = table->home == HOME_MANAGED ? i - i % RANGE_LINES : i;
        if (table->sieve.fold && !sieve_line_fed_by(&table->sieve, i, &line))
            return;
        uint64_t *slot = &marker->line_ids[marker->n_lines % PREFETCH_LINES];
        if (marker->n_lines++ >= PREFETCH_LINES)
            mark_line(dirty, *slot);
        *slot = line_id_of(marker->table_index, line);
        __builtin_prefetch(&table->dirty.words[line / 64], 1);
    }
}

void dirty_lines_note(struct dirty_lines *dirty, const struct filter *filter, struct bytes effects)
{
    bool tracked = false;
    for (size_t i = 0; i < dirty->n_tables; i++)
        tracked |= dirty->tables[i].dirty.tracked;
    if (!tracked)
        return;
    struct marker marker = {.dirty = dirty};
    effects_each_line(filter, effects, queue_lines, &marker);
    for (size_t i = 0; i < min_u64(marker.n_lines, PREFETCH_LINES); i++)
        mark_line(dirty, marker.line_ids[i]);
    if (dirty->n_listed > 0)
        dirty->any_listed = true;
}

static struct range range_at(const struct card_table *table, uint64_t line)
{
    uint64_t end_line = min_u64(line + RANGE_LINES, table->sieve.n_lines);
    return (struct range){table->address, line * LINE_BYTES, end_line * LINE_BYTES};
}

/* Inlined by force: GCC finds that a function of nothing but prefetches has no effect, and drops
 * the call. */
__attribute__((always_inline)) static inline void prefetch_line(const struct dirty_lines *dirty,
                                                                uint64_t line_id)
{
    const struct card_table *table = table_of(dirty, line_id);
    uint64_t fold = max_u64(table->sieve.fold, 1), first_line = line_of(line_id) * fold;
    uint64_t end_line = min_u64(first_line + fold, table->layer.size_bytes / LINE_BYTES);
    for (uint64_t line = first_line; line < end_line; line++)
        __builtin_prefetch((const char *)table->layer.table + line * LINE_BYTES, 0, 2);
}

/* Appends what the lines should hold to the queue's patch. */
static void gather(const struct dirty_lines *dirty, const uint64_t *line_ids, size_t n_lines,
                   struct card_queue *queue)
{
    assert(n_lines <= PATCH_MAX_LINES - queue->n_lines);
    for (size_t i = 0; i < min_u64(n_lines, PREFETCH_LINES); i++)
        prefetch_line(dirty, line_ids[i]);
    for (size_t i = 0, n_adjacent; i < n_lines; i += n_adjacent) {
        if (i + PREFETCH_LINES < n_lines)
            prefetch_line(dirty, line_ids[i + PREFETCH_LINES]);
        const struct card_table *table = table_of(dirty, line_ids[i]);
        uint64_t line = line_of(line_ids[i]);
        if (table->home == HOME_MANAGED) {
            card_queue_add_range(queue, range_at(table, line));
            n_adjacent = 1;
            continue;
        }
        n_adjacent = 0;
        do
            queue->patch->targets[queue->n_lines + n_adjacent] =
                table->address + (line + n_adjacent) * LINE_BYTES;
        while (i + ++n_adjacent < n_lines && line_ids[i + n_adjacent] == line_ids[i] + n_adjacent);

        sieve_derive(&table->layer, &table->sieve, line, n_adjacent,
                     queue->patch->lines + queue->n_lines);
        queue->n_lines += n_adjacent;
    }
}

bool dirty_lines_take_list(struct dirty_lines *dirty, struct card_queue *queue)
{
    if (dirty->n_listed > PATCH_MAX_LINES - queue->n_lines ||
        dirty->n_listed_ranges > PATCH_MAX_RANGES - queue->n_ranges)
        return false;
    gather(dirty, dirty->listed, dirty->n_listed, queue);
    /* Every dirty line is in the list, so whole words can be cleared without being read. */
    for (size_t i = 0; i < dirty->n_listed; i++) {
        if (i + PREFETCH_LINES < dirty->n_listed)
            __builtin_prefetch(word_of(dirty, dirty->listed[i + PREFETCH_LINES]), 1);
        *word_of(dirty, dirty->listed[i]) = 0;
    }
    dirty->n_listed = dirty->n_listed_ranges = 0;
    dirty->any_listed = false;
    return true;
}

uint64_t dirty_lines_begin_upload(struct dirty_lines *dirty)
{
    uint64_t n_lines = 0;
    for (size_t i = 0; i < dirty->n_tables; i++) {
        struct card_table *table = &dirty->tables[i];
        if (table->home == HOME_PINNED)
            continue;
        n_lines += table->dirty.tracked ? table->dirty.n_unlisted : table->sieve.n_lines;
        table->dirty.upload_all = !table->dirty.tracked;
        table->dirty.tracked = true;
        table->dirty.n_unlisted = 0;
    }
    dirty->n_listed = dirty->n_listed_ranges = 0;
    dirty->overflowed = false;
    return n_lines;
}

uint64_t dirty_lines_take_span(struct dirty_lines *dirty, size_t table_index, uint64_t line,
                               uint64_t end_line, struct card_queue *queue)
{
    struct card_table *table = &dirty->tables[table_index];
    uint64_t ids[PATCH_MAX_LINES];
    size_t n_lines = 0;
    for (; line < end_line && queue->n_lines + n_lines + 64 <= PATCH_MAX_LINES; line += 64) {
        uint64_t word = table->dirty.upload_all ? UINT64_MAX >> (64 - min_u64(end_line - line, 64))
                                                : table->dirty.words[line / 64];
        if (table->home == HOME_MANAGED)
            word &= line % RANGE_LINES == 0;
        if (word)
            table->dirty.words[line / 64] = 0;
        for (; word; word &= word - 1)
            ids[n_lines++] = line_id_of(table_index, line + __builtin_ctzll(word));
    }
    gather(dirty, ids, n_lines, queue);
    return line;
}
