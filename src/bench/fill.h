/* fill.h: making a cell's filter and putting its members in, in memory or over the wire. */
#pragma once

#include "bench/setup.h"
#include "bench/synthetic.h"

struct fill_plan {
    struct filter_spec spec;
    uint64_t capacity;    /* of all layers */
    uint64_t plain_bytes; /* of one layer with that capacity */
    uint64_t n_members;
};

/* Leaves room for `n_spare_keys` more. Adds and neighbours get just enough to touch every page. */
enum status fill_plan(const struct bench_setup *setup, const struct cell *cell,
                      uint64_t n_spare_keys, struct fill_plan *out);

/* On all cores, but for a layered or windowed filter. On STATUS_OK the caller owns *out. */
enum status fill_in_memory(const struct fill_plan *plan, const struct bench_setup *setup,
                           struct filter_memory memory, struct filter **out);

/* With FD.* commands, or else with BF.* or CF.*. Reserving fails if the name is taken. */
enum status fill_reserve(const struct fill_plan *plan, const struct target *target, bool packed);
/* Reserves, and adds the members. */
enum status fill_by_requests(const struct fill_plan *plan, const struct cell *cell,
                             const struct target *target, bool packed);
enum status fill_drop(const struct target *target);
