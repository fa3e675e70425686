/* dirty_lines.c: noting the lines that a write changed, and copying them into a patch. */
#include <assert.h>

#include "filter/effects.h"
#include "gpu/copy/card_copy.h"

enum {
    PREFETCH_LINES = 32,
    /* Past this fraction of a table, one pass over all of it is as quick as finding its lines. */
    ALL_MARKED_DIVISOR = 8,
};

/* Lines wait here while their words of the bitmap are fetched. */
struct marker {
    struct card_copy *copy;
    const struct layer *layer; /* the latest seen, whose table is at table_index */
    size_t table_index;
    uint64_t line_ids[PREFETCH_LINES];
    size_t n_lines;
};

static struct card_table *table_of(const struct card_copy *copy, uint64_t line_id)
{
    return &copy->tables[line_id >> LINE_ID_BITS];
}

static uint64_t line_of(uint64_t line_id)
{
    return line_id & ((UINT64_C(1) << LINE_ID_BITS) - 1);
}

static uint64_t *marks_of(const struct card_copy *copy, uint64_t line_id)
{
    return &table_of(copy, line_id)->marks[line_of(line_id) / 64];
}

static void mark_line(struct card_copy *copy, uint64_t line_id)
{
    uint64_t *marks = marks_of(copy, line_id), bit = UINT64_C(1) << line_id % 64;
    if (*marks & bit)
        return;
    *marks |= bit;
    struct card_table *table = table_of(copy, line_id);
    size_t n_ranges = copy->n_listed_ranges + (table->home == HOME_MANAGED);
    if (copy->n_listed < copy->max_listed && n_ranges <= MAX_LISTED_RANGES) {
        copy->listed[copy->n_listed++] = line_id;
        copy->n_listed_ranges = n_ranges;
        return;
    }
    copy->overflowed = true;
    table->all_marked = ++table->n_unlisted > table->sieve.n_lines / ALL_MARKED_DIVISOR;
}

static void queue_lines(void *context, const struct layer *layer, uint64_t first_line,
                        uint64_t n_lines)
{
    struct marker *marker = context;
    struct card_copy *copy = marker->copy;
    if (marker->layer != layer) {
        marker->layer = layer;
        marker->table_index = 0;
        while (marker->table_index < copy->n_tables &&
               copy->tables[marker->table_index].layer.serial != layer->serial)
            marker->table_index++;
    }
    if (marker->table_index == copy->n_tables)
        return; /* a layer that the placer has yet to see, and will send whole */

    const struct card_table *table = &copy->tables[marker->table_index];
    for (uint64_t i = first_line; i < first_line + n_lines && !table->all_marked; i++) {
        uint64_t line = table->home == HOME_MANAGED ? i - i % RANGE_LINES : i;
        if (table->sieve.fold && !sieve_line_fed_by(&table->sieve, i, &line))
            return;
        uint64_t *slot = &marker->line_ids[marker->n_lines % PREFETCH_LINES];
        if (marker->n_lines++ >= PREFETCH_LINES)
            mark_line(copy, *slot);
        *slot = card_copy_line_id(marker->table_index, line);
        __builtin_prefetch(&table->marks[line / 64], 1);
    }
}

void card_copy_mark(struct card_copy *copy, struct bytes effects)
{
    copy->n_writes++;
    bool tracked = false;
    for (size_t i = 0; i < copy->n_tables; i++)
        tracked |= !copy->tables[i].all_marked;
    if (!tracked)
        return;
    struct marker marker = {.copy = copy};
    effects_each_line(copy->filter, effects, queue_lines, &marker);
    for (size_t i = 0; i < min_u64(marker.n_lines, PREFETCH_LINES); i++)
        mark_line(copy, marker.line_ids[i]);
    if (copy->overflowed)
        copy->live = false;
    if (copy->n_listed > 0)
        copy->changed = true;
}

bool card_copy_was_disturbed(const struct card_copy *copy, uint64_t n_writes)
{
    if (!copy->in_place)
        return false;
    if (!rwlock_try_read(copy->lock))
        return true;
    bool written = copy->n_writes != n_writes;
    rwlock_end_read(copy->lock);
    return written;
}

void card_copy_read_lines(const struct card_table *table, uint64_t first_line, size_t n_lines,
                          void *out)
{
    if (table->sieve.fold)
        sieve_derive(&table->layer, &table->sieve, first_line, n_lines, out);
    else
        memcpy(out, (const char *)table->layer.table + first_line * LINE_BYTES,
               n_lines * LINE_BYTES);
}

static struct range range_at(const struct card_table *table, uint64_t line)
{
    uint64_t end_line = min_u64(line + RANGE_LINES, table->sieve.n_lines);
    return (struct range){table->address, line * LINE_BYTES, end_line * LINE_BYTES};
}

/* Inlined by force: GCC finds that a function of nothing but prefetches has no effect, and drops
 * the call. */
__attribute__((always_inline)) static inline void prefetch_line(const struct card_copy *copy,
                                                                uint64_t line_id)
{
    const struct card_table *table = table_of(copy, line_id);
    uint64_t fold = max_u64(table->sieve.fold, 1), first_line = line_of(line_id) * fold;
    uint64_t end_line = min_u64(first_line + fold, table->layer.size_bytes / LINE_BYTES);
    for (uint64_t line = first_line; line < end_line; line++)
        __builtin_prefetch((const char *)table->layer.table + line * LINE_BYTES, 0, 2);
}

void card_copy_gather(const struct card_copy *copy, const uint64_t *line_ids, size_t n_lines,
                      struct card_queue *queue)
{
    assert(n_lines <= PATCH_MAX_LINES - queue->n_lines);
    for (size_t i = 0; i < min_u64(n_lines, PREFETCH_LINES); i++)
        prefetch_line(copy, line_ids[i]);
    for (size_t i = 0, n_adjacent; i < n_lines; i += n_adjacent) {
        if (i + PREFETCH_LINES < n_lines)
            prefetch_line(copy, line_ids[i + PREFETCH_LINES]);
        const struct card_table *table = table_of(copy, line_ids[i]);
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

        card_copy_read_lines(table, line, n_adjacent, queue->patch->lines + queue->n_lines);
        queue->n_lines += n_adjacent;
    }
}

void card_copy_take_list(struct card_copy *copy, struct card_queue *queue)
{
    card_copy_gather(copy, copy->listed, copy->n_listed, queue);
    /* Every mark is in the list, so whole words can be cleared without being read. */
    for (size_t i = 0; i < copy->n_listed; i++) {
        if (i + PREFETCH_LINES < copy->n_listed)
            __builtin_prefetch(marks_of(copy, copy->listed[i + PREFETCH_LINES]), 1);
        *marks_of(copy, copy->listed[i]) = 0;
    }
    copy->n_listed = copy->n_listed_ranges = 0;
    copy->changed = false;
}
