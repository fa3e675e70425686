/* group_keys.h: groups as the newest layer of a Bloom filter meets them. For src/filter only. */
#pragma once

#include "filter/group_rule.h"

/* simd's bloom_take_groups() judges and adds these in order. It returns how many keys set a bit,
 * and moves those to the front. */
struct group_keys {
    struct group_run run;
    uint64_t *keys; /* each group's and then its receipt's, but for those in older layers */
    uint32_t *ends; /* two for each group: of its own keys, and of its receipt's */
    size_t n_keys;
};

/* Fills in the arrays, which have room for the run's weight and twice that. */
void group_keys_gather(struct group_keys *groups, const struct filter *filter);

enum { GUESS_REFUSED = 1, GUESS_CHANGED = 2 };

struct outcome {
    uint8_t lacked;    /* not 0 if the block lacked a bit before the probe's group */
    uint8_t set_words; /* those in which this probe was the first to set its bit */
};

/* One stripe's share of one stage, in order. simd's bloom_try_probes() tests and sets all. Or it
 * takes back those that are picked, tests them, and sets those not guessed to be refused. */
struct probes {
    char *blocks;
    struct layer_shape shape;
    const uint64_t *hashes;
    const uint32_t *groups; /* index `guesses` */
    const uint8_t *guesses;
    struct outcome *outcomes;
};
