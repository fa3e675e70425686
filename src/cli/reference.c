/* reference.c: each call goes to the engine or to the client, in parts that a request can hold. */
#include "cli/reference.h"

enum { MAX_PART_BYTES = 4 * MiB };

enum status reference_load(struct reference *reference, struct engine_options options)
{
    struct bytes name = bytes_of("filter");
    enum status status = engine_open(&options, &reference->engine);
    if (status == STATUS_OK)
        status = engine_load_file(reference->engine, name, reference->name);
    if (status == STATUS_OK)
        reference->entry = engine_find(&(struct access){.engine = reference->engine}, name);
    return status;
}

void reference_close(struct reference *reference)
{
    entry_release(reference->entry);
    if (reference->engine)
        engine_close(reference->engine);
}

static enum status connect_once(const struct reference *reference, struct filterd_client **client)
{
    if (*client)
        return STATUS_OK;
    enum status status = (enum status)filterd_client_connect(&reference->target->options, client);
    return status == STATUS_OK
               ? remote_assume_keys(*client, reference->name, reference->facts.format)
               : status;
}

static enum status count_part(const struct reference *reference, struct filterd_client **client,
                              const char *data, const uint32_t *offsets, size_t n_records,
                              uint32_t *counts)
{
    if (reference->entry) {
        struct keys part = {KEYS_OFFSETS,
                            n_records,
                            .data = data,
                            .offsets = (const char *)offsets,
                            .has_assumed_format = true,
                            .assumed_format = reference->facts.format};
        return engine_query_records(&(struct access){.engine = reference->engine}, reference->entry,
                                    &part, NULL, counts);
    }
    struct filterd_keys part = filterd_keys_offsets(data, offsets, n_records);
    enum status status = connect_once(reference, client);
    return status == STATUS_OK
               ? (enum status)filterd_client_query_records(*client, reference->name, &part, counts)
               : status;
}

/* Pieces that overlap by K - 1 bases have just the record's keys. */
static enum status count_long(const struct reference *reference, struct filterd_client **client,
                              struct bytes record, uint32_t *counts)
{
    enum status status = STATUS_OK;
    counts[0] = counts[1] = 0;
    for (size_t at = 0; status == STATUS_OK && at < record.size; at += MAX_PART_BYTES) {
        size_t size = min_u64(record.size - at, MAX_PART_BYTES + reference->facts.format.span - 1);
        uint32_t offsets[] = {0, (uint32_t)size}, more[] = {0, 0};
        status = count_part(reference, client, record.data + at, offsets, 1, more);
        counts[0] += more[0];
        counts[1] += more[1];
    }
    return status;
}

enum status reference_count(const struct reference *reference, struct filterd_client **client,
                            const struct keys *records, uint32_t *counts)
{
    const uint32_t *offsets = (const void *)records->offsets;
    enum status status = STATUS_OK;
    for (size_t first = 0, end; status == STATUS_OK && first < records->n_keys; first = end) {
        for (end = first + 1;
             end < records->n_keys && offsets[end + 1] - offsets[first] <= MAX_PART_BYTES;)
            end++;
        status = offsets[end] - offsets[first] > MAX_PART_BYTES &&
                         reference->facts.format.type == KEY_KMERS
                     ? count_long(reference, client, keys_item(records, first), counts + 2 * first)
                     : count_part(reference, client, records->data, offsets + first, end - first,
                                  counts + 2 * first);
    }
    return status;
}

enum status reference_query(const struct reference *reference, struct filterd_client **client,
                            const uint64_t *digests, size_t n_keys, uint8_t *present)
{
    if (reference->entry) {
        struct keys keys = {KEYS_DIGESTS, n_keys, .data = (const char *)digests,
                            .width_bytes = sizeof *digests};
        return engine_query(&(struct access){.engine = reference->engine}, reference->entry, &keys,
                            present);
    }
    struct filterd_keys keys = filterd_keys_digests(digests, n_keys);
    enum status status = connect_once(reference, client);
    return status == STATUS_OK
               ? (enum status)filterd_client_query(*client, reference->name, &keys, present)
               : status;
}
