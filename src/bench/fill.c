/* fill.c: sizing a filter by bytes, and filling it. */
#include "bench/fill.h"

#include <inttypes.h>
#include <stdio.h>

#include "bench/load.h"
#include "filter/bulk.h"

enum {
    ROUND_KEYS = 4096 * WHOLE_GROUPS_KEYS,
    SLICE_KEYS = 2 * WHOLE_GROUPS_KEYS,
    FOUR_LAYERS = 1 + 2 + 4 + 8,
    WINDOW_MS = 3600 * 1000,
    WINDOW_STEPS = 64,
};

/* The largest capacity that fits. */
static enum status find_capacity(struct filter_spec *spec, uint64_t size_bytes)
{
    struct layer layer;
    uint64_t low = 1, high = min_u64(size_bytes, UINT64_MAX / 8) * 8;
    while (low < high) {
        spec->capacity = high - (high - low) / 2;
        if (filter_plan(spec, &layer) == STATUS_OK && layer.size_bytes <= size_bytes)
            low = spec->capacity;
        else
            high = spec->capacity - 1;
    }
    /* The search may have stopped at the rate's floor rather than at the size. */
    spec->capacity = low + 1;
    enum status status = filter_plan(spec, &layer);
    spec->capacity = low;
    return status;
}

enum status fill_plan(const struct bench_setup *setup, const struct cell *cell,
                      uint64_t n_spare_keys, struct fill_plan *out)
{
    struct filter_spec spec = {.kind = cell->kind == KIND_CUCKOO   ? FILTER_CUCKOO
                                       : cell->kind == KIND_STATIC ? FILTER_STATIC
                                                                   : FILTER_BLOOM,
                               .capacity = cell->capacity,
                               .error_rate = cell->error_rate};
    spec.key_format = synthetic_format(cell->shape);
    struct layer layer;
    enum status status = cell->capacity ? STATUS_OK : find_capacity(&spec, cell->size_bytes);
    if (status == STATUS_OK)
        status = filter_plan(&spec, &layer);
    if (status != STATUS_OK)
        return status;

    if (!setup_is_remote(setup) && layer.size_bytes > setup->max_memory_bytes)
        return fail_with(STATUS_NO_MEMORY, "the filter is larger than --max-memory, %s",
                         text_size(setup->max_memory_bytes).text);

    uint64_t capacity = spec.capacity;
    if (cell->kind == KIND_LAYERED)
        spec.capacity = divide_up(capacity, FOUR_LAYERS);
    spec.window_ms = cell->kind == KIND_WINDOWED ? WINDOW_MS : 0;
    spec.expansion = cell->kind == KIND_LAYERED || cell->kind == KIND_WINDOWED ? 2 : 0;
    if (n_spare_keys > capacity / 2)
        return fail_with(STATUS_UNSUPPORTED, "the writer's %" PRIu64 " keys need a larger filter",
                         n_spare_keys);
    uint64_t n_members = cell_adds(cell) || cell->neighbour
                             ? capacity / 512
                             : (uint64_t)((double)capacity * cell->fill);
    *out = (struct fill_plan){spec, capacity, layer.size_bytes,
                              min_u64(max_u64(n_members, 4), capacity - n_spare_keys)};
    return STATUS_OK;
}

static enum key_shape shape_in(const struct fill_plan *plan, enum key_shape shape)
{
    enum key_type type = plan->spec.key_format.type;
    if (shape != SHAPE_URL || type == KEY_TEXT)
        return shape;
    return type == KEY_KMERS ? SHAPE_READS : SHAPE_PROSE;
}

static void make_slice(enum key_shape shape, struct key_range range, uint64_t *digests)
{
#pragma omp simd
    for (size_t i = 0; i < range.n_keys; i++)
        digests[i] = range.first + i;
    synthetic_digests(shape, digests, range.n_keys);
}

