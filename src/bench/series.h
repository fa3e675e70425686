/* series.h: running a sweep's cells in turn, each beside its ceilings. */
#pragma once

#include "bench/setup.h"
#include "bench/sweep.h"

/* Prints the table, or with `as_json` the document, with the table on standard error. Fails if a
 * cell did, or if none could run. */
enum status series_run(const struct bench_setup *setup, const struct sweep *sweep, bool as_json);
