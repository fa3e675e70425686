/* test_transfer.c: dumps and restores. */
#include "support.h"

#define B bytes_of("b")

enum { CAPACITY = 600000 }; /* several chunks */

struct dump {
    uint64_t cursor;
    struct buffer chunk;
};

static enum status next_chunk(struct access *access, struct dump *dump)
{
    struct entry *entry = engine_find(access, bytes_of("a"));
    dump->chunk.size = 0;
    enum status status = engine_dump(access, entry, dump->cursor, &dump->chunk, &dump->cursor);
    entry_release(entry);
    return status;
}

static enum status restore(struct access *access, const struct dump *dump)
{
    return engine_restore(access, B, NULL, dump->cursor, buffer_bytes(&dump->chunk));
}

TEST(a_restored_filter_replaces_the_old_only_when_whole)
{
    struct access access = open_engine((struct engine_options){.choice = ENGINE_GPU});
    for (enum filter_kind kind = FILTER_BLOOM; kind <= FILTER_CUCKOO; kind++) {
        create(&access, "a", kind, CAPACITY);
        create(&access, "b", kind, 100);
        assert_ok(add_run(&access, "a", 0, 5000, NULL));
        assert_ok(add_run(&access, "a", 0, 10, NULL));
        assert_ok(add_run(&access, "b", 0, 7, NULL));
        struct dump dump = {0};
        size_t n_chunks = 0;
        for (; next_chunk(&access, &dump) == STATUS_OK && dump.cursor != 0; n_chunks++) {
            assert_int_equal(count_present(&access, "b", 0, 6000), 7);
            assert_ok(restore(&access, &dump));
        }
        assert_true(n_chunks >= 3);
        assert_int_equal(info_of(&access, "b").placement, PLACEMENT_MIRROR);
        assert_int_equal(count_present(&access, "b", 0, 6000), 5000);
        assert_int_equal(info_of(&access, "b").stats.n_keys, info_of(&access, "a").stats.n_keys);
        assert_ok(engine_flush(&access));
        buffer_free(&dump.chunk);
    }
    assert_int_equal(stats_of(&access).used_memory_bytes, 0);
    close_engine(&access);
}

/* Each step adds a run, so the filter grows, and takes an earlier one out of a cuckoo filter. */
TEST(a_dump_under_writes_gives_the_filter_as_it_was_at_its_last_chunk)
{
    enum { RUN = 12000, N_FIRST = 16 };
    struct access access = open_cpu_engine(); /* with no log, only the dump wants effects */
    for (enum filter_kind kind = FILTER_BLOOM; kind <= FILTER_CUCKOO; kind++) {
        create(&access, "a", kind, (uint64_t)RUN * (N_FIRST + 2));
        uint64_t n_runs = 0, n_deleted = 0;
        while (n_runs < N_FIRST)
            assert_ok(add_run(&access, "a", RUN * n_runs++, RUN, NULL));
        struct dump dump = {0};
        while (!exists(&access, "b")) {
            assert_ok(add_run(&access, "a", RUN * n_runs++, RUN, NULL));
            if (kind == FILTER_CUCKOO && n_runs % 2 == 0)
                assert_ok(delete_run(&access, "a", RUN * n_deleted++, RUN));
            assert_ok(next_chunk(&access, &dump));
            assert_ok(restore(&access, &dump));
        }
        for (uint64_t run = 0; run <= n_runs; run++)
            assert_int_equal(count_present(&access, "b", RUN * run, RUN),
                             run >= n_deleted && run < n_runs ? RUN : 0);
        assert_int_equal(info_of(&access, "b").stats.n_keys, info_of(&access, "a").stats.n_keys);
        assert_ok(engine_flush(&access));
        buffer_free(&dump.chunk);
    }
    close_engine(&access);
}

