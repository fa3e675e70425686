/* library.c: the public in-process API, as unnamed filters in an engine that keeps no state. */
#include "filterd/filter.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bitmap.h"
#include "base/log.h"
#include "engine/catalog/catalog.h"
#include "engine/info.h"
#include "engine/write/records.h"
#include "filter/keys/records.h"
#include "library/cores.h"
#include "library/handles.h"
#include "store/file.h"
#include "store/lazy_file.h"

_Static_assert((int)FILTERD_USE_CPU == (int)ENGINE_CPU && (int)FILTERD_USE_GPU == (int)ENGINE_GPU &&
                   (int)FILTERD_MANAGED == (int)GPU_MEMORY_MANAGED &&
                   (int)FILTERD_PINNED == (int)GPU_MEMORY_PINNED &&
                   (int)FILTERD_CUCKOO == (int)FILTER_CUCKOO &&
                   (int)FILTERD_KEY_HEX == (int)KEY_HEX && (int)FILTERD_KEY_INT == (int)KEY_INT,
               "the public constants are cast to ours");
_Static_assert(sizeof(struct filterd_text) == sizeof(struct bytes) &&
                   offsetof(struct filterd_text, size_bytes) == offsetof(struct bytes, size),
               "and so are texts");

static enum filterd_status public_status(enum status status)
{
    return (enum filterd_status)status;
}

/* ---- The log ---- */

static _Atomic(void (*)(const char *)) log_sink;

static void pass_line(const char *line)
{
    void (*sink)(const char *) = log_sink;
    if (sink)
        sink(line);
}

void filterd_set_log(void (*sink)(const char *line))
{
    log_sink = sink;
}

/* ---- The engine ---- */

enum filterd_status filterd_engine_open(const struct filterd_engine_options *options,
                                        struct filterd_engine **out)
{
    static const struct filterd_engine_options defaults = {0};
    options = options ? options : &defaults;
    if ((unsigned)options->processor > FILTERD_USE_GPU ||
        (unsigned)options->memory > FILTERD_PINNED)
        return public_status(fail_with(STATUS_INVALID, "unknown processor or kind of memory"));
    struct filterd_engine *engine = calloc(1, sizeof *engine);
    if (!engine)
        return public_status(fail_no_memory());

    log_redirect(pass_line);
    struct engine_options own = {.choice = (enum engine_choice)options->processor,
                                 .gpu = {.device = options->device,
                                         .memory = (enum gpu_memory)options->memory,
                                         .card_bytes = options->gpu_memory_bytes},
                                 .max_memory_bytes = options->max_memory_bytes};
    enum status status = engine_open(&own, &engine->engine);
    if (status == STATUS_OK) {
        engine->engine->memory.name = "max_memory_bytes";
        engine->n_forks = handles_n_forks;
        *out = engine;
    } else {
        free(engine);
    }
    return public_status(status);
}

void filterd_engine_close(struct filterd_engine *engine)
{
    if (engine && !handles_are_inherited(engine))
        engine_close(engine->engine); /* only a log can make it fail */
    free(engine);
}

static enum status check_own(const struct filterd_engine *engine)
{
    if (handles_are_inherited(engine))
        return fail_with(STATUS_READ_ONLY, "a forked process may only read the filters that it "
                                           "inherited, and none in managed memory");
    return STATUS_OK;
}

/* ---- A filter's life ---- */

static struct bytes name_of(const struct filterd_filter *filter)
{
    return bytes_of(filter->name);
}

static struct access access_to(const struct filterd_filter *filter)
{
    return (struct access){.engine = filter->owner->engine};
}

/* Takes `contents`, even on failure. */
static enum status wrap(struct filterd_engine *engine, struct filter *contents,
                        struct filterd_filter **out)
{
    struct filterd_filter *filter = malloc(sizeof *filter);
    if (!filter) {
        filter_free(contents);
        return fail_no_memory();
    }
    *filter = (struct filterd_filter){.owner = engine};
    snprintf(filter->name, sizeof filter->name, "filter %" PRIu64, ++engine->n_filters_made);
    struct access access = access_to(filter);
    enum status status = check_own(engine);
    if (status == STATUS_OK)
        status = engine_install(&access, name_of(filter), contents, 0);
    else
        filter_free(contents);
    if (status == STATUS_OK) {
        filter->entry = engine_find(&access, name_of(filter));
        rwlock_init(&filter->lock);
        handles_enlist(filter);
        *out = filter;
    } else {
        free(filter);
    }
    return status;
}

