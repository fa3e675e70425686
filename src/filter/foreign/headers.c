/* headers.c: from RedisBloom's and DCSO's headers to a filter that is ready for their bits.
 * docs/file-format.md has the fields. */
#include <math.h>

#include "filter/foreign/frozen.h"
#include "filter/foreign/imported.h"

enum { BLOOM_HEAD_BYTES = 20, BLOOM_LINK_BYTES = 53, CUCKOO_HEADER_BYTES = 38 };
enum { OPTION_HASH_64 = 4, OPTION_NO_SCALING = 8, KNOWN_OPTIONS = 15 };

/* The filter's first layer of its own is an eighth of the old ones, so that an import needs little
 * more memory than its source did. */
enum { FIRST_LAYER_DIVISOR = 8, MIN_FIRST_KEYS = 100 };

static double load_f64(const char *from)
{
    double value;
    memcpy(&value, from, sizeof value);
    return value;
}

static uint32_t load_u16(const char *from)
{
    return (uint8_t)from[0] | (uint32_t)(uint8_t)from[1] << 8;
}

static enum status begin(enum frozen_scheme scheme, uint64_t n_layers, struct filter_memory memory,
                         struct filter **out)
{
    struct filter_spec spec = {.kind = scheme_kind(scheme)};
    enum status status = state_new(&spec, memory, false, out);
    return status == STATUS_OK ? frozen_new(*out, scheme, n_layers) : status;
}

static void add_bloom_rate(struct frozen *frozen, const struct frozen_layer *layer, uint64_t n_keys)
{
    double k = layer->n_probes, fill = -expm1(-k * (double)n_keys / (double)layer->n_cells);
    frozen->error_rate += (1 - frozen->error_rate) * pow(fill, k);
}

/* Takes the spec as the source had it, and the keys that all its layers had room for. */
static enum status add_own_layer(struct filter *filter, uint64_t total_capacity)
{
    struct filter_spec *spec = &filter->more->spec;
    const struct frozen *frozen = filter->more->frozen;
    if (spec->capacity == 0 || max_u64(spec->capacity, total_capacity) > FILTER_MAX_COUNT ||
        !(spec->error_rate > 0 && spec->error_rate < 1))
        return fail_with(STATUS_DAMAGED, "the filter has an impossible capacity or error rate");
    /* New keys get what the old ones leave of the rate, if 64-bit digests can reach that. */
    if (spec->kind == FILTER_BLOOM)
        spec->error_rate = fmax(fmax(spec->error_rate - frozen->error_rate, spec->error_rate / 16),
                                (double)max_u64(total_capacity, MIN_FIRST_KEYS) * 0x1p-56);
    struct filter_spec first = *spec;
    if (spec->expansion > 0)
        first.capacity = max_u64(total_capacity / FIRST_LAYER_DIVISOR, MIN_FIRST_KEYS);
    else if (spec->kind == FILTER_BLOOM) /* in a cuckoo filter, new keys may replace all the old */
        first.capacity = max_u64(total_capacity - min_u64(frozen->n_keys, total_capacity), 1);
    struct layer planned;
    enum status status = filter_plan(&first, &planned);
    return status == STATUS_OK ? state_append_layer(filter, &planned) : status;
}

static enum status finish(enum status status, struct filter *filter, uint64_t total_capacity,
                          struct filter **out)
{
    if (status == STATUS_OK)
        status = frozen_attach(filter);
    if (status == STATUS_OK)
        status = add_own_layer(filter, total_capacity);
    if (status == STATUS_OK)
        *out = filter;
    else
        filter_free(filter);
    return status;
}

/* Returns the links' capacity. */
static uint64_t read_links(const char *header, struct filter *filter)
{
    struct frozen *frozen = filter->more->frozen;
    const char *link = header + BLOOM_HEAD_BYTES;
    bool scales = !(load_u32(header + 12) & OPTION_NO_SCALING);
    frozen->n_keys = load_u64(header);
    filter->more->spec.expansion = scales ? (uint32_t)max_u64(load_u32(header + 16), 1) : 0;
    filter->more->spec.capacity = load_u64(link + 44);
    double first_rate = load_f64(link + 24); /* half the whole, unless the filter may not grow */
    filter->more->spec.error_rate = scales && first_rate < 0.5 ? 2 * first_rate : first_rate;
    uint64_t capacity = 0;
    for (size_t i = 0; i < frozen->n_layers; i++, link += BLOOM_LINK_BYTES) {
        unsigned exponent = (uint8_t)link[52];
        uint64_t n_bits =
            exponent ? (uint64_t)(exponent < 64) << exponent % 64 : load_u64(link + 8);
        frozen->layers[i] = (struct frozen_layer){load_u64(link), n_bits, load_u32(link + 40), 0};
        add_bloom_rate(frozen, &frozen->layers[i], load_u64(link + 16));
        capacity = min_u64(capacity + min_u64(load_u64(link + 44), INT64_MAX), INT64_MAX);
    }
    return capacity;
}

