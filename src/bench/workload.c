/* workload.c: making and encoding requests. */
#include "bench/workload.h"

#include <assert.h>
#include <stdlib.h>

#include "base/bitmap.h"
#include "base/random.h"
#include "client/packed.h"
#include "engine/info.h"
#include "gpu/pinning.h"

enum { SLICE_KEYS = WHOLE_GROUPS_KEYS, MAX_LOOKUP_BATCHES = 1 << 16 };

#define MAX_LOOKUP_BYTES (256 * MiB)
#define MAX_WRITE_BYTES (2 * GiB)

static void write_head(const struct workload *workload, struct resp_writer *writer, size_t n_more)
{
    /* Bloom multi and single, cuckoo multi and single. */
    static const char *const lookups[] = {"BF.MEXISTS", "BF.EXISTS", "CF.MEXISTS", "CF.EXISTS"};
    static const char *const adds[] = {"BF.MADD", "BF.ADD", "CF.INSERT", "CF.ADD"};
    const struct cell *cell = &workload->cell;
    size_t column = 2 * (cell->kind == KIND_CUCKOO) + (cell->form == FORM_SINGLE);
    const char *command = cell_adds(cell) ? adds[column] : lookups[column];
    resp_array(writer, 2 + n_more);
    resp_bulk(writer, bytes_of(cell->op == OP_DELETE ? "CF.DEL" : command));
    resp_bulk(writer, bytes_of(workload->target->name));
}

static void encode_unpacked(const struct workload *workload, struct request_batch *batch)
{
    const struct cell *cell = &workload->cell;
    const struct filterd_keys *keys = &batch->keys;
    struct resp_writer writer = {&batch->encoded, RESP2};
    batch->encoded.size = 0;
    bool needs_items = cell->kind == KIND_CUCKOO && cell_adds(cell);
    if (cell->form == FORM_MULTI)
        write_head(workload, &writer, needs_items + keys->n_keys);
    if (cell->form == FORM_MULTI && needs_items)
        resp_bulk(&writer, bytes_of("ITEMS"));
    for (size_t i = 0; i < keys->n_keys; i++) {
        size_t size_before = batch->encoded.size;
        if (cell->form == FORM_SINGLE)
            write_head(workload, &writer, 1);
        resp_bulk(&writer, (struct bytes){(const char *)keys->data + keys->offsets[i],
                                          keys->offsets[i + 1] - keys->offsets[i]});
        batch->encoded_stride = batch->encoded.size - size_before;
    }
}

/* With as many keys as last time, all of one width, only their bytes change. */
static inline void overwrite_keys(struct request_batch *batch, size_t width_bytes)
{
    const char *from = batch->keys.data;
    size_t n_keys = batch->keys.n_keys, stride = batch->encoded_stride;
    char *last = batch->encoded.data + batch->encoded.size - strlen("\r\n") - width_bytes;
    for (size_t i = 0; i < n_keys; i++)
        memcpy(last - (n_keys - 1 - i) * stride, from + i * width_bytes, width_bytes);
}

void workload_queue(const struct workload *workload, const struct request_batch *batch,
                    struct channel *channel)
{
    static const enum filterd_operation operations[] = {[OP_LOOKUP] = FILTERD_QUERY,
                                                        [OP_GROUPS] = FILTERD_QUERY,
                                                        [OP_ADD] = FILTERD_ADD,
                                                        [OP_ADD_GROUPS] = FILTERD_ADD,
                                                        [OP_DELETE] = FILTERD_DELETE};
    static const double max_seen = MAX_SEEN_SHARE;
    const struct cell *cell = &workload->cell;
    const struct target *target = workload->target;
    if (!cell_is_packed(cell)) {
        channel_writer(channel).out->failed |= batch->encoded.failed;
        channel_queue_encoded(channel, buffer_bytes(&batch->encoded));
        return;
    }
    struct packed request = {
        operations[cell->op],   target->name,
        target->key_format,     batch->keys,
        cell_has_records(cell), .max_seen = cell->op == OP_ADD_GROUPS ? &max_seen : NULL};
    size_t n_groups = request_batch_n_groups(cell, batch);
    if (request.are_records)
        request.keys.n_keys = n_groups;
    else if (batch->group_offsets)
        request.group_offsets =
            (struct bytes){(const char *)batch->group_offsets, (n_groups + 1) * sizeof(uint32_t)};
    packed_queue(&request, channel);
}

