/* stage.h: the filter, engine and server that a cell runs against. Each is kept for the next cell
 * if that can use it. */
#pragma once

#include "bench/fill.h"
#include "bench/scratch.h"
#include "bench/workload.h"

/* Set the first two fields, and leave the rest zero. */
struct stage {
    const struct bench_setup *setup;
    bool has_card;

    struct cell cell;           /* the last that was prepared */
    struct short_text key_type; /* for the target */
    struct target target;

    struct fill_plan plan;
    bool is_filled;
    bool is_reserved;      /* on another's servers, from which it must be dropped */
    struct filter *filter; /* NULL if it was made by requests */
    struct budget memory;
    uint64_t n_later_keys; /* that writers have added since the fill */
    double fill_s, place_s;

    struct server *server;
    struct budget buffers;
    struct scratch_path scratch, certificate, socket;
};

/* If a new filter is needed, it gets room for `n_spare_keys`. STATUS_UNSUPPORTED and
 * STATUS_NO_MEMORY mean that this machine cannot run the cell. After a failure, clear the stage. */
enum status stage_prepare(struct stage *stage, const struct cell *cell, uint64_t n_spare_keys);

/* The requests of the cell that was prepared, yet to be made. */
struct workload stage_workload(const struct stage *stage);

/* After a cell's adds: times a start from their log, and a bare read of it. The stage is then good
 * only for clearing. */
enum status stage_restart(struct stage *stage, double *replay_bytes_per_s,
                          double *read_bytes_per_s);

/* Frees everything. The stage may be used again. */
enum status stage_clear(struct stage *stage);
