/* documents.h: from JSON lines to records, and from verdicts back. Any thread may call. */
#pragma once

#include "cli/dedup/seen.h"

#define SPANS_FIELD "bff_duplicate_spans"

/* Fills in all up to `raw_starts`, but the keys only for a filter that this process adds to. After
 * a failure, the tally's `n_lines` is the number of the bad line within the batch. */
enum status documents_cut(const struct seen *seen, struct batch *batch);

/* Writes `output` by `kept`, and completes the tally. */
enum status documents_splice(const struct dedup_settings *settings, struct batch *batch);
