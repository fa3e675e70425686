/* piece.c: cutting a filter into pieces, and putting it together again. */
#include "store/piece.h"

#include <assert.h>

#include "base/text.h"
#include "filter/image.h"
#include "filter/layout.h"
#include "store/checksum.h"

enum { PLACE_AT = 8, NEXT_PLACE_AT = 16, SIZE_AT = 24 };

/* The description piece opens with the names of the hash and the layout, padded with zeros. */
enum { NAME_BYTES = 24, NAMES_BYTES = 2 * NAME_BYTES };

/* Between the description and the end, place - 1 is: is_copies 1 bit | layer 7 | index 25. */
enum { INDEX_BITS = 25, LAYER_BITS = 7 };
static_assert(FILTER_MAX_LAYERS <= 1 << LAYER_BITS, "a place holds any layer");

struct spot {
    bool is_copies;
    uint64_t layer, index;
};

static uint64_t place_of(bool is_copies, uint64_t layer, uint64_t index)
{
    return 1 + (((uint64_t)is_copies << LAYER_BITS | layer) << INDEX_BITS | index);
}

static struct spot spot_of(uint64_t place)
{
    uint64_t bits = place - 1;
    return (struct spot){bits >> (INDEX_BITS + LAYER_BITS) != 0,
                         bits >> INDEX_BITS & ((1U << LAYER_BITS) - 1),
                         bits & ((1U << INDEX_BITS) - 1)};
}

static uint64_t n_table_pieces(const struct piece_plan *plan, size_t layer)
{
    return divide_up(plan->layers[layer].size_bytes, PIECE_TABLE_BYTES);
}

void piece_plan(const struct filter *filter, struct piece_plan *out)
{
    out->has_copies = layout_of(filter_spec(filter)->kind)->counts_copies;
    out->n_layers = out->n_table_pieces = 0;
    for (const struct layer *layer; (layer = image_layer(filter, out->n_layers)); out->n_layers++) {
        out->layers[out->n_layers].serial = layer->serial;
        out->layers[out->n_layers].size_bytes = layer->size_bytes;
        out->n_table_pieces += n_table_pieces(out, out->n_layers);
    }
}

static size_t table_piece_bytes(const struct piece_plan *plan, struct spot spot)
{
    return min_u64(plan->layers[spot.layer].size_bytes - spot.index * PIECE_TABLE_BYTES,
                   PIECE_TABLE_BYTES);
}

bool piece_plan_has(const struct piece_plan *plan, uint64_t place)
{
    if (place == PLACE_DESCRIPTION || place == PLACE_END)
        return true;
    struct spot spot = spot_of(place);
    if (place != place_of(spot.is_copies, spot.layer, spot.index) || spot.layer >= plan->n_layers)
        return false;
    return spot.is_copies ? plan->has_copies : spot.index < n_table_pieces(plan, spot.layer);
}

/* What follows the last piece of a layer's table, or of its copy counts. */
static uint64_t place_after_layer(const struct piece_plan *plan, bool is_copies, uint64_t layer)
{
    if (layer + 1 < plan->n_layers)
        return place_of(is_copies, layer + 1, 0);
    return !is_copies && plan->has_copies ? place_of(true, 0, 0) : PLACE_END;
}

static uint64_t place_after_table(const struct piece_plan *plan, struct spot spot)
{
    return spot.index + 1 < n_table_pieces(plan, spot.layer)
               ? place_of(false, spot.layer, spot.index + 1)
               : place_after_layer(plan, false, spot.layer);
}

struct table_piece piece_plan_table(const struct piece_plan *plan, uint64_t number)
{
    uint64_t offset = number * PIECE_HEADER_BYTES;
    for (size_t layer = 0; layer < plan->n_layers; layer++) {
        if (number < n_table_pieces(plan, layer)) {
            size_t payload_bytes = table_piece_bytes(plan, (struct spot){false, layer, number});
            return (struct table_piece){place_of(false, layer, number),
                                        offset + number * PIECE_TABLE_BYTES,
                                        PIECE_HEADER_BYTES + payload_bytes};
        }
        number -= n_table_pieces(plan, layer);
        offset += plan->layers[layer].size_bytes;
    }
    return (struct table_piece){place_after_layer(plan, false, plan->n_layers - 1), offset, 0};
}

/* ---- Writing. Each copy_ function appends a payload and returns the next place. ---- */

static uint64_t copy_description(const struct filter *filter, struct buffer *out)
{
    char names[NAMES_BYTES] = PIECE_HASH_NAME;
    const char *layout = layout_of(filter_spec(filter)->kind)->stored_name;
    memcpy(names + NAME_BYTES, layout, strlen(layout) + 1);
    buffer_append(out, names, sizeof names);
    image_describe(filter, out);
    return PLACE_FIRST_TABLE;
}

