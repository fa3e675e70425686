/* cell.c: setting, comparing and showing the axes of axes.def. */
#include "bench/cell.h"

#include <inttypes.h>
#include <stdio.h>

#define CHOICE(field, ...) OPTION_CHOICE(struct cell, field, __VA_ARGS__)
#define COUNT(field) OPTION_COUNT(struct cell, field)
#define REAL(field) OPTION_REAL(struct cell, field)
#define SIZE(field) OPTION_SIZE(struct cell, field)

const struct option_spec cell_axes[] = {
#define AXIS(name, scope, field, initial, values, ...)                                             \
    {name, 0, field, .default_value = (initial), .help = __VA_ARGS__},
#include "bench/axes.def"
#undef AXIS
};

enum { FIRST_LIST = __COUNTER__ + 1 };

const struct option_spec cell_axis_lists[] = {
#define AXIS(name, scope, field, initial, values, ...)                                             \
    {name,                                                                                         \
     .type = OPTION_TYPE_TEXT,                                                                     \
     .offset = (__COUNTER__ - FIRST_LIST) * sizeof(char *),                                        \
     .field_bytes = sizeof(char *),                                                                \
     .value_name = (values),                                                                       \
     .default_help = (initial),                                                                    \
     .help = __VA_ARGS__},
#include "bench/axes.def"
#undef AXIS
    {0},
};

static const enum axis_scope axis_scopes[N_AXES] = {
#define AXIS(name, scope, ...) scope,
#include "bench/axes.def"
#undef AXIS
};

static const void *field_of(const struct cell *cell, size_t axis)
{
    return (const char *)cell + cell_axes[axis].offset;
}

enum status cell_defaults(uint64_t size_bytes, struct cell *out)
{
    *out = (struct cell){.size_bytes = size_bytes};
    enum status status = STATUS_OK;
    for (const struct option_spec *axis = cell_axes; axis < cell_axes + N_AXES; axis++)
        if (status == STATUS_OK && axis->default_value)
            status = cell_set(out, bytes_of(axis->name), bytes_of(axis->default_value));
    return status;
}

static enum status set_value(struct cell *cell, const struct option_spec *axis, struct bytes value)
{
    void *field = (char *)cell + axis->offset;
    if (field == &cell->size_bytes || field == &cell->capacity)
        cell->size_bytes = cell->capacity = 0;
    if (field == &cell->gpu_bytes || field == &cell->gpu_share)
        cell->gpu_share = (double)(cell->gpu_bytes = 0);

    if (axis->type != OPTION_TYPE_REAL &&
        (field != &cell->gpu_bytes || value.size == 0 || value.data[value.size - 1] != '%')) {
        char text[64];
        if (snprintf(text, sizeof text, "%.*s", (int)value.size, value.data) >= (int)sizeof text)
            return fail_with(STATUS_INVALID, "%s is too long", text_quote(value).text);
        return option_set(axis, text, field);
    }
    bool is_percent = value.size > 0 && value.data[value.size - 1] == '%';
    double share;
    if (!text_to_double((struct bytes){value.data, value.size - is_percent}, &share) || share < 0 ||
        share > (is_percent ? 100 : 1))
        return fail_with(STATUS_INVALID, "%s is not from 0 to 1, or from 0%% to 100%%",
                         text_quote(value).text);
    *(field == &cell->gpu_bytes ? &cell->gpu_share : (double *)field) =
        is_percent ? share / 100 : share;
    return STATUS_OK;
}

enum status cell_set(struct cell *cell, struct bytes axis_name, struct bytes value)
{
    for (const struct option_spec *axis = cell_axes; axis < cell_axes + N_AXES; axis++) {
        if (!bytes_equal(axis_name, bytes_of(axis->name)))
            continue;
        enum status status = set_value(cell, axis, value);
        return status == STATUS_OK ? status
                                   : fail_with(status, "%s: %s", axis->name, status_message());
    }
    return fail_with(STATUS_INVALID, "there is no axis %s", text_quote(axis_name).text);
}

