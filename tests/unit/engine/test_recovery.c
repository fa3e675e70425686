/* test_recovery.c: what an engine finds in its data directory, and what its answers wait for. */
#include "support.h"

#include <glob.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/text.h"
#include "engine/state.h"

#define A bytes_of("a")
#define B bytes_of("b")

enum { HOUR_MS = 3600 * 1000, N_KEYS = 6000 };

static const char *const names[] = {"a", "b", "c", "d"};

static struct access open_stored(const struct path *folder, uint64_t snapshot_log_bytes)
{
    return open_engine((struct engine_options){.choice = ENGINE_CPU,
                                               .data_dir = folder->text,
                                               .fsync = FSYNC_NO,
                                               .snapshot_log_bytes = snapshot_log_bytes});
}

/* All that a client could learn of a name, mixed into one number. */
static uint64_t fingerprint(struct access *access, const char *name)
{
    struct entry *entry = engine_find(access, bytes_of(name));
    if (!entry)
        return 0;
    struct filter_stats stats = info_of(access, name).stats;
    uint64_t words[N_KEYS];
    uint8_t present[N_KEYS / 8];
    struct keys keys = run_of(words, 0, N_KEYS);
    assert_ok(engine_query(access, entry, &keys, present));
    const uint64_t figures[] = {entry_kind(entry), stats.n_keys, stats.n_deletes, stats.n_layers,
                                (uint64_t)entry_expires_at_ms(entry)};
    entry_release(entry);
    uint64_t sum = 1;
    for (size_t i = 0; i < COUNT_OF(figures); i++)
        sum = mix64(sum + figures[i]);
    for (size_t i = 0; i < sizeof present; i++)
        sum = mix64(sum + present[i]);
    return sum;
}

static void assert_reopens_the_same(struct access *access, const struct path *folder,
                                    uint64_t snapshot_log_bytes)
{
    uint64_t before[COUNT_OF(names)];
    for (size_t i = 0; i < COUNT_OF(names); i++)
        before[i] = fingerprint(access, names[i]);
    close_engine(access);
    *access = open_stored(folder, snapshot_log_bytes);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_int_equal(fingerprint(access, names[i]), before[i]);
}

static enum status copy_by_dump(struct access *access, const char *from, const char *to)
{
    struct entry *entry = engine_find(access, bytes_of(from));
    struct buffer chunk = {0};
    uint64_t cursor = 0;
    enum status status = entry ? STATUS_OK : STATUS_NOT_FOUND;
    while (status == STATUS_OK &&
           (status = engine_dump(access, entry, cursor, &chunk, &cursor)) == STATUS_OK && cursor) {
        status = engine_restore(access, bytes_of(to), NULL, cursor, buffer_bytes(&chunk));
        chunk.size = 0;
    }
    buffer_free(&chunk);
    entry_release(entry);
    return status;
}

static enum status change_something(struct worker *worker)
{
    struct access *access = &worker->access;
    uint64_t *seed = &worker->seed;
    const char *name = names[random_below(seed, 4)], *other = names[random_below(seed, 4)];
    struct filter_spec spec = spec_of(random_below(seed, 2), 1000);
    spec.window_ms = spec.kind == FILTER_BLOOM ? HOUR_MS * random_below(seed, 2) : 0;
    uint64_t first = random_below(seed, N_KEYS - 500);
    bool changed;
    switch (random_below(seed, 32)) {
    case 0:
        return random_below(seed, 4) ? engine_drop(access, bytes_of(name)) : engine_flush(access);
    case 1:
        return engine_rename(access, bytes_of(name), bytes_of(other), true);
    case 2:
        return engine_clear(access, bytes_of(name));
    case 3:
    case 4:
        return engine_expire(access, bytes_of(name), clock_unix_ms() + HOUR_MS, 0, &changed);
    case 5:
        return engine_persist(access, bytes_of(name), &changed);
    case 6:
        return merge_one(access, name, other);
    case 7:
        return copy_by_dump(access, other, name);
    case 8:
        return engine_save_in_background(access->engine);
    case 9:
    case 10:
    case 11:
        return delete_run(access, name, first, 500);
    default:
        check(create_if_missing(access, name, &spec) == STATUS_OK);
        return add_run(access, name, first, 500, NULL);
    }
}

