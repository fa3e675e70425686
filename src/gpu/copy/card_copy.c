/* card_copy.c: the steps between a card copy's states. */
#include "gpu/copy/card_copy.h"

#include <stdlib.h>

#include "base/bitmap.h"
#include "base/log.h"
#include "base/text.h"

/* Layers are only ever added at the end, so any change shows in their count or in the newest. */
bool card_copy_note_layers(struct card_copy *copy)
{
    size_t n_layers = filter_n_layers(copy->filter);
    uint64_t newest_serial = filter_layer(copy->filter, n_layers - 1)->serial;
    if (n_layers == copy->n_layers && newest_serial == copy->newest_serial)
        return false;
    copy->n_layers = n_layers;
    copy->newest_serial = newest_serial;
    copy->live = false;
    return true;
}

void card_copy_note_effects(struct card_copy *copy, struct bytes effects)
{
    copy->n_writes++;
    dirty_lines_note(&copy->dirty, copy->filter, effects);
    if (copy->dirty.overflowed && copy->live)
        copy->live = false;
}

bool card_copy_enter(struct card_copy *copy)
{
    /* Counted first: a withdrawal does the two in the other order, so one sees the other. */
    copy->n_users++;
    if (copy->live)
        return true;
    copy->n_users--;
    return false;
}

