/* test_lazy_file.c: a file that is read on demand answers as when loaded, or with an error. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/thread.h"
#include "store/lazy_file.h"
#include "store/piece_file.h"
#include "support.h"

enum { N_KEYS = 3000, CAPACITY = 10000000, N_THREADS = 3 };

struct opened {
    struct lazy_file *file;
    struct filter *filter;
    struct rwlock lock;
};

static void open_lazily(struct opened *opened, const char *path)
{
    rwlock_init(&opened->lock);
    assert_ok(lazy_file_open(path, any_memory, false, &opened->filter, &opened->file));
    assert_false(lazy_file_is_whole(opened->file));
}

static void close_opened(struct opened *opened)
{
    filter_free(opened->filter);
    lazy_file_close(opened->file);
}

static void add_key(struct filter *filter, uint64_t key)
{
    uint64_t digest = mix64(key);
    assert_ok(filter_add(filter, &digest, 1, ADD_ALWAYS, &(uint8_t){0}, &(size_t){0}, NULL));
}

static enum status count_key(struct opened *opened, uint64_t key, uint64_t *n_copies)
{
    uint64_t digest = mix64(key);
    enum status status = lazy_file_read(opened->file, &opened->lock, &digest, 1);
    *n_copies = status == STATUS_OK ? filter_count(opened->filter, digest) : 0;
    return status;
}

static void save_keys(const char *path, uint64_t first_key)
{
    struct filter *filter = new_filter(FILTER_BLOOM, CAPACITY);
    for (uint64_t key = first_key; key < first_key + N_KEYS; key++)
        add_key(filter, key);
    assert_ok(filter_file_save(filter, path));
    filter_free(filter);
}

/* As cp does. */
static void overwrite(const char *path, uint64_t offset, const char *from, size_t size)
{
    struct disk_file file;
    assert_ok(disk_open(&file, path, O_WRONLY));
    assert_ok(disk_write(&file, offset, from, size));
    disk_close(&file);
}

static void *count_members(void *argument)
{
    uint64_t n_copies = 1;
    for (uint64_t key = 0; key < N_KEYS && n_copies > 0; key++)
        count_key(argument, key, &n_copies);
    return n_copies > 0 ? argument : NULL;
}

TEST(first_lookups_and_threads_get_the_answers_of_a_loaded_filter)
{
    const struct filter_spec specs[] = {
        {FILTER_BLOOM, .capacity = 500, .error_rate = 1e-6, .expansion = 12000},
        {FILTER_CUCKOO, .capacity = 500, .error_rate = 1e-7, .expansion = 12000},
        {FILTER_BLOOM, .capacity = 20000000, .error_rate = 1e-6, .window_ms = 1000000}};
    uint64_t seed = 1, n_copies;
    for (size_t i = 0; i < COUNT_OF(specs); i++) {
        struct filter *built;
        struct opened opened;
        assert_ok(filter_new(&specs[i], any_memory, &built));
        for (uint64_t key = 0; key < N_KEYS + N_KEYS / 2; key++)
            add_key(built, key % N_KEYS);
        assert_ok(filter_file_save(built, "f"));
        for (int round = 0; round < 20; round++) {
            uint64_t key = random_below(&seed, N_KEYS + N_KEYS / 4);
            open_lazily(&opened, "f");
            assert_ok(count_key(&opened, key, &n_copies));
            assert_int_equal(n_copies, filter_count(built, mix64(key)));
            assert_false(lazy_file_is_whole(opened.file));
            close_opened(&opened);
        }

        open_lazily(&opened, "f");
        pthread_t threads[N_THREADS];
        for (size_t t = 0; t < N_THREADS; t++)
            assert_ok(thread_start(&threads[t], "asker", count_members, &opened));
        for (size_t t = 0; t < N_THREADS; t++) {
            void *found_all;
            pthread_join(threads[t], &found_all);
            assert_non_null(found_all);
        }
        assert_true(lazy_file_is_whole(opened.file));
        assert_true(specs[i].window_ms || fingerprint(opened.filter) == fingerprint(built));
        close_opened(&opened);
        filter_free(built);
    }
    struct opened window;
    open_lazily(&window, "f");
    int64_t now_ms = filter_clock_ms();
    for (int64_t step = 0; step < 3; step++)
        assert_ok(filter_advance(window.filter, now_ms + step * 1000000, NULL));
    assert_true(filter_has_retired(window.filter));
    filter_free_retired(window.filter);
    assert_ok(lazy_file_read_all(window.file, &window.lock));
    assert_ok(count_key(&window, 0, &n_copies));
    assert_int_equal(n_copies, 0);
    close_opened(&window);
}

TEST(a_changed_file_gives_old_answers_or_an_error)
{
    enum { DAMAGED, CUT, OVERWRITTEN, REPLACED };
    const char *const causes[] = {"wrong checksum", "cut short", "overwritten"};
    save_keys("other", N_KEYS);
    struct buffer other = read_file("other");
    for (int change = DAMAGED; change <= REPLACED; change++) {
        struct opened opened;
        uint64_t n_copies, n_failed = 0;
        save_keys("f", 0);
        open_lazily(&opened, "f");
        assert_ok(count_key(&opened, 0, &n_copies));
        if (change == DAMAGED)
            flip_bit("f", 5 * MiB + 70000);
        else if (change == CUT)
            assert_int_equal(truncate("f", 3 * MiB), 0);
        else if (change == OVERWRITTEN)
            overwrite("f", 0, other.data, other.size);
        else
            assert_int_equal(rename("other", "f"), 0);
        for (uint64_t key = 0; key < 100; key++) {
            enum status status = count_key(&opened, key, &n_copies);
            n_failed += status != STATUS_OK;
            if (status == STATUS_OK || key == 0)
                assert_int_equal(n_copies, 1);
            else
                assert_fails(status, STATUS_DAMAGED, causes[change]);
        }
        assert_int_equal(n_failed == 0, change == REPLACED);
        assert_int_equal(lazy_file_read_all(opened.file, &opened.lock),
                         n_failed ? STATUS_DAMAGED : STATUS_OK);
        close_opened(&opened);
    }

    /* A copy that stopped between two pieces leaves every piece sound. */
    struct piece_reader reader;
    save_keys("f", 0);
    assert_ok(piece_reader_open(&reader, "f"));
    overwrite("f", 0, other.data, reader.offset + piece_plan_table(&reader.plan, 9).offset);
    piece_reader_close(&reader);
    struct opened mixed;
    assert_fails(lazy_file_open("f", any_memory, false, &mixed.filter, &mixed.file), STATUS_DAMAGED,
                 "do not add up");
    buffer_free(&other);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(first_lookups_and_threads_get_the_answers_of_a_loaded_filter),
        SCRATCH_TEST(a_changed_file_gives_old_answers_or_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
