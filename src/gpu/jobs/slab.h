/* slab.h: jobs, and the memory in which they travel to the card. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/job.h"

enum {
    SLAB_KEYS = 32768,
    SLAB_BASES = 8 * SLAB_KEYS,
    SLAB_BITS_BYTES = SLAB_BASES / ROW_BASES * sizeof(struct row_bits),
    SLAB_SLACK_BYTES = 256, /* writable past the last key, for a read that runs over */
    SLAB_MAX_JOBS = 64,
    JOB_ALIGN_KEYS = 64,
};

enum job_outcome {
    JOB_UNANSWERED, /* not placed, behind or failed: the CPU must answer */
    JOB_ANSWERED,
    JOB_SIEVED, /* clear bits are final; the CPU must confirm the set ones */
    JOB_LOST,   /* the table itself may be gone: fail the request */
};

/* Keys for one filter: a run of a slab's words, which gets the same run of its bits. Or else rows
 * of its bytes, which get the same rows of its starts and bits. No slab has jobs of both sorts. */
struct gpu_job {
    struct gpu_filter *placed;  /* NULL is left unanswered */
    uint32_t first_key, n_keys; /* first_key is a multiple of JOB_ALIGN_KEYS */
    enum job_input input;
    unsigned span; /* of JOB_BASES' k-mers */
    /* NULL, or pinned words in place of the slab's, as the host and the card see them. */
    const uint64_t *lent_words, *lent_address;
    enum job_outcome outcome;
    const struct passed_list *lists; /* with JOB_SIEVED: NULL, or one for each tile */
    uint64_t n_writes;               /* with lists: see gpu_clues_hold() */
};

/* Its memory stays readable by the host after a fault. */
struct gpu_slab {
    uint64_t *words, *starts;
    uint8_t *bits, *spare_bits;
    struct gpu_job jobs[SLAB_MAX_JOBS];
    size_t n_jobs;
    void (*on_done)(struct gpu_slab *slab); /* called once, from the launcher: keep it short */
    void *owner;
    struct gpu_slab *next; /* for whoever holds the slab */
};

/* Where a job's input starts in `words`, and its answers in `bits`. */
static inline uint64_t *job_words(const struct gpu_slab *slab, const struct gpu_job *job)
{
    return slab->words + job->first_key / (job->input == JOB_BASES ? sizeof(uint64_t) : 1);
}

static inline uint8_t *job_bits(const struct gpu_slab *slab, const struct gpu_job *job)
{
    return slab->bits + job->first_key / (job->input == JOB_BASES ? 4 : 8);
}
