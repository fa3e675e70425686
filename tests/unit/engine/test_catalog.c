/* test_catalog.c: names, expiry, files served read-only, and the memory limit. */
#include "support.h"

#include "store/file.h"

#define A bytes_of("a")
#define B bytes_of("b")

enum { HOUR_MS = 3600 * 1000 };

static int64_t expiry_of(struct access *access, const char *name)
{
    struct entry *entry = engine_find(access, bytes_of(name));
    assert_non_null(entry);
    int64_t at_ms = entry_expires_at_ms(entry);
    entry_release(entry);
    return at_ms;
}

static bool expire(struct access *access, struct bytes name, int64_t at_ms, unsigned conditions)
{
    bool changed;
    assert_ok(engine_expire(access, name, at_ms, conditions, &changed));
    return changed;
}

TEST(names_are_created_renamed_and_dropped)
{
    struct access access = open_cpu_engine();
    struct filter_spec spec = spec_of(FILTER_BLOOM, 100);
    create(&access, "a", FILTER_CUCKOO, 100);
    create(&access, "b", FILTER_BLOOM, 100);
    assert_ok(add_run(&access, "a", 0, 50, NULL));
    assert_fails(engine_create(&access, A, &spec, NULL), STATUS_EXISTS, "'a'");
    assert_int_equal(info_of(&access, "a").spec.kind, FILTER_CUCKOO);

    assert_fails(engine_rename(&access, A, B, false), STATUS_EXISTS, "'b'");
    assert_fails(engine_rename(&access, A, A, false), STATUS_EXISTS, "'a'");
    assert_ok(engine_rename(&access, A, A, true));
    uint64_t version = engine_catalog_version(access.engine);
    assert_ok(engine_rename(&access, A, B, true));
    assert_true(engine_catalog_version(access.engine) > version);
    assert_false(exists(&access, "a"));
    assert_int_equal(count_present(&access, "b", 0, 100), 50);
    assert_int_equal(engine_count(&access), 1);

    assert_fails(engine_rename(&access, A, B, true), STATUS_NOT_FOUND, "'a'");
    assert_ok(engine_drop(&access, B));
    assert_fails(engine_drop(&access, B), STATUS_NOT_FOUND, "'b'");
    assert_int_equal(stats_of(&access).used_memory_bytes, 0);
    close_engine(&access);
}

TEST(any_bytes_are_a_name_up_to_the_limit)
{
    static const char zeros[ENGINE_MAX_NAME_BYTES + 1];
    struct access access = open_cpu_engine();
    struct filter_spec spec = spec_of(FILTER_BLOOM, 10);
    const size_t sizes[] = {0, 1, 2, ENGINE_MAX_NAME_BYTES};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        assert_ok(engine_create(&access, (struct bytes){zeros, sizes[i]}, &spec, NULL));
    assert_fails(engine_create(&access, (struct bytes){zeros, sizeof zeros}, &spec, NULL),
                 STATUS_INVALID, "65536");
    assert_int_equal(engine_count(&access), COUNT_OF(sizes));
    assert_ok(engine_flush(&access));
    assert_int_equal(stats_of(&access).used_memory_bytes, 0);
    close_engine(&access);
}

static void add_up_names(void *sum, struct bytes name, struct entry *entry)
{
    (void)entry;
    *(uint64_t *)sum += load_u64(name.data);
}

TEST(a_scan_lists_every_filter_in_steps)
{
    enum { N_FILTERS = 3000 };
    struct access access = open_cpu_engine();
    struct filter_spec spec = spec_of(FILTER_BLOOM, 10);
    for (uint64_t i = 1; i <= N_FILTERS; i++)
        assert_ok(engine_create(&access, (struct bytes){(char *)&i, sizeof i}, &spec, NULL));
    uint64_t sum = 0, cursor = 0, n_steps = 0;
    for (; n_steps == 0 || cursor != 0; n_steps++)
        cursor = engine_scan(&access, cursor, 100, add_up_names, &sum);
    assert_in_range(n_steps, 20, 31);
    engine_each(&access, add_up_names, &sum);
    assert_int_equal(sum, N_FILTERS * (N_FILTERS + 1));
    close_engine(&access);
}