static void change_anything(struct worker *worker)
{
    const struct bytes all[] = {A, B, bytes_of("c"), bytes_of("d")};
    worker->seed += *(uint64_t *)worker->shared;
    for (int i = 0; i < 40; i++) {
        bool transacts = random_below(&worker->seed, 4) == 0;
        if (transacts)
            check(engine_begin(&worker->access, TRANSACTION_CATALOG, all, 4) == STATUS_OK);
        for (int step = 0; step < (transacts ? 5 : 1); step++) {
            enum status status = change_something(worker);
            check(status != STATUS_IO && status != STATUS_NO_MEMORY);
        }
        if (transacts)
            engine_commit(&worker->access);
    }
}

TEST(a_restart_finds_what_racing_writes_and_snapshots_left)
{
    struct path folder = make_folder();
    struct access access = open_stored(&folder, 64 * KiB);
    role_fn *const roles[] = {change_anything, change_anything, change_anything};
    uint64_t n_filters = 0;
    for (uint64_t round = 0; round < 12; round++) {
        run_roles(access.engine, &round, roles, 1 + round % 3);
        if (round % 4 == 3)
            assert_ok(save_and_wait(&access));
        assert_reopens_the_same(&access, &folder, round % 2 ? 64 * KiB : 0);
        n_filters += engine_count(&access);
    }
    assert_true(n_filters > 12);
    close_engine(&access);
    remove_folder(&folder);
}

/* ---- A catalog that changes while a snapshot lists it ---- */

enum { N_LISTED = 4000 };

static struct short_text numbered(uint64_t number)
{
    struct short_text name;
    snprintf(name.text, sizeof name.text, "%u", (unsigned)number);
    return name;
}

static void shuffle_names(struct worker *worker)
{
    struct access *access = &worker->access;
    struct store_stats before, now;
    store_stats(access->engine->store, &before);
    worker->seed += *(uint64_t *)worker->shared;
    check(engine_save_in_background(access->engine) == STATUS_OK);
    now = before;
    for (int i = 0; i < N_LISTED && now.n_snapshots == before.n_snapshots; i++) {
        struct short_text name = numbered(random_below(&worker->seed, N_LISTED));
        struct short_text other = numbered(random_below(&worker->seed, N_LISTED));
        struct filter_spec spec = spec_of(FILTER_BLOOM, 10);
        check(create_if_missing(access, name.text, &spec) == STATUS_OK);
        check(add_run(access, name.text, 0, 1 + random_below(&worker->seed, 8), NULL) == STATUS_OK);
        check((i % 2 ? engine_rename(access, bytes_of(name.text), bytes_of(other.text), true)
                     : engine_clear(access, bytes_of(name.text))) == STATUS_OK);
        store_stats(access->engine->store, &now);
    }
    wait_until((store_stats(access->engine->store, &now), !now.snapshot_running));
}

static uint64_t fingerprint_numbered(struct access *access)
{
    uint64_t sum = engine_count(access);
    for (uint64_t i = 0; i < N_LISTED; i++) {
        struct short_text name = numbered(i);
        bool is_there = exists(access, name.text);
        sum = mix64(sum + (is_there ? 1 + count_present(access, name.text, 0, 8) : 0));
    }
    return sum;
}

TEST(a_restart_finds_a_catalog_that_changed_while_it_was_listed)
{
    struct path folder = make_folder();
    struct access access = open_stored(&folder, 0);
    for (uint64_t i = 0; i < N_LISTED; i++)
        create(&access, numbered(i).text, FILTER_BLOOM, 10);
    for (uint64_t round = 0; round < 6; round++) {
        run_roles(access.engine, &round, (role_fn *const[]){shuffle_names}, 1);
        uint64_t before = fingerprint_numbered(&access);
        close_engine(&access);
        access = open_stored(&folder, 0);
        assert_int_equal(fingerprint_numbered(&access), before);
    }
    close_engine(&access);
    remove_folder(&folder);
}

/* ---- Large adds from several threads, which share the filter by stripes ---- */

