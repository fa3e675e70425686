/* ceilings.h: what the machine allows, to hold each rate against. A rate of 0 was not measured. */
#pragma once

#include "bench/cell.h"
#include "bench/setup.h"

struct card_ceilings {
    bool is_usable;
    char description[256]; /* the card's name, or why there is none */
    double pcie_keys_per_s, random_reads_per_s;
};

/* Having no card is no failure. Call it while no engine is open. */
enum status ceilings_measure_card(const struct bench_setup *setup, uint64_t filter_bytes,
                                  struct card_ceilings *out);

/* One thread adding digests to a filter like the cell's, with no lock or log. */
enum status ceilings_measure_inserts(const struct bench_setup *setup, const struct cell *cell,
                                     double *keys_per_s, double *log_bytes_per_key);

/* Appending to a file, with a sync after every few MiB. */
enum status ceilings_measure_disk(const struct bench_setup *setup, double *bytes_per_s);

/* Reading a synced file from the disk, 16 reads at a time. It is left out of the page cache. */
enum status ceilings_measure_read(const char *path, uint64_t *size_bytes, double *bytes_per_s);
