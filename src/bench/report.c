/* report.c: figures are rows of a table here, which gives each its JSON name and its place. */
#include "bench/report.h"

#include <json.h>
#include <math.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <uv.h>

#include "base/thread.h"

enum unit { UNIT_HIDDEN, UNIT_COUNT, UNIT_MICROSECONDS, UNIT_SHARE, UNIT_PLAIN };

#define FIGURE(field) #field, offsetof(struct trial, field)

static const struct figure {
    const char *name;
    size_t offset;
    enum unit unit;
    const char *heading; /* of its column; without one, it is shown under the row if measured */
} figures[] = {
    {FIGURE(keys_per_s), UNIT_COUNT, "keys/s"},
    {FIGURE(ceiling_keys_per_s), UNIT_COUNT, "ceiling"},
    {FIGURE(p50_us), UNIT_MICROSECONDS, "p50"},
    {FIGURE(p99_us), UNIT_MICROSECONDS, "p99"},
    {FIGURE(false_positive_rate), UNIT_PLAIN, "false+"},
    {FIGURE(gpu_share), UNIT_SHARE, "on GPU"},
    {FIGURE(client_cores), UNIT_PLAIN, "client"},
    {FIGURE(server_cores), UNIT_PLAIN, "server"},
    {FIGURE(text_bytes_per_s), UNIT_COUNT, NULL},
    {FIGURE(bases_per_s), UNIT_COUNT, NULL},
    {FIGURE(passed_share), UNIT_SHARE, NULL},
    {FIGURE(writer_keys_per_s), UNIT_COUNT, NULL},
    {FIGURE(copy_bytes_per_s), UNIT_COUNT, NULL},
    {FIGURE(copy_s), UNIT_HIDDEN, NULL},
    {FIGURE(backup_bytes_per_s), UNIT_COUNT, NULL},
    {FIGURE(replay_bytes_per_s), UNIT_COUNT, NULL},
    {FIGURE(disk_read_bytes_per_s), UNIT_COUNT, NULL},
    {FIGURE(probe_p50_us), UNIT_MICROSECONDS, NULL},
    {FIGURE(probe_p99_us), UNIT_MICROSECONDS, NULL},
    {FIGURE(longest_us), UNIT_MICROSECONDS, NULL},
    {FIGURE(neighbour_longest_us), UNIT_MICROSECONDS, NULL},
    {FIGURE(insert_keys_per_s), UNIT_COUNT, NULL},
    {FIGURE(disk_keys_per_s), UNIT_COUNT, NULL},
    {FIGURE(disk_bytes_per_s), UNIT_COUNT, NULL},
    {FIGURE(tcp_keys_per_s), UNIT_HIDDEN, NULL},
    {FIGURE(tls_keys_per_s), UNIT_HIDDEN, NULL},
    {FIGURE(requests_per_s), UNIT_HIDDEN, NULL},
    {FIGURE(seconds), UNIT_HIDDEN, NULL},
    {FIGURE(keys_per_launch), UNIT_HIDDEN, NULL},
    {FIGURE(n_members), UNIT_HIDDEN, NULL},
    {FIGURE(fill_s), UNIT_HIDDEN, NULL},
    {FIGURE(fill_keys_per_s), UNIT_HIDDEN, NULL},
    {FIGURE(filter_bytes), UNIT_HIDDEN, NULL},
    {FIGURE(place_s), UNIT_HIDDEN, NULL},
    {FIGURE(card_bytes), UNIT_HIDDEN, NULL},
};

static double value_of(const struct trial *trial, const struct figure *figure)
{
    return *(const double *)((const char *)trial + figure->offset);
}

static struct short_text shown(double value, enum unit unit)
{
    static const char *const counts[] = {"", " k", " M", " G"};
    static const char *const times[] = {" us", " ms", " s", " ks"};
    size_t step = 0;
    for (; (unit == UNIT_COUNT || unit == UNIT_MICROSECONDS) && value >= 999.5 && step < 3; step++)
        value /= 1000;
    struct short_text text = {"-"};
    if (isfinite(value))
        snprintf(text.text, sizeof text.text, "%.*g%s", unit == UNIT_PLAIN ? 2 : 3,
                 unit == UNIT_SHARE ? 100 * value : value,
                 unit == UNIT_COUNT          ? counts[step]
                 : unit == UNIT_MICROSECONDS ? times[step]
                 : unit == UNIT_SHARE        ? "%"
                                             : "");
    return text;
}

/* Adds `value` to an object, or to an array if `name` is NULL, and returns it or NULL. */
static json_object *put(struct report *report, json_object *to, const char *name,
                        json_object *value)
{
    if (to && value &&
        (name ? json_object_object_add(to, name, value) : json_object_array_add(to, value)) == 0)
        return value;
    json_object_put(value);
    report->lacks_memory = true;
    return NULL;
}

static void put_text(struct report *report, json_object *to, const char *name, const char *text)
{
    put(report, to, name, text ? json_object_new_string(text) : NULL);
}

static void put_number(struct report *report, json_object *to, const char *name, double value)
{
    char text[32];
    snprintf(text, sizeof text, value >= 1e5 ? "%.0f" : "%.5g", value);
    if (isfinite(value))
        put(report, to, name, json_object_new_double_s(value, text));
}

static void put_command(struct report *report)
{
    json_object *words = put(report, report->document, "command", json_object_new_array());
    FILE *file = fopen("/proc/self/cmdline", "re");
    char *word = NULL;
    for (size_t capacity = 0; file && getdelim(&word, &capacity, '\0', file) > 0;)
        put_text(report, words, NULL, word);
    free(word);
    if (file)
        fclose(file);
}

