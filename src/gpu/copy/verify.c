/* verify.c: random keys must get the host's answers. But a filter keeps no keys, and at a low rate
 * no random key hits, so a card that only said "absent" would pass. Hence a few keys for each new
 * table are followed to their lines. The card must read what the host holds there, and must find
 * the key once it is planted: in the card's copy, or, if the table is the host's own, in a stand-by
 * cell.
 *
 * Each check takes the list and the host's side of the comparison in one hold of the read lock, and
 * lets go before it asks the card, whose copies stay as the filter was in that moment. */
#include <assert.h>

#include "base/random.h"
#include "filter/layout.h"
#include "gpu/copy/card_copy.h"

enum { SAMPLE_KEYS = 4096, PLANTED_KEYS = 2, MAX_KEY_LINES = LAYOUT_MAX_KEY_LINES };

/* Lies in the queue's patch, past the lines that are in use. */
struct scratch {
    char seen[MAX_KEY_LINES][LINE_BYTES];
    uint64_t words[SAMPLE_KEYS], bits[SAMPLE_KEYS / 64];
    void *seen_addresses[MAX_KEY_LINES];
    struct table_view cell;
};

static struct scratch *scratch_of(const struct card_queue *queue)
{
    static_assert(sizeof(struct scratch) <= (size_t)(PATCH_MAX_LINES - MAX_KEY_LINES) * LINE_BYTES,
                  "the scratch fits");
    return (struct scratch *)queue->patch->lines[MAX_KEY_LINES];
}

static enum status look_up(struct card_queue *queue, const struct table_view *views, size_t n_views,
                           uint32_t n_keys, enum job_input input)
{
    struct scratch *scratch = scratch_of(queue);
    struct lookup_run run = {.words = pinned_address(&queue->memory, scratch->words),
                             .bits = pinned_address(&queue->memory, scratch->bits),
                             .views = views,
                             .n_keys = n_keys,
                             .n_views = (uint8_t)n_views,
                             .input = input};
    memset(scratch->bits, 0, sizeof scratch->bits);
    enum status status = card_status(kernel_lookup(&run, 1, queue->stream), "launch a lookup");
    return status == STATUS_OK ? card_queue_flush(queue) : status;
}

/* On STATUS_OK the caller has the read lock, for end_snapshot() to let go. */
static enum status begin_snapshot(struct card_copy *copy, uint64_t *n_writes)
{
    rwlock_read(copy->lock);
    *n_writes = copy->n_writes;
    if (card_copy_is_current(copy))
        return STATUS_OK;
    rwlock_end_read(copy->lock);
    return fail_with(STATUS_BUSY, "writes have overtaken the card");
}

static enum status end_snapshot(struct card_copy *copy, struct card_queue *queue)
{
    (void)dirty_lines_take_list(&copy->dirty, queue); /* any list fits an empty patch */
    rwlock_end_read(copy->lock);
    return card_queue_flush(queue);
}

/* Where the card reads the host's own tables, a write may be the cause. */
static enum status fail_to_agree(const struct card_copy *copy, uint64_t n_writes, const char *how)
{
    return fail_with(card_copy_was_disturbed(copy, n_writes) ? STATUS_BUSY : STATUS_GPU, "%s", how);
}

static enum status verify_sample(struct card_copy *copy, struct card_queue *queue, uint64_t *seed)
{
    uint64_t keys[SAMPLE_KEYS], digests[SAMPLE_KEYS], present[SAMPLE_KEYS / 64], n_writes;
    for (size_t i = 0; i < SAMPLE_KEYS; i++)
        digests[i] = keys[i] = random_next(seed);
    keys_digest_words(digests, SAMPLE_KEYS);
    enum status status = begin_snapshot(copy, &n_writes);
    if (status != STATUS_OK)
        return status;
    filter_query_layers(copy->filter, digests, SAMPLE_KEYS, (uint8_t *)present);
    status = end_snapshot(copy, queue);
    if (status != STATUS_OK)
        return status;

    struct scratch *scratch = scratch_of(queue);
    memcpy(scratch->words, keys, sizeof keys);
    status = look_up(queue, copy->views, copy->n_tables, SAMPLE_KEYS, JOB_WORD_KEYS);
    for (size_t i = 0; i < COUNT_OF(present) && status == STATUS_OK; i++)
        if ((copy->sieved ? scratch->bits[i] & present[i] : scratch->bits[i]) != present[i])
            return fail_to_agree(copy, n_writes, "the card's answers differ from the CPU's");
    return status;
}

