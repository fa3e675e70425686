/* report.h: a run's results, as a table that grows row by row and as one JSON document. */
#pragma once

#include <stdio.h>

#include "bench/ceilings.h"
#include "bench/trial.h"

/* Set `table` and `base`, and leave the rest zero. */
struct report {
    FILE *table;
    const struct cell *base; /* a row names the axes that differ from it */
    struct json_object *document, *rows;
    bool lacks_memory;
    double shown_fill_s, shown_place_s;
};

void report_begin(struct report *report, const struct bench_setup *setup,
                  const struct card_ceilings *card);

void report_trial(struct report *report, const struct cell *cell, const struct trial *trial);

/* `outcome` is "skipped" or "failed". */
void report_no_trial(struct report *report, const struct cell *cell, const char *outcome,
                     const char *cause);

/* Prints the document to `json`, unless that is NULL, and frees it. */
enum status report_end(struct report *report, FILE *json);
