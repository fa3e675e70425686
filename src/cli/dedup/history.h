/* history.h: what a filter remembers of the inputs that it has taken, so that none is emptied by
 * meeting its own n-grams. It is all kept as keys, so it goes wherever the filter goes.
 *
 * A shard's chain is a running hash of its name and its texts. Each record's receipt comes from the
 * chain, so a shard that is read again gets the verdicts that it got before. One that was edited
 * would not, so each batch leaves marks, by which that is noticed before anything is added. */
#pragma once

#include "cli/dedup/seen.h"

/* Before any work: refuses the job if a shard is a copy of a finished one. Otherwise it notes them
 * all, so that copies which meet within this job, or at the same time in others, stay admitted. */
enum status history_admit(struct seen *seen, const struct shard *shards, size_t n_shards);

/* For each batch in order, before it is judged: refuses it, or marks it and gives it receipts. */
enum status history_enter(struct seen *seen, struct shard *shard, struct batch *batch);
enum status history_finish(struct seen *seen, const struct shard *shard); /* once all are judged */

enum status history_has(struct seen *seen, uint64_t mark, bool *has);

/* Stands for the options on which verdicts depend. */
uint64_t history_rule(const struct dedup_settings *settings);