/* Has a kernel copy the lines that the queue's patch is aimed at into the scratch. */
static enum status read_back(struct card_queue *queue)
{
    struct scratch *scratch = scratch_of(queue);
    cudaError_t error = cudaSuccess;
    for (size_t i = 0; i < queue->n_lines && error == cudaSuccess; i++) {
        scratch->seen_addresses[i] = pinned_address(&queue->memory, scratch->seen[i]);
        error = kernel_patch(pinned_address(&queue->memory, &scratch->seen_addresses[i]),
                             queue->patch->targets[i], 1, queue->stream);
    }
    return card_status(error, "read a table back");
}

static enum status verify_key(struct card_copy *copy, size_t table_index, uint64_t digest,
                              struct card_queue *queue)
{
    struct scratch *scratch = scratch_of(queue);
    const struct card_table *table = &copy->tables[table_index];
    struct table_view view = sieve_view(&table->layer, &table->sieve, table->address);
    uint64_t lines[MAX_KEY_LINES], n_writes;
    _Alignas(LINE_BYTES) char planted[MAX_KEY_LINES][LINE_BYTES],
        expected[MAX_KEY_LINES][LINE_BYTES];
    const struct layout *layout = layout_of(view.shape.kind);
    size_t n_lines = layout->key_lines(&view, digest, lines, planted);
    enum status status = begin_snapshot(copy, &n_writes);
    if (status != STATUS_OK)
        return status;
    for (size_t i = 0; i < n_lines; i++)
        sieve_derive(&table->layer, &table->sieve, lines[i], 1, expected[i]);
    status = end_snapshot(copy, queue);
    if (status != STATUS_OK)
        return status;

    for (size_t i = 0; i < n_lines; i++)
        queue->patch->targets[i] = table->address + lines[i] * LINE_BYTES;
    memcpy(queue->patch->lines, planted, n_lines * LINE_BYTES);
    queue->n_lines = n_lines;
    status = read_back(queue);

    const struct table_view *target = copy->views + table_index;
    if (table->home != HOME_COPY) {
        scratch->cell = view;
        scratch->cell.table = pinned_address(&queue->memory, queue->patch->lines);
        scratch->cell.shape.n_cells = 1;
        scratch->cell.shape.reciprocal = UINT64_MAX;
        size_t n_cell_lines = layout->key_lines(&scratch->cell, digest, lines, planted);
        for (size_t i = 0; i < n_cell_lines; i++)
            memcpy(queue->patch->lines[lines[i]], planted[i], LINE_BYTES);
        target = pinned_address(&queue->memory, &scratch->cell);
        queue->n_lines = 0;
    }
    scratch->words[0] = digest;
    if (status == STATUS_OK)
        status = card_queue_send_patch(queue);
    if (status == STATUS_OK)
        status = look_up(queue, target, 1, 1, JOB_DIGESTS);
    if (status == STATUS_OK && table->home == HOME_COPY) {
        memcpy(queue->patch->lines, expected, n_lines * LINE_BYTES);
        queue->n_lines = n_lines;
        status = card_queue_flush(queue);
    }
    if (status != STATUS_OK)
        return status;
    if (memcmp(scratch->seen, expected, n_lines * LINE_BYTES) != 0)
        return fail_to_agree(copy, n_writes, "the card's table differs from the host's");
    if (scratch->bits[0] != 1)
        return fail_with(STATUS_GPU, "the card missed a key that it holds");
    return STATUS_OK;
}

enum status verify_copy(struct card_copy *copy, struct card_queue *queue)
{
    uint64_t seed = copy->tables[copy->n_tables - 1].layer.serial, n_writes;
    enum status status = STATUS_OK;
    bool any_new = false;
    for (size_t i = 0; i < copy->n_tables; i++) {
        if (copy->tables[i].verified)
            continue;
        any_new = true;
        for (int key = 0; key < PLANTED_KEYS && status == STATUS_OK; key++)
            status = verify_key(copy, i, random_next(&seed), queue);
    }
    if (status == STATUS_OK && any_new)
        status = verify_sample(copy, queue, &seed);
    for (size_t i = 0; i < copy->n_tables && status == STATUS_OK; i++)
        copy->tables[i].verified = true;
    if (status == STATUS_OK)
        status = begin_snapshot(copy, &n_writes);
    return status == STATUS_OK ? end_snapshot(copy, queue) : status;
}
