/* listing.h: the commands that list names, from the catalog or from a copy of it. */
#pragma once

#include "server/command.h"

struct catalog_copy {
    struct buffer records; /* `failed` if they did not fit */
    uint64_t n_names;
};

void catalog_copy_take(struct catalog_copy *copy, struct call *call);

const char *listing_type_name(enum filter_kind kind);

void listing_run_keys(struct call *call);
void listing_run_scan(struct call *call);
void listing_run_dbsize(struct call *call);
