/* filter_files.h: what the subcommands that work on filter files share. */
#pragma once

#include "cli/options.h"
#include "filter/filter.h"

/* The kind and rate of a new filter. The fields lie in a struct filter_spec. */
extern const struct option_spec shape_options[];

/* Refuses a filter that the machine cannot hold, rather than let it be killed. */
struct filter_memory filter_files_memory(void);

/* "1.50 MiB, 15.9 bits a key, error rate 0.00089" */
struct short_text filter_files_summary(const struct filter *filter);