static enum status take_format(unsigned type, struct key_format *out)
{
    *out = type < FILTERD_KEY_WORDS_BASE ? key_format_of(type, 0)
                                         : key_format_of(KEY_WORDS, type - FILTERD_KEY_WORDS_BASE);
    return key_format_check(*out);
}

enum filterd_status filterd_filter_create(struct filterd_engine *engine,
                                          const struct filterd_filter_spec *spec,
                                          struct filterd_filter **out)
{
    return filterd_filter_create_with_flags(engine, spec, 0, out);
}

enum filterd_status filterd_filter_create_with_flags(struct filterd_engine *engine,
                                                     const struct filterd_filter_spec *spec,
                                                     unsigned flags, struct filterd_filter **out)
{
    struct key_format format;
    if (take_format(spec->key_type, &format) != STATUS_OK)
        return FILTERD_INVALID;
    if ((unsigned)spec->kind > FILTERD_CUCKOO)
        return public_status(fail_with(STATUS_INVALID, "unknown kind of filter"));
    if (flags & ~(unsigned)FILTERD_NORENEW)
        return public_status(fail_with(STATUS_INVALID, "unknown flags %#x", flags));
    struct filter_spec own = {.kind = (enum filter_kind)spec->kind,
                              .key_format = format,
                              .capacity = spec->capacity,
                              .error_rate = spec->error_rate,
                              .expansion = spec->nonscaling ? 0 : FILTER_DEFAULT_EXPANSION,
                              .no_renew = flags & FILTERD_NORENEW,
                              .window_ms = spec->window_ms};
    struct filter *contents;
    enum status status = filter_new(&own, engine_filter_memory(engine->engine), &contents);
    return public_status(status == STATUS_OK ? wrap(engine, contents, out) : status);
}

enum filterd_status filterd_filter_open(struct filterd_engine *engine, const char *path,
                                        struct filterd_filter **out)
{
    struct filter *contents;
    enum status status = filter_file_load(path, engine_filter_memory(engine->engine), &contents);
    return public_status(status == STATUS_OK ? wrap(engine, contents, out) : status);
}

/* Any call that may read all of a filter's tables does this first. */
static enum status read_all(const struct filterd_filter *filter)
{
    return filter->file ? lazy_file_read_all(filter->file, &filter->entry->lock) : STATUS_OK;
}

enum filterd_status filterd_filter_open_read_only(struct filterd_engine *engine, const char *path,
                                                  struct filterd_filter **out)
{
    struct filter_memory memory = engine_filter_memory(engine->engine);
    struct lazy_file *file = NULL;
    struct filter *contents;
    bool for_card = engine_gpu(engine->engine) != NULL; /* which copies whole tables */
    enum status status = lazy_file_open(path, memory, for_card, &contents, &file);
    if (status == STATUS_OK)
        status = wrap(engine, contents, out);
    if (status == STATUS_OK)
        (*out)->file = file;
    else
        lazy_file_close(file);
    return public_status(status);
}

void filterd_filter_close(struct filterd_filter *filter)
{
    if (!filter)
        return;
    struct access access = access_to(filter);
    handles_delist(filter);
    if (!handles_are_inherited(filter->owner)) {
        engine_drop(&access, name_of(filter)); /* if refused, the engine frees it when it closes */
        entry_release(filter->entry);
    }
    lazy_file_close(filter->file);
    rwlock_destroy(&filter->lock);
    free(filter);
}

/* ---- Using it ---- */

static enum status take_keys(const struct filterd_keys *keys, struct keys *out)
{
    if (keys->form == FILTERD_KEYS_TEXTS) {
        *out = (struct keys){KEYS_TEXT, keys->n_keys, .items = keys->data};
        return STATUS_OK;
    }
    if (keys->form == FILTERD_KEYS_OFFSETS) {
        struct bytes offsets = {(const char *)keys->offsets,
                                (keys->n_keys + 1) * sizeof *keys->offsets};
        return keys_from_offsets(offsets, (struct bytes){keys->data, keys->offsets[keys->n_keys]},
                                 out);
    }
    size_t width_bytes = keys->form == FILTERD_KEYS_DIGESTS ? sizeof(uint64_t) : keys->width_bytes;
    struct bytes data = {keys->data, 0};
    if ((unsigned)keys->form > FILTERD_KEYS_DIGESTS ||
        __builtin_mul_overflow(keys->n_keys, width_bytes, &data.size))
        return fail_with(STATUS_INVALID, "the keys' form or number is impossible");
    return keys->form == FILTERD_KEYS_DIGESTS ? keys_from_digests(data, out)
                                              : keys_from_width(width_bytes, data, out);
}