static void add_overlapping_runs(struct worker *worker)
{
    for (uint64_t i = 0; i < 12; i++) {
        uint64_t first = i * MAX_RUN_KEYS + random_below(&worker->seed, MAX_RUN_KEYS);
        check(add_run(&worker->access, "a", first, MAX_RUN_KEYS, NULL) == STATUS_OK);
        if (worker->index == 0 && i == 4)
            check(engine_save_in_background(worker->access.engine) == STATUS_OK);
    }
}

TEST(a_restart_finds_large_adds_that_ran_together)
{
    enum { END_KEY = 13 * MAX_RUN_KEYS };
    struct path folder = make_folder();
    struct access access = open_stored(&folder, 0);
    role_fn *const roles[] = {add_overlapping_runs, add_overlapping_runs, add_overlapping_runs};
    create(&access, "a", FILTER_BLOOM, 200000);
    run_roles(access.engine, NULL, roles, COUNT_OF(roles));
    size_t n_present = count_present(&access, "a", 0, END_KEY);
    assert_int_equal(info_of(&access, "a").stats.n_keys, n_present);
    assert_int_equal(info_of(&access, "a").stats.n_layers, 2);
    assert_reopens_the_same(&access, &folder, 0);
    assert_int_equal(count_present(&access, "a", 0, END_KEY), n_present);
    close_engine(&access);
    remove_folder(&folder);
}

/* ---- Time passes while the engine is closed ---- */

TEST(expiry_and_windows_run_on_after_a_restart)
{
    struct path folder = make_folder();
    struct access access = open_stored(&folder, 0);
    struct filter_spec spec = spec_of(FILTER_BLOOM, 100);
    bool changed;
    create(&access, "a", FILTER_BLOOM, 100);
    assert_ok(engine_expire(&access, A, clock_unix_ms() + 200, 0, &changed));
    spec.window_ms = 200;
    assert_ok(engine_create(&access, B, &spec, NULL));
    assert_ok(add_run(&access, "b", 0, 10, NULL));
    spec.window_ms = HOUR_MS;
    assert_ok(engine_create(&access, bytes_of("c"), &spec, NULL));
    assert_ok(add_run(&access, "c", 0, 10, NULL));
    close_engine(&access);

    access = open_stored(&folder, 0);
    wait_until(engine_count(&access) == 2 && count_present(&access, "b", 0, 10) == 0);
    assert_int_equal(count_present(&access, "c", 0, 10), 10);
    assert_reopens_the_same(&access, &folder, 0);
    close_engine(&access);
    remove_folder(&folder);
}

/* ---- "b" grows into the memory that "a" leaves ---- */

enum { SMALL_KEYS = 1000 };

static struct engine_options limited_to(const struct path *folder, uint64_t max_memory_bytes)
{
    return (struct engine_options){.choice = ENGINE_CPU,
                                   .data_dir = folder->text,
                                   .fsync = FSYNC_NO,
                                   .max_memory_bytes = max_memory_bytes};
}

/* Either "a" or the second layer of "b" takes about three quarters of the limit. */
static struct access open_nearly_full(const struct path *folder)
{
    struct access access = open_engine(limited_to(folder, 8 * MiB));
    struct filter_spec spec = spec_of(FILTER_BLOOM, SMALL_KEYS);
    spec.expansion = 1000;
    create(&access, "a", FILTER_BLOOM, UINT64_C(1000) * SMALL_KEYS);
    assert_ok(engine_create(&access, B, &spec, NULL));
    assert_int_equal(add_run(&access, "b", 0, SMALL_KEYS + 100, NULL), STATUS_NO_MEMORY);
    return access;
}

static void assert_reopens_with_b_grown(struct access *access, const struct path *folder)
{
    close_engine(access);
    *access = open_engine(limited_to(folder, 8 * MiB));
    assert_int_equal(count_present(access, "b", 0, SMALL_KEYS + 100), SMALL_KEYS + 100);
    assert_false(exists(access, "a"));
    close_engine(access);

    struct engine_options too_small = limited_to(folder, 4 * MiB);
    assert_fails(engine_open(&too_small, &access->engine), STATUS_NO_MEMORY, "--max-memory");
    remove_folder(folder);
}