static void put_hardware(struct report *report, const struct card_ceilings *card)
{
    uv_cpu_info_t *cpus = NULL;
    int n_cpus = 0;
    const char *model = uv_cpu_info(&cpus, &n_cpus) == 0 && n_cpus > 0 ? cpus->model : "unknown";
    struct utsname system = {0};
    uname(&system);
    fprintf(report->table, "%s, %u cores, %s. %s\n", model, thread_usable_cores(),
            text_size(budget_machine_bytes()).text, card->description);

    json_object *hardware = put(report, report->document, "hardware", json_object_new_object());
    put_text(report, hardware, "cpu", model);
    put_number(report, hardware, "cores", thread_usable_cores());
    put_number(report, hardware, "memory_bytes", (double)budget_machine_bytes());
    put_text(report, hardware, "kernel", system.release);
    if (card->is_usable)
        put_text(report, hardware, "gpu", card->description);
    uv_free_cpu_info(cpus, n_cpus);
}

void report_begin(struct report *report, const struct bench_setup *setup,
                  const struct card_ceilings *card)
{
    report->document = json_object_new_object();
    put_text(report, report->document, "version", FILTERD_VERSION);
    put_command(report);
    put_hardware(report, card);
    json_object *ceilings = put(report, report->document, "ceilings", json_object_new_object());
    if (card->pcie_keys_per_s > 0) {
        put_number(report, ceilings, "pcie_keys_per_s", card->pcie_keys_per_s);
        put_number(report, ceilings, "random_reads_per_s", card->random_reads_per_s);
        fprintf(report->table, "PCIe carries %s keys/s. The card makes %s random reads/s.\n",
                shown(card->pcie_keys_per_s, UNIT_COUNT).text,
                shown(card->random_reads_per_s, UNIT_COUNT).text);
    }
    struct buffer base = {0};
    cell_describe(report->base, NULL, &base);
    put_text(report, report->document, "base", base.data);
    report->rows = put(report, report->document, "cells", json_object_new_array());

    fprintf(report->table, "Base case, %g s a case: %s\n\n", setup->seconds,
            base.data ? base.data : "");
    buffer_free(&base);
    for (const struct figure *figure = figures; figure->heading; figure++)
        fprintf(report->table, "%8s ", figure->heading);
    fprintf(report->table, " case\n");
    fflush(report->table);
}

/* Ends the table's line with the cell's label, and starts its JSON object. */
static json_object *put_cell(struct report *report, const struct cell *cell)
{
    struct buffer text = {0};
    cell_describe(cell, report->base, &text);
    const char *label = text.size > 0 ? text.data : "base";
    fprintf(report->table, " %s\n", label);

    json_object *row = put(report, report->rows, NULL, json_object_new_object());
    put_text(report, row, "label", label);
    json_object *axes = put(report, row, "axes", json_object_new_object());
    for (size_t axis = 0; axis < N_AXES; axis++)
        put_text(report, axes, cell_axes[axis].name, cell_value(cell, axis).text);
    buffer_free(&text);
    return row;
}

/* Says what was filled or placed for this row. A kept filter has the very times of the last. */
static void show_preparation(struct report *report, const struct trial *trial)
{
    if (isfinite(trial->fill_s) && trial->fill_s != report->shown_fill_s)
        fprintf(report->table, "-- filled %s with %s keys in %.2f s, %s keys/s\n",
                isfinite(trial->filter_bytes) ? text_size((uint64_t)trial->filter_bytes).text
                                              : "a filter",
                shown(trial->n_members, UNIT_COUNT).text, trial->fill_s,
                shown(trial->fill_keys_per_s, UNIT_COUNT).text);
    if (isfinite(trial->place_s) && trial->place_s != report->shown_place_s)
        fprintf(report->table, "-- placement %s in %.2f s, %s on the card\n", trial->placement,
                trial->place_s, text_size((uint64_t)trial->card_bytes).text);
    report->shown_fill_s = trial->fill_s;
    report->shown_place_s = trial->place_s;
}

void report_trial(struct report *report, const struct cell *cell, const struct trial *trial)
{
    show_preparation(report, trial);
    for (const struct figure *figure = figures; figure->heading; figure++)
        fprintf(report->table, "%8s ", shown(value_of(trial, figure), figure->unit).text);
    json_object *row = put_cell(report, cell);
    if (trial->placement)
        put_text(report, row, "placement", trial->placement);

    bool has_notes = false;
    for (const struct figure *figure = figures; figure < figures + COUNT_OF(figures); figure++) {
        double value = value_of(trial, figure);
        put_number(report, row, figure->name, value);
        if (figure->heading || figure->unit == UNIT_HIDDEN || !isfinite(value))
            continue;
        fprintf(report->table, "%s%s %s", has_notes ? ", " : "           ", figure->name,
                shown(value, figure->unit).text);
        has_notes = true;
    }
    fputs(has_notes ? "\n" : "", report->table);
    fflush(report->table);
}

void report_no_trial(struct report *report, const struct cell *cell, const char *outcome,
                     const char *cause)
{
    fprintf(report->table, "%8s  %-61s ", outcome, cause);
    put_text(report, put_cell(report, cell), outcome, cause);
    fflush(report->table);
}

enum status report_end(struct report *report, FILE *json)
{
    struct rusage usage;
    if (getrusage(RUSAGE_SELF, &usage) == 0)
        put_number(report, report->document, "peak_memory_bytes", (double)usage.ru_maxrss * KiB);
    const char *text = json_object_to_json_string_ext(
        report->document,
        JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE);
    bool is_whole = text && !report->lacks_memory;
    if (json && is_whole)
        fprintf(json, "%s\n", text);
    json_object_put(report->document);
    return is_whole ? STATUS_OK : fail_no_memory();
}
