/* library.c: the public API's engines and filters: unnamed entries, with no state on disk. */
#include "filterd/filter.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "engine/catalog/catalog.h"
#include "engine/info.h"
#include "engine/write/write.h"
#include "filter/keys/word_digest.h"
#include "library/handles.h"
#include "store/file.h"
#include "store/lazy_file.h"

_Static_assert((int)FILTERD_USE_CPU == (int)ENGINE_CPU && (int)FILTERD_USE_GPU == (int)ENGINE_GPU &&
                   (int)FILTERD_MANAGED == (int)GPU_MEMORY_MANAGED &&
                   (int)FILTERD_PINNED == (int)GPU_MEMORY_PINNED &&
                   (int)FILTERD_CUCKOO == (int)FILTER_CUCKOO &&
                   (int)FILTERD_STATIC == (int)FILTER_STATIC &&
                   (int)FILTERD_KEY_HEX == (int)KEY_HEX && (int)FILTERD_KEY_INT == (int)KEY_INT,
               "the public constants are cast to ours");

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

/* ---- A filter's life ---- */

static struct bytes name_of(const struct filterd_filter *filter)
{
    return bytes_of(filter->name);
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
    enum status status = handles_check_own(engine);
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
    if ((unsigned)spec->kind > FILTERD_STATIC)
        return public_status(fail_with(STATUS_INVALID, "unknown kind of filter"));
    if (filter_check_adds((enum filter_kind)spec->kind) != STATUS_OK)
        return FILTERD_WRONG_KIND;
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
    free(filter);
}

/* ---- One key ---- */

/* A lock waits for the last call's read of memory. Without one, that read and the next overlap. */
enum filterd_status filterd_filter_query_unlocked(struct filterd_filter *filter,
                                                  const struct filterd_keys *keys, uint8_t *present)
{
    struct entry *entry = filter->entry;
    const struct filterd_text *text = keys->data;
    bool is_text = keys->form == FILTERD_KEYS_TEXTS, is_found = false;
    bool is_int = keys->form == FILTERD_KEYS_WIDTH && keys->width_bytes == sizeof(uint64_t) &&
                  entry->key_type == KEY_INT;
    bool needs_locks = filter->file || entry->windowed || entry->imported ||
                       entry->engine->gpu_options.memory == GPU_MEMORY_MANAGED;
    if (keys->n_keys != 1 || !(is_text || (is_int && !needs_locks)))
        return filterd_filter_query(filter, keys, present);
    if (needs_locks) {
        enum filterd_status status =
            filterd_filter_contains(filter, text->data, text->size_bytes, &is_found);
        *present = is_found;
        return status;
    }
    struct key_format format = entry_key_format(entry);
    uint64_t digest = is_int ? word_digest(load_u64(keys->data)) : 0;
    enum status status =
        is_int ? STATUS_OK
               : key_digest_text(&format, (struct bytes){text->data, text->size_bytes}, &digest);
    *present = status == STATUS_OK && filter_count(entry->filter, digest) > 0;
    return public_status(status);
}

/* ---- All of a filter ---- */

enum filterd_status filterd_filter_merge(struct filterd_filter *filter,
                                         struct filterd_filter *source)
{
    struct access access = access_to(filter);
    struct bytes source_name = name_of(source);
    enum status status = handles_check_writable(filter);
    if (status == STATUS_OK && source->owner != filter->owner)
        status = fail_with(STATUS_INVALID, "filters of different engines cannot be merged");
    if (status == STATUS_OK)
        status = handles_read_all(source);
    if (status == STATUS_OK)
        status = engine_merge(&access, name_of(filter), &source_name, 1, &(double){0});
    return public_status(status);
}

enum filterd_status filterd_filter_clear(struct filterd_filter *filter)
{
    struct access access = access_to(filter);
    enum status status = handles_check_writable(filter);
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
    enum status status = handles_begin_use(filter, false);
    entry_begin_read(&access, filter->entry);
    if (status == STATUS_OK && (status = engine_check_tables(access.engine)) == STATUS_OK)
        status = filter_file_save(filter->entry->filter, path);
    entry_end_read(&access, filter->entry);
    return handles_end_use(filter, status);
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

uint64_t filterd_filter_get_max_keys(struct filterd_filter *filter)
{
    struct entry_info info = info_of(filter);
    return filter_stats_max_keys(&info.stats, info.spec);
}

void filterd_filter_get_info(struct filterd_filter *filter, struct filterd_filter_info *out)
{
    struct entry_info info = info_of(filter);
    struct key_format format = info.spec.key_format;
    *out = (struct filterd_filter_info){
        .spec = {.kind = (enum filterd_kind)info.spec.kind,
                 .key_type = format.type == KEY_WORDS   ? FILTERD_KEY_WORDS(format.span)
                             : format.type == KEY_KMERS ? FILTERD_KEY_KMERS(format.span)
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