static uint64_t copy_table(const struct filter *filter, const struct piece_plan *plan,
                           struct spot spot, struct buffer *out)
{
    const struct layer *layer = image_find_layer(filter, plan->layers[spot.layer].serial);
    size_t size = table_piece_bytes(plan, spot);
    char *to = buffer_extend(out, size);
    if (to && layer)
        memcpy(to, (const char *)layer->table + spot.index * PIECE_TABLE_BYTES, size);
    else if (to)
        memset(to, 0, size);
    return place_after_table(plan, spot);
}

static uint64_t copy_counts(const struct filter *filter, const struct piece_plan *plan,
                            struct spot spot, struct buffer *out)
{
    if (!image_next_copies(filter, plan->layers[spot.layer].serial, &spot.index, out))
        return place_after_layer(plan, true, spot.layer);
    assert(spot.index >> INDEX_BITS == 0);
    return place_of(true, spot.layer, spot.index);
}

enum status piece_copy(const struct filter *filter, const struct piece_plan *plan, uint64_t place,
                       struct buffer *out)
{
    size_t start = out->size;
    bool failed_before = out->failed;
    out->failed = false;
    if (!buffer_extend(out, PIECE_HEADER_BYTES))
        return STATUS_NO_MEMORY;

    uint64_t next_place = PLACE_NONE;
    struct spot spot = spot_of(place);
    if (place == PLACE_DESCRIPTION)
        next_place = copy_description(filter, out);
    else if (place != PLACE_END)
        next_place = (spot.is_copies ? copy_counts : copy_table)(filter, plan, spot, out);

    size_t payload_bytes = out->size - start - PIECE_HEADER_BYTES;
    if (out->failed || payload_bytes > PIECE_MAX_PAYLOAD_BYTES) {
        out->size = start;
        return out->failed ? STATUS_NO_MEMORY
                           : fail_with(STATUS_UNSUPPORTED, "too many repeated keys collide");
    }
    out->failed = failed_before;
    store_u64(out->data + start + PLACE_AT, place);
    store_u64(out->data + start + NEXT_PLACE_AT, next_place);
    store_u64(out->data + start + SIZE_AT, payload_bytes);
    return STATUS_OK;
}

static struct piece view(const char *start, size_t size)
{
    return (struct piece){
        .whole = {start, size},
        .payload = {start + PIECE_HEADER_BYTES, size - PIECE_HEADER_BYTES},
        .checksum = load_u64(start),
        .place = load_u64(start + PLACE_AT),
        .next_place = load_u64(start + NEXT_PLACE_AT),
    };
}

struct piece piece_seal(struct buffer *out, size_t start)
{
    char *piece = out->data + start;
    size_t size = out->size - start;
    store_u64(piece, checksum(piece + PLACE_AT, size - PLACE_AT, 0));
    return view(piece, size);
}

enum status piece_append_effects(struct bytes effects, struct buffer *out)
{
    size_t start = out->size;
    uint64_t header[] = {0, PLACE_EFFECTS, PLACE_NONE, effects.size};
    if (!buffer_reserve(out, sizeof header + effects.size))
        return STATUS_NO_MEMORY;
    buffer_append(out, header, sizeof header);
    buffer_append(out, effects.data, effects.size);
    piece_seal(out, start);
    return STATUS_OK;
}

/* ---- Reading ---- */

enum status piece_size(const char *header, size_t *size_bytes)
{
    uint64_t payload_bytes = load_u64(header + SIZE_AT);
    if (payload_bytes > PIECE_MAX_PAYLOAD_BYTES)
        return fail_with(STATUS_DAMAGED, "a piece has an impossible length");
    *size_bytes = PIECE_HEADER_BYTES + payload_bytes;
    return STATUS_OK;
}

enum status piece_parse(struct bytes bytes, struct piece *out)
{
    size_t size = PIECE_HEADER_BYTES;
    enum status status = bytes.size < size ? STATUS_OK : piece_size(bytes.data, &size);
    if (status != STATUS_OK)
        return status;
    if (bytes.size < size)
        return fail_with(STATUS_DAMAGED, "a piece is shorter than it says");
    *out = view(bytes.data, size);
    if (out->checksum != checksum(bytes.data + PLACE_AT, size - PLACE_AT, 0))
        return fail_with(STATUS_DAMAGED, "wrong checksum in a piece of %zu bytes", size);
    return STATUS_OK;
}

static enum status fail_unknown(const char *what, struct bytes name)
{
    return fail_with(STATUS_UNSUPPORTED, "the %s %s needs a newer filterd", what,
                     text_quote(name).text);
}