static void make_digests(enum key_shape shape, struct key_range range, uint64_t *digests)
{
#pragma omp parallel for if (range.n_keys > SLICE_KEYS)
    for (size_t at = 0; at < range.n_keys; at += SLICE_KEYS)
        make_slice(shape,
                   (struct key_range){range.first + at, min_u64(SLICE_KEYS, range.n_keys - at)},
                   digests + at);
}

/* A windowed filter gets its keys as if they had come evenly over most of the last window. */
static enum status add_in_order(struct filter *filter, const uint64_t *digests, size_t n_keys,
                                double share_done)
{
    int64_t age_ms = (int64_t)(0.9 * WINDOW_MS * (1 - share_done));
    enum status status = filter_advance(filter, filter_clock_ms() - age_ms, NULL);
    for (size_t at = 0; at < n_keys && status == STATUS_OK; at += SLICE_KEYS) {
        uint8_t was_new[SLICE_KEYS / 8];
        status = filter_add(filter, digests + at, min_u64(SLICE_KEYS, n_keys - at), ADD_ALWAYS,
                            was_new, &(size_t){0}, NULL);
    }
    return status;
}

static enum status add_members(const struct fill_plan *plan, const struct bench_setup *setup,
                               struct filter *filter, uint64_t *digests, size_t round_keys)
{
    enum status status = STATUS_OK;
    uint64_t n_done = 0;
    for (enum key_shape usual = 0; usual <= SHAPE_URL; usual++) {
        enum key_shape shape = shape_in(plan, usual);
        struct key_range left = synthetic_members(shape, plan->n_members);
        while (left.n_keys > 0 && status == STATUS_OK) {
            if (*setup->interrupted)
                return fail_with(STATUS_BUSY, "interrupted");
            size_t n_keys = min_u64(left.n_keys, round_keys);
            make_digests(shape, (struct key_range){left.first, n_keys}, digests);
            status = plan->spec.expansion == 0
                         ? bulk_add(filter, digests, n_keys)
                         : add_in_order(filter, digests, n_keys,
                                        (double)n_done / (double)plan->n_members);
            left = (struct key_range){left.first + n_keys, left.n_keys - n_keys};
            n_done += n_keys;
        }
    }
    return status;
}

struct members {
    const struct fill_plan *plan;
    const struct bench_setup *setup;
};

static enum status visit_members(void *context, struct digest_range range, digests_fn *take,
                                 void *taker)
{
    (void)range;
    const struct members *members = context;
    for (enum key_shape usual = 0; usual <= SHAPE_URL; usual++) {
        enum key_shape shape = shape_in(members->plan, usual);
        struct key_range all = synthetic_members(shape, members->plan->n_members);
#pragma omp parallel for schedule(dynamic, 16)
        for (uint64_t at = 0; at < all.n_keys; at += SLICE_KEYS) {
            uint64_t digests[SLICE_KEYS];
            struct key_range slice = {all.first + at, min_u64(SLICE_KEYS, all.n_keys - at)};
            if (!*members->setup->interrupted) {
                make_slice(shape, slice, digests);
                take(taker, digests, slice.n_keys);
            }
        }
    }
    return *members->setup->interrupted ? fail_with(STATUS_BUSY, "interrupted") : STATUS_OK;
}

/* Each round of the build makes all the keys anew, so it gets memory for few rounds. */
static enum status build_static(const struct fill_plan *plan, const struct bench_setup *setup,
                                struct filter *filter)
{
    uint64_t spare_bytes =
        min_u64(setup->max_memory_bytes - plan->plain_bytes, 5 * plan->n_members);
    return bulk_fill(filter, &(struct digest_source){plan->n_members, visit_members,
                                                     &(struct members){plan, setup}, 1,
                                                     max_u64(spare_bytes, BULK_SPARE_BYTES)});
}