static enum status take_records(const struct filterd_keys *records, struct keys *out)
{
    enum status status = take_keys(records, out);
    uint64_t size_bytes = status == STATUS_OK ? out->n_keys * out->width_bytes : 0;
    for (size_t i = 0; status == STATUS_OK && out->form == KEYS_TEXT && i < out->n_keys; i++)
        size_bytes += out->items[i].size;
    if (size_bytes > UINT32_MAX)
        return fail_with(STATUS_INVALID, "the records of one call must have under 4 GiB");
    return status;
}

static enum status check_share(double max_seen)
{
    return max_seen >= 0 && max_seen <= 1
               ? STATUS_OK
               : fail_with(STATUS_INVALID, "max_seen must be a share from 0 to 1");
}

static enum status check_writable(const struct filterd_filter *filter)
{
    return filter->file ? fail_with(STATUS_READ_ONLY, "the filter was opened read-only")
                        : check_own(filter->owner);
}

/* Keeps the entry until end_use(), which must follow even a failure. read_for() comes next. */
static enum status begin_lookup(struct filterd_filter *filter)
{
    struct engine *engine = filter->owner->engine;
    rwlock_read(&filter->lock);
    /* A child gets no copy of managed memory. */
    bool needs_parent = engine->gpu_options.memory == GPU_MEMORY_MANAGED;
    enum status status = needs_parent ? check_own(filter->owner) : STATUS_OK;
    return status == STATUS_OK ? engine_check_tables(engine) : status;
}

/* The same for any other use. */
static enum status begin_use(struct filterd_filter *filter, bool writes)
{
    enum status status = begin_lookup(filter);
    return status == STATUS_OK ? (writes ? check_writable : read_all)(filter) : status;
}

/* Reads what a lookup needs of a read-only filter's file. */
static enum status read_for(struct filterd_filter *filter, const struct keys *keys,
                            bool are_records)
{
    if (!filter->file || lazy_file_is_whole(filter->file) || keys->n_keys == 0)
        return STATUS_OK;
    if (keys->n_keys > lazy_file_max_keys(filter->file))
        return read_all(filter);
    struct key_format format = entry_key_format(filter->entry);
    struct buffer digests = {0};
    enum status status = are_records ? keys_check_records(keys, format) : keys_check(keys, &format);
    for (size_t i = 0; status == STATUS_OK && are_records && i < keys->n_keys; i++)
        status = record_append_digests(format, keys_item(keys, i), &digests);
    if (status == STATUS_OK && !are_records) {
        if (buffer_extend(&digests, keys->n_keys * sizeof(uint64_t)))
            keys_digest(keys, format, 0, keys->n_keys, (uint64_t *)digests.data);
        else
            status = fail_no_memory();
    }
    if (status == STATUS_OK)
        status = lazy_file_read(filter->file, &filter->entry->lock, (uint64_t *)digests.data,
                                digests.size / sizeof(uint64_t));
    buffer_free(&digests);
    return status;
}

static enum filterd_status end_use(struct filterd_filter *filter, enum status status)
{
    rwlock_end_read(&filter->lock);
    return public_status(status == STATUS_OK ? engine_check_tables(filter->owner->engine) : status);
}

static enum filterd_status query(struct filterd_filter *filter, const struct filterd_keys *keys,
                                 bool are_records, void *answers)
{
    struct keys own;
    enum status status = begin_lookup(filter);
    if (status == STATUS_OK)
        status = (are_records ? take_records : take_keys)(keys, &own);
    if (status == STATUS_OK)
        status = read_for(filter, &own, are_records);
    if (status == STATUS_OK)
        status = cores_query(filter->entry, &own, are_records, answers);
    return end_use(filter, status);
}

enum filterd_status filterd_filter_query(struct filterd_filter *filter,
                                         const struct filterd_keys *keys, uint8_t *present)
{
    return query(filter, keys, false, present);
}

enum filterd_status filterd_filter_query_records(struct filterd_filter *filter,
                                                 const struct filterd_keys *records,
                                                 uint32_t *counts)
{
    return query(filter, records, true, counts);
}

