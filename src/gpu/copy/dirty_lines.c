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
    struct replica *replica;
    const struct layer *layer; /* the latest seen, whose table is at table_index */
    size_t table_index;
    uint64_t line_ids[PREFETCH_LINES];
    size_t n_lines;
};

static struct card_table *table_of(const struct replica *replica, uint64_t line_id)
{
    return &replica->tables[line_id >> LINE_ID_BITS];
}

static uint64_t line_of(uint64_t line_id)
{
    return line_id & ((UINT64_C(1) << LINE_ID_BITS) - 1);
}

static uint64_t *marks_of(const struct replica *replica, uint64_t line_id)
{
    return &table_of(replica, line_id)->marks[line_of(line_id) / 64];
}

static void mark_line(struct replica *replica, uint64_t line_id)
{
    uint64_t *marks = marks_of(replica, line_id), bit = UINT64_C(1) << line_id % 64;
    if (*marks & bit)
        return;
    *marks |= bit;
    struct card_table *table = table_of(replica, line_id);
    size_t n_ranges = replica->n_listed_ranges + (table->home == HOME_MANAGED);
    if (replica->n_listed < replica->max_listed && n_ranges <= MAX_LISTED_RANGES) {
        replica->listed[replica->n_listed++] = line_id;
        replica->n_listed_ranges = n_ranges;
        return;
    }
    replica->overflowed = true;
    table->all_marked = ++table->n_unlisted > table->sieve.n_lines / ALL_MARKED_DIVISOR;
}

static void queue_lines(void *context, const struct layer *layer, uint64_t first_line,
                        uint64_t n_lines)
{
    struct marker *marker = context;
    struct replica *replica = marker->replica;
    if (marker->layer != layer) {
        marker->layer = layer;
        marker->table_index = 0;
        while (marker->table_index < replica->n_tables &&
               replica->tables[marker->table_index].layer.serial != layer->serial)
            marker->table_index++;
    }
    if (marker->table_index == replica->n_tables)
        return; /* a layer that the placer has yet to see, and will send whole */

    const struct card_table *table = &replica->tables[marker->table_index];
    for (uint64_t i = first_line; i < first_line + n_lines && !table->all_marked; i++) {
        uint64_t line = table->home == HOME_MANAGED ? i - i % RANGE_LINES : i;
        if (table->sieve.fold && !sieve_line_fed_by(&table->sieve, i, &line))
            return;
        uint64_t *slot = &marker->line_ids[marker->n_lines % PREFETCH_LINES];
        if (marker->n_lines++ >= PREFETCH_LINES)
            mark_line(replica, *slot);
        *slot = replica_line_id(marker->table_index, line);
        __builtin_prefetch(&table->marks[line / 64], 1);
    }
}

void replica_mark(struct replica *replica, struct bytes effects)
{
    replica->n_writes++;
    bool tracked = false;
    for (size_t i = 0; i < replica->n_tables; i++)
        tracked |= !replica->tables[i].all_marked;
    if (!tracked)
        return;
    struct marker marker = {.replica = replica};
    effects_each_line(replica->filter, effects, queue_lines, &marker);
    for (size_t i = 0; i < min_u64(marker.n_lines, PREFETCH_LINES); i++)
        mark_line(replica, marker.line_ids[i]);
    if (replica->overflowed)
        replica->live = false;
    if (replica->n_listed > 0)
        replica->changed = true;
}

bool replica_was_disturbed(const struct replica *replica, uint64_t n_writes)
{
    if (!replica->in_place)
        return false;
    if (!rwlock_try_read(replica->lock))
        return true;
    bool written = replica->n_writes != n_writes;
    rwlock_end_read(replica->lock);
    return written;
}

void replica_read_lines(const struct card_table *table, uint64_t first_line, size_t n_lines,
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
__attribute__((always_inline)) static inline void prefetch_line(const struct replica *replica,
                                                                uint64_t line_id)
{
    const struct card_table *table = table_of(replica, line_id);
    uint64_t fold = max_u64(table->sieve.fold, 1), first_line = line_of(line_id) * fold;
    uint64_t end_line = min_u64(first_line + fold, table->layer.size_bytes / LINE_BYTES);
    for (uint64_t line = first_line; line < end_line; line++)
        __builtin_prefetch((const char *)table->layer.table + line * LINE_BYTES, 0, 2);
}

void replica_gather(const struct replica *replica, const uint64_t *line_ids, size_t n_lines,
                    struct lane *lane)
{
    assert(n_lines <= PATCH_MAX_LINES - lane->n_lines);
    for (size_t i = 0; i < min_u64(n_lines, PREFETCH_LINES); i++)
        prefetch_line(replica, line_ids[i]);
    for (size_t i = 0, n_adjacent; i < n_lines; i += n_adjacent) {
        if (i + PREFETCH_LINES < n_lines)
            prefetch_line(replica, line_ids[i + PREFETCH_LINES]);
        const struct card_table *table = table_of(replica, line_ids[i]);
        uint64_t line = line_of(line_ids[i]);
        if (table->home == HOME_MANAGED) {
            lane_add_range(lane, range_at(table, line));
            n_adjacent = 1;
            continue;
        }
        n_adjacent = 0;
        do
            lane->patch->targets[lane->n_lines + n_adjacent] =
                table->address + (line + n_adjacent) * LINE_BYTES;
        while (i + ++n_adjacent < n_lines && line_ids[i + n_adjacent] == line_ids[i] + n_adjacent);

        replica_read_lines(table, line, n_adjacent, lane->patch->lines + lane->n_lines);
        lane->n_lines += n_adjacent;
    }
}

void replica_take_list(struct replica *replica, struct lane *lane)
{
    replica_gather(replica, replica->listed, replica->n_listed, lane);
    /* Every mark is in the list, so whole words can be cleared without being read. */
    for (size_t i = 0; i < replica->n_listed; i++) {
        if (i + PREFETCH_LINES < replica->n_listed)
            __builtin_prefetch(marks_of(replica, replica->listed[i + PREFETCH_LINES]), 1);
        *marks_of(replica, replica->listed[i]) = 0;
    }
    replica->n_listed = replica->n_listed_ranges = 0;
    replica->changed = false;
}
