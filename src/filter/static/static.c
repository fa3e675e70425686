/* static.c: the static layout: its error rate, its sizes, and its sieve. See probe.h. */
#include "filter/plan.h"
#include "filter/simd/simd.h"
#include "filter/static/build.h"
#include "filter/static/probe.h"

/* ---- Rates and sizes ---- */

/* One seed in twenty then fails. A shard is solved until it is nine deviations over the mean. */
#define SLOTS_PER_KEY 1.1
/* 1% more bits than the rate needs, so that a count of false positives stays under it too. */
#define RATE_MARGIN 1.01

enum { CELL_SLOTS = RIBBON_CELL_UNITS * RIBBON_UNIT_SLOTS, SPARE_SLOTS = 64 };

static double rate_of(const struct layer_shape *shape, double n_keys)
{
    struct ribbon ribbon = ribbon_of(shape);
    double wide_share = (double)ribbon.n_wide_units / (double)ribbon.n_units;
    return n_keys > 0 ? ldexp(1 - wide_share / 2, -shape->n_columns) : 0;
}

/* Widths are counted in steps of a column, and each is at least as large as the one before. */
enum { MAX_WIDTH = RIBBON_MAX_COLUMNS * RIBBON_WIDE_STEPS };

static unsigned width_of(const struct layer_shape *shape)
{
    return shape->n_columns * RIBBON_WIDE_STEPS + shape->wide_steps;
}

static void set_width(struct layer_shape *shape, unsigned width)
{
    shape->n_columns = (uint8_t)(width / RIBBON_WIDE_STEPS);
    shape->wide_steps = (uint8_t)(width % RIBBON_WIDE_STEPS);
}

static bool validate(struct layer *layer, const struct layer *previous)
{
    const struct layer_shape *shape = &layer->shape;
    layer->size_bytes = ribbon_table_bytes(shape);
    return !previous && shape->salt != 0 && width_of(shape) <= MAX_WIDTH && shape->n_columns > 0 &&
           layer->capacity <= shape->n_cells * CELL_SLOTS;
}

static enum status plan(const struct filter_spec *spec, struct layer_state *const *layers,
                        size_t index, struct layer *out)
{
    (void)layers;
    if (index > 0)
        return fail_with(STATUS_FULL, "a static filter does not grow");
    double floor_rate = plan_floor(spec->capacity + 1); /* the widest table errs as one key does */
    if (spec->error_rate < floor_rate)
        return fail_with(
            STATUS_INVALID,
            "an error rate of %g is out of reach for this many keys: the floor is %.3g",
            spec->error_rate, floor_rate);
    double n_cells = ceil(((double)spec->capacity * SLOTS_PER_KEY + SPARE_SLOTS) / CELL_SLOTS);
    double aim = pow(spec->error_rate - plan_floor(spec->capacity), RATE_MARGIN);
    double n_columns = fmin(fmax(1, floor(-log2(aim))), RIBBON_MAX_COLUMNS);
    enum status status = plan_check_size(n_cells * CELL_SLOTS * (n_columns + 2) / 8);
    if (status != STATUS_OK)
        return status;
    *out = (struct layer){.shape = {.kind = FILTER_STATIC, .n_cells = (uint64_t)n_cells},
                          .capacity = spec->capacity};
    unsigned width = (unsigned)n_columns * RIBBON_WIDE_STEPS;
    do
        set_width(&out->shape, width);
    while (rate_of(&out->shape, 1) > aim && width++ < MAX_WIDTH);
    out->shape.salt = shape_salt(&out->shape);
    out->size_bytes = ribbon_table_bytes(&out->shape);
    return STATUS_OK;
}

static void add_stats(const struct layer_state *state, struct filter_stats *stats)
{
    stats->n_keys += state->layer.n_keys;
    stats->estimated_distinct_keys += state->layer.n_keys;
}

/* ---- Reading ---- */

static void query(const struct simd *simd, const struct layer *layer, const uint64_t *digests,
                  size_t n_keys, struct chunk_bits *passed)
{
    simd->static_test(layer, digests, NULL, n_keys, passed);
}

static void confirm(const struct simd *simd, const struct layer *layer, const uint64_t *digests,
                    const uint8_t *clues, size_t n_keys, struct chunk_bits *passed)
{
    simd->static_test(layer, digests, clues, n_keys, passed);
}

static size_t probed_lines(const struct layer_shape *shape, uint64_t digest,
                           struct line_span *spans)
{
    struct ribbon ribbon = ribbon_of(shape);
    uint64_t shard = ribbon_shard(&ribbon, digest);
    size_t n_spans = 0;
    spans[n_spans++] = (struct line_span){shard / LINE_BYTES, shard / LINE_BYTES};
    for (unsigned plane = 0; plane < ribbon_n_planes(&ribbon); plane++) {
        uint64_t from = ribbon_place_of(&ribbon, plane, ribbon_first_unit(&ribbon, shard)).at;
        uint64_t to = ribbon_place_of(&ribbon, plane, ribbon_first_unit(&ribbon, shard + 1)).at;
        if (from < to)
            spans[n_spans++] = (struct line_span){from / LINE_BYTES, (to - 1) / LINE_BYTES};
    }
    return n_spans;
}

