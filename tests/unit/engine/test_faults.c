/* test_faults.c: what the engine does when its card fails. */
#include "support.h"

#include "engine/lookup/batcher.h"
#include "tests/standin/standin.h"

enum { N_KEYS = 10000 };

static void count_call(void *n_calls)
{
    ++*(_Atomic unsigned *)n_calls;
}

static struct access open_on_card(const struct path *folder, enum gpu_memory memory,
                                  _Atomic unsigned *n_calls)
{
    standin_reset();
    struct access access = open_engine((struct engine_options){
        .choice = ENGINE_GPU,
        .gpu = {.memory = memory, .on_tables_lost = count_call, .context = (void *)n_calls},
        .data_dir = folder->text});
    create(&access, "a", FILTER_BLOOM, N_KEYS);
    assert_ok(add_run(&access, "a", 0, N_KEYS / 2, NULL));
    wait_until(info_of(&access, "a").placement ==
               (memory == GPU_MEMORY_MANAGED ? PLACEMENT_MANAGED : PLACEMENT_MIRROR));
    return access;
}

TEST(a_mirrored_filter_goes_on_on_the_cpu)
{
    struct path folder = make_folder();
    _Atomic unsigned n_calls = 0;
    struct access access = open_on_card(&folder, GPU_MEMORY_MIRROR, &n_calls);
    standin_fault();
    assert_int_equal(count_present(&access, "a", 0, N_KEYS), N_KEYS / 2);
    assert_ok(add_run(&access, "a", 0, N_KEYS, NULL));
    create(&access, "b", FILTER_CUCKOO, N_KEYS);
    assert_int_equal(count_present(&access, "a", 0, N_KEYS), N_KEYS);
    assert_int_equal(info_of(&access, "a").placement, PLACEMENT_CPU);
    assert_ok(save_and_wait(&access));
    close_engine(&access);
    assert_int_equal(n_calls, 0);
    remove_folder(&folder);
}

static void expect_no_answers(struct ticket ticket, struct answers answers)
{
    *(size_t *)ticket.owner += answers.bitmap ? 0 : answers.n_keys;
}

static void assert_batcher_fails(struct engine *engine, struct entry *entry,
                                 const struct keys *keys)
{
    struct batcher *batcher;
    struct lookup lookup;
    size_t n_failed = 0;
    assert_ok(batcher_new(engine, ENGINE_CPU, (struct batcher_hooks){.deliver = expect_no_answers},
                          &batcher));
    assert_ok(lookup_prepare(entry, keys, &lookup));
    batcher_add(batcher, &lookup, keys, (struct ticket){.owner = &n_failed});
    batcher_free(batcher);
    assert_int_equal(n_failed, keys->n_keys);
}

TEST(lost_managed_tables_reach_the_owner_and_never_the_disk)
{
    struct path folder = make_folder();
    _Atomic unsigned n_calls = 0;
    struct access access = open_on_card(&folder, GPU_MEMORY_MANAGED, &n_calls);
    struct entry *entry = engine_find(&access, bytes_of("a"));
    struct access overtaken = {.engine = access.engine};
    create(&access, "b", FILTER_CUCKOO, N_KEYS);
    wait_until(info_of(&access, "b").placement != PLACEMENT_CPU);
    assert_ok(engine_begin(&overtaken, TRANSACTION_WRITES, &(struct bytes){"b", 1}, 1));
    assert_ok(add_run(&overtaken, "b", 0, 10, NULL));
    standin_fault();
    uint64_t words[8];
    struct keys keys = run_of(words, 0, COUNT_OF(words));
    uint8_t present;
    assert_int_equal(engine_query(&access, entry, &keys, &present), STATUS_GPU);
    wait_until(n_calls == 1);
    engine_commit(&overtaken);
    assert_int_equal(engine_durability(access.engine, overtaken.log_position), DURABILITY_FAILED);

    /* The CPU's paths refuse as well. */
    struct buffer chunk = {0};
    uint64_t cursor, n_copies;
    assert_fails(entry_count(&access, entry, bytes_of("1"), &n_copies), STATUS_GPU, "managed");
    assert_fails(engine_dump(&access, entry, 0, &chunk, &cursor), STATUS_GPU, "managed");
    assert_fails(merge_one(&access, "a", "a"), STATUS_GPU, "managed");
    assert_ok(engine_begin(&access, TRANSACTION_READS, &(struct bytes){"a", 1}, 1));
    assert_fails(engine_query(&access, entry, &keys, &present), STATUS_GPU, "managed");
    engine_commit(&access);
    assert_batcher_fails(access.engine, entry, &keys);
    entry_release(entry);
    assert_fails(add_run(&access, "a", 0, N_KEYS, NULL), STATUS_GPU, "managed memory");
    assert_fails(save_and_wait(&access), STATUS_GPU, "managed memory");
    close_engine(&access);

    access = open_engine((struct engine_options){.choice = ENGINE_CPU, .data_dir = folder.text});
    assert_int_equal(count_present(&access, "a", 0, N_KEYS), N_KEYS / 2);
    assert_int_equal(count_present(&access, "b", 0, 10), 0);
    close_engine(&access);
    remove_folder(&folder);
}

TEST(no_command_leaves_its_caller_to_make_a_managed_table)
{
    struct path folder = make_folder();
    _Atomic unsigned n_calls = 0;
    struct access access = open_on_card(&folder, GPU_MEMORY_MANAGED, &n_calls);
    uint64_t n_own_calls = standin_counts().n_own_calls;
    struct filter_spec spec = {.capacity = 100, .error_rate = 1e-3, .expansion = 2};
    assert_ok(engine_create(&access, bytes_of("grown"), &spec, NULL));
    assert_ok(add_run(&access, "grown", 0, N_KEYS, NULL));
    assert_ok(engine_clear(&access, bytes_of("a")));
    spec.window_ms = 1000;
    assert_ok(engine_create(&access, bytes_of("window"), &spec, NULL));
    wait_until(add_run(&access, "window", 0, 1, NULL) == STATUS_OK &&
               info_of(&access, "window").stats.n_layers > 1);
    assert_int_equal(standin_counts().n_own_calls, n_own_calls);

    wait_until(info_of(&access, "a").placement == PLACEMENT_MANAGED);
    wait_until(info_of(&access, "grown").placement == PLACEMENT_MANAGED);
    assert_int_equal(count_present(&access, "grown", 0, N_KEYS), N_KEYS);
    close_engine(&access);
    remove_folder(&folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_mirrored_filter_goes_on_on_the_cpu),
        cmocka_unit_test(lost_managed_tables_reach_the_owner_and_never_the_disk),
        cmocka_unit_test(no_command_leaves_its_caller_to_make_a_managed_table),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
