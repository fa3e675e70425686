/* cores.c: lookups are cut into equal shares. */
#include "library/cores.h"

#include "base/crew.h"
#include "engine/engine.h"
#include "engine/info.h"
#include "engine/lookup/query.h"
#include "engine/state.h"
#include "engine/turning.h"
#include "gpu/pinning.h"

enum {
    MIN_SHARE_KEYS = 16384, /* fewer do not repay waking a thread */
    MIN_SHARE_BYTES = 64 * 1024,
    MAX_SHARE_BYTES = 4 * 1024 * 1024,
    LONE_STEP_KEYS = 1 << 22, /* the bus idles between steps, and one core may have to answer one */
};

static struct keys keys_part(const struct keys *keys, size_t first, size_t max_keys)
{
    struct keys part = *keys;
    part.n_keys = min_u64(max_keys, keys->n_keys - first);
    if (keys->form == KEYS_TEXT)
        part.items += first;
    else if (keys->form == KEYS_OFFSETS)
        part.offsets += first * sizeof(uint32_t);
    else
        part.data += first * keys->width_bytes;
    if (keys->card_data)
        part.card_data += first * keys->width_bytes;
    return part;
}

static struct query {
    struct entry *entry;
    const struct keys *keys;
    void *answers;
    size_t share; /* keys, or bytes of records */
    atomic_bool failed;
    pthread_mutex_t mutex; /* for the rest, and for the counts of a record that is in pieces */
    size_t next_record, next_byte;
} crew_query; /* of whoever has hired the crew */

/* False says to ask on one core. After a failure, its error then counts keys from the first. */
static bool share_out(const struct query *query, size_t n_threads, size_t n_tasks,
                      void (*run)(unsigned task))
{
    if (n_threads < 2 || !crew_hire((unsigned)n_threads))
        return false;
    crew_query = *query;
    crew_query.mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    crew_run((unsigned)n_tasks, run);
    bool failed = crew_query.failed;
    crew_dismiss();
    return !failed;
}

static void query_share(unsigned task)
{
    struct query *query = &crew_query;
    struct access access = {.engine = query->entry->engine};
    size_t first = task * query->share;
    struct keys part = keys_part(query->keys, first, query->share);
    if (engine_query(&access, query->entry, &part, (uint8_t *)query->answers + first / 8) !=
        STATUS_OK)
        query->failed = true;
}

static enum status query_shared(struct entry *entry, const struct keys *keys, uint8_t *present)
{
    size_t share = max_u64(round_up(divide_up(keys->n_keys, CREW_MAX_TASKS), 8), MIN_SHARE_KEYS);
    if (share_out(&(struct query){entry, keys, present, .share = share},
                  min_u64(entry->engine->n_cores, keys->n_keys / share),
                  divide_up(keys->n_keys, share), query_share))
        return STATUS_OK;
    return engine_query(&(struct access){.engine = entry->engine}, entry, keys, present);
}

/* The driver is not asked for a filter on the CPU, whose card may have hung. */
static const char *find_pinned(struct entry *entry, const struct keys *keys)
{
    const struct gpu_filter *placed = entry_gpu_filter(entry);
    bool may_be_read =
        keys->n_keys >= MIN_SHARE_KEYS && placed && gpu_placement(placed) != PLACEMENT_CPU &&
        keys->width_bytes == sizeof(uint64_t) && (uintptr_t)keys->data % sizeof(uint64_t) == 0;
    struct bytes memory = {keys->data, keys->n_keys * sizeof(uint64_t)};
    return may_be_read ? pinning_find(engine_gpu(entry->engine), memory) : NULL;
}

/* Pinned keys leave the crew nothing to do, for as long as the card's answers are final. */
enum status cores_query(struct entry *entry, const struct keys *keys, uint8_t *present)
{
    struct keys rest = *keys;
    rest.card_data = find_pinned(entry, keys);
    while (rest.card_data && gpu_answers_alone(entry_gpu_filter(entry)) &&
           turning_judge(entry, JOB_ANSWERED) == JOB_ANSWERED) {
        struct keys step = keys_part(&rest, 0, LONE_STEP_KEYS);
        enum status status =
            engine_query(&(struct access){.engine = entry->engine}, entry, &step, present);
        if (status != STATUS_OK || step.n_keys == rest.n_keys)
            return status;
        rest = keys_part(&rest, LONE_STEP_KEYS, SIZE_MAX);
        present += LONE_STEP_KEYS / 8;
    }
    return query_shared(entry, &rest, present);
}

/* The next whole records, or else a piece of a long one, which overlaps the next by a window less
 * one base. Words cannot be cut from the middle. */
static struct keys take_records(struct query *query, struct key_format format, bool *is_piece)
{
    size_t first = query->next_record, from = query->next_byte, size = 0;
    for (; query->next_record < query->keys->n_keys && size < query->share; query->next_record++) {
        struct bytes record = keys_item(query->keys, query->next_record);
        if (format.type == KEY_KMERS && record.size > query->share) {
            if (query->next_record > first)
                break;
            *is_piece = true;
            size = min_u64(record.size - from, query->share + format.span - 1);
            query->next_byte = from + size < record.size ? from + query->share : 0;
            query->next_record += query->next_byte == 0;
            return (struct keys){KEYS_WIDTH, 1, .data = record.data + from, .width_bytes = size};
        }
        size += record.size;
    }
    return keys_part(query->keys, first, query->next_record - first);
}

static void query_records(unsigned task __attribute__((unused)))
{
    struct query *query = &crew_query;
    struct access access = {.engine = query->entry->engine};
    struct key_format format = entry_key_format(query->entry);
    pthread_mutex_lock(&query->mutex);
    while (query->next_record < query->keys->n_keys && !query->failed) {
        uint32_t *counts = (uint32_t *)query->answers + 2 * query->next_record, own[2] = {0};
        if (query->next_byte == 0)
            counts[0] = counts[1] = 0;
        bool is_piece = false;
        struct keys part = take_records(query, format, &is_piece);
        pthread_mutex_unlock(&query->mutex);
        if (engine_query_records(&access, query->entry, &part, NULL, is_piece ? own : counts) !=
            STATUS_OK)
            query->failed = true;
        pthread_mutex_lock(&query->mutex);
        counts[0] += own[0];
        counts[1] += own[1];
    }
    pthread_mutex_unlock(&query->mutex);
}

enum status cores_query_records(struct entry *entry, const struct keys *records, uint32_t *counts)
{
    size_t size = keys_size_bytes(records);
    size_t share = min_u64(max_u64(size / CREW_MAX_TASKS, MIN_SHARE_BYTES), MAX_SHARE_BYTES);
    size_t n_threads = min_u64(min_u64(entry->engine->n_cores, CREW_MAX_TASKS), size / share);
    if (share_out(&(struct query){entry, records, counts, .share = share}, n_threads, n_threads,
                  query_records))
        return STATUS_OK;
    return engine_query_records(&(struct access){.engine = entry->engine}, entry, records, NULL,
                                counts);
}
