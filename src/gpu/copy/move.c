/* move.c: a copy in managed memory takes the place of the host's table.
 *
 * The table goes by way of the card. Its copy is filled and checked there like any other, while the
 * filter is in use. Then the layer is pointed at the copy, the old table is freed, and only then
 * does the host fetch its pages. So the host never holds the table twice, and the write lock is
 * held for no more than the change of a pointer. */
#include "gpu/copy/card_copy.h"

static bool can_move(const struct card_table *table)
{
    return table->managed && table->home == HOME_COPY;
}

bool replica_can_move(const struct replica *replica)
{
    for (size_t i = 0; i < replica->n_tables; i++)
        if (can_move(&replica->tables[i]))
            return true;
    return false;
}

bool replica_begin_move(struct replica *replica)
{
    if (replica->n_listed > 0 || !replica_is_current(replica))
        return false;
    struct managed *managed = replica->managed;
    for (size_t i = 0; i < replica->n_tables; i++) {
        struct card_table *table = &replica->tables[i];
        if (!can_move(table) || !managed_admit(managed, table->layer.size_bytes))
            continue;
        filter_replace_table(replica->filter, i, table->address, &managed->allocator);
        table->vacated = table->layer;
        table->layer = *filter_layer(replica->filter, i);
        table->home = HOME_MANAGED;
        replica->in_place = true;
        replica->moving = true;
        replica->has_moved = true;
    }
    return replica->moving;
}

enum status replica_end_move(struct replica *replica, struct lane *lane, const _Atomic bool *stop)
{
    enum status status = STATUS_OK;
    for (size_t i = 0; i < replica->n_tables; i++) {
        struct card_table *table = &replica->tables[i];
        struct layer *old = &table->vacated;
        if (!old->table)
            continue;
        old->allocator->free(old->allocator->context, old->table, old->size_bytes);
        old->table = NULL;
        if (status == STATUS_OK)
            status = managed_fetch(lane, table->address, old->size_bytes, SIDE_HOST, stop);
    }
    replica->moving = false;
    return status;
}
