/* filter_files.h: what the subcommands that work on filter files share. */
#pragma once

#include "cli/options.h"
#include "filter/filter.h"
#include "store/disk.h"

/* The kind and rate of a new filter. The fields lie in a struct filter_spec. */
extern const struct option_spec shape_options[];

/* Refuses a filter that the machine cannot hold, rather than let it be killed. */
struct filter_memory filter_files_memory(void);

/* So that a long job does not fail at its very end. */
enum status filter_files_check_output(const char *path);

/* An empty file with no name, in the folder of `beside_path`. disk_close() is fine either way. */
enum status filter_files_open_scratch(const char *beside_path, struct disk_file *file);
enum status filter_files_append(struct disk_file *scratch, const void *from, size_t size);

/* "1.50 MiB, 15.9 bits a key, error rate 0.00089" */
struct short_text filter_files_summary(const struct filter *filter);

/* What the subcommands go by about a filter, whether a file or a server has it. */
struct facts {
    struct key_format format;
    uint64_t n_keys; /* distinct, by estimate */
    double asked_rate, estimated_rate, fill;
    double error_rate; /* the higher of those two rates */
    uint64_t window_s;
    bool no_renew;
    bool is_imported; /* it needs keys, and refuses digests */
};

struct facts facts_of_filter(const struct filter *filter);
enum status facts_of_file(const char *path, struct facts *out); /* reads no table */
