/* records.c: choosing the cut by the key type. */
#include "filter/keys/records.h"

#include <assert.h>

#include "filter/keys/kmers.h"
#include "filter/keys/ngrams.h"

enum { PIECE_KEYS = 4096 };

void record_cut_start(struct record_cut *cut, struct key_format format, struct bytes record)
{
    cut->format = format;
    cut->rest = record;
    cut->n_units = 0;
    cut->rolled = 0;
}

size_t record_cut_next(struct record_cut *cut, uint64_t *digests, size_t room)
{
    assert(key_format_has_records(cut->format));
    if (cut->format.type == KEY_KMERS)
        return kmers_next(cut, digests, room);
    return ngrams_next(cut, digests, room);
}

size_t record_digests(struct key_format format, struct bytes record, uint64_t *digests)
{
    struct record_cut cut;
    record_cut_start(&cut, format, record);
    return record_cut_next(&cut, digests, record_max_keys(record.size));
}

enum status record_append_digests(struct key_format format, struct bytes record, struct buffer *out)
{
    struct record_cut cut;
    record_cut_start(&cut, format, record);
    while (cut.rest.size > 0) {
        size_t room = min_u64(record_max_keys(cut.rest.size), PIECE_KEYS);
        if (!buffer_reserve(out, room * sizeof(uint64_t)))
            return STATUS_NO_MEMORY;
        out->size +=
            record_cut_next(&cut, (uint64_t *)(out->data + out->size), room) * sizeof(uint64_t);
    }
    return STATUS_OK;
}
