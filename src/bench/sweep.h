/* sweep.h: the cells of a run, in the order that fills and places the fewest filters. */
#pragma once

#include "bench/cell.h"

enum suite {
    SUITE_QUICK,
    SUITE_PLACEMENTS,
    SUITE_SIEVE,
    SUITE_BYSTANDERS,
    SUITE_TEXT,
    SUITE_DEDUP,
    SUITE_READS,
    SUITE_ALL
};

#define SUITE_NAMES "quick", "placements", "sieve", "bystanders", "text", "dedup", "reads", "all"

/* Each suite's lines for sweep_cross(), ending with NULL. */
extern const char *const *const suite_lines[];

enum { SWEEP_MAX_CELLS = 1000 };

/* Start with all but `base` zero. Adding a cell twice adds it once. */
struct sweep {
    struct cell base, cells[SWEEP_MAX_CELLS];
    size_t n_cells;
};

/* Adds the base case with `axis` set to each value of a comma list. */
enum status sweep_vary(struct sweep *sweep, const char *axis, const char *list);

/* Adds the base case with every combination in a line such as "engine=cpu,gpu batch=1,100". */
enum status sweep_cross(struct sweep *sweep, const char *line);

void sweep_order(struct sweep *sweep);
