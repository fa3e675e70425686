/* screen.h: `filterd query` for a filter of k-mers, which selects whole reads or pairs of them. */
#pragma once

#include "cli/reference.h"

struct screen_settings {
    bool inverts, counts;
    double min_share;
    uint64_t min_hits;
    bool rules_out_chance; /* in place of `min_hits` */
    const char *mate, *mate_output;
    enum engine_choice engine;
};

static inline bool query_has_share(uint64_t n_hits, uint64_t n_keys, double min_share)
{
    return min_share == 0 || n_keys == 0 || (double)n_hits / (double)n_keys >= min_share;
}

/* Opens and closes `reference`. */
enum status screen_reads(const struct screen_settings *settings, struct reference *reference,
                         struct keyfile_options input, uint64_t *n_selected);
