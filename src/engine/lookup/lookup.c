/* lookup.c: from keys to a job's input, and from a job's bits to a lookup's output. */
#include "engine/lookup/lookup.h"

#include "base/bitmap.h"
#include "engine/state.h"
#include "filter/keys/records.h"

enum status lookup_prepare(struct entry *entry, const struct keys *keys, struct lookup *out)
{
    bool are_words =
        keys->form == KEYS_WIDTH && keys->width_bytes == sizeof(uint64_t) && !entry->imported;
    *out = (struct lookup){
        .entry = entry,
        .format = entry_key_format(entry),
        .n_keys = keys->n_keys,
        .input = are_words ? JOB_WORD_KEYS : JOB_DIGESTS,
        .arrives_as_words = are_words || keys->form == KEYS_DIGESTS,
        .is_pinned = keys->card_data != NULL,
        .output = LOOKUP_BITS,
    };
    enum status status = entry_check(entry);
    return status == STATUS_OK ? entry_check_keys(entry, keys, &out->format) : status;
}

enum status lookup_prepare_records(struct entry *entry, const struct keys *records,
                                   struct lookup *out)
{
    enum { USUAL_BYTES_A_KEY = 6 };
    *out = (struct lookup){entry, entry_key_format(entry), .input = JOB_DIGESTS,
                           .output = LOOKUP_GROUP_HITS};
    enum status status = entry_check(entry);
    if (status == STATUS_OK)
        status = keys_check_records(records, out->format);
    size_t size_bytes = 0;
    if (records->form == KEYS_OFFSETS)
        size_bytes = load_u32(records->offsets + records->n_keys * sizeof(uint32_t)) -
                     load_u32(records->offsets);
    for (size_t i = 0; records->form != KEYS_OFFSETS && i < records->n_keys; i++)
        size_bytes += keys_item(records, i).size;
    out->n_keys = size_bytes / USUAL_BYTES_A_KEY;
    if (out->format.type == KEY_KMERS) {
        out->n_keys = size_bytes;
        out->input = JOB_BASES;
        out->arrives_as_words = true;
        out->output = LOOKUP_BASE_COUNTS;
    }
    if (record_max_keys(size_bytes) > UINT32_MAX)
        return fail_with(STATUS_INVALID, "the records of one lookup must have under 4 GiB");
    return status;
}

/* A run may start and end in the middle of a group, so each adds its share. */
static void add_hits(struct answers answers, size_t first_key, struct groups groups, char *hits)
{
    size_t end_key = first_key + answers.n_keys;
    for (size_t group = groups_find(groups, first_key), at = first_key; at < end_key; group++) {
        size_t n_keys = min_u64(groups_first_key(groups, group + 1), end_key) - at;
        size_t n_hits = bitmap_count(answers.bitmap, answers.first_bit + at - first_key, n_keys);
        char *count = hits + group * sizeof(uint32_t);
        store_u32(count, load_u32(count) + (uint32_t)n_hits);
        at += n_keys;
    }
}

void answers_store(struct answers answers, size_t first_key, enum lookup_output output,
                   struct groups groups, void *result)
{
    switch (output) {
    case LOOKUP_BITS:
        bitmap_copy(result, first_key, answers.bitmap, answers.first_bit, answers.n_keys);
        break;
    case LOOKUP_GROUP_HITS:
        add_hits(answers, first_key, groups, result);
        break;
    case LOOKUP_BASE_COUNTS:
        bases_count((const struct row_bits *)answers.bitmap + answers.first_bit / ROW_BASES,
                    first_key, answers.n_keys, groups, result);
        break;
    }
}