/* Returns the slots. A size that wraps becomes 0, which frozen_attach() refuses. */
static uint64_t read_subfilters(const char *header, struct filter *filter)
{
    struct frozen *frozen = filter->more->frozen;
    uint64_t n_buckets = load_u64(header + 8), n_all_buckets = 0;
    uint32_t bucket_size = load_u16(header + 32), expansion = load_u16(header + 36);
    frozen->n_keys = load_u64(header);
    filter->more->n_deletes = load_u64(header + 16);
    filter->more->spec = (struct filter_spec){.kind = FILTER_CUCKOO,
                                              .capacity = n_buckets * bucket_size,
                                              .error_rate = 0.01, /* as CF.RESERVE has them */
                                              .tag_bits = 16,
                                              .expansion = expansion,
                                              .reported_bucket_size = bucket_size,
                                              .reported_max_iterations = load_u16(header + 34)};
    for (size_t i = 0; i < frozen->n_layers; i++) {
        frozen->layers[i] =
            (struct frozen_layer){n_buckets * bucket_size, n_buckets, bucket_size, 0};
        n_all_buckets += n_buckets;
        if (__builtin_mul_overflow(n_buckets, expansion, &n_buckets))
            n_buckets = 0;
    }
    double n_met = 2.0 * (double)frozen->n_layers * (double)frozen->n_keys / (double)n_all_buckets;
    frozen->error_rate = -expm1(-n_met / 255);
    return n_all_buckets * bucket_size;
}

enum status imported_new_redisbloom(struct bytes header, struct filter_memory memory,
                                    struct filter **out)
{
    const char *from = header.data;
    bool is_cuckoo = header.size == CUCKOO_HEADER_BYTES;
    if (!is_cuckoo &&
        (header.size < BLOOM_HEAD_BYTES || load_u32(from + 12) & ~(uint32_t)KNOWN_OPTIONS ||
         header.size != BLOOM_HEAD_BYTES + (size_t)load_u32(from + 8) * BLOOM_LINK_BYTES))
        return fail_with(STATUS_UNSUPPORTED,
                         "not the first chunk of a dump by filterd or RedisBloom: if RedisBloom "
                         "2.2.10 or older made it, upgrade that server first");
    enum frozen_scheme scheme = is_cuckoo                              ? SCHEME_REDIS_CUCKOO
                                : load_u32(from + 12) & OPTION_HASH_64 ? SCHEME_REDIS_BLOOM
                                                                       : SCHEME_REDIS_BLOOM_32;
    struct filter *filter = NULL;
    uint64_t capacity = 0;
    enum status status =
        begin(scheme, is_cuckoo ? load_u64(from + 24) : load_u32(from + 8), memory, &filter);
    if (status == STATUS_OK)
        capacity = (is_cuckoo ? read_subfilters : read_links)(from, filter);
    return finish(status, filter, capacity, out);
}

enum status imported_new_dcso(struct bytes header, bool is_exact, struct filter_memory memory,
                              struct filter **out)
{
    const char *from = header.data;
    if (header.size < DCSO_HEADER_BYTES || load_u64(from) != 1)
        return fail_with(STATUS_UNSUPPORTED, "not an uncompressed Bloom filter in DCSO's format");
    struct filter *filter = NULL;
    enum status status = begin(is_exact ? SCHEME_DCSO : SCHEME_DCSO_ANY_CASE, 1, memory, &filter);
    if (status == STATUS_OK) {
        struct frozen *frozen = filter->more->frozen;
        uint64_t n_bits = load_u64(from + 32);
        frozen->layers[0] =
            (struct frozen_layer){divide_up(n_bits, 64) * 8, n_bits,
                                  (uint32_t)min_u64(load_u64(from + 24), UINT32_MAX), 0};
        frozen->n_keys = load_u64(from + 40);
        add_bloom_rate(frozen, frozen->layers, frozen->n_keys);
        filter->more->spec.capacity = load_u64(from + 8);
        filter->more->spec.error_rate = load_f64(from + 16);
        filter->more->spec.expansion = FILTER_DEFAULT_EXPANSION;
    }
    return finish(status, filter, load_u64(from + 8), out);
}

char *imported_table(struct filter *filter, uint64_t *size_bytes)
{
    *size_bytes = filter->more->frozen->used_bytes;
    return filter->more->frozen->whole.table;
}
