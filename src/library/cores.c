/* cores.c: lookups are cut into equal shares. Adds follow one another through the stripes. */
#include "library/cores.h"

#include <sched.h>
#include <stdlib.h>

#include "base/crew.h"
#include "engine/engine.h"
#include "engine/write/edit.h"
#include "filter/layout.h"
#include "filter/parallel.h"

enum {
    MIN_SHARE_KEYS = 16384, /* fewer do not repay waking a thread */
    MIN_SHARE_RECORDS = 128,
    ROUND_ADDS = 128, /* under one hold of the lock: some milliseconds */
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
    return part;
}

/* ---- Lookups ---- */

static struct query {
    struct entry *entry;
    const struct keys *keys;
    bool are_records;
    uint8_t *answers;
    size_t share;
    atomic_bool failed;
} crew_query; /* of whoever has hired the crew */

static enum status query_part(const struct query *query, size_t first, size_t max_keys)
{
    struct access access = {.engine = query->entry->engine};
    struct keys part = keys_part(query->keys, first, max_keys);
    return query->are_records
               ? engine_query_records(&access, query->entry, &part, NULL,
                                      query->answers + first * GROUP_PAIR_BYTES)
               : engine_query(&access, query->entry, &part, query->answers + first / 8);
}

static void query_share(unsigned task)
{
    if (query_part(&crew_query, task * crew_query.share, crew_query.share) != STATUS_OK)
        crew_query.failed = true;
}

enum status cores_query(struct entry *entry, const struct keys *keys, bool are_records,
                        void *answers)
{
    size_t share = round_up(divide_up(keys->n_keys, CREW_MAX_TASKS), 8);
    share = max_u64(share, are_records ? MIN_SHARE_RECORDS : MIN_SHARE_KEYS);
    struct query query = {entry, keys, are_records, answers, .share = share};
    size_t n_threads = min_u64(entry->engine->n_cores, keys->n_keys / share);
    if (n_threads > 1 && crew_hire((unsigned)n_threads)) {
        crew_query = query;
        crew_run((unsigned)divide_up(keys->n_keys, share), query_share);
        bool failed = crew_query.failed;
        crew_dismiss();
        if (!failed) /* or else once more, so that the error counts keys from the first */
            return STATUS_OK;
    }
    return query_part(&query, 0, keys->n_keys);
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