struct keys request_batch_keys(const struct request_batch *batch)
{
    static const enum keys_form forms[] = {[FILTERD_KEYS_WIDTH] = KEYS_WIDTH,
                                           [FILTERD_KEYS_OFFSETS] = KEYS_OFFSETS,
                                           [FILTERD_KEYS_DIGESTS] = KEYS_DIGESTS};
    const struct filterd_keys *keys = &batch->keys;
    return (struct keys){forms[keys->form], keys->n_keys, .data = keys->data,
                         .offsets = (const char *)keys->offsets, .width_bytes = keys->width_bytes};
}

size_t workload_popular_group(const struct workload *workload, uint64_t index)
{
    uint64_t bits = mix64(index / keys_a_group(workload->cell.shape));
    return (double)(bits >> 32) < workload->copied_share * 0x1p32 ? bits % N_POPULAR_GROUPS
                                                                  : N_POPULAR_GROUPS;
}

static void make_copies(const struct workload *workload, uint64_t *indices, size_t n_keys)
{
    size_t popular = N_POPULAR_GROUPS, group_keys = keys_a_group(workload->cell.shape);
    for (uint64_t i = 0, last_group = UINT64_MAX; i < n_keys; i++) {
        if (indices[i] / group_keys != last_group)
            popular = workload_popular_group(workload, indices[i]);
        last_group = indices[i] / group_keys;
        if (popular < N_POPULAR_GROUPS)
            indices[i] = SYNTHETIC_FIRST_POPULAR + popular * group_keys + indices[i] % group_keys;
    }
}

/* Makes these the batch's keys from `at` on. The arena is ours, hence the casts. */
static void put_keys(const struct workload *workload, struct request_batch *batch, size_t at,
                     uint64_t *indices, size_t n_keys)
{
    const struct cell *cell = &workload->cell;
    if (workload->copied_share > 0)
        make_copies(workload, indices, n_keys);
    at /= cell_has_records(cell) ? keys_a_group(cell->shape) : 1;
    char *data = (char *)batch->keys.data;
    uint32_t *offsets = (uint32_t *)batch->keys.offsets;
    size_t start = offsets ? offsets[at] : at * batch->keys.width_bytes;
    if (cell->form == FORM_DIGESTS) {
        synthetic_digests(cell->shape, indices, n_keys);
        memcpy(data + start, indices, n_keys * sizeof *indices);
    } else {
        synthetic_keys(cell->shape, indices, n_keys, data + start,
                       offsets ? offsets + at + 1 : NULL, start);
    }
}

static void finish_batch(const struct workload *workload, struct request_batch *batch)
{
    const struct cell *cell = &workload->cell;
    for (size_t i = 0; batch->group_offsets && i <= request_batch_n_groups(cell, batch); i++)
        batch->group_offsets[i] =
            (uint32_t)min_u64(i * keys_a_group(cell->shape), batch->keys.n_keys);
    if (cell_is_packed(cell))
        return;
    if (cell->shape == SHAPE_8_BYTES && batch->keys.n_keys == cell->batch_keys &&
        batch->encoded.size > 0 && !batch->encoded.failed)
        overwrite_keys(batch, 8);
    else
        encode_unpacked(workload, batch);
}

bool workload_claim(struct workload *workload, size_t port_index, struct request_batch *batch)
{
    const struct cell *cell = &workload->cell;
    uint64_t first = atomic_fetch_add(&workload->n_claimed[port_index], cell->batch_keys);
    if (first >= workload->range.n_keys)
        return false;
    batch->first_index = workload->range.first + first;
    batch->keys.n_keys = min_u64(cell->batch_keys, workload->range.n_keys - first);
    for (size_t at = 0; at < batch->keys.n_keys; at += SLICE_KEYS) {
        uint64_t indices[SLICE_KEYS];
        size_t n_keys = min_u64(SLICE_KEYS, batch->keys.n_keys - at);
        for (size_t i = 0; i < n_keys; i++)
            indices[i] = batch->first_index + at + i;
        put_keys(workload, batch, at, indices, n_keys);
    }
    finish_batch(workload, batch);
    return true;
}