void cell_settle(struct cell *cell)
{
    if (cell->corpus)
        cell->shape = SHAPE_PROSE;
    if (cell->form == FORM_WIDTH && cell->shape >= SHAPE_URL)
        cell->form = FORM_OFFSETS;
    if (cell_has_records(cell) && cell->op != OP_DELETE)
        cell->op = cell_adds(cell) ? OP_ADD_GROUPS : OP_GROUPS;
    if (cell_has_records(cell) || cell->op == OP_ADD_GROUPS)
        cell->batch_keys = round_up(cell->batch_keys, keys_a_group(cell->shape));
    if (cell->form == FORM_MULTI && cell->op == OP_DELETE)
        cell->form = FORM_SINGLE; /* CF.DEL takes one key */
    if ((cell->neighbour || cell->backup || cell->replica || cell->restart) &&
        cell->fsync == CELL_LOG_NONE)
        cell->fsync = CELL_LOG_ALWAYS; /* a daemon that takes writes has a log */
    if (cell->path == PATH_KERNEL)
        cell->engine = ENGINE_GPU;
    if (cell->engine == ENGINE_CPU) {
        cell->memory = GPU_MEMORY_MIRROR;
        cell->gpu_share = (double)(cell->gpu_bytes = 0);
    }
}

enum status cell_check(const struct cell *cell, bool is_remote, bool has_card)
{
    bool places_table = cell->memory != GPU_MEMORY_MIRROR || cell->gpu_bytes || cell->gpu_share;
    const struct {
        bool applies;
        const char *reason;
    } rules[] = {
        {cell->op == OP_DELETE && cell->kind != KIND_CUCKOO, "only a cuckoo filter deletes"},
        {cell->kind == KIND_STATIC &&
             (cell_writes(cell) || cell->writer_keys_per_s > 0 || cell->neighbour || is_remote),
         "a static filter takes no adds"},
        {cell_has_groups(cell) && !cell_is_packed(cell), "groups need a packed form"},
        {shape_is_record(cell->shape) && (cell->form != FORM_OFFSETS || cell->op == OP_DELETE ||
                                          cell->probe || cell->writer_keys_per_s),
         "prose and reads are looked up or added as RECORDS, by one client"},
        {cell->writer_keys_per_s > 0 && cell_writes(cell), "a writer runs beside lookups only"},
        {cell->probe && cell->op == OP_DELETE, "a probe's keys would be deleted"},
        {!cell_has_socket(cell) && (cell->op != OP_LOOKUP || !cell_is_packed(cell)),
         "only packed lookups are timed without a socket"},
        {cell->path != PATH_TCP && cell->tls, "only TCP has TLS"},
        {cell->path == PATH_KERNEL && (cell->probe || cell->writer_keys_per_s > 0),
         "the kernel is timed alone"},
        {cell->path == PATH_KERNEL && cell->form != FORM_DIGESTS &&
             (cell->form != FORM_WIDTH || cell->shape != SHAPE_8_BYTES),
         "kernels take 8-byte keys or digests"},
        {cell->neighbour &&
             (is_remote || cell->path != PATH_TCP || cell->op != OP_LOOKUP || cell->tls ||
              cell->gpu_share || cell->writer_keys_per_s || cell->probe),
         "a neighbour brings its own daemon and clients"},
        {cell->replica && (is_remote || cell->path != PATH_TCP || cell->neighbour || cell->tls),
         "a replica follows the benchmark's own server, without TLS"},
        {cell->backup && (is_remote || !cell_has_socket(cell) || cell->neighbour),
         "a backup runs beside the timed load of the benchmark's own server"},
        {cell->restart && (is_remote || !cell_adds(cell) || cell->corpus),
         "a restart follows adds to the benchmark's own server"},
        {cell->corpus && (is_remote || cell->kind != KIND_BLOOM || cell->backup || cell->fsync ||
                          cell->tls || places_table || cell->n_server_threads),
         "dedup runs on a plain Bloom filter, with no server"},
        {cell->neighbour && cell->scale == 0, "the neighbour has nothing to do"},
        {is_remote && (cell->path != PATH_TCP || cell->engine != ENGINE_AUTO || cell->tls ||
                       places_table || cell->fsync || cell->n_server_threads),
         "the settings of another server cannot be changed"},
        {is_remote && cell->kind == KIND_WINDOWED && !cell_is_packed(cell),
         "BF.RESERVE has no window"},
        {!has_card && (cell->engine == ENGINE_GPU || places_table), "there is no usable GPU"},
    };
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (rules[i].applies)
            return fail_with(STATUS_UNSUPPORTED, "%s", rules[i].reason);
    return STATUS_OK;
}

