/* job.h: the forms that a lookup's keys and answers may take. C and CUDA both compile this.
 *
 * Switch on these with no default, so that the compiler lists the places that a new form needs. */
#pragma once

/* What comes in. */
enum job_input {
    JOB_DIGESTS,   /* a word for each key */
    JOB_WORD_KEYS, /* 8-byte keys, which whoever probes must hash */
};

/* Where the input and the output lie. */
enum job_place { JOB_IN_SLAB };

/* What goes out. */
enum job_output { JOB_BITS /* one for each key, in whole words, with spare bits 0 */ };
