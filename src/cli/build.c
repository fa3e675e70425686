/* build.c: `filterd build`, from key files to a filter file. */
#include <inttypes.h>
#include <omp.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/log.h"
#include "cli/base_spool.h"
#include "cli/filter_files.h"
#include "cli/key_options.h"
#include "cli/progress.h"
#include "cli/replace.h"
#include "cli/spool.h"
#include "filter/bulk.h"
#include "store/file.h"

struct build_settings {
    const char *output;
    bool force;
    struct filter_spec spec;
    struct key_settings keys;
};

static enum status check_spec(struct filter_spec spec)
{
    if (spec.capacity > 0 && filter_check_adds(spec.kind) != STATUS_OK)
        return fail_with(STATUS_INVALID, "--capacity makes room for later adds, but %s",
                         status_message());
    spec.capacity = max_u64(spec.capacity, 1);
    struct layer layer;
    struct budget *memory = filter_files_memory().budget;
    enum status status = filter_plan(&spec, &layer);
    if (status == STATUS_OK)
        status = budget_take(memory, layer.size_bytes);
    if (status == STATUS_OK)
        budget_give(memory, layer.size_bytes);
    return status;
}

static enum status check_output(const struct build_settings *settings, uint64_t n_keys)
{
    return replace_check_file(settings->output, &(struct facts){.n_keys = n_keys}, settings->force);
}

static enum status spool_batch(void *spool, const struct key_batch *batch)
{
    return spool_add(spool, batch->digests, batch->n_keys);
}

static enum status spool_bases(void *spool, const struct key_batch *batch)
{
    return base_spool_add(spool, &batch->keys);
}

static enum status spool_keys(const struct build_settings *settings,
                              const struct keyfile_options *input, void *spool,
                              struct keyfile_totals *totals)
{
    struct keyfile *keyfile;
    enum status status = key_files_open(*input, &keyfile);
    if (status != STATUS_OK)
        return status;
    /* After the reader has refused an output that is an input, which --force would not mend. */
    status = check_output(settings, REPLACE_KEYS_UNKNOWN);
    if (status == STATUS_OK)
        status = key_files_read(keyfile, "reading", input->wants_bases ? spool_bases : spool_batch,
                                spool);
    *totals = *keyfile_totals(keyfile);
    keyfile_close(keyfile);
    return status;
}

static enum status choose_capacity(uint64_t n_distinct, uint64_t *capacity)
{
    if (*capacity == 0)
        *capacity = max_u64(n_distinct, 1);
    if (n_distinct <= *capacity)
        return STATUS_OK;
    return fail_with(STATUS_FULL,
                     "the input has more distinct keys than --capacity %" PRIu64
                     ": it needs --capacity %" PRIu64 " or more, or none",
                     *capacity, n_distinct);
}

struct filling {
    const struct spool *spool; /* or, if NULL: */
    const struct base_spool *bases;
    digests_fn *take;
    void *taker;
    struct progress progress;
    uint64_t n_keys;
    _Atomic uint64_t n_added;
};

static void fill_batch(void *context, const uint64_t *digests, size_t n_keys)
{
    struct filling *filling = context;
    filling->take(filling->taker, digests, n_keys);
    uint64_t n_added =
        min_u64(atomic_fetch_add(&filling->n_added, n_keys) + n_keys, filling->n_keys);
    if (omp_get_thread_num() == 0)
        progress_show(&filling->progress, n_added * sizeof *digests,
                      filling->n_keys * sizeof *digests, n_added);
}

static enum status fill_range(void *context, struct digest_range range, digests_fn *take,
                              void *taker)
{
    struct filling *filling = context;
    filling->take = take;
    filling->taker = taker;
    filling->n_added = multiply_high(range.first, filling->n_keys);
    return filling->spool ? spool_visit(filling->spool, range, fill_batch, filling)
                          : base_spool_visit(filling->bases, fill_batch, filling);
}

static enum status fill(struct filter *filter, const struct spool *spool,
                        const struct base_spool *bases, uint64_t n_distinct)
{
    struct filling filling = {spool, bases, .progress = progress_start("filling"),
                              .n_keys = spool ? n_distinct : bases->n_keys};
    enum status status = bulk_fill(filter, &(struct digest_source){n_distinct, fill_range, &filling,
                                                                   SPOOL_PARTS, BULK_SPARE_BYTES});
    progress_end(&filling.progress);
    return status;
}

/* A spool that keeps to the table's size adds nothing to the build's peak. */
static double bytes_per_key(struct filter_spec spec)
{
    struct layer layer;
    spec.capacity = MiB;
    return filter_plan(&spec, &layer) == STATUS_OK ? (double)layer.size_bytes / (double)MiB : 8;
}

struct outcome {
    struct keyfile_totals totals;
    uint64_t n_distinct;
    bool may_be_fewer;
    struct filter *filter;
    struct disk_file lock;
};