TEST(expiry_follows_its_conditions_and_its_filter)
{
    struct access access = open_cpu_engine();
    int64_t at_ms = clock_unix_ms() + HOUR_MS;
    create(&access, "a", FILTER_BLOOM, 100);
    assert_false(expire(&access, A, at_ms, EXPIRY_IF_SET));
    assert_false(expire(&access, A, at_ms, EXPIRY_IF_LATER));
    assert_false(expire(&access, A, at_ms, EXPIRY_IF_EARLIER | EXPIRY_IF_SET));
    assert_true(expire(&access, A, at_ms, EXPIRY_IF_EARLIER));
    assert_false(expire(&access, A, at_ms + 1, EXPIRY_IF_NONE));
    assert_false(expire(&access, A, at_ms, EXPIRY_IF_LATER));
    assert_false(expire(&access, A, at_ms, EXPIRY_IF_EARLIER));
    assert_true(expire(&access, A, at_ms + 1, EXPIRY_IF_LATER | EXPIRY_IF_SET));

    assert_ok(engine_rename(&access, A, B, true));
    assert_ok(engine_clear(&access, B));
    assert_int_equal(expiry_of(&access, "b"), at_ms + 1);
    assert_int_equal(stats_of(&access).n_expiring, 1);
    bool changed;
    assert_ok(engine_persist(&access, B, &changed));
    assert_true(changed);
    assert_ok(engine_persist(&access, B, &changed));
    assert_false(changed);
    assert_int_equal(stats_of(&access).n_expiring, 0);

    assert_true(expire(&access, B, 0, 0));
    assert_int_equal(engine_count(&access), 0);
    close_engine(&access);
}

TEST(expired_filters_are_freed_unasked_but_not_inside_a_transaction)
{
    struct access access = open_cpu_engine();
    create(&access, "a", FILTER_BLOOM, 100);
    create(&access, "b", FILTER_BLOOM, 100);
    assert_ok(engine_begin(&access, TRANSACTION_CATALOG, NULL, 0));
    int64_t at_ms = clock_unix_ms() + 5;
    assert_true(expire(&access, A, at_ms, 0));
    assert_true(expire(&access, B, at_ms, 0));
    wait_until(clock_unix_ms() > at_ms);
    assert_true(exists(&access, "a"));
    assert_true(expire(&access, B, at_ms + HOUR_MS, 0));
    engine_commit(&access);

    assert_false(exists(&access, "a"));
    wait_until(stats_of(&access).n_expired == 1);
    assert_int_equal(engine_count(&access), 1);
    assert_true(exists(&access, "b"));
    close_engine(&access);
}

TEST(memory_about_to_be_freed_can_be_used_at_once)
{
    struct access access =
        open_engine((struct engine_options){.choice = ENGINE_CPU, .max_memory_bytes = MiB});
    struct filter_spec spec = spec_of(FILTER_BLOOM, 150000);
    assert_ok(engine_create(&access, A, &spec, NULL));
    assert_fails(engine_create(&access, B, &spec, NULL), STATUS_NO_MEMORY, "--max-memory");
    assert_ok(add_run(&access, "a", 0, 100, NULL));
    uint64_t used_bytes = stats_of(&access).used_memory_bytes;

    struct entry *in_flight = engine_find(&access, A);
    assert_ok(engine_clear(&access, A));
    assert_int_equal(count_present(&access, "a", 0, 100), 0);
    assert_int_equal(stats_of(&access).used_memory_bytes, used_bytes);
    assert_ok(engine_drop(&access, A));
    assert_ok(engine_create(&access, B, &spec, NULL));
    entry_release(in_flight);
    assert_int_equal(stats_of(&access).used_memory_bytes, used_bytes);
    close_engine(&access);
}

TEST(names_count_toward_the_memory_limit)
{
    static char name[ENGINE_MAX_NAME_BYTES];
    struct access access =
        open_engine((struct engine_options){.choice = ENGINE_CPU, .max_memory_bytes = MiB});
    struct filter_spec spec = spec_of(FILTER_BLOOM, 1);
    enum status status = STATUS_OK;
    for (; status == STATUS_OK && name[0] < 100; name[0]++)
        status = engine_create(&access, (struct bytes){name, sizeof name}, &spec, NULL);
    assert_fails(status, STATUS_NO_MEMORY, "--max-memory");
    assert_in_range(engine_count(&access), 12, 15);
    close_engine(&access);
}

TEST(odd_parameters_give_a_working_filter_or_a_refusal)
{
    const uint64_t capacities[] = {0,         1, 3, 100, UINT64_C(1) << 32, 1000000000000000000,
                                   UINT64_MAX};
    const double rates[] = {-1, 0, 1e-300, 1e-12, 0.01, 0.5, 0.99, 1, 1000};
    const uint32_t expansions[] = {0, 1, 2, UINT32_MAX};
    struct access access =
        open_engine((struct engine_options){.choice = ENGINE_CPU, .max_memory_bytes = 8 * MiB});
    size_t n_created = 0;
    for (size_t i = 0; i < 2 * COUNT_OF(capacities) * COUNT_OF(rates) * COUNT_OF(expansions); i++) {
        struct filter_spec spec =
            spec_of(i % 2 ? FILTER_BLOOM : FILTER_CUCKOO, capacities[i % COUNT_OF(capacities)]);
        spec.error_rate = rates[i % COUNT_OF(rates)];
        spec.expansion = expansions[i / (2 * COUNT_OF(capacities) * COUNT_OF(rates))];
        struct entry *entry;
        enum status status = engine_create(&access, A, &spec, &entry);
        if (status != STATUS_OK) {
            assert_true(status == STATUS_INVALID || status == STATUS_NO_MEMORY);
            continue;
        }
        uint64_t words[300];
        struct keys keys = run_of(words, 0, COUNT_OF(words));
        size_t n_applied;
        status = engine_add(&access, entry, &keys, ADD_ALWAYS, NULL, &n_applied);
        assert_true(status == STATUS_OK || status == STATUS_FULL || status == STATUS_NO_MEMORY);
        assert_true(n_applied >= spec.capacity || status == STATUS_OK);
        assert_int_equal(count_present(&access, "a", 0, n_applied), n_applied);
        entry_release(entry);
        assert_ok(engine_drop(&access, A));
        n_created++;
    }
    assert_true(n_created > 40);
    assert_int_equal(stats_of(&access).used_memory_bytes, 0);

    struct filter_spec huge = spec_of(FILTER_BLOOM, UINT64_C(1) << 32);
    assert_fails(engine_create(&access, A, &huge, NULL), STATUS_NO_MEMORY, "bytes are needed");
    close_engine(&access);
}