enum filterd_status filterd_filter_contains(struct filterd_filter *filter, const char *key,
                                            size_t size_bytes, bool *present)
{
    struct access access = access_to(filter);
    uint64_t n_copies = 0;
    struct bytes text = {key, size_bytes};
    enum status status = begin_lookup(filter);
    if (status == STATUS_OK && filter->file)
        status = read_for(filter, &(struct keys){KEYS_TEXT, 1, .items = &text}, false);
    if (status == STATUS_OK)
        status = entry_count(&access, filter->entry, text, &n_copies);
    *present = n_copies > 0;
    return end_use(filter, status);
}

static enum filterd_status write_keys(struct filterd_filter *filter,
                                      const struct filterd_keys *keys, bool deletes,
                                      uint8_t *answers, size_t *n_applied)
{
    struct access access = access_to(filter);
    struct keys own;
    size_t n_done = 0;
    enum status status = begin_use(filter, true);
    if (status == STATUS_OK)
        status = take_keys(keys, &own);
    if (status == STATUS_OK)
        status = deletes ? engine_delete(&access, filter->entry, &own, answers, &n_done)
                         : cores_add(filter->entry, &own, answers, &n_done);
    if (n_applied)
        *n_applied = n_done;
    return end_use(filter, status);
}

enum filterd_status filterd_filter_add(struct filterd_filter *filter,
                                       const struct filterd_keys *keys, uint8_t *was_new,
                                       size_t *n_applied)
{
    return write_keys(filter, keys, false, was_new, n_applied);
}

enum filterd_status filterd_filter_delete(struct filterd_filter *filter,
                                          const struct filterd_keys *keys, uint8_t *removed,
                                          size_t *n_applied)
{
    return write_keys(filter, keys, true, removed, n_applied);
}

static enum status add_records(struct filterd_filter *filter, struct record_add *add)
{
    size_t n_records = add->records->n_keys;
    void *spare_added = add->added ? NULL : (add->added = malloc(bitmap_bytes(n_records) + 1));
    void *spare_counts =
        add->counts ? NULL : (add->counts = calloc(n_records + 1, GROUP_PAIR_BYTES));
    struct access access = access_to(filter);
    enum status status =
        add->added && add->counts ? check_share(add->max_seen_share) : fail_no_memory();
    if (status == STATUS_OK)
        status = engine_add_records(&access, filter->entry, add);
    free(spare_added);
    free(spare_counts);
    return status;
}

enum filterd_status filterd_filter_add_records(struct filterd_filter *filter,
                                               const struct filterd_keys *records, double max_seen,
                                               uint8_t *added, uint32_t *counts, size_t *n_applied)
{
    return filterd_filter_add_records_with_receipts(filter, records, max_seen, NULL, added, counts,
                                                    n_applied);
}

enum filterd_status filterd_filter_add_records_with_receipts(
    struct filterd_filter *filter, const struct filterd_keys *records, double max_seen,
    const uint64_t *receipts, uint8_t *added, uint32_t *counts, size_t *n_applied)
{
    struct keys own;
    struct record_add add = {&own, max_seen, receipts, .added = added, .counts = counts};
    enum status status = begin_use(filter, true);
    if (status == STATUS_OK)
        status = take_records(records, &own);
    if (status == STATUS_OK)
        status = add_records(filter, &add);
    if (n_applied)
        *n_applied = add.n_applied;
    return end_use(filter, status);
}

enum filterd_status filterd_filter_add_groups(struct filterd_filter *filter,
                                              const struct filterd_keys *keys,
                                              const uint32_t *offsets, size_t n_groups,
                                              double max_seen, uint8_t *added, uint32_t *hits,
                                              size_t *n_applied)
{
    struct access access = access_to(filter);
    struct bytes bounds = {(const char *)offsets, (n_groups + 1) * sizeof *offsets};
    struct keys own;
    struct groups groups;
    size_t n_done = 0;
    enum status status = begin_use(filter, true);
    if (status == STATUS_OK)
        status = check_share(max_seen);
    if (status == STATUS_OK)
        status = take_keys(keys, &own);
    if (status == STATUS_OK)
        status = groups_from_offsets(bounds, own.n_keys, &groups);
    if (status == STATUS_OK)
        status = engine_add_groups(&access, filter->entry, &own, groups, max_seen, NULL, added,
                                   hits, &n_done);
    if (n_applied)
        *n_applied = n_done;
    return end_use(filter, status);
}