static enum status build_filter(const struct build_settings *settings,
                                const struct keyfile_options *input, struct outcome *out)
{
    struct filter_spec spec = settings->spec;
    struct spool *spool = NULL;
    struct base_spool bases = {settings->output, input->format, .file.fd = -1};
    enum status status =
        input->wants_bases ? STATUS_OK : spool_new(settings->output, bytes_per_key(spec), &spool);
    if (status == STATUS_OK)
        status = spool_keys(settings, input, spool ? (void *)spool : &bases, &out->totals);
    if (status == STATUS_OK && spool) {
        status = spool_drop_repeats(spool, &out->n_distinct);
    } else if (status == STATUS_OK) {
        status = base_spool_count(&bases, spec.capacity);
        out->totals.n_keys = bases.n_keys;
        out->n_distinct = bases.n_distinct;
        out->may_be_fewer = !bases.is_exact;
    }
    if (status == STATUS_OK)
        status = choose_capacity(out->n_distinct, &spec.capacity);
    if (status == STATUS_OK) {
        (void)file_lock_take(&out->lock, settings->output);
        status = check_output(settings, out->n_distinct);
    }
    spec.key_format = out->totals.format;
    if (status == STATUS_OK)
        status = filter_new(&spec, filter_files_memory(), &out->filter);
    if (status == STATUS_OK)
        status = fill(out->filter, spool, &bases, out->n_distinct);
    base_spool_free(&bases);
    spool_free(spool);
    return status;
}

static void report(const char *path, const struct outcome *outcome, uint64_t start_ns)
{
    const struct keyfile_totals *totals = &outcome->totals;
    key_files_warn_short(totals, "they are not in the filter");
    if (totals->n_keys == 0)
        log_warning("the input holds no keys");
    log_info("built %s: %" PRIu64 " keys, %s%" PRIu64 " distinct, %s, in %.2f s%s", path,
             totals->n_keys, outcome->may_be_fewer ? "at most " : "", outcome->n_distinct,
             filter_files_summary(outcome->filter).text,
             (double)(clock_monotonic_ns() - start_ns) / 1e9, keyfile_skipped(totals).text);
}

static enum status run_build(struct invocation *call)
{
    const struct build_settings *settings = call->settings;
    uint64_t start_ns = clock_monotonic_ns();
    struct keyfile_options input;
    struct outcome outcome = {.lock.fd = -1};
    enum status status = key_settings_resolve(&settings->keys, call, 0, &input);
    input.output_path = settings->output;
    input.wants_line_keys = input.takes_pieces = true;
    input.wants_bases = input.format.type == KEY_KMERS && settings->spec.kind == FILTER_BLOOM;
    if (status == STATUS_OK)
        status = check_spec(settings->spec);
    if (status == STATUS_OK)
        status = build_filter(settings, &input, &outcome);
    if (status == STATUS_OK)
        status = filter_file_save(outcome.filter, settings->output);
    if (status == STATUS_OK)
        report(settings->output, &outcome, start_ns);
    disk_close(&outcome.lock);
    filter_free(outcome.filter);
    return status;
}

static const struct option_spec build_options[] = {
    {"output", 'o', OPTION_PATH(struct build_settings, output), .required = true,
     .help = "The filter file to write. An earlier one is replaced only on success."},
    {"capacity", 'n', OPTION_COUNT(struct build_settings, spec.capacity), .min = 1,
     .default_help = "the number of distinct keys",
     .help = "How many keys to make room for, so that more can be added or merged in later."},
    FORCE_OPTION(struct build_settings),
    {0},
};

const struct subcommand build_subcommand = {
    .name = "build",
    .summary = "make a filter file from key files",
    .usage = "[INPUT...] -o FILE [OPTION...]",
    .description =
        "Reads one key a line from the inputs, or from standard input, and writes a filter that is "
        "sized for the distinct keys. Inputs may be compressed, or archives. A large build needs "
        "8 bytes a key of temporary space beside the output.\n"
        "  filterd build words.txt -o words.flt\n"
        "  filterd build pwned.txt.gz --format hibp --kind static -o pwned.flt\n"
        "  filterd build hashes.csv --keys hex --column SHA-1 --error 1e-6 -o hashes.flt\n"
        "  filterd build genome.fa.gz --keys kmers:31 -o host.flt\n"
        "  filterd build test-set.jsonl --keys words:13 --field question -o test-set.flt",
    .groups = {{"Options", build_options, 0},
               {NULL, shape_options, offsetof(struct build_settings, spec)},
               {"Key files", key_options, offsetof(struct build_settings, keys)}},
    .settings_bytes = sizeof(struct build_settings),
    .max_arguments = ARGUMENTS_ANY,
    .run = run_build,
};