static bool axis_agrees(const struct cell *a, const struct cell *b, size_t axis)
{
    return memcmp(field_of(a, axis), field_of(b, axis), cell_axes[axis].field_bytes) == 0;
}

bool cells_agree(const struct cell *a, const struct cell *b, unsigned scopes)
{
    for (size_t axis = 0; axis < N_AXES; axis++)
        if (axis_scopes[axis] & scopes && !axis_agrees(a, b, axis))
            return false;
    return true;
}

bool cells_share_engine(const struct cell *a, const struct cell *b)
{
    return cell_engine_choice(a) == cell_engine_choice(b) && cells_agree(a, b, SCOPE_ENGINE);
}

/* A managed table is memory of its engine's, so it cannot be lent to another. */
bool cells_share_filter(const struct cell *a, const struct cell *b)
{
    bool is_managed = a->memory == GPU_MEMORY_MANAGED || b->memory == GPU_MEMORY_MANAGED;
    return cells_agree(a, b, SCOPE_FILTER) && cell_adds(a) == cell_adds(b) &&
           (a->shape == b->shape || (!cell_has_records(a) && !cell_has_records(b))) &&
           (!is_managed || cells_share_engine(a, b));
}

struct short_text cell_value(const struct cell *cell, size_t axis)
{
    static const char *const units[] = {"", "KiB", "MiB", "GiB", "TiB"};
    const struct option_spec *spec = &cell_axes[axis];
    const void *field = field_of(cell, axis);
    struct short_text value;
    if (spec->type == OPTION_TYPE_CHOICE) {
        snprintf(value.text, sizeof value.text, "%s", spec->choices[load_u32(field)]);
    } else if (spec->type == OPTION_TYPE_REAL) {
        snprintf(value.text, sizeof value.text, "%g", *(const double *)field);
    } else {
        uint64_t number = load_u64(field);
        size_t unit = 0;
        for (; spec->type == OPTION_TYPE_SIZE && number > 0 && number % KiB == 0 &&
               unit + 1 < COUNT_OF(units);
             unit++)
            number /= KiB;
        snprintf(value.text, sizeof value.text, "%" PRIu64 "%s", number, units[unit]);
    }
    return value;
}

void cell_describe(const struct cell *cell, const struct cell *base, struct buffer *out)
{
    buffer_printf(out, "%s", "");
    for (size_t axis = 0; axis < N_AXES; axis++) {
        struct short_text value = cell_value(cell, axis);
        const void *field = field_of(cell, axis);
        bool is_optional = !cell_axes[axis].default_value;
        bool is_replaced = field == &cell->size_bytes || field == &cell->capacity;
        bool is_unset = strcmp(value.text, "0") == 0 && (base ? is_replaced : is_optional);
        if (!is_unset && !(base && axis_agrees(cell, base, axis)))
            buffer_printf(out, "%s%s=%s", out->size ? " " : "", cell_axes[axis].name, value.text);
    }
}
