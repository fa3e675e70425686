/* slab.h: jobs, and the memory in which they travel to the card. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/job.h"

enum {
    SLAB_KEYS = 32768,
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

/* Keys for one filter. In a slab, they are a run of its words, and get the same run of its bits. */
struct gpu_job {
    struct gpu_filter *placed;  /* NULL is left unanswered */
    uint32_t first_key, n_keys; /* first_key is a multiple of JOB_ALIGN_KEYS */
    enum job_input input;
    enum job_place place;
    enum job_output output;
    enum job_outcome outcome;
};

/* `words` and `bits` stay readable by the host after a fault. */
struct gpu_slab {
    uint64_t *words;
    uint8_t *bits;
    struct gpu_job jobs[SLAB_MAX_JOBS];
    size_t n_jobs;
    void (*on_done)(struct gpu_slab *slab); /* called once, from the launcher: keep it short */
    void *owner;
    struct gpu_slab *next; /* for whoever holds the slab */
};
