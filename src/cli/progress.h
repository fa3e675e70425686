/* progress.h: one line on standard error that shows how far a job is, if that is a terminal. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct progress {
    const char *verb; /* "reading" */
    bool is_enabled, is_shown;
    uint64_t start_ns, next_ns;
};

struct progress progress_start(const char *verb); /* with NULL, it shows nothing */

/* Cheap enough for every batch. A total or a key count of 0 is left out. */
void progress_show(struct progress *progress, uint64_t done_bytes, uint64_t total_bytes,
                   uint64_t n_keys);

void progress_end(const struct progress *progress); /* wipes the line */
