/* cell.h: one measurement, as a value on each axis. Users know it as a case, which C reserves. */
#pragma once

#include "cli/options.h"
#include "engine/engine.h"

enum cell_kind { KIND_BLOOM, KIND_CUCKOO, KIND_LAYERED, KIND_WINDOWED, KIND_STATIC };
enum cell_log { CELL_LOG_NONE, CELL_LOG_ALWAYS, CELL_LOG_EVERYSEC, CELL_LOG_NO };
enum cell_path { PATH_TCP, PATH_UNIX, PATH_LIBRARY, PATH_KERNEL };
enum cell_op { OP_LOOKUP, OP_GROUPS, OP_ADD, OP_ADD_GROUPS, OP_DELETE };
enum cell_form { FORM_WIDTH, FORM_OFFSETS, FORM_DIGESTS, FORM_MULTI, FORM_SINGLE };
enum key_shape { SHAPE_8_BYTES, SHAPE_20_BYTES, SHAPE_URL, SHAPE_PROSE, SHAPE_READS };
enum cell_neighbour {
    NEIGHBOUR_NONE,
    NEIGHBOUR_IDLE,
    NEIGHBOUR_KEYS,
    NEIGHBOUR_STALL,
    NEIGHBOUR_FLUSH,
    NEIGHBOUR_FIRST_ADDS,
    NEIGHBOUR_EXEC,
    NEIGHBOUR_GROUP,
    NEIGHBOUR_CLEAR
};
enum cell_corpus { CORPUS_NONE, CORPUS_PLAIN, CORPUS_ZSTD, CORPUS_GZIP };
enum cell_switch { SWITCH_OFF, SWITCH_ON };

enum {
    KEYS_A_GROUP = 128,
    KEYS_A_READ = 120,
    WHOLE_GROUPS_KEYS = 1920, /* a multiple of both */
};

static inline bool shape_is_record(enum key_shape shape)
{
    return shape == SHAPE_PROSE || shape == SHAPE_READS;
}

/* A record is a group. */
static inline size_t keys_a_group(enum key_shape shape)
{
    return shape == SHAPE_READS ? KEYS_A_READ : KEYS_A_GROUP;
}

struct cell {
    enum cell_kind kind;
    double error_rate, fill;
    uint64_t size_bytes, capacity; /* one of them is 0 */

    enum engine_choice engine;
    enum gpu_memory memory;
    uint64_t gpu_bytes;
    double gpu_share;
    enum cell_log fsync;

    enum cell_path path;
    enum cell_op op;
    enum cell_form form;
    enum key_shape shape;
    double present_share;
    uint64_t batch_keys, depth, n_connections, n_client_threads, n_server_threads;
    enum cell_switch lend, tls, probe, backup, replica, restart;
    uint64_t writer_keys_per_s;
    enum cell_neighbour neighbour;
    enum cell_corpus corpus;
    double scale;
};

/* What has to be made anew when an axis changes. */
enum axis_scope { SCOPE_FILTER = 1, SCOPE_ENGINE = 2, SCOPE_LOAD = 4, SCOPE_ALL = 7 };

enum { N_AXES = 30 };

/* As options of struct cell, and as options that take a list into a `const char *[N_AXES]`. */
extern const struct option_spec cell_axes[N_AXES], cell_axis_lists[N_AXES + 1];

enum status cell_defaults(uint64_t size_bytes, struct cell *out);
enum status cell_set(struct cell *cell, struct bytes axis_name, struct bytes value);

/* Replaces values that cannot apply, such as WIDTH for URLs, so that equal cells compare equal. */
void cell_settle(struct cell *cell);

/* STATUS_UNSUPPORTED says why the values do not go together, or cannot be had here. */
enum status cell_check(const struct cell *cell, bool is_remote, bool has_card);

bool cells_agree(const struct cell *a, const struct cell *b, unsigned scopes);
bool cells_share_filter(const struct cell *a, const struct cell *b);
bool cells_share_engine(const struct cell *a, const struct cell *b);

struct short_text cell_value(const struct cell *cell, size_t axis); /* as a user would type it */

/* Appends "axis=value ..." for the axes that differ from `base`, or for all that are set if that is
 * NULL. The text ends with a NUL. */
void cell_describe(const struct cell *cell, const struct cell *base, struct buffer *out);

static inline bool cell_adds(const struct cell *cell)
{
    return cell->op == OP_ADD || cell->op == OP_ADD_GROUPS;
}

static inline bool cell_writes(const struct cell *cell)
{
    return cell_adds(cell) || cell->op == OP_DELETE;
}

static inline bool cell_has_groups(const struct cell *cell)
{
    return cell->op == OP_GROUPS || cell->op == OP_ADD_GROUPS;
}

static inline bool cell_has_records(const struct cell *cell)
{
    return shape_is_record(cell->shape) && cell->form != FORM_DIGESTS;
}

/* Of the reply: the hits, and for a record its keys. */
static inline size_t cell_bytes_a_group(const struct cell *cell)
{
    return (cell_has_records(cell) ? 2 : 1) * sizeof(uint32_t);
}

static inline bool cell_has_socket(const struct cell *cell)
{
    return cell->path == PATH_TCP || cell->path == PATH_UNIX;
}

static inline bool cell_is_packed(const struct cell *cell)
{
    return cell->form != FORM_MULTI && cell->form != FORM_SINGLE;
}

/* A server can send all lookups to the GPU by itself, so that one engine serves both choices. */
static inline enum engine_choice cell_engine_choice(const struct cell *cell)
{
    return cell->engine == ENGINE_GPU && cell->path != PATH_LIBRARY ? ENGINE_AUTO : cell->engine;
}
