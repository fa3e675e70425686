/* support.c: what the engine's tests share. */
#include "support.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/state.h"

static _Atomic unsigned n_failed_checks;

void check_failed(const char *condition, const char *file, int line)
{
    if (n_failed_checks++ < 10)
        fprintf(stderr, "%s:%d: %s is false (last error: %s)\n", file, line, condition,
                status_message());
}

static void assert_checks_held(void)
{
    assert_int_equal(atomic_exchange(&n_failed_checks, 0), 0);
}

struct access open_engine(struct engine_options options)
{
    struct access access = {0};
    assert_ok(engine_open(&options, &access.engine));
    return access;
}

struct access open_cpu_engine(void)
{
    return open_engine((struct engine_options){.choice = ENGINE_CPU});
}

void close_engine(struct access *access)
{
    assert_ok(engine_close(access->engine));
    assert_checks_held();
}

struct engine_stats stats_of(const struct access *access)
{
    struct engine_stats stats;
    engine_stats(access->engine, &stats);
    return stats;
}

struct filter_spec spec_of(enum filter_kind kind, uint64_t capacity)
{
    return (struct filter_spec){.kind = kind,
                                .key_format.type = KEY_INT,
                                .capacity = capacity,
                                .error_rate = kind == FILTER_BLOOM ? EXACT_RATE : 10 * EXACT_RATE,
                                .expansion = 2};
}

enum status create_if_missing(struct access *access, const char *name,
                              const struct filter_spec *spec)
{
    enum status status = engine_create(access, bytes_of(name), spec, NULL);
    return status == STATUS_EXISTS ? STATUS_OK : status;
}

void create(struct access *access, const char *name, enum filter_kind kind, uint64_t capacity)
{
    struct filter_spec spec = spec_of(kind, capacity);
    check(engine_create(access, bytes_of(name), &spec, NULL) == STATUS_OK);
}

bool exists(struct access *access, const char *name)
{
    struct entry *entry = engine_find(access, bytes_of(name));
    entry_release(entry);
    return entry != NULL;
}

struct entry_info info_of(struct access *access, const char *name)
{
    struct entry_info info = {0};
    struct entry *entry = engine_find(access, bytes_of(name));
    check(entry != NULL);
    if (entry)
        entry_info(access, entry, &info, NULL);
    entry_release(entry);
    return info;
}

struct keys run_of(uint64_t *words, uint64_t first, size_t n_keys)
{
    for (size_t i = 0; i < n_keys; i++)
        words[i] = first + i;
    return (struct keys){
        .form = KEYS_WIDTH, .n_keys = n_keys, .data = (char *)words, .width_bytes = sizeof *words};
}

static enum status write_run(struct access *access, const char *name, uint64_t first, size_t n_keys,
                             bool deletes, uint8_t *answers)
{
    uint64_t words[MAX_RUN_KEYS];
    struct keys keys = run_of(words, first, n_keys);
    enum status status;
    do {
        struct entry *entry = engine_find(access, bytes_of(name));
        size_t n_applied;
        if (!entry)
            return STATUS_NOT_FOUND;
        status = deletes ? engine_delete(access, entry, &keys, answers, &n_applied)
                         : engine_add(access, entry, &keys, ADD_ALWAYS, answers, &n_applied);
        entry_release(entry);
    } while (status == STATUS_BUSY);
    return status;
}

enum status add_run(struct access *access, const char *name, uint64_t first, size_t n_keys,
                    uint8_t *was_new)
{
    return write_run(access, name, first, n_keys, false, was_new);
}

enum status delete_run(struct access *access, const char *name, uint64_t first, size_t n_keys)
{
    return write_run(access, name, first, n_keys, true, NULL);
}

size_t count_present(struct access *access, const char *name, uint64_t first, size_t n_keys)
{
    struct entry *entry = engine_find(access, bytes_of(name));
    size_t n_present = 0;
    for (size_t at = 0; entry && at < n_keys; at += MAX_RUN_KEYS) {
        uint64_t words[MAX_RUN_KEYS];
        uint8_t present[MAX_RUN_KEYS / 8];
        struct keys keys = run_of(words, first + at, min_u64(MAX_RUN_KEYS, n_keys - at));
        check(engine_query(access, entry, &keys, present) == STATUS_OK);
        n_present += bitmap_count(present, 0, keys.n_keys);
    }
    entry_release(entry);
    return n_present;
}

enum status merge_one(struct access *access, const char *name, const char *source)
{
    struct bytes sources[] = {bytes_of(source)};
    double error_rate;
    return engine_merge(access, bytes_of(name), sources, 1, &error_rate);
}

/* ---- Threads ---- */

struct thread {
    pthread_t id;
    role_fn *role;
    struct worker worker;
};

static void *run_role(void *context)
{
    struct thread *thread = context;
    thread->role(&thread->worker);
    return NULL;
}

void run_roles(struct engine *engine, void *shared, role_fn *const *roles, size_t n_roles)
{
    struct thread threads[16];
    assert_true(n_roles <= COUNT_OF(threads));
    for (unsigned i = 0; i < n_roles; i++) {
        threads[i] = (struct thread){.role = roles[i],
                                     .worker = {{.engine = engine}, i, mix64(i + 1), shared}};
        assert_int_equal(pthread_create(&threads[i].id, NULL, run_role, &threads[i]), 0);
    }
    for (size_t i = 0; i < n_roles; i++)
        pthread_join(threads[i].id, NULL);
    assert_checks_held();
}

bool nap(unsigned n_naps_so_far)
{
    enum { NAP_US = 1000, MAX_NAPS = 60000 };
    usleep(NAP_US);
    return n_naps_so_far < MAX_NAPS;
}

/* ---- Files ---- */

struct path make_folder(void)
{
    struct path folder = {"/tmp/filterd-engine-XXXXXX"};
    assert_non_null(mkdtemp(folder.text));
    return folder;
}

struct path path_in(const struct path *folder, const char *name)
{
    struct path path;
    assert_true(snprintf(path.text, sizeof path.text, "%s/%s", folder->text, name) <
                (int)sizeof path.text);
    return path;
}

static int remove_file(const char *path, const struct stat *stat, int type, struct FTW *walk)
{
    (void)stat, (void)type, (void)walk;
    return remove(path);
}

void remove_folder(const struct path *folder)
{
    assert_int_equal(nftw(folder->text, remove_file, 8, FTW_DEPTH | FTW_PHYS), 0);
}

enum status save_and_wait(struct access *access)
{
    struct store *store = access->engine->store;
    return store ? store_snapshot(store) : engine_request_save(access);
}