TEST(a_restart_fits_the_same_limit_though_growth_was_logged_before_the_drop)
{
    struct path folder = make_folder();
    struct access access = open_nearly_full(&folder), other = {.engine = access.engine};
    struct entry *grower = engine_find(&other, B);
    uint64_t words[SMALL_KEYS + 100];
    struct keys keys = run_of(words, 0, COUNT_OF(words));
    size_t n_applied;
    assert_ok(engine_begin(&access, TRANSACTION_CATALOG, &(struct bytes){"a", 1}, 1));
    assert_ok(engine_drop(&access, A));
    assert_ok(engine_add(&other, grower, &keys, ADD_ALWAYS, NULL, &n_applied));
    engine_commit(&access);
    entry_release(grower);
    assert_reopens_with_b_grown(&access, &folder);
}

static void drop_a(struct worker *worker)
{
    check(engine_drop(&worker->access, A) == STATUS_OK);
}

TEST(a_restart_fits_though_the_snapshot_has_a_dropped_filter_beside_one_that_grew)
{
    struct path folder = make_folder();
    struct access access = open_nearly_full(&folder);
    struct entry *grower = engine_find(&access, B);
    assert_ok(engine_begin(&access, TRANSACTION_WRITES, &(struct bytes){"b", 1}, 1));
    uint64_t n_references = grower->n_references;
    assert_ok(engine_save_in_background(access.engine));
    wait_until(grower->n_references > n_references); /* "a" is written, and it waits for "b" */
    entry_release(grower);
    run_roles(access.engine, NULL, (role_fn *const[]){drop_a}, 1);
    wait_until(access.engine->memory.used_bytes < MiB);
    assert_ok(add_run(&access, "b", 0, SMALL_KEYS + 100, NULL));
    engine_commit(&access);
    struct store_stats stats;
    wait_until((store_stats(access.engine->store, &stats), stats.n_snapshots == 1));
    assert_reopens_with_b_grown(&access, &folder);
}

/* ---- What answers wait for ---- */

TEST(an_answer_that_rests_on_another_callers_write_waits_for_it)
{
    struct path folder = make_folder();
    struct access writer = open_stored(&folder, 0), other = {.engine = writer.engine};
    struct filter_spec spec = spec_of(FILTER_BLOOM, 100);
    create(&writer, "a", FILTER_BLOOM, 100);
    assert_int_equal(engine_create(&other, A, &spec, NULL), STATUS_EXISTS);
    assert_int_equal(other.log_position, writer.log_position);

    assert_ok(engine_begin(&writer, TRANSACTION_WRITES, &(struct bytes){"a", 1}, 1));
    assert_ok(add_run(&writer, "a", 0, 10, NULL));
    engine_commit(&writer);
    assert_int_equal(count_present(&other, "a", 0, 10), 10);
    assert_true(other.log_position < writer.log_position); /* lookups wait for nothing */
    assert_ok(add_run(&other, "a", 0, 10, NULL));
    assert_int_equal(other.log_position, writer.log_position);

    assert_ok(engine_rename(&writer, A, B, false));
    assert_ok(add_run(&other, "b", 0, 10, NULL));
    assert_int_equal(other.log_position, writer.log_position);
    assert_ok(engine_drop(&writer, B));
    assert_int_equal(engine_drop(&other, B), STATUS_NOT_FOUND);
    assert_int_equal(other.log_position, writer.log_position);
    wait_until(engine_durability(other.engine, other.log_position) == DURABILITY_DONE);
    close_engine(&writer);
    remove_folder(&folder);
}

/* ---- A disk that fills up ---- */

static off_t log_file_bytes(const struct path *folder)
{
    glob_t found;
    struct stat stats;
    assert_int_equal(glob(path_in(folder, "log-*").text, 0, NULL, &found), 0);
    assert_int_equal(stat(found.gl_pathv[found.gl_pathc - 1], &stats), 0);
    globfree(&found);
    return stats.st_size;
}

static void ignore_line(const char *line)
{
    (void)line;
}

