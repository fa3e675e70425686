/* piece.h: a filter's image cut into checksummed pieces. Files, dumps and snapshots all hold these.
 *
 *   checksum of the rest u64 | place u64 | next place u64 | payload bytes u64 | payload
 *
 * In order: the description, each layer's table by the MiB, any copy counts of each layer, and
 * an empty piece that ends the image. A place says which of those a piece is. */
#pragma once

#include "filter/filter.h"

enum { PIECE_HEADER_BYTES = 32, PLACE_BITS = 34 };

#define PIECE_TABLE_BYTES MiB
#define PIECE_MAX_PAYLOAD_BYTES (64 * MiB) /* for copy counts, and a dump's effects */

#define PLACE_DESCRIPTION UINT64_C(0)
#define PLACE_FIRST_TABLE UINT64_C(1)
#define PLACE_EFFECTS (PLACE_END - 1) /* only in dumps, after another piece */
#define PLACE_END ((UINT64_C(1) << PLACE_BITS) - 2)
#define PLACE_NONE (PLACE_END + 1) /* what follows the end */

#define PIECE_HASH_NAME "xxh3-64"

/* The layers that a description lists. They fix which pieces follow it. */
struct piece_plan {
    bool has_copies;
    size_t n_layers, n_table_pieces;
    struct {
        uint64_t serial, size_bytes;
    } layers[FILTER_MAX_LAYERS];
};

void piece_plan(const struct filter *filter, struct piece_plan *out);
bool piece_plan_has(const struct piece_plan *plan, uint64_t place);

/* Table pieces have known sizes, so a reader can go straight to one. */
struct table_piece {
    uint64_t place;
    uint64_t offset; /* from the first table piece; past the last, where the others start */
    size_t size_bytes;
};

struct table_piece piece_plan_table(const struct piece_plan *plan, uint64_t number);

struct piece {
    struct bytes whole, payload;
    uint64_t checksum, place, next_place;
};

/* ---- Writing ---- */

/* Appends the piece at `place`, lacking only its checksum: that can wait until the filter's lock is
 * released. The filter may have changed since `plan` was taken. */
enum status piece_copy(const struct filter *filter, const struct piece_plan *plan, uint64_t place,
                       struct buffer *out);
struct piece piece_seal(struct buffer *out, size_t start); /* the piece from `start` on */

enum status piece_append_effects(struct bytes effects, struct buffer *out); /* sealed */

/* ---- Reading ---- */

/* The size of the whole piece that starts with these PIECE_HEADER_BYTES. */
enum status piece_size(const char *header, size_t *size_bytes);

/* Takes the first piece of `bytes`, and checks its checksum. */
enum status piece_parse(struct bytes bytes, struct piece *out);

/* Makes the empty filter that a description piece describes. */
enum status piece_new_filter(const struct piece *piece, struct filter_memory memory,
                             struct filter **out);

/* Makes a filter from all its pieces, back to back, or an empty one from its description alone. */
enum status piece_load_image(struct bytes image, struct filter_memory memory, struct filter **out);

/* Memory for a filter whose tables are never touched, and so never allocated. */
extern const struct filter_memory piece_no_tables;

/* Checks that a later piece is the one for `place`, and loads it unless `filter` is NULL. Several
 * threads may load different table pieces. That of a layer retired since `plan` is passed over. */
enum status piece_load(const struct piece *piece, const struct piece_plan *plan, uint64_t place,
                       struct filter *filter);

bool piece_is_blank(const struct piece *piece); /* its payload is all zeros */

static inline struct bytes bytes_after(struct bytes bytes, size_t n_skipped)
{
    return (struct bytes){bytes.data + n_skipped, bytes.size - n_skipped};
}
