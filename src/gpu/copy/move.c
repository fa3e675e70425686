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

bool card_copy_can_move(const struct card_copy *copy)
{
    for (size_t i = 0; i < copy->n_tables; i++)
        if (can_move(&copy->tables[i]))
            return true;
    return false;
}

bool card_copy_begin_move(struct card_copy *copy)
{
    if (copy->n_listed > 0 || !card_copy_is_current(copy))
        return false;
    struct managed *managed = copy->managed;
    for (size_t i = 0; i < copy->n_tables; i++) {
        struct card_table *table = &copy->tables[i];
        if (!can_move(table) || !managed_admit(managed, table->layer.size_bytes))
            continue;
        filter_replace_table(copy->filter, i, table->address, &managed->allocator);
        table->vacated = table->layer;
        table->layer = *filter_layer(copy->filter, i);
        table->home = HOME_MANAGED;
        copy->in_place = true;
        copy->moving = true;
        copy->has_moved = true;
    }
    return copy->moving;
}

enum status card_copy_end_move(struct card_copy *copy, struct card_queue *queue,
                               const _Atomic bool *stop)
{
    enum status status = STATUS_OK;
    for (size_t i = 0; i < copy->n_tables; i++) {
        struct card_table *table = &copy->tables[i];
        struct layer *old = &table->vacated;
        if (!old->table)
            continue;
        old->allocator->free(old->allocator->context, old->table, old->size_bytes);
        old->table = NULL;
        if (status == STATUS_OK)
            status = managed_fetch(queue, table->address, old->size_bytes, SIDE_HOST, stop);
    }
    copy->moving = false;
    return status;
}
