/* rig.c: see rig.h. */
#include "rig.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bitmap.h"
#include "filter/bulk.h"

static void require_ok(enum status status)
{
    if (status == STATUS_OK)
        return;
    fprintf(stderr, "%s\n", status_message());
    abort();
}

struct gpu *rig_open(enum gpu_memory memory, uint64_t card_bytes)
{
    struct gpu_options options = {
        .memory = memory, .card_bytes = card_bytes, .slab_pool_bytes = 11 * MiB, .quiet = true};
    struct gpu *gpu = NULL;
    require_ok(gpu_open(&options, &gpu));
    return gpu;
}

struct gpu_stats rig_stats(struct gpu *gpu)
{
    struct gpu_stats stats;
    gpu_stats(gpu, &stats);
    return stats;
}

void rig_close(struct gpu *gpu)
{
    struct gpu_stats stats = rig_stats(gpu);
    gpu_close(gpu);
    assert_string_equal(stats.fault, "");
    assert_int_equal(stats.card_used_bytes, 0);
}

enum gpu_placement rig_placement(enum gpu_memory memory)
{
    return memory == GPU_MEMORY_MIRROR    ? PLACEMENT_MIRROR
           : memory == GPU_MEMORY_MANAGED ? PLACEMENT_MANAGED
                                          : PLACEMENT_PINNED;
}

void rig_nap(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
}

struct filter_spec rig_bloom(uint64_t capacity, double error_rate)
{
    return (struct filter_spec){
        .kind = FILTER_BLOOM, .capacity = capacity, .error_rate = error_rate};
}

struct filter_spec rig_cuckoo(uint64_t capacity, uint8_t tag_bits)
{
    return (struct filter_spec){
        .kind = FILTER_CUCKOO, .capacity = capacity, .error_rate = 0.05, .tag_bits = tag_bits};
}

struct filter_spec rig_static(uint64_t capacity, double error_rate)
{
    return (struct filter_spec){
        .kind = FILTER_STATIC, .capacity = capacity, .error_rate = error_rate};
}

uint64_t rig_table_bytes(struct filter_spec spec)
{
    struct layer layer;
    require_ok(filter_plan(&spec, &layer));
    return layer.size_bytes;
}

static void make_words(const struct subject *subject, uint64_t first, size_t n_keys, bool digests,
                       uint64_t *words)
{
    for (size_t i = 0; i < n_keys; i++)
        words[i] = subject->first_key + first + i;
    if (digests)
        keys_digest_words(words, n_keys);
}

static void end_write(struct subject *subject, struct buffer *effects)
{
    if (subject->placed)
        gpu_note_effects(subject->placed, buffer_bytes(effects));
    rwlock_end_write(&subject->lock);
    buffer_free(effects);
}

static void write_keys(struct subject *subject, uint64_t first, size_t n_keys, bool deleting)
{
    uint64_t *digests = malloc((n_keys + 1) * sizeof *digests);
    uint8_t *bits = malloc(bitmap_bytes(n_keys) + 1);
    assert(digests && bits);
    make_words(subject, first, n_keys, true, digests);
    struct buffer effects = {0};
    size_t n_applied;
    rwlock_write(&subject->lock);
    struct filter *filter = subject->filter;
    if (filter_spec(filter)->kind == FILTER_STATIC)
        require_ok(bulk_add(filter, digests, n_keys));
    else
        require_ok(
            deleting ? filter_delete(filter, digests, n_keys, bits, &n_applied, &effects)
                     : filter_add(filter, digests, n_keys, ADD_ALWAYS, bits, &n_applied, &effects));
    end_write(subject, &effects);
    free(digests);
    free(bits);
}

void subject_add(struct subject *subject, uint64_t first, size_t n_keys)
{
    write_keys(subject, first, n_keys, false);
}

void subject_delete(struct subject *subject, uint64_t first, size_t n_keys)
{
    write_keys(subject, first, n_keys, true);
}