struct key_range workload_written(const struct workload *workload)
{
    struct key_range written = workload->range;
    for (size_t i = 0; i < workload->target->n_ports; i++)
        written.n_keys = min_u64(written.n_keys, workload->n_claimed[i]);
    return written;
}

void workload_ask_cpu(const struct workload *workload, size_t index, uint8_t *present)
{
    struct access access = {.engine = workload->target->engine};
    const struct cell *cell = &workload->cell;
    struct keys keys = request_batch_keys(&workload->batches[index]);
    size_t group_keys = keys_a_group(cell->shape);
    for (size_t at = 0; at < keys.n_keys; at += SLICE_KEYS) {
        uint64_t digests[SLICE_KEYS];
        size_t n_keys = min_u64(SLICE_KEYS, keys.n_keys - at);
        for (size_t i = 0; cell_has_records(cell) && i < n_keys; i += group_keys)
            synthetic_cut(cell->shape, keys_item(&keys, (at + i) / group_keys), digests + i);
        if (!cell_has_records(cell))
            keys_digest(&keys, (struct key_format){.type = KEY_TEXT}, at, n_keys, digests);
        entry_query(&access, workload->target->entry, digests, n_keys, present + at / 8);
    }
}

/* Members are expected whatever the CPU says, so that a key lost by both engines still shows. */
static void make_lookup(struct workload *workload, size_t index)
{
    const struct cell *cell = &workload->cell;
    struct request_batch *batch = &workload->batches[index];
    uint8_t *members = (uint8_t *)batch->extra; /* unused so far */
    uint64_t seed = mix64(index), threshold = (uint64_t)(cell->present_share * 0x1p32);
    /* A record is a member as a whole, and the index of its first key stands for it. */
    size_t run_keys = cell_has_records(cell) ? keys_a_group(cell->shape) : 1;
    uint64_t n_runs = workload->range.n_keys / run_keys;
    for (size_t at = 0; at < cell->batch_keys; at += SLICE_KEYS) {
        uint64_t indices[SLICE_KEYS] = {0};
        size_t n_keys = min_u64(SLICE_KEYS, cell->batch_keys - at);
        for (size_t i = 0; i < n_keys; i += run_keys) {
            indices[i] = SYNTHETIC_FIRST_ABSENT + index * cell->batch_keys + at + i;
            if (n_runs > 0 && random_next(&seed) >> 32 < threshold) {
                indices[i] = workload->range.first + random_below(&seed, n_runs) * run_keys;
                for (size_t key = at + i; key < at + i + run_keys; key++)
                    bitmap_put(members, key, true);
                batch->n_members += run_keys;
            }
        }
        put_keys(workload, batch, at, indices, n_keys);
    }
    finish_batch(workload, batch);
    if (workload->target->entry)
        workload_ask_cpu(workload, index, batch->expected);
    for (size_t i = 0; i < bitmap_bytes(cell->batch_keys); i++) {
        batch->expected[i] |= members[i];
        members[i] = 0;
    }
    uint32_t *count = batch->expected_counts;
    for (size_t i = 0; count && i < request_batch_n_groups(cell, batch); i++) {
        uint32_t first = batch->group_offsets[i], n_keys = batch->group_offsets[i + 1] - first;
        *count++ = (uint32_t)bitmap_count(batch->expected, first, n_keys);
        if (cell_has_records(cell))
            *count++ = n_keys;
    }
}

static void *carve(char *arena, size_t *used_bytes, size_t size)
{
    *used_bytes += round_up(size, sizeof(uint64_t));
    return arena && size > 0 ? arena + *used_bytes - round_up(size, sizeof(uint64_t)) : NULL;
}

