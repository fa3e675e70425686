/* trial.h: timing one cell on a stage that is prepared for it. */
#pragma once

#include "bench/stage.h"
#include "bench/tally.h"
#include "engine/info.h"

/* A figure that was not measured is NAN. */
struct trial {
    double keys_per_s, requests_per_s, seconds, p50_us, p99_us;
    double text_bytes_per_s, bases_per_s, false_positive_rate;
    double gpu_share, keys_per_launch, passed_share;
    double client_cores, server_cores; /* CPU time over wall time */
    double writer_keys_per_s, backup_bytes_per_s, probe_p50_us, probe_p99_us;
    double copy_s, copy_bytes_per_s; /* a replica's first */
    double replay_bytes_per_s, disk_read_bytes_per_s;
    double longest_us, neighbour_longest_us;
    double n_members, fill_s, fill_keys_per_s, filter_bytes, place_s, card_bytes;

    /* Ceilings. `ceiling_keys_per_s` is the lowest of those that bound this cell. */
    double tcp_keys_per_s, tls_keys_per_s;
    double insert_keys_per_s, disk_bytes_per_s, disk_keys_per_s, ceiling_keys_per_s;

    const char *placement; /* NULL if it is not known. Only figures come before it */
};

void trial_reset(struct trial *trial);
void trial_note_tally(struct trial *trial, const struct tally *tally);

/* The keys that the cell's background writer will add. */
uint64_t trial_writer_keys(const struct bench_setup *setup, const struct cell *cell);

/* Fills in all but the ceilings. */
enum status trial_run(struct stage *stage, struct trial *trial);