TEST(a_bad_chunk_is_refused_and_may_be_sent_again)
{
    struct access access = open_cpu_engine();
    create(&access, "a", FILTER_BLOOM, CAPACITY);
    uint64_t used_bytes = stats_of(&access).used_memory_bytes;
    struct dump dump = {0};
    enum filter_kind cuckoo = FILTER_CUCKOO;
    assert_int_not_equal(engine_restore(&access, B, NULL, 1, bytes_of("junk")), STATUS_OK);
    assert_int_equal(engine_restore(&access, B, NULL, 4096, bytes_of("junk")), STATUS_NOT_FOUND);
    assert_ok(next_chunk(&access, &dump));
    assert_fails(engine_restore(&access, B, &cuckoo, dump.cursor, buffer_bytes(&dump.chunk)),
                 STATUS_WRONG_KIND, "bloom");
    assert_int_equal(stats_of(&access).used_memory_bytes, used_bytes);

    assert_ok(restore(&access, &dump));
    assert_ok(next_chunk(&access, &dump));
    dump.chunk.data[100] ^= 1;
    assert_int_equal(restore(&access, &dump), STATUS_DAMAGED);
    dump.chunk.data[100] ^= 1;
    assert_ok(restore(&access, &dump));
    assert_false(exists(&access, "b"));

    assert_ok(engine_flush(&access));
    assert_int_equal(stats_of(&access).used_memory_bytes, 0);
    buffer_free(&dump.chunk);
    close_engine(&access);
}

TEST(loadchunk_does_not_replace_a_filter_created_meanwhile)
{
    struct access access = open_cpu_engine();
    enum filter_kind bloom = FILTER_BLOOM;
    struct dump dump = {0};
    create(&access, "a", FILTER_BLOOM, 100);
    assert_ok(next_chunk(&access, &dump));
    enum status status = engine_restore(&access, B, &bloom, dump.cursor, buffer_bytes(&dump.chunk));
    create(&access, "b", FILTER_BLOOM, 100);
    assert_ok(add_run(&access, "b", 0, 1, NULL));
    while (status == STATUS_OK && next_chunk(&access, &dump) == STATUS_OK && dump.cursor != 0)
        status = engine_restore(&access, B, &bloom, dump.cursor, buffer_bytes(&dump.chunk));
    assert_fails(status, STATUS_EXISTS, "'b'");
    assert_int_equal(count_present(&access, "b", 0, 1), 1);
    buffer_free(&dump.chunk);
    close_engine(&access);
}

static void create_keyed(struct access *access, const char *name, struct key_format format)
{
    struct filter_spec spec = spec_of(FILTER_BLOOM, 100);
    spec.key_format = format;
    assert_ok(engine_create(access, bytes_of(name), &spec, NULL));
}

TEST(a_filter_with_other_keys_is_refused_at_the_first_chunk_and_again_at_the_last)
{
    struct access access = open_cpu_engine();
    struct dump dump = {0};
    create_keyed(&access, "a", (struct key_format){KEY_HEX, 20, 0});
    create_keyed(&access, "b", (struct key_format){KEY_TEXT, 0, 0});
    assert_ok(next_chunk(&access, &dump));
    assert_fails(restore(&access, &dump), STATUS_INVALID,
                 "'b' has text keys, but the new filter has hex keys of 40 digits");

    assert_ok(engine_drop(&access, B));
    enum status status = restore(&access, &dump);
    assert_ok(status);
    create_keyed(&access, "b", (struct key_format){KEY_HEX, 16, 0});
    while (status == STATUS_OK && next_chunk(&access, &dump) == STATUS_OK && dump.cursor != 0)
        status = restore(&access, &dump);
    assert_fails(status, STATUS_INVALID, "DEL");
    assert_int_equal(info_of(&access, "b").key_bytes, 16);
    buffer_free(&dump.chunk);
    close_engine(&access);
}

TEST(an_abandoned_restore_is_freed)
{
    struct access access =
        open_engine((struct engine_options){.choice = ENGINE_CPU, .restore_timeout_ms = 20});
    create(&access, "a", FILTER_BLOOM, CAPACITY);
    uint64_t used_bytes = stats_of(&access).used_memory_bytes;
    for (int round = 0; round < 2; round++) {
        struct dump dump = {0};
        assert_ok(next_chunk(&access, &dump));
        assert_ok(restore(&access, &dump));
        wait_until(stats_of(&access).used_memory_bytes == used_bytes);
        assert_ok(next_chunk(&access, &dump));
        assert_fails(restore(&access, &dump), STATUS_NOT_FOUND, "first chunk");
        buffer_free(&dump.chunk);
    }
    close_engine(&access);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_restored_filter_replaces_the_old_only_when_whole),
        cmocka_unit_test(a_dump_under_writes_gives_the_filter_as_it_was_at_its_last_chunk),
        cmocka_unit_test(a_bad_chunk_is_refused_and_may_be_sent_again),
        cmocka_unit_test(loadchunk_does_not_replace_a_filter_created_meanwhile),
        cmocka_unit_test(
            a_filter_with_other_keys_is_refused_at_the_first_chunk_and_again_at_the_last),
        cmocka_unit_test(an_abandoned_restore_is_freed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
