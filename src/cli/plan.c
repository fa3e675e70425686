/* plan.c: `filterd plan`, what a filter would take, worked out without making it. */
#include "gpu/copy/plan.h"
#include "cli/filter_files.h"
#include "cli/report.h"
#include "cli/subcommand.h"

struct plan_settings {
    struct filter_spec spec;
    uint64_t card_bytes;
    bool grows, is_json;
};

static enum status run_plan(struct invocation *call)
{
    const struct plan_settings *settings = call->settings;
    struct filter_spec spec = settings->spec;
    spec.expansion = settings->grows ? FILTER_DEFAULT_EXPANSION : 0;
    struct layer layer;
    enum status status = settings->grows ? filter_check_adds(spec.kind) : STATUS_OK;
    if (status == STATUS_OK)
        status = filter_plan(&spec, &layer);
    if (status != STATUS_OK)
        return status;
    struct gpu_plan plan =
        gpu_plan(&layer, 1, option_given(call, "gpu-memory") ? settings->card_bytes : UINT64_MAX);

    const struct report_row rows[] = {
        {"kind", REPORT_TEXT, .text = filter_kind_name(spec.kind)},
        {"capacity", REPORT_COUNT, .count = spec.capacity},
        {"max_keys", REPORT_COUNT, .count = filter_max_keys(&spec)},
        {"error_rate", REPORT_REAL, .real = spec.error_rate},
        {"bits_per_key", REPORT_REAL,
         .real = 8.0 * (double)layer.size_bytes / (double)spec.capacity},
        {"host_bytes", REPORT_BYTES, .count = layer.size_bytes},
        {"placement", REPORT_TEXT, .text = gpu_placement_name(plan.placement)},
        {"card_bytes", REPORT_BYTES, .count = plan.card_bytes},
        {"passed_share", REPORT_REAL, .real = plan.passed_share},
    };
    return report_print(rows, COUNT_OF(rows), settings->is_json);
}

static const struct option_spec plan_options[] = {
    {"capacity", 'n', OPTION_COUNT(struct plan_settings, spec.capacity), .min = 1, .required = true,
     .help = "How many distinct keys the filter is to hold."},
    {"gpu-memory", 0, OPTION_SIZE(struct plan_settings, card_bytes),
     .default_help = "enough for a whole copy", .help = "The card memory that the filter may use."},
    {"growing", 0, OPTION_FLAG(struct plan_settings, grows),
     .help = "Plan for FD.RESERVE without NONSCALING, which keeps part of the rate for growth."},
    {"json", 0, OPTION_FLAG(struct plan_settings, is_json), .help = "Print one JSON object."},
    {0},
};

const struct subcommand plan_subcommand = {
    .name = "plan",
    .summary = "work out the memory that a filter would need",
    .usage =
        "--capacity N [--error P] [--kind bloom|cuckoo|static] [--gpu-memory SIZE] [OPTION...]",
    .description =
        "Prints the bytes on the host and on the card, the placement, and the share of absent "
        "keys that a sieve would pass on to the host. It allocates nothing and needs no GPU.\n"
        "  filterd plan --capacity 50e9 --error 1e-6 --gpu-memory 72GiB",
    .groups = {{"Options", plan_options, 0},
               {NULL, shape_options, offsetof(struct plan_settings, spec)}},
    .settings_bytes = sizeof(struct plan_settings),
    .run = run_plan,
};
