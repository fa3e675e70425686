/* cores.c: lookups are cut into equal shares. Adds follow one another through the stripes. */
#include "library/cores.h"

#include <sched.h>
#include <stdlib.h>

#include "base/crew.h"
#include "engine/engine.h"
#include "engine/info.h"
#include "engine/turning.h"
#include "engine/write/edit.h"
#include "filter/layout.h"
#include "filter/parallel.h"
#include "gpu/pinning.h"

enum {
    MIN_SHARE_KEYS = 16384, /* fewer do not repay waking a thread */
    MIN_SHARE_BYTES = 64 * 1024,
    MAX_SHARE_BYTES = 4 * 1024 * 1024,
    LONE_STEP_KEYS = 1 << 22, /* the bus idles between steps, and one core may have to answer one */
    ROUND_ADDS = 128,         /* under one hold of the lock: some milliseconds */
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

/* ---- Lookups ---- */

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

/* ---- Adds ---- */

struct adding {
    struct entry *entry;
    const struct parallel_writes *method;
    const struct keys *keys;
    struct key_format format;
    uint8_t *was_new; /* may be NULL */
    size_t n_applied;
    struct striped_add adds[CREW_MAX_TASKS];
    uint64_t *digests; /* PARALLEL_MAX_KEYS for each of those */
};

/* Adds of PARALLEL_MAX_KEYS each. They begin in order, so none waits for one that has no thread. */
static struct round {
    struct adding *adding;
    size_t first_key, n_adds;
    _Atomic size_t n_begun;
    _Atomic size_t n_sound; /* the adds before the first that found no memory */
    struct {
        OWN_LINE _Atomic unsigned n_passed;
    } stripes[ROUND_ADDS];
} crew_round;

static void await_stripe(size_t index, unsigned stripe)
{
    while (index > 0 && crew_round.stripes[index - 1].n_passed <= stripe)
        sched_yield();
}

static void travel(struct adding *adding, struct striped_add *add, size_t index, uint8_t *was_new)
{
    struct access access = {.engine = adding->entry->engine};
    struct edit edit;
    bool is_open = edit_open(&edit, &access, adding->entry) == STATUS_OK;
    bool goes =
        is_open && adding->method->begin(add, adding->entry->filter, edit.effects) == STATUS_OK;
    await_stripe(index, 0);
    goes = goes && crew_round.n_sound == index;
    crew_round.n_sound += goes;
    for (unsigned stripe = 0; stripe < PARALLEL_STRIPES; stripe++) {
        if (goes)
            adding->method->visit(add, stripe);
        crew_round.stripes[index].n_passed = stripe + 1;
        await_stripe(index, stripe + 1);
    }
    if (goes)
        adding->method->finish(add);
    if (is_open)
        edit_close(&edit);
    crew_round.stripes[index].n_passed = PARALLEL_STRIPES + 1;
    if (goes && was_new)
        adding->method->answer(add, was_new);
}

static void take_adds(unsigned task)
{
    struct adding *adding = crew_round.adding;
    struct striped_add *add = &adding->adds[task];
    uint64_t *digests = adding->digests + (size_t)task * PARALLEL_MAX_KEYS;
    add->digests = digests;
    add->n_keys = PARALLEL_MAX_KEYS;
    for (size_t index; (index = crew_round.n_begun++) < crew_round.n_adds;) {
        size_t first = crew_round.first_key + index * PARALLEL_MAX_KEYS;
        keys_digest(adding->keys, adding->format, first, add->n_keys, digests);
        travel(adding, add, index, adding->was_new ? adding->was_new + first / 8 : NULL);
    }
}

/* False if it added nothing, as when the filter is about to grow. */
static bool add_round(struct adding *adding, unsigned n_threads)
{
    struct entry *entry = adding->entry;
    struct access access = {.engine = entry->engine};
    size_t n_sound = 0;
    entry_begin_write(&access, entry);
    size_t n_keys =
        min_u64(adding->keys->n_keys - adding->n_applied, adding->method->room(entry->filter));
    size_t n_adds = min_u64(n_keys / PARALLEL_MAX_KEYS, ROUND_ADDS);
    n_threads = (unsigned)min_u64(n_threads, n_adds);
    if (n_threads > 1 && entry->hex_bytes == adding->format.hex_bytes && crew_hire(n_threads)) {
        crew_round = (struct round){adding, adding->n_applied, .n_adds = n_adds};
        crew_run(n_threads, take_adds);
        n_sound = crew_round.n_sound;
        crew_dismiss();
    }
    entry_end_write(&access, entry);
    adding->n_applied += n_sound * PARALLEL_MAX_KEYS;
    return n_sound > 0;
}

enum status cores_add(struct entry *entry, const struct keys *keys, uint8_t *was_new,
                      size_t *n_applied)
{
    struct access access = {.engine = entry->engine};
    const struct parallel_writes *method = layout_of(entry->kind)->parallel;
    size_t n_threads =
        min_u64(min_u64(entry->engine->n_cores, CREW_MAX_TASKS), keys->n_keys / PARALLEL_MAX_KEYS);
    bool may_share = n_threads > 1 && method && method->room && !entry->read_only;
    uint64_t *digests = may_share ? malloc(n_threads * PARALLEL_MAX_KEYS * sizeof *digests) : NULL;
    if (!digests)
        return engine_add(&access, entry, keys, ADD_ALWAYS, was_new, n_applied);

    struct adding adding = {
        entry, method, keys, entry_key_format(entry), was_new, .digests = digests};
    enum status status = keys_check(keys, &adding.format);
    while (status == STATUS_OK && adding.n_applied < keys->n_keys) {
        if (add_round(&adding, (unsigned)n_threads))
            continue;
        struct keys part = keys_part(keys, adding.n_applied, (size_t)2 * PARALLEL_MAX_KEYS);
        size_t n_done;
        status = engine_add(&access, entry, &part, ADD_ALWAYS,
                            was_new ? was_new + adding.n_applied / 8 : NULL, &n_done);
        adding.n_applied += n_done;
    }
    for (size_t i = 0; i < n_threads; i++)
        buffer_free(&adding.adds[i].scratch);
    free(digests);
    *n_applied = adding.n_applied;
    return status;
}
