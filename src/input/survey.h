/* survey.h: what a file's first keys say together about how it is being read.
 *
 * The verdict rests on the first SURVEY_KEYS keys, or on all before the end or a bad line, however
 * they were cut into blocks. Blocks do not wait for it. */
#pragma once

#include "input/block.h"

enum { SURVEY_KEYS = 100 };

/* All zeros is ready for a file. */
struct survey {
    struct buffer sample; /* a line for each key */
    size_t n_keys;
    bool is_over;
};

bool survey_is_needed(const struct keyfile_options *options);

void survey_add_sample(struct block *block, struct bytes key);

static inline void survey_sample(struct block *block, struct bytes key)
{
    if (block->n_samples_wanted > 0)
        survey_add_sample(block, key);
}

/* Takes the file's next block, and fails if that completes a sample that is in doubt. */
enum status survey_take(struct survey *survey, const struct block *block);
