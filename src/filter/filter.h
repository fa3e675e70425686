/* filter.h: one set of digests, in layers of one layout (layout.h).
 *
 * A filter has no lock of its own: calls that take it as const may run together, and any other
 * needs it alone. Answers are bitmaps (base/bitmap.h) of bitmap_bytes(n_keys) bytes, all written,
 * with spare bits 0. Every write appends what it changed to `effects` (effects.h) unless that is
 * NULL; a key whose effects find no room is refused like any other that does not fit. */
#pragma once

#include "base/buffer.h"
#include "filter/keys/keys.h"
#include "filter/layer.h"
#include "filter/memory.h"

enum {
    FILTER_DEFAULT_EXPANSION = 2,
    FILTER_MAX_LAYERS = 128,
    FILTER_MAX_EQUAL_LAYERS = 16, /* after these, an expansion of 1 acts as 2 */
};

#define FILTER_MAX_TABLE_BYTES (UINT64_C(1) << 50)
#define FILTER_MAX_COUNT (UINT64_C(1) << 55)     /* in a layer, so that no sum over layers wraps */
#define FILTER_MAX_WINDOW_MS (UINT64_C(1) << 42) /* 139 years */

struct filter_spec {
    enum filter_kind kind;
    struct key_format key_format;
    uint64_t capacity;  /* keys in the first layer; for a windowed filter, in one window */
    double error_rate;  /* for the whole filter, however it grows */
    uint32_t expansion; /* each layer's capacity over the last's; 0 if the filter may not grow */
    bool default_sized; /* nobody chose the capacity, so the first layer gets no larger share */
    uint8_t tag_bits;   /* cuckoo: the first layer's, or 0 to choose by the rate */
    bool no_renew;      /* with a window: an add of a key that seems present does not count */
    bool unsalted;      /* its first layer was stored with no salt, so the next get none either */
    uint64_t window_ms; /* Bloom: 0, or how long a key is remembered after its last add */
    uint32_t reported_bucket_size, reported_max_iterations; /* kept only for CF.INFO */
};

extern const struct filter_spec
    filter_default_spec; /* RedisBloom's. Such filters are the smallest */

struct layer {
    uint64_t serial; /* rises along the list, and is never reused within a filter */
    struct layer_shape shape;
    void *table;
    const struct table_allocator *allocator; /* frees the table */
    uint64_t size_bytes;
    uint64_t capacity;
    uint64_t n_keys;
};

struct filter_stats {
    uint64_t capacity;  /* of all layers but twins (twins.h) */
    uint64_t n_keys;    /* adds that counted, less deletes */
    uint64_t n_deletes; /* cuckoo */
    uint64_t estimated_distinct_keys;
    uint64_t n_buckets; /* cuckoo, in all layers */
    uint64_t table_bytes, host_bytes;
    uint64_t first_capacity, n_frozen_keys; /* for filter_stats_max_keys() */
    size_t n_layers, n_frozen_layers;       /* its own, and imported ones (foreign/imported.h) */
    double fill;                            /* share of the capacity that is used */
    double estimated_error_rate;
};

struct filter;

const char *filter_kind_name(enum filter_kind kind);

/* Checks `spec` and gives the first layer that filter_new() would make, with no table. */
enum status filter_plan(const struct filter_spec *spec, struct layer *out);

/* The capacity at which growth ends, memory aside; for a window, that of one generation. A thread's
 * first call for a spec plans every layer, which can take a millisecond. */
uint64_t filter_max_keys(const struct filter_spec *spec);
/* The same for a filter that exists: an imported one has old keys, and grows from another size. */
uint64_t filter_stats_max_keys(const struct filter_stats *stats, struct filter_spec spec);

/* Copies `spec` and `memory`. On STATUS_OK the caller owns *out. */
enum status filter_new(const struct filter_spec *spec, struct filter_memory memory,
                       struct filter **out);
void filter_free(struct filter *filter); /* NULL is fine */

/* Charges `budget` from now on, and returns the bytes charged so far. Moving those from the old
 * budget to the new is left to the caller. */
uint64_t filter_swap_budget(struct filter *filter, struct budget *budget);

/* Gives a layer another table with the same contents. The caller frees the old one. */
void filter_replace_table(struct filter *filter, size_t index, void *table,
                          const struct table_allocator *allocator);

const struct filter_spec *filter_spec(const struct filter *filter);
size_t filter_n_layers(const struct filter *filter);
uint64_t filter_table_bytes(const struct filter *filter);                    /* frozen ones too */
const struct layer *filter_layer(const struct filter *filter, size_t index); /* oldest first */
void filter_stats(const struct filter *filter, struct filter_stats *out);    /* reads no table */

/* A cheap guess at the size of a table whose pages the next `n_keys` adds may be the first to
 * touch, or 0. From filter_next_generation_ms() on, any add starts such a table. */
uint64_t filter_unwritten_bytes(const struct filter *filter, size_t n_keys);
int64_t filter_next_generation_ms(const struct filter *filter); /* by filter_clock_ms() */