enum status piece_new_filter(const struct piece *piece, struct filter_memory memory,
                             struct filter **out)
{
    const char *names = piece->payload.data;
    if (piece->place != PLACE_DESCRIPTION || piece->next_place != PLACE_FIRST_TABLE ||
        piece->payload.size < NAMES_BYTES)
        return fail_with(STATUS_DAMAGED, "the first piece is not a description");
    struct bytes hash = {names, strnlen(names, NAME_BYTES)};
    struct bytes layout = {names + NAME_BYTES, strnlen(names + NAME_BYTES, NAME_BYTES)};
    if (!bytes_equal(hash, bytes_of(PIECE_HASH_NAME)))
        return fail_unknown("hash", hash);
    enum filter_kind kind = 0;
    while (layout_of(kind) && !bytes_equal(layout, bytes_of(layout_of(kind)->stored_name)))
        kind++;
    if (!layout_of(kind))
        return fail_unknown("layout", layout);
    struct bytes description = {names + NAMES_BYTES, piece->payload.size - NAMES_BYTES};
    if (description.size > 0 && (uint8_t)description.data[0] != kind)
        return fail_with(STATUS_DAMAGED, "the filter's kind is not that of its layout");
    return image_new_filter(description, memory, out);
}

static enum status pretend_to_alloc(void *context, uint64_t size_bytes, void **out)
{
    static _Alignas(LINE_BYTES) char nothing[LINE_BYTES];
    (void)context;
    if (divide_up(size_bytes, PIECE_TABLE_BYTES) >> INDEX_BITS)
        return fail_with(STATUS_DAMAGED, "a table has an impossible size");
    *out = nothing;
    return STATUS_OK;
}

static void pretend_to_free(void *context, void *table, uint64_t size_bytes)
{
    (void)context, (void)table, (void)size_bytes;
}

static const struct table_allocator no_tables = {pretend_to_alloc, pretend_to_free, NULL};
const struct filter_memory piece_no_tables = {.tables = &no_tables};

bool piece_is_blank(const struct piece *piece)
{
    struct bytes payload = piece->payload;
    return payload.size == 0 ||
           (payload.data[0] == 0 && memcmp(payload.data, payload.data + 1, payload.size - 1) == 0);
}

static bool fits(const struct piece *piece, const struct piece_plan *plan)
{
    if (piece->place == PLACE_END)
        return piece->payload.size == 0 && piece->next_place == PLACE_NONE;
    struct spot spot = spot_of(piece->place);
    if (!spot.is_copies)
        return piece->payload.size == table_piece_bytes(plan, spot) &&
               piece->next_place == place_after_table(plan, spot);
    return piece->next_place == place_after_layer(plan, true, spot.layer) ||
           (piece->next_place > piece->place &&
            piece->next_place <= place_of(true, spot.layer, (1U << INDEX_BITS) - 1));
}

enum status piece_load(const struct piece *piece, const struct piece_plan *plan, uint64_t place,
                       struct filter *filter)
{
    if (piece->place != place || place == PLACE_NONE || !fits(piece, plan))
        return fail_with(STATUS_DAMAGED, "a piece is out of place");
    if (!filter || place == PLACE_END)
        return STATUS_OK;
    struct spot spot = spot_of(place);
    if (spot.is_copies)
        return image_load_copies(filter, plan->layers[spot.layer].serial, piece->payload);
    const struct layer *layer = image_find_layer(filter, plan->layers[spot.layer].serial);
    if (layer && !piece_is_blank(piece)) /* pages that are left alone take no memory */
        memcpy((char *)layer->table + spot.index * PIECE_TABLE_BYTES, piece->payload.data,
               piece->payload.size);
    return STATUS_OK;
}

enum status piece_load_image(struct bytes image, struct filter_memory memory, struct filter **out)
{
    struct piece piece;
    struct filter *filter = NULL;
    enum status status = piece_parse(image, &piece);
    if (status == STATUS_OK)
        status = piece_new_filter(&piece, memory, &filter);
    if (status != STATUS_OK)
        return status;
    struct piece_plan plan;
    piece_plan(filter, &plan);
    uint64_t place = image.size == piece.whole.size ? PLACE_NONE : piece.next_place;
    while (status == STATUS_OK && place != PLACE_NONE) {
        image = bytes_after(image, piece.whole.size);
        status = piece_parse(image, &piece);
        if (status == STATUS_OK)
            status = piece_load(&piece, &plan, place, filter);
        place = piece.next_place;
    }
    if (status == STATUS_OK)
        *out = filter;
    else
        filter_free(filter);
    return status;
}
