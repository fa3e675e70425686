/* batch.c: filling a slab, and delivering its answers. */
#include "engine/lookup/batch.h"

#include <assert.h>

#include "engine/info.h"
#include "engine/lookup/settle.h"
#include "engine/quick.h"
#include "engine/state.h"
#include "engine/turning.h"

static struct gpu_job *last_job(const struct batch *batch)
{
    return &batch->slab->jobs[batch->slab->n_jobs - 1];
}

/* Of the next part. Bases leave a row before theirs. */
static size_t next_key(const struct gpu_job *job)
{
    return job->first_key + job->n_keys +
           (job->input == JOB_BASES && job->n_keys > 0 ? ROW_BASES : 0);
}

static bool add_job(struct batch *batch, const struct lookup *lookup, size_t end_key)
{
    struct gpu_slab *slab = batch->slab;
    bool has_bases = lookup->input == JOB_BASES;
    size_t first_key = has_bases ? ROW_BASES : 0;
    if (slab->n_jobs > 0) {
        const struct gpu_job *last = last_job(batch);
        if (slab->n_jobs == SLAB_MAX_JOBS || (last->input == JOB_BASES) != has_bases)
            return false;
        first_key += round_up(last->first_key + last->n_keys, JOB_ALIGN_KEYS);
    }
    if (first_key >= end_key)
        return false;
    batch->waiter = lookup->waiter;
    if (!batch->waiter)
        quick_retain(lookup->entry);
    batch->entries[slab->n_jobs] = lookup->entry;
    slab->jobs[slab->n_jobs++] = (struct gpu_job){
        .placed = entry_gpu_filter(lookup->entry),
        .first_key = (uint32_t)first_key,
        .input = lookup->input,
        .span = lookup->format.span,
        .outcome = JOB_UNANSWERED,
    };
    return true;
}

void *batch_open_job(struct batch *batch, const struct lookup *lookup, size_t *max_keys)
{
    size_t n_jobs = batch->slab->n_jobs;
    size_t end_key = lookup->input == JOB_BASES ? batch->max_bases : SLAB_KEYS;
    bool is_open = n_jobs > 0 && batch->entries[n_jobs - 1] == lookup->entry &&
                   last_job(batch)->input == lookup->input;
    bool fits = batch->n_parts < BATCH_MAX_PARTS && (is_open || add_job(batch, lookup, end_key));
    size_t first_key = fits ? min_u64(next_key(last_job(batch)), end_key) : end_key;
    *max_keys = end_key - first_key;
    return (char *)batch->slab->words + first_key * lookup_key_bytes(lookup);
}

void batch_lend(struct batch *batch, const struct keys *keys, size_t first_key)
{
    assert(last_job(batch)->n_keys == 0);
    last_job(batch)->lent_words = (const uint64_t *)keys->data + first_key;
    last_job(batch)->lent_address = (const uint64_t *)keys->card_data + first_key;
}

void batch_commit(struct batch *batch, const struct lookup *lookup, struct ticket ticket,
                  size_t n_keys)
{
    struct gpu_slab *slab = batch->slab;
    struct gpu_job *last = last_job(batch);
    size_t first_key = next_key(last), end_key = first_key + n_keys;
    if (batch->n_parts == 0)
        batch->started_ns = clock_monotonic_ns();
    batch->parts[batch->n_parts++] = (struct batch_part){
        .ticket = ticket,
        .first_key = (uint32_t)first_key,
        .n_keys = (uint32_t)n_keys,
        .job = (uint32_t)(slab->n_jobs - 1),
    };
    if (last->input == JOB_BASES) {
        bases_lay_out(lookup->feed, last->span, ticket.first_key, n_keys,
                      (char *)slab->words + first_key, slab->starts + first_key / ROW_BASES);
        end_key = round_up(end_key, ROW_BASES);
    }
    last->n_keys = (uint32_t)(end_key - last->first_key);
    batch->n_keys += n_keys;
}

static void finish_job(struct batch *batch, size_t index, struct engine *engine)
{
    struct gpu_job *job = &batch->slab->jobs[index];
    if (job->n_keys == 0 || job->outcome == JOB_LOST)
        return;
    job->outcome = turning_judge(batch->entries[index], job->outcome);
    size_t n_keys = settle_job(batch->waiter ? batch->waiter : &(struct access){.engine = engine},
                               batch->entries[index], batch->slab, job);

    struct batch_stats *stats =
        job->outcome == JOB_UNANSWERED ? &engine->lookup_stats.cpu : &engine->lookup_stats.gpu;
    histogram_add(&stats->keys, n_keys);
    histogram_add(&stats->latency_ns, clock_monotonic_ns() - batch->started_ns);
}

void batch_finish(struct batch *batch, struct engine *engine, const struct batcher_hooks *hooks)
{
    struct gpu_slab *slab = batch->slab;
    for (size_t i = 0; i < slab->n_jobs; i++) {
        finish_job(batch, i, engine);
        if (!batch->waiter)
            quick_release(batch->entries[i]);
    }
    bool all_lost = engine_check_tables(engine) != STATUS_OK;
    for (size_t i = 0; i < batch->n_parts; i++) {
        const struct batch_part *part = &batch->parts[i];
        bool lost = all_lost || slab->jobs[part->job].outcome == JOB_LOST;
        hooks->deliver(part->ticket,
                       (struct answers){lost ? NULL : slab->bits, part->first_key, part->n_keys});
    }
    slab->n_jobs = batch->n_parts = batch->n_keys = 0;
}