/* A clear bit proves that the key is absent. */
void filter_query(const struct filter *filter, const uint64_t *digests, size_t n_keys,
                  uint8_t *present);

/* The same, sooner, for keys that a sieve passed since the last write, with its clues. */
void filter_confirm(const struct filter *filter, const uint64_t *digests, const uint8_t *clues,
                    size_t n_keys, uint8_t *present);

/* The same from all that filter_layer() lists, hidden or not, as a copy of the tables answers. */
void filter_query_layers(const struct filter *filter, const uint64_t *digests, size_t n_keys,
                         uint8_t *present);

/* How filter_query() differs from that just now. */
enum filter_view { VIEW_ALL_LAYERS, VIEW_FEWER_LAYERS, VIEW_EVERY_KEY };
enum filter_view filter_view(const struct filter *filter);

/* Cuckoo: at least how many copies of the key were added and not deleted. */
uint64_t filter_count(const struct filter *filter, uint64_t digest);

enum add_mode {
    ADD_ALWAYS,    /* a cuckoo filter counts every copy */
    ADD_IF_ABSENT, /* a cuckoo filter skips keys that seem present; the same for Bloom */
};

/* STATUS_WRONG_KIND if filters of this kind take none. The writes below say the same. */
enum status filter_check_adds(enum filter_kind kind);
enum status filter_check_deletes(enum filter_kind kind);

/* Adds in order, and stops at the first key that does not fit (STATUS_FULL, STATUS_NO_MEMORY),
 * which changes nothing. `was_new` is valid for the *n_applied keys before it. */
enum status filter_add(struct filter *filter, const uint64_t *digests, size_t n_keys,
                       enum add_mode mode, uint8_t *was_new, size_t *n_applied,
                       struct buffer *effects);

/* As filter_add() with ADD_ALWAYS, but takes all the keys or none. */
enum status filter_add_whole(struct filter *filter, const uint64_t *digests, size_t n_keys,
                             uint8_t *was_new, struct buffer *effects);

/* Cuckoo: removes one copy of each key. Stops as filter_add() does. */
enum status filter_delete(struct filter *filter, const uint64_t *digests, size_t n_keys,
                          uint8_t *removed, size_t *n_applied, struct buffer *effects);

/* Lets large cuckoo adds and deletes hire this many of the crew. Their answers stay the same. */
void filter_use_threads(struct filter *filter, unsigned n_threads);
bool filter_shares_write(const struct filter *filter, size_t n_keys); /* whether it would */

/* The first hex keys fix the length; 0 fixes none. Check before an add, and fix unless it was
 * refused whole. An add that changed anything leaves room for that in `effects`. */
enum status filter_check_hex_bytes(const struct filter *filter, uint32_t hex_bytes);
enum status filter_fix_hex_bytes(struct filter *filter, uint32_t hex_bytes, struct buffer *effects);

/* ---- Windows. Lookups, adds and statistics read the clocks themselves. ---- */

/* The steady clock: Unix time as of the first call, plus the time that has really passed since. */
int64_t filter_clock_ms(void);

struct filter_time {
    int64_t wall_ms, steady_ms;
};

struct filter_time filter_now(const struct filter *filter);

/* Stores how much time has passed, and retires the layers that it has put past the window. With
 * `sheds_hidden`, also those that only the wall clock has. Adds do what they need of this. */
enum status filter_turn(struct filter *filter, bool sheds_hidden, struct buffer *effects);

/* What `sheds_hidden` would give back now, and whether it ever will: only downtime hides layers. */
uint64_t filter_hidden_bytes(const struct filter *filter);
bool filter_will_hide(const struct filter *filter);

/* For a replica, whose wall clock may not be its primary's: that clock hides no layer. */
void filter_follow_ages(struct filter *filter);

/* When a turn is next due, by the steady clock; INT64_MAX if never. Adds may change it. */
int64_t filter_next_turn_ms(const struct filter *filter);

/* Retired layers leave the budget at once, but keep their memory, since a card may be reading them.
 * Taking them needs the filter, and freeing them does not. */
struct layer_state;
bool filter_has_retired(const struct filter *filter);
struct layer_state *filter_take_retired(struct filter *filter);
void filter_free_layers(struct layer_state *retired);

static inline void filter_free_retired(struct filter *filter)
{
    filter_free_layers(filter_take_retired(filter));
}

/* Says that no card reads the filter, so that an add frees old tables before it fills a new one. */
void filter_free_at_once(struct filter *filter);

/* For tests and benchmarks: the filter's clocks stand at `now` until the next call. The first call
 * counts as a start. */
void filter_simulate_time(struct filter *filter, struct filter_time now);

static inline enum status filter_advance(struct filter *filter, int64_t now_ms,
                                         struct buffer *effects)
{
    filter_simulate_time(filter, (struct filter_time){now_ms, now_ms});
    return filter_turn(filter, false, effects);
}
