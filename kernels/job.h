/* job.h: the forms that a lookup's keys and answers may take. C and CUDA both compile this. */
#pragma once

#include <stdint.h>

/* Switch on this with no default, so that the compiler lists the places that a new form needs. */
enum job_input {
    JOB_DIGESTS,   /* a word for each key. The answer is a bit, in whole words with spare bits 0 */
    JOB_WORD_KEYS, /* the same with 8-byte keys, which whoever probes must hash */
    JOB_BASES,     /* records back to back, which whoever probes must cut into k-mers */
};

/* Bases come in whole rows, with a word of `starts` for each: bit i says that a record starts at
 * the row's byte i. The row before the first is there too, so that any window can be read. */
enum { ROW_BASES = 64 };

/* A row's answer. Bit i is for the window that ends at its byte i. */
struct row_bits {
    uint64_t hits;
    uint64_t keys; /* the window is all bases, and of one record */
};

enum { TILE_KEYS = 512, LIST_KEYS = 63 };

/* The keys of one tile of words that a sieve passed, in order, so that the host need not find them
 * in the bits and hash them. If there are more than LIST_KEYS, only n_keys is written. */
struct passed_list {
    uint16_t n_keys;
    uint16_t notes[LIST_KEYS]; /* a key's place in the tile + TILE_KEYS * its clue (layer.h) */
    uint64_t digests[LIST_KEYS + 1];
};