TEST(a_failed_log_refuses_writes_serves_lookups_and_keeps_no_half_transaction)
{
    struct path folder = make_folder();
    struct access access = open_stored(&folder, 0);
    create(&access, "a", FILTER_BLOOM, 1000000);
    create(&access, "b", FILTER_CUCKOO, 100);
    assert_ok(add_run(&access, "b", 0, 10, NULL));
    wait_until(engine_durability(access.engine, access.log_position) == DURABILITY_DONE);

    /* There is room for the transaction's delete, and not for its adds. */
    rlim_t limit_bytes = (rlim_t)log_file_bytes(&folder) + 4 * KiB;
    assert_ok(engine_begin(&access, TRANSACTION_WRITES, (struct bytes[]){A, B}, 2));
    assert_ok(delete_run(&access, "b", 0, 10));
    for (uint64_t first = 0; 8 * first < limit_bytes; first += MAX_RUN_KEYS)
        assert_ok(add_run(&access, "a", first, MAX_RUN_KEYS, NULL));
    log_redirect(ignore_line); /* standard error may be a file too */
    limit_file_size(limit_bytes);
    engine_commit(&access);
    wait_until(engine_durability(access.engine, access.log_position) != DURABILITY_PENDING);
    limit_file_size(RLIM_INFINITY);
    assert_int_equal(engine_durability(access.engine, access.log_position), DURABILITY_FAILED);

    struct filter_spec spec = spec_of(FILTER_BLOOM, 100);
    assert_fails(add_run(&access, "b", 20, 10, NULL), STATUS_IO, "too large");
    assert_fails(engine_drop(&access, A), STATUS_IO, "too large");
    assert_fails(engine_clear(&access, A), STATUS_IO, "too large");
    assert_fails(engine_flush(&access), STATUS_IO, "too large");
    assert_fails(engine_create(&access, bytes_of("c"), &spec, NULL), STATUS_IO, "too large");
    assert_int_not_equal(save_and_wait(&access), STATUS_OK);
    assert_non_null(strstr(stats_of(&access).write_failure, "too large"));
    assert_int_equal(count_present(&access, "a", 0, 100), 100);
    struct entry *deleted_from = engine_find(&access, B);
    uint64_t words[8];
    struct keys keys = run_of(words, 0, COUNT_OF(words));
    assert_fails(engine_query(&access, deleted_from, &keys, &(uint8_t){0}), STATUS_IO, "missing");
    entry_release(deleted_from);
    assert_int_equal(engine_close(access.engine), STATUS_IO);

    access = open_stored(&folder, 0);
    assert_int_equal(count_present(&access, "a", 0, 100), 0);
    assert_int_equal(count_present(&access, "b", 0, 100), 10);
    close_engine(&access);
    remove_folder(&folder);
}

TEST(saving_needs_a_data_directory_and_no_transaction)
{
    struct access access = open_cpu_engine();
    assert_fails(save_and_wait(&access), STATUS_UNSUPPORTED, "data directory");
    assert_fails(engine_save_in_background(access.engine), STATUS_UNSUPPORTED, "data directory");
    assert_ok(engine_begin(&access, TRANSACTION_READS, NULL, 0));
    assert_fails(engine_request_save(&access), STATUS_INVALID, "transaction");
    engine_commit(&access);
    close_engine(&access);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_restart_finds_what_racing_writes_and_snapshots_left),
        cmocka_unit_test(a_restart_finds_a_catalog_that_changed_while_it_was_listed),
        cmocka_unit_test(a_restart_finds_large_adds_that_ran_together),
        cmocka_unit_test(expiry_and_windows_run_on_after_a_restart),
        cmocka_unit_test(a_restart_fits_the_same_limit_though_growth_was_logged_before_the_drop),
        cmocka_unit_test(
            a_restart_fits_though_the_snapshot_has_a_dropped_filter_beside_one_that_grew),
        cmocka_unit_test(an_answer_that_rests_on_another_callers_write_waits_for_it),
        cmocka_unit_test(a_failed_log_refuses_writes_serves_lookups_and_keeps_no_half_transaction),
        cmocka_unit_test(saving_needs_a_data_directory_and_no_transaction),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
