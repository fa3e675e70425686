/* corpus.h: timing a whole run of `filterd dedup`, on JSON lines that are made for it. */
#pragma once

#include "bench/trial.h"

/* The stage must be clear, since the run has a filter of its own. */
enum status corpus_run(const struct bench_setup *setup, const struct cell *cell,
                       struct trial *trial);