static void save_run(const char *path, enum key_type type, size_t n_keys)
{
    struct filter_spec spec = spec_of(FILTER_CUCKOO, n_keys);
    struct filter *filter;
    uint64_t words[MAX_RUN_KEYS];
    uint8_t was_new[MAX_RUN_KEYS / 8];
    size_t n_applied;
    spec.key_format.type = type;
    run_of(words, 0, n_keys);
    keys_digest_words(words, n_keys);
    assert_ok(filter_new(&spec, (struct filter_memory){0}, &filter));
    assert_ok(filter_add(filter, words, n_keys, ADD_ALWAYS, was_new, &n_applied, NULL));
    assert_ok(filter_file_save(filter, path));
    filter_free(filter);
}

TEST(a_loaded_file_changes_only_by_being_loaded_again)
{
    struct path folder = make_folder(), file = path_in(&folder, "keys.flt");
    struct access access = open_cpu_engine();
    bool changed;
    save_run(file.text, KEY_INT, 100);
    create(&access, "b", FILTER_BLOOM, 100);
    assert_fails(engine_load_file(access.engine, B, file.text), STATUS_EXISTS, "writable filter");
    assert_ok(engine_load_file(access.engine, A, file.text));
    assert_true(info_of(&access, "a").read_only);

    assert_fails(add_run(&access, "a", 100, 1, NULL), STATUS_READ_ONLY, "read-only");
    assert_fails(delete_run(&access, "a", 0, 1), STATUS_READ_ONLY, "read-only");
    assert_fails(engine_drop(&access, A), STATUS_READ_ONLY, "'a'");
    assert_fails(engine_clear(&access, A), STATUS_READ_ONLY, "'a'");
    assert_fails(engine_rename(&access, A, B, true), STATUS_READ_ONLY, "'a'");
    assert_fails(engine_rename(&access, B, A, true), STATUS_READ_ONLY, "'a'");
    assert_fails(engine_expire(&access, A, 1, 0, &changed), STATUS_READ_ONLY, "'a'");
    assert_fails(merge_one(&access, "a", "b"), STATUS_READ_ONLY, "read-only");
    assert_ok(engine_flush(&access));
    assert_int_equal(engine_count(&access), 1);

    assert_int_not_equal(engine_load_file(access.engine, A, folder.text), STATUS_OK);
    save_run(file.text, KEY_TEXT, 150);
    assert_fails(engine_load_file(access.engine, A, file.text), STATUS_INVALID, "restart");
    assert_int_equal(count_present(&access, "a", 0, 200), 100);
    save_run(file.text, KEY_INT, 150);
    assert_ok(engine_load_file(access.engine, A, file.text));
    assert_int_equal(count_present(&access, "a", 0, 200), 150);
    close_engine(&access);

    access = open_engine((struct engine_options){.choice = ENGINE_CPU, .read_only = true});
    struct filter_spec spec = spec_of(FILTER_BLOOM, 100);
    assert_ok(engine_load_file(access.engine, A, file.text));
    assert_fails(engine_create(&access, B, &spec, NULL), STATUS_READ_ONLY, "--data-dir");
    assert_fails(engine_flush(&access), STATUS_READ_ONLY, "--data-dir");
    close_engine(&access);
    remove_folder(&folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_are_created_renamed_and_dropped),
        cmocka_unit_test(any_bytes_are_a_name_up_to_the_limit),
        cmocka_unit_test(a_scan_lists_every_filter_in_steps),
        cmocka_unit_test(expiry_follows_its_conditions_and_its_filter),
        cmocka_unit_test(expired_filters_are_freed_unasked_but_not_inside_a_transaction),
        cmocka_unit_test(memory_about_to_be_freed_can_be_used_at_once),
        cmocka_unit_test(names_count_toward_the_memory_limit),
        cmocka_unit_test(odd_parameters_give_a_working_filter_or_a_refusal),
        cmocka_unit_test(a_loaded_file_changes_only_by_being_loaded_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
