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
    enum status status = filter_plan(&spec, &layer);
    if (status != STATUS_OK)
        return status;
    struct gpu_plan plan =
        gpu_plan(&layer, 1, option_given(call, "gpu-memory") ? settings->card_bytes : UINT64_MAX);

    struct report report = {.is_json = settings->is_json};
    report_text(&report, "kind", filter_kind_name(spec.kind));
    report_count(&report, "capacity", spec.capacity);
    report_real(&report, "error_rate", spec.error_rate);
    report_real(&report, "bits_per_key", 8.0 * (double)layer.size_bytes / (double)spec.capacity);
    report_bytes(&report, "host_bytes", layer.size_bytes);
    report_text(&report, "placement", gpu_placement_name(plan.placement));
    report_bytes(&report, "card_bytes", plan.card_bytes);
    report_real(&report, "passed_share", plan.passed_share);
    return report_finish(&report);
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
    .usage = "--capacity N [--error P] [--kind bloom|cuckoo] [--gpu-memory SIZE] [OPTION...]",
    .description =
        "Prints the bytes on the host and on the card, the placement, and the share of absent "
        "keys that a sieve would pass on to the host. It allocates nothing and needs no GPU.\n"
        "  filterd plan --capacity 50e9 --error 1e-6 --gpu-memory 72GiB",
    .groups = {{"Options", plan_options, 0},
               {NULL, shape_options, offsetof(struct plan_settings, spec)}},
    .settings_bytes = sizeof(struct plan_settings),
    .run = run_plan,
};
