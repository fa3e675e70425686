/* facts.h: what the subcommands go by about a filter, whether a file or a server has it. */
#pragma once

#include "filter/filter.h"
#include "filterd/client.h"

struct facts {
    struct key_format format;
    uint64_t n_keys; /* distinct, by estimate */
    uint64_t window_s;
    bool no_renew;
};

struct facts facts_of_filter(const struct filter *filter);
enum status facts_of_file(const char *path, struct facts *out); /* reads no table */
enum status facts_of_name(struct filterd_client *client, const char *name, struct facts *out);