void subject_advance(struct subject *subject, int64_t now_ms)
{
    struct buffer effects = {0};
    rwlock_write(&subject->lock);
    require_ok(filter_advance(subject->filter, now_ms, &effects));
    end_write(subject, &effects);

    gpu_settle(subject->placed);
    rwlock_write(&subject->lock);
    filter_free_retired(subject->filter);
    rwlock_end_write(&subject->lock);
}

struct subject *subject_attach(struct gpu *gpu, struct filter_spec spec, size_t n_keys,
                               const struct table_allocator *tables)
{
    static _Atomic uint64_t n_subjects;
    struct subject *subject = malloc(sizeof *subject);
    assert(subject);
    *subject = (struct subject){.gpu = gpu, .first_key = n_subjects++ << 40};
    rwlock_init(&subject->lock);
    require_ok(filter_new(&spec, (struct filter_memory){.tables = tables}, &subject->filter));
    if (n_keys > 0)
        subject_add(subject, 0, n_keys);
    require_ok(gpu_attach(gpu, subject->filter, &subject->lock, &subject->placed));
    return subject;
}

struct subject *subject_new(struct gpu *gpu, struct filter_spec spec, size_t n_keys)
{
    struct subject *subject = subject_attach(gpu, spec, n_keys, NULL);
    gpu_settle(subject->placed);
    return subject;
}

void subject_free(struct subject *subject)
{
    gpu_detach(subject->placed);
    filter_free(subject->filter);
    free(subject);
}

void subject_fill(const struct subject *subject, struct gpu_slab *slab, uint64_t first,
                  uint32_t n_keys, enum job_input input)
{
    const struct gpu_job *last = slab->n_jobs ? &slab->jobs[slab->n_jobs - 1] : NULL;
    uint32_t start = last ? (uint32_t)round_up(last->first_key + last->n_keys, JOB_ALIGN_KEYS) : 0;
    assert(start + n_keys <= SLAB_KEYS && slab->n_jobs < SLAB_MAX_JOBS);
    make_words(subject, first, n_keys, input == JOB_DIGESTS, slab->words + start);
    memset(slab->bits + start / 8, 0x5A, bitmap_bytes(n_keys));
    slab->jobs[slab->n_jobs++] = (struct gpu_job){
        .placed = subject->placed, .first_key = start, .n_keys = n_keys, .input = input};
}

void subject_check_job(const struct subject *subject, const struct gpu_slab *slab, size_t index)
{
    const struct gpu_job *job = &slab->jobs[index];
    if (job->outcome != JOB_ANSWERED && job->outcome != JOB_SIEVED)
        return;
    uint64_t *digests = malloc(SLAB_KEYS * sizeof *digests);
    assert(digests);
    memcpy(digests, slab->words + job->first_key, job->n_keys * sizeof *digests);
    if (job->input == JOB_WORD_KEYS)
        keys_digest_words(digests, job->n_keys);
    uint8_t present[SLAB_KEYS / 8];
    filter_query_layers(subject->filter, digests, job->n_keys, present);
    free(digests);

    const uint8_t *bits = slab->bits + job->first_key / 8;
    for (size_t i = 0; i < bitmap_bytes(job->n_keys); i++)
        assert((job->outcome == JOB_SIEVED ? bits[i] & present[i] : bits[i]) == present[i]);
}

static struct answer ask(const struct subject *subject, uint64_t first, uint32_t n_keys, bool check)
{
    struct gpu_slab *slab = gpu_slab_take(subject->gpu);
    assert(slab);
    subject_fill(subject, slab, first, n_keys, (first ^ n_keys) & 1 ? JOB_WORD_KEYS : JOB_DIGESTS);
    gpu_submit_and_wait(subject->gpu, slab);
    if (check)
        subject_check_job(subject, slab, 0);
    struct answer answer = {slab->jobs[0].outcome, bitmap_count(slab->bits, 0, n_keys)};
    gpu_slab_give(subject->gpu, slab);
    return answer;
}

struct answer subject_ask(const struct subject *subject, uint64_t first, uint32_t n_keys)
{
    return ask(subject, first, n_keys, false);
}

struct answer subject_check(const struct subject *subject, uint64_t first, uint32_t n_keys)
{
    return ask(subject, first, n_keys, true);
}