void card_copy_leave(struct card_copy *copy)
{
    copy->n_users--;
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

void card_copy_withdraw(struct card_copy *copy)
{
    copy->live = false;
    while (copy->n_users > 0)
        card_nap();
    guests_await(&copy->guests, copy->card);
}

static enum table_home home_of(const struct card_copy *copy, const struct layer *layer)
{
    if (copy->card->options.memory == GPU_MEMORY_PINNED)
        return HOME_PINNED;
    return layer->allocator == &copy->card->managed_tables ? HOME_MANAGED : HOME_COPY;
}

size_t card_copy_copied_layers(const struct card_copy *copy, struct layer *layers)
{
    size_t n_layers = 0;
    for (size_t i = 0; i < filter_n_layers(copy->filter); i++) {
        const struct layer *layer = filter_layer(copy->filter, i);
        if (home_of(copy, layer) == HOME_COPY)
            layers[n_layers++] = *layer;
    }
    return n_layers;
}

static uint64_t dirty_bytes(const struct card_table *table)
{
    return round_up(bitmap_bytes(table->sieve.n_lines), LINE_BYTES);
}

/* A table that is refused managed memory becomes a mirror. */
static enum status allocate_copy(struct card_copy *copy, struct card_table *table,
                                 struct card_queue *queue, void **address)
{
    uint64_t size_bytes = table->sieve.size_bytes;
    enum status status = budget_take(&copy->card->budget, size_bytes);
    if (status != STATUS_OK)
        return status;
    if (table->managed)
        status = managed_alloc(queue, size_bytes, &copy->leaving, address);
    if (status != STATUS_OK && !copy->card->hung) {
        if (!copy->fell_back)
            log_warning("a table of %s is mirrored until it can have managed memory: %s",
                        text_size(size_bytes).text, status_message());
        copy->fell_back = true;
        table->managed = false;
    }
    if (!table->managed)
        status = card_alloc(size_bytes, address);
    if (status != STATUS_OK)
        budget_give(&copy->card->budget, size_bytes);
    return status;
}

static enum status allocate_table(struct card_copy *copy, struct card_table *table,
                                  struct card_queue *queue)
{
    void *address = table->layer.table, *words = table->dirty.words;
    enum status status = STATUS_OK;
    if (!words && table->home != HOME_PINNED)
        status = host_table_allocator.alloc(NULL, dirty_bytes(table), &words);
    if (status != STATUS_OK)
        return status;
    table->dirty.words = words;
    switch (table->home) {
    case HOME_COPY:
        status = allocate_copy(copy, table, queue, &address);
        break;
    case HOME_MANAGED: /* the host's address is the card's */
        break;
    case HOME_PINNED: /* the system may refuse for reasons of its own */
        if (card_pin(copy->card, table->layer.table, table->layer.size_bytes, &address) !=
            STATUS_OK)
            status = STATUS_NO_MEMORY;
        break;
    }
    if (status == STATUS_OK)
        table->address = address;
    return status;
}

static void free_table(const struct card_table *table, struct card *card)
{
    if (table->dirty.words)
        host_table_allocator.free(NULL, table->dirty.words, dirty_bytes(table));
    if (table->address && table->home == HOME_PINNED)
        card_unpin(card, table->layer.table, table->layer.size_bytes);
    if (table->address && table->home == HOME_COPY) {
        card_free(card, table->address);
        budget_give(&card->budget, table->sieve.size_bytes);
    }
}

/* Moves an old table of the same form into `table`, if there is one. */
static void adopt_table(struct card_table *table, struct card_table *old, size_t n_old)
{
    for (; n_old > 0; n_old--, old++) {
        if (old->layer.serial == table->layer.serial && old->sieve.fold == table->sieve.fold &&
            old->sieve.size_bytes == table->sieve.size_bytes && old->managed == table->managed) {
            *table = *old;
            old->address = NULL;
            old->dirty.words = NULL;
        }
    }
}

/* With the read lock, on a copy that has no tables. */
static enum status describe_tables(struct card_copy *copy, enum card_level level,
                                   uint64_t room_bytes, struct card_table *old, size_t n_old)
{
    struct layer copied[FILTER_MAX_LAYERS];
    struct sieve sieves[FILTER_MAX_LAYERS], *sieve = sieves;
    plan_sieves(copied, card_copy_copied_layers(copy, copied), level, room_bytes, sieves);
    copy->tables = calloc(filter_n_layers(copy->filter), sizeof *copy->tables);
    if (!copy->tables)
        return fail_no_memory();
    copy->n_tables = filter_n_layers(copy->filter);
    for (size_t i = 0; i < copy->n_tables; i++) {
        const struct layer *layer = filter_layer(copy->filter, i);
        struct card_table *table = &copy->tables[i];
        *table = (struct card_table){.layer = *layer, .home = home_of(copy, layer)};
        if (table->home == HOME_COPY) {
            table->sieve = *sieve++;
            table->managed =
                copy->card->options.memory == GPU_MEMORY_MANAGED && level == LEVEL_WHOLE;
        } else if (table->home == HOME_MANAGED) {
            plan_sieves(layer, 1, LEVEL_WHOLE, 0, &table->sieve);
            table->managed = table->verified = true; /* as a copy, before it moved */
        }
        adopt_table(table, old, n_old);
        copy->sieved |= table->sieve.fold != 0;
        copy->in_place |= table->home != HOME_COPY;
    }
    return dirty_lines_reset(&copy->dirty, copy->tables, copy->n_tables);
}

enum status card_copy_reshape(struct card_copy *copy, enum card_level level, uint64_t room_bytes)
{
    card_copy_withdraw(copy);
    struct card_table *old = copy->tables;
    size_t n_old = copy->n_tables;

    rwlock_read(copy->lock);
    copy->tables = NULL;
    copy->n_tables = 0;
    copy->sieved = copy->in_place = false;
    enum status status = dirty_lines_reset(&copy->dirty, NULL, 0);
    if (level != LEVEL_NONE)
        status = describe_tables(copy, level, room_bytes, old, n_old);
    rwlock_end_read(copy->lock);

    for (size_t i = 0; i < n_old; i++)
        free_table(&old[i], copy->card);
    free(old);
    card_free(copy->card, copy->views);
    copy->views = NULL;
    return status;
}

enum status card_copy_allocate(struct card_copy *copy, struct card_queue *queue)
{
    struct table_view *views = (struct table_view *)queue->patch->lines;
    enum status status = STATUS_OK;
    for (size_t i = 0; i < copy->n_tables && status == STATUS_OK; i++) {
        struct card_table *table = &copy->tables[i];
        if (!table->address)
            status = allocate_table(copy, table, queue);
        views[i] = sieve_view(&table->layer, &table->sieve, table->address);
    }

    size_t size_bytes = copy->n_tables * sizeof *views;
    void *address = NULL;
    if (status == STATUS_OK)
        status = card_alloc(size_bytes, &address);
    if (status != STATUS_OK)
        return status;
    copy->views = address;
    return card_queue_copy(queue, address, views, size_bytes);
}

bool card_copy_is_current(const struct card_copy *copy)
{
    size_t n_layers = filter_n_layers(copy->filter);
    return !copy->dirty.overflowed && copy->n_tables == n_layers &&
           copy->tables[n_layers - 1].layer.serial ==
               filter_layer(copy->filter, n_layers - 1)->serial;
}

void card_copy_go_live(struct card_copy *copy)
{
    copy->live = card_copy_is_current(copy);
}

/* A table moves by way of the card. Its copy is filled and checked there like any other, while the
 * filter is in use. Then the layer is pointed at the copy, the old table is freed, and only then
 * does the host fetch its pages. So the host never holds the table twice, and the write lock is
 * held for no more than the change of a pointer. */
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
    if (copy->dirty.n_listed > 0 || !card_copy_is_current(copy))
        return false;
    for (size_t i = 0; i < copy->n_tables; i++) {
        struct card_table *table = &copy->tables[i];
        if (!can_move(table) || !managed_admit(copy->card, table->layer.size_bytes))
            continue;
        filter_replace_table(copy->filter, i, table->address, &copy->card->managed_tables);
        table->vacated = table->layer;
        table->layer = *filter_layer(copy->filter, i);
        table->home = HOME_MANAGED;
        copy->in_place = true;
        copy->moving = true;
        copy->has_moved = true;
    }
    return copy->moving;
}

enum status card_copy_end_move(struct card_copy *copy, struct card_queue *queue)
{
    enum status status = STATUS_OK;
    uint64_t moved_bytes = 0;
    bool all_moved = true;
    for (size_t i = 0; i < copy->n_tables; i++) {
        struct card_table *table = &copy->tables[i];
        struct layer *old = &table->vacated;
        moved_bytes += table->layer.size_bytes;
        all_moved &= table->home == HOME_MANAGED;
        if (!old->table)
            continue;
        old->allocator->free(old->allocator->context, old->table, old->size_bytes);
        old->table = NULL;
        if (status == STATUS_OK)
            status =
                managed_fetch(queue, table->address, old->size_bytes, SIDE_HOST, &copy->leaving);
    }
    copy->moving = false;
    if (all_moved && copy->fell_back) {
        log_info("a filter of %s is in managed memory now", text_size(moved_bytes).text);
        copy->fell_back = false;
    }
    return status;
}
