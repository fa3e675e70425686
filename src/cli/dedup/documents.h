/* documents.h: from lines of JSON to records, and from verdicts back to lines. Any thread may call.
 */
#pragma once

#include "cli/dedup/job.h"

#define SPANS_FIELD "bff_duplicate_spans"

/* Fills in all up to `raw_starts`, and the keys unless `format` is NULL. After a failure, the
 * tally's `n_lines` is the number of the bad line within the batch. */
enum status documents_cut(const struct dedup_settings *settings, const struct key_format *format,
                          struct batch *batch);

/* Writes `output` by `kept`, and completes the tally. */
enum status documents_splice(const struct dedup_settings *settings, struct batch *batch);