enum filterd_status filterd_filter_merge(struct filterd_filter *filter,
                                         struct filterd_filter *source)
{
    struct access access = access_to(filter);
    struct bytes source_name = name_of(source);
    enum status status = check_writable(filter);
    if (status == STATUS_OK && source->owner != filter->owner)
        status = fail_with(STATUS_INVALID, "filters of different engines cannot be merged");
    if (status == STATUS_OK)
        status = read_all(source);
    if (status == STATUS_OK)
        status = engine_merge(&access, name_of(filter), &source_name, 1, &(double){0});
    return public_status(status);
}

enum filterd_status filterd_filter_clear(struct filterd_filter *filter)
{
    struct access access = access_to(filter);
    enum status status = check_writable(filter);
    rwlock_write(&filter->lock);
    if (status == STATUS_OK && (status = engine_clear(&access, name_of(filter))) == STATUS_OK) {
        entry_release(filter->entry);
        filter->entry = engine_find(&access, name_of(filter));
    }
    rwlock_end_write(&filter->lock);
    return public_status(status);
}

enum filterd_status filterd_filter_save(struct filterd_filter *filter, const char *path)
{
    struct access access = access_to(filter);
    enum status status = begin_use(filter, false);
    entry_begin_read(&access, filter->entry);
    if (status == STATUS_OK && (status = engine_check_tables(access.engine)) == STATUS_OK)
        status = filter_file_save(filter->entry->filter, path);
    entry_end_read(&access, filter->entry);
    return end_use(filter, status);
}

static struct entry_info info_of(struct filterd_filter *filter)
{
    struct access access = access_to(filter);
    struct entry_info info;
    rwlock_read(&filter->lock);
    entry_info(&access, filter->entry, &info, NULL);
    rwlock_end_read(&filter->lock);
    return info;
}

unsigned filterd_filter_get_flags(struct filterd_filter *filter)
{
    return info_of(filter).spec.no_renew ? FILTERD_NORENEW : 0;
}

void filterd_filter_get_info(struct filterd_filter *filter, struct filterd_filter_info *out)
{
    struct entry_info info = info_of(filter);
    struct key_format format = info.spec.key_format;
    *out = (struct filterd_filter_info){
        .spec = {.kind = (enum filterd_kind)info.spec.kind,
                 .key_type = format.type == KEY_WORDS ? FILTERD_KEY_WORDS(format.span)
                                                      : (enum filterd_key_type)format.type,
                 .capacity = info.spec.capacity,
                 .error_rate = info.spec.error_rate,
                 .nonscaling = info.spec.expansion == 0,
                 .window_ms = info.spec.window_ms},
        .key_bytes = info.key_bytes,
        .capacity = info.stats.capacity,
        .n_layers = info.stats.n_layers,
        .n_keys = info.stats.n_keys,
        .estimated_distinct_keys = info.stats.estimated_distinct_keys,
        .fill = info.stats.fill,
        .estimated_error_rate = info.stats.estimated_error_rate,
        .host_bytes = info.stats.host_bytes,
        .card_bytes = info.card_bytes,
        .placement = gpu_placement_name(info.placement)};
}

/* ---- Digests ---- */

enum filterd_status filterd_digest_keys(enum filterd_key_type key_type,
                                        const struct filterd_keys *keys, uint64_t *digests)
{
    struct key_format format;
    struct keys own;
    enum status status = take_format(key_type, &format);
    if (status == STATUS_OK)
        status = take_keys(keys, &own);
    if (status == STATUS_OK && (status = keys_check(&own, &format)) == STATUS_OK)
        keys_digest(&own, format, 0, own.n_keys, digests);
    return public_status(status);
}

enum filterd_status filterd_digest_records(enum filterd_key_type key_type,
                                           const struct filterd_keys *records, uint64_t *digests,
                                           uint64_t *offsets)
{
    struct key_format format;
    struct keys own;
    enum status status = take_format(key_type, &format);
    if (status == STATUS_OK)
        status = take_keys(records, &own);
    if (status == STATUS_OK)
        status = keys_check_records(&own, format);
    offsets[0] = 0;
    for (size_t i = 0; status == STATUS_OK && i < own.n_keys; i++)
        offsets[i + 1] =
            offsets[i] + record_digests(format, keys_item(&own, i), digests + offsets[i]);
    return public_status(status);
}