/* Each window gets zeros, but for the fingerprint in the first slot that the key picks. */
static size_t key_lines(const struct table_view *view, uint64_t digest, uint64_t *lines,
                        char (*planted)[LINE_BYTES])
{
    const unsigned seed = 1;
    struct ribbon ribbon = ribbon_of(&view->shape);
    uint64_t shard = ribbon_shard(&ribbon, digest);
    struct ribbon_row row = ribbon_row_of(&ribbon, shard, seed, digest);
    unsigned slot = (unsigned)__builtin_ctzll(row.picks | UINT64_C(1) << 63);
    size_t n_lines = 0;
    for (unsigned plane = 0; plane < ribbon_n_planes(&ribbon); plane++) {
        struct ribbon_place place = ribbon_place_of(&ribbon, plane, row.unit);
        size_t unit_bytes = place.n_lanes * sizeof(uint16_t);
        char *window = planted[n_lines] + place.at % LINE_BYTES;
        for (uint64_t at = place.at; at < place.at + RIBBON_WINDOW_UNITS * unit_bytes;
             at = round_up(at + 1, LINE_BYTES)) {
            memset(planted[n_lines], 0, LINE_BYTES);
            lines[n_lines++] = at / LINE_BYTES;
        }
        uint64_t lanes = (row.fingerprint >> plane & RIBBON_LOW_BITS) << slot % RIBBON_UNIT_SLOTS;
        memcpy(window + slot / RIBBON_UNIT_SLOTS * unit_bytes, &lanes, unit_bytes);
    }
    memset(planted[n_lines], seed, LINE_BYTES);
    lines[n_lines] = shard / LINE_BYTES;
    return n_lines + 1;
}

/* ---- The sieve: a static table of the first columns ---- */

static void trim_sieve(struct sieve *sieve, uint64_t max_bytes)
{
    struct layer_shape *shape = &sieve->view.shape;
    unsigned low = RIBBON_WIDE_STEPS, high = width_of(shape);
    while (low < high) {
        unsigned width = high - (high - low) / 2;
        set_width(shape, width);
        if (ribbon_table_bytes(shape) <= max_bytes)
            low = width;
        else
            high = width - 1;
    }
    set_width(shape, low);
    sieve->size_bytes = ribbon_table_bytes(shape);
}

/* The seeds and the full planes are the table's own. Only the last plane loses lanes. */
static void trim_lines(const struct layer *layer, const struct sieve *sieve, uint64_t first_line,
                       uint64_t n_lines, char *out)
{
    const struct ribbon whole = ribbon_of(&layer->shape), kept = ribbon_of(&sieve->view.shape);
    const char *table = layer->table;
    unsigned plane = kept.n_columns / RIBBON_LANES, n_narrow = kept.n_columns % RIBBON_LANES;
    uint64_t first = first_line * LINE_BYTES, end = first + n_lines * LINE_BYTES;
    uint64_t plane_at = ribbon_plane_at(&kept, plane), at = max_u64(first, min_u64(plane_at, end));
    memcpy(out, table + first, at - first);
    memset(out + (at - first), 0, end - at);

    /* From the unit that holds the byte `at`. */
    uint64_t lane = (at - plane_at) / sizeof(uint16_t), unit = lane / (n_narrow + 1);
    if (unit >= kept.n_wide_units)
        unit = n_narrow ? (lane - kept.n_wide_units) / n_narrow : kept.n_units;
    for (; at < end && unit < (n_narrow ? kept.n_units : kept.n_wide_units); unit++) {
        struct ribbon_place to = ribbon_last_place(&kept, unit);
        const char *from = table + ribbon_place_of(&whole, plane, unit).at;
        uint64_t unit_end = min_u64(to.at + to.n_lanes * sizeof(uint16_t), end);
        for (; at < unit_end; at += sizeof(uint16_t))
            memcpy(out + (at - first), from + (at - to.at), sizeof(uint16_t));
    }
}

static const struct layout_sample samples[] = {
    {"static, 10 columns", .error_rate = 1e-3},
    {"static, 23 columns", .error_rate = 1.3e-7},
    {"static behind a sieve", .error_rate = 1e-6, .sieved = true},
    {.name = NULL},
};

const struct layout static_layout = {
    .name = "static",
    .title = "static",
    .stored_name = "ribbon-64x16",
    .samples = samples,
    .plan = plan,
    .validate = validate,
    .rate = rate_of,
    .add_stats = add_stats,
    .query = query,
    .confirm = confirm,
    .probed_lines = probed_lines,
    .key_lines = key_lines,
    .trim_sieve = trim_sieve,
    .trim_lines = trim_lines,
    .build = static_build,
};