/* Gives a batch its parts from `room`, which may be NULL, and returns the size that they take. */
static size_t lay_out(const struct cell *cell, char *room, struct request_batch *batch)
{
    size_t n_keys = cell->batch_keys, size = 0;
    size_t key_bytes = cell->form == FORM_DIGESTS ? 8 : synthetic_max_bytes(cell->shape);
    bool has_offsets = cell->form != FORM_WIDTH && cell->form != FORM_DIGESTS;
    size_t n_items = cell_has_records(cell) ? n_keys / keys_a_group(cell->shape) : n_keys;
    void *data = carve(room, &size, n_keys * key_bytes);
    uint32_t *offsets = carve(room, &size, has_offsets * (n_items + 1) * sizeof *offsets);
    batch->keys = has_offsets                  ? filterd_keys_offsets(data, offsets, n_keys)
                  : cell->form == FORM_DIGESTS ? filterd_keys_digests(data, n_keys)
                                               : filterd_keys_width(data, key_bytes, n_keys);
    size_t n_groups = request_batch_n_groups(cell, batch);
    batch->group_offsets =
        carve(room, &size, cell_has_groups(cell) * (n_groups + 1) * sizeof(uint32_t));
    batch->expected_counts =
        carve(room, &size, (cell->op == OP_GROUPS) * n_groups * cell_bytes_a_group(cell));
    batch->expected = carve(room, &size, bitmap_bytes(n_keys));
    batch->extra = carve(room, &size, bitmap_bytes(n_keys));
    return round_up(size, LINE_BYTES);
}

/* About what a batch's `encoded` takes. */
static size_t encoded_bytes(const struct cell *cell)
{
    size_t framing_bytes = cell->form == FORM_SINGLE ? 64 : 8;
    return cell_is_packed(cell)
               ? 0
               : cell->batch_keys * (synthetic_max_bytes(cell->shape) + framing_bytes);
}

static size_t count_batches(const struct cell *cell, uint64_t n_distinct_keys, size_t batch_bytes)
{
    if (cell_writes(cell))
        return cell->n_connections * cell->depth;
    assert(cell->batch_keys > 0 && batch_bytes > 0 && cell->n_connections > 0);
    size_t n_batches = min_u64(n_distinct_keys / cell->batch_keys, MAX_LOOKUP_BYTES / batch_bytes);
    n_batches = max_u64(min_u64(n_batches, MAX_LOOKUP_BATCHES), 1);
    /* Whole rounds keep each connection's keys its own, so none finds lines that another loaded. */
    return n_batches - (n_batches > cell->n_connections ? n_batches % cell->n_connections : 0);
}

enum status workload_make(struct workload *workload)
{
    const struct cell *cell = &workload->cell;
    size_t batch_bytes = lay_out(cell, NULL, &(struct request_batch){0});
    size_t held_bytes = batch_bytes + encoded_bytes(cell);
    size_t n_batches = count_batches(cell, workload->n_distinct_keys, held_bytes);
    workload->arena_bytes = n_batches * batch_bytes;
    if (n_batches * held_bytes > MAX_WRITE_BYTES)
        return fail_with(STATUS_UNSUPPORTED, "the requests in flight would take %s",
                         text_size(n_batches * held_bytes).text);
    workload->batches = calloc(n_batches, sizeof *workload->batches);
    if (!workload->batches)
        return fail_no_memory();
    /* For its huge pages: the client's work is copying from here. */
    enum status status = host_table_allocator.alloc(NULL, workload->arena_bytes, &workload->arena);
    if (status != STATUS_OK)
        return status;
    workload->n_batches = n_batches;
    if (cell->path == PATH_LIBRARY && cell->lend && engine_gpu(workload->target->engine))
        workload->is_pinned = pinning_begin(engine_gpu(workload->target->engine), workload->arena,
                                            workload->arena_bytes);

#pragma omp parallel for if (n_batches > 1)
    for (size_t i = 0; i < n_batches; i++) {
        lay_out(cell, (char *)workload->arena + i * batch_bytes, &workload->batches[i]);
        if (!cell_writes(cell))
            make_lookup(workload, i);
    }
    return STATUS_OK;
}

void workload_free(struct workload *workload)
{
    for (size_t i = 0; i < workload->n_batches; i++)
        buffer_free(&workload->batches[i].encoded);
    free(workload->batches);
    if (workload->is_pinned)
        pinning_end(engine_gpu(workload->target->engine), workload->arena, workload->arena_bytes);
    if (workload->arena)
        host_table_allocator.free(NULL, workload->arena, workload->arena_bytes);
}