enum status fill_in_memory(const struct fill_plan *plan, const struct bench_setup *setup,
                           struct filter_memory memory, struct filter **out)
{
    size_t round_keys = divide_up(plan->n_members, plan->spec.window_ms ? WINDOW_STEPS : 1);
    round_keys = min_u64(round_up(round_keys, WHOLE_GROUPS_KEYS), ROUND_KEYS);
    struct filter *filter = NULL;
    void *digests;
    enum status status = host_table_allocator.alloc(NULL, round_keys * sizeof(uint64_t), &digests);
    if (status != STATUS_OK)
        return status;
    status = filter_new(&plan->spec, memory, &filter);
    if (status == STATUS_OK)
        status = plan->spec.kind == FILTER_STATIC
                     ? build_static(plan, setup, filter)
                     : add_members(plan, setup, filter, digests, round_keys);
    host_table_allocator.free(NULL, digests, round_keys * sizeof(uint64_t));
    if (status == STATUS_OK)
        *out = filter;
    else
        filter_free(filter);
    return status;
}

/* Tries every server, and reports the last failure. `args` ends with NULL. */
static enum status tell_all(const struct target *target, const char *const *args)
{
    size_t n_args = 2; /* the command and the name */
    while (args[n_args])
        n_args++;
    enum status status = STATUS_OK;
    for (size_t i = 0; i < target->n_ports; i++) {
        struct filterd_client *client = NULL;
        struct filterd_client_options options = {.host = target->socket_path,
                                                 .port = target->ports[i],
                                                 .tls_ca_file = target->tls_ca_file};
        enum filterd_status result = filterd_client_connect(&options, &client);
        if (result == FILTERD_OK)
            result = filterd_client_command(client, n_args, args, NULL, NULL);
        if (result != FILTERD_OK)
            status = fail_with(STATUS_SERVER, "%s: %s", args[0], status_message());
        filterd_client_close(client);
    }
    return status;
}

enum status fill_reserve(const struct fill_plan *plan, const struct target *target, bool packed)
{
    const struct filter_spec *spec = &plan->spec;
    char capacity[24], rate[32], window[24];
    snprintf(capacity, sizeof capacity, "%" PRIu64, spec->capacity);
    snprintf(rate, sizeof rate, "%.17g", spec->error_rate);
    snprintf(window, sizeof window, "%" PRIu64, spec->window_ms / 1000);
    struct short_text key_type = key_type_name(spec->key_format);
    const char *option = spec->window_ms ? "WINDOW" : spec->expansion ? NULL : "NONSCALING";
    if (packed)
        return tell_all(target,
                        (const char *[]){"FD.RESERVE", target->name, filter_kind_name(spec->kind),
                                         "CAPACITY", capacity, "ERROR", rate, "KEYS", key_type.text,
                                         option, spec->window_ms ? window : NULL, NULL});
    if (spec->kind == FILTER_CUCKOO)
        return tell_all(target, (const char *[]){"CF.RESERVE", target->name, capacity, NULL});
    return tell_all(target,
                    (const char *[]){"BF.RESERVE", target->name, rate, capacity, option, NULL});
}

enum status fill_by_requests(const struct fill_plan *plan, const struct cell *cell,
                             const struct target *target, bool packed)
{
    struct cell adds = {.kind = cell->kind,
                        .error_rate = cell->error_rate,
                        .op = OP_ADD,
                        .form = packed ? FORM_DIGESTS : FORM_MULTI,
                        .batch_keys = SLICE_KEYS,
                        .depth = 8,
                        .n_connections = 2 * target->n_ports};
    enum status status = fill_reserve(plan, target, packed);
    for (enum key_shape usual = 0; usual <= SHAPE_URL && status == STATUS_OK; usual++) {
        adds.shape = shape_in(plan, usual);
        struct load load = {.workload = {.cell = adds,
                                         .target = target,
                                         .range = synthetic_members(adds.shape, plan->n_members),
                                         .checking = CHECK_AT_LEAST}};
        status = load_run_once(&load);
    }
    return status;
}

enum status fill_drop(const struct target *target)
{
    return tell_all(target, (const char *[]){"DEL", target->name, NULL});
}
