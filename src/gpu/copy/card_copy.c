/* card_copy.c: which tables a filter has on the card, and their memory. */
#include "gpu/copy/card_copy.h"

#include <stdlib.h>

#include "base/bitmap.h"
#include "base/log.h"
#include "base/text.h"

bool card_copy_enter(struct card_copy *copy)
{
    /* Counted first: card_copy_withdraw() does the two in the other order, so one sees the other.
     */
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

void card_copy_withdraw(struct card_copy *copy)
{
    copy->live = false;
    while (copy->n_users > 0)
        card_nap();
}

static enum table_home home_of(const struct card_copy *copy, const struct layer *layer)
{
    if (copy->memory == GPU_MEMORY_PINNED)
        return HOME_PINNED;
    return layer->allocator == &copy->managed->allocator ? HOME_MANAGED : HOME_COPY;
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

static uint64_t marks_bytes(const struct card_table *table)
{
    return round_up(bitmap_bytes(table->sieve.n_lines), LINE_BYTES);
}

static void free_table(struct card *card, const struct card_table *table)
{
    if (table->marks)
        host_table_allocator.free(host_table_allocator.context, table->marks, marks_bytes(table));
    if (table->address && table->home == HOME_PINNED)
        card_unpin(card, table->layer.table, table->layer.size_bytes);
    if (table->address && table->home == HOME_COPY) {
        card_free(card, table->address);
        budget_give(&card->budget, table->sieve.size_bytes);
    }
}

/* Moves the copy's own table of the same form into `table`, if it has one. */
static void adopt_table(struct card_copy *copy, struct card_table *table)
{
    for (size_t i = 0; i < copy->n_tables; i++) {
        struct card_table *old = &copy->tables[i];
        if (old->layer.serial == table->layer.serial && old->sieve.fold == table->sieve.fold &&
            old->managed == table->managed) {
            *table = *old;
            old->address = NULL;
            old->marks = NULL;
        }
    }
}

/* Returns the number of lines that can be marked. */
static uint64_t describe_tables(const struct card_copy *copy, enum card_level level,
                                struct card_table *tables)
{
    struct layer copied[FILTER_MAX_LAYERS];
    struct sieve sieves[FILTER_MAX_LAYERS], *sieve = sieves;
    plan_sieves(copied, card_copy_copied_layers(copy, copied), level, sieves);
    uint64_t n_lines = 0;
    for (size_t i = 0; i < filter_n_layers(copy->filter); i++) {
        const struct layer *layer = filter_layer(copy->filter, i);
        struct card_table *table = &tables[i];
        *table =
            (struct card_table){.layer = *layer, .home = home_of(copy, layer), .all_marked = true};
        if (table->home == HOME_COPY) {
            table->sieve = *sieve++;
            table->managed = copy->memory == GPU_MEMORY_MANAGED && level == LEVEL_WHOLE;
        } else if (table->home == HOME_MANAGED) {
            plan_sieves(layer, 1, LEVEL_WHOLE, &table->sieve);
            table->managed = table->verified = true; /* as a copy, before it moved */
        }
        n_lines += table->sieve.n_lines;
    }
    return n_lines;
}

/* With the read lock. Changes nothing but *out on failure. */
static enum status lay_out(struct card_copy *copy, enum card_level level, struct card_copy *out)
{
    size_t n_tables = filter_n_layers(copy->filter);
    struct card_table *tables = calloc(n_tables, sizeof *tables);
    if (!tables)
        return fail_no_memory();
    size_t max_listed = min_u64(describe_tables(copy, level, tables) + 1, PATCH_MAX_LINES);
    uint64_t *listed = malloc(max_listed * sizeof *listed);
    if (!listed) {
        free(tables);
        return fail_no_memory();
    }
    for (size_t i = 0; i < n_tables; i++) {
        adopt_table(copy, &tables[i]);
        out->sieved |= tables[i].sieve.fold != 0;
        out->in_place |= tables[i].home != HOME_COPY;
    }
    out->tables = tables;
    out->n_tables = n_tables;
    out->listed = listed;
    out->max_listed = max_listed;
    return STATUS_OK;
}

enum status card_copy_reshape(struct card_copy *copy, enum card_level level)
{
    card_copy_withdraw(copy);
    struct card_table *old_tables = copy->tables;
    size_t n_old_tables = copy->n_tables;
    struct card_copy next = {0};

    rwlock_read(copy->lock);
    enum status status = level == LEVEL_NONE ? STATUS_OK : lay_out(copy, level, &next);
    free(copy->listed);
    copy->tables = next.tables;
    copy->n_tables = next.n_tables;
    copy->sieved = next.sieved;
    copy->in_place = next.in_place;
    copy->listed = next.listed;
    copy->max_listed = next.max_listed;
    copy->n_listed = copy->n_listed_ranges = 0;
    copy->overflowed = true;
    rwlock_end_read(copy->lock);

    for (size_t i = 0; i < n_old_tables; i++)
        free_table(copy->card, &old_tables[i]);
    free(old_tables);
    card_free(copy->card, copy->views);
    copy->views = NULL;
    return status;
}

/* Where managed memory is refused, ordinary card memory makes the table a mirror. */
static enum status allocate_copy(struct card_copy *copy, struct card_table *table,
                                 struct card_queue *queue, const _Atomic bool *stop, void **address)
{
    uint64_t size_bytes = table->sieve.size_bytes;
    enum status status = budget_take(&copy->card->budget, size_bytes);
    if (status != STATUS_OK)
        return status;
    if (table->managed)
        status = managed_alloc(queue, size_bytes, stop, address);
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

static enum status allocate_marks(struct card_table *table)
{
    void *marks = NULL;
    enum status status =
        host_table_allocator.alloc(host_table_allocator.context, marks_bytes(table), &marks);
    table->marks = marks;
    return status;
}

static enum status allocate_table(struct card_copy *copy, struct card_table *table,
                                  struct card_queue *queue, const _Atomic bool *stop)
{
    struct card *card = copy->card;
    void *address = table->layer.table;
    enum status status =
        table->marks || table->home == HOME_PINNED ? STATUS_OK : allocate_marks(table);
    if (status != STATUS_OK)
        return status;
    switch (table->home) {
    case HOME_COPY:
        status = allocate_copy(copy, table, queue, stop, &address);
        break;
    case HOME_MANAGED: /* the host's address is the card's */
        break;
    case HOME_PINNED: /* the system may refuse for reasons of its own */
        if (card_pin(card, table->layer.table, table->layer.size_bytes, &address) != STATUS_OK)
            status = STATUS_NO_MEMORY;
        break;
    }
    if (status == STATUS_OK)
        table->address = address;
    return status;
}

enum status card_copy_allocate(struct card_copy *copy, struct card_queue *queue,
                               const _Atomic bool *stop)
{
    struct table_view *views = (struct table_view *)queue->patch->lines;
    enum status status = STATUS_OK;
    for (size_t i = 0; i < copy->n_tables && status == STATUS_OK; i++) {
        if (!copy->tables[i].address)
            status = allocate_table(copy, &copy->tables[i], queue, stop);
        views[i] = card_copy_view(&copy->tables[i]);
    }

    size_t size_bytes = copy->n_tables * sizeof *views;
    void *address = NULL;
    if (status == STATUS_OK)
        status = card_alloc(size_bytes, &address);
    if (status != STATUS_OK)
        return status;
    copy->views = address;
    status = card_status(
        cudaMemcpyAsync(address, views, size_bytes, cudaMemcpyHostToDevice, queue->stream),
        "copy a filter's layer list");
    return status == STATUS_OK ? card_queue_flush(queue) : status;
}

struct table_view card_copy_view(const struct card_table *table)
{
    struct table_view view = {.table = table->address, .shape = table->layer.shape, .fold = 1};
    if (table->sieve.fold && view.shape.kind == FILTER_BLOOM) {
        view.shape.n_stages = 1;
        view.fold = table->sieve.fold;
    } else if (table->sieve.fold) {
        view.shape.tag_bits = 8;
    }
    return view;
}

bool card_copy_is_current(const struct card_copy *copy)
{
    size_t n_layers = filter_n_layers(copy->filter);
    return !copy->overflowed && copy->n_tables == n_layers &&
           copy->tables[n_layers - 1].layer.serial ==
               filter_layer(copy->filter, n_layers - 1)->serial;
}
