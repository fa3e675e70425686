/* test_recovery.c: a torn tail is cut, and all other damage stops the start. */
#include <glob.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shelf.h"
#include "store/checksum.h"
#include "store/segment.h"

#define FIRST_LOG "data/log-0000000001"

static struct shelf shelf;
static const struct store_options defaults = {0};

static uint64_t fingerprint_files(void)
{
    glob_t files;
    assert_int_equal(glob("data/*", 0, NULL, &files), 0);
    uint64_t sum = 0;
    for (size_t i = 0; i < files.gl_pathc; i++) {
        struct buffer content = read_file(files.gl_pathv[i]);
        sum = checksum(content.data, content.size, sum);
        buffer_free(&content);
    }
    globfree(&files);
    return sum;
}

static void assert_refused(const char *path, const char *words)
{
    uint64_t before = fingerprint_files();
    assert_int_not_equal(shelf_open(&shelf, defaults), STATUS_OK);
    if (!strstr(status_message(), path) || !strstr(status_message(), words))
        fail_msg("\"%s\" lacks %s or \"%s\"", status_message(), path, words);
    assert_ok(shelf_close(&shelf));
    assert_int_equal(fingerprint_files(), before);
}

static const char *const all_files[] = {"data/snapshot", "data/log-0000000002",
                                        "data/log-0000000003", "data/filter-0000000003"};

/* Leaves `all_files`: a snapshot, a sealed segment, an open one and a pushed filter. */
static uint64_t make_directory(void)
{
    assert_ok(shelf_open(&shelf, defaults));
    struct slot *slot = shelf_create(&shelf, "f", FILTER_CUCKOO, 10);
    shelf_churn(&shelf, slot, 8);
    assert_ok(store_snapshot(shelf.store));
    shelf_adopt(&shelf, shelf_save(&shelf, sample_filter(FILTER_BLOOM, 10, 5)), "pushed");
    assert_int_equal(rename("data/snapshot", "kept"), 0);
    assert_int_equal(mkdir("data/snapshot", 0700), 0);
    assert_fails(store_snapshot(shelf.store), STATUS_INVALID, "not a regular file");
    assert_int_equal(rmdir("data/snapshot") | rename("kept", "data/snapshot"), 0);
    shelf_wait(&shelf, shelf_churn(&shelf, slot, 4));
    shelf_churn(&shelf, slot, 4);
    uint64_t print = shelf_fingerprint(&shelf);
    assert_ok(shelf_close(&shelf));
    assert_int_equal(count_files("data/*"), COUNT_OF(all_files));
    return print;
}

TEST(every_altered_byte_stops_the_start)
{
    make_directory();
    for (size_t i = 0; i < COUNT_OF(all_files); i++) {
        const char *path = all_files[i];
        for (uint64_t offset = 0; offset < file_size(path); offset++) {
            if (strstr(path, "log") && offset == 16)
                offset = SEGMENT_HEADER_BYTES; /* marks have a test of their own */
            flip_bit(path, offset);
            assert_refused(path, offset < 8 ? "not a filterd" : "at offset");
            flip_bit(path, offset);
        }
    }
}

TEST(every_cut_or_missing_file_stops_the_start)
{
    make_directory();
    for (size_t i = 0; i < COUNT_OF(all_files); i++) {
        const char *path = all_files[i];
        struct buffer content = read_file(path);
        for (size_t size = content.size; size-- > 0;) {
            assert_int_equal(truncate(path, (off_t)size), 0);
            assert_refused(path, size ? "at offset" : "empty");
        }
        assert_int_equal(unlink(path), 0);
        assert_refused(path, "is missing");
        write_file(path, buffer_bytes(&content));
        buffer_free(&content);
    }
}

TEST(a_torn_mark_loses_nothing)
{
    uint64_t print = make_directory();
    struct store_report report = {0};
    size_t n_refused = 0;
    for (size_t i = 1; i <= 2; i++) {
        struct buffer content = read_file(all_files[i]);
        for (uint64_t offset = 16; offset < SEGMENT_HEADER_BYTES; offset += 24) {
            flip_bit(all_files[i], offset);
            assert_ok(store_check("data", any_memory, &report));
            if (!report.is_damaged) {
                assert_ok(shelf_open(&shelf, defaults));
                assert_int_equal(shelf_fingerprint(&shelf), print);
                assert_ok(shelf_close(&shelf));
            } else {
                assert_refused(all_files[1], "not sealed");
                n_refused++;
            }
            write_file(all_files[i], buffer_bytes(&content));
        }
        buffer_free(&content);
    }
    assert_int_equal(n_refused, 1); /* a seal is synced before the log goes on, so never torn */
}

TEST(files_of_another_directory_or_time_are_refused)
{
    make_directory();
    assert_int_equal(rename("data", "other"), 0);
    make_directory();
    struct filter *filter = sample_filter(FILTER_BLOOM, 10, 6);
    assert_ok(filter_file_save(filter, all_files[3]));
    assert_refused(all_files[3], "not the file that was stored");
    assert_int_equal(rename("other/log-0000000003", all_files[2]), 0);
    assert_refused(all_files[2], "from another log");
    filter_free(filter);
}

TEST(a_file_large_enough_to_bypass_the_cache_is_checked_as_well)
{
    assert_ok(shelf_open(&shelf, defaults));
    shelf_adopt(&shelf, shelf_save(&shelf, sample_filter(FILTER_BLOOM, 8000000, 1000)), "large");
    shelf_reopen(&shelf, defaults);
    struct directory directory = {.path = "data"};
    struct path path =
        directory_path(&directory, ROLE_FILTER, shelf.slots[0].stored.filed->file.number);
    assert_ok(shelf_close(&shelf));
    assert_true(file_size(path.text) > 8 * MiB);
    flip_bit(path.text, 7 * MiB);
    assert_refused(path.text, "wrong checksum");
}

TEST(a_filter_that_the_log_drops_needs_neither_its_file_nor_memory)
{
    for (int round = 0; round < 3; round++) {
        assert_ok(shelf_open(&shelf, defaults));
        struct slot *kept = round ? shelf.slots : shelf_create(&shelf, "f", FILTER_BLOOM, 400000);
        struct slot *dropped = shelf_save(&shelf, sample_filter(FILTER_BLOOM, 2000000, 10));
        shelf_adopt(&shelf, dropped, "dropped");
        struct path file = directory_path(&(struct directory){.path = "data"}, ROLE_FILTER,
                                          dropped->stored.filed->file.number);
        shelf_churn(&shelf, kept, 10000);
        shelf_churn(&shelf, dropped, 50000);
        shelf_drop(&shelf, dropped);
        shelf_churn(&shelf, kept, 10000);
        struct budget budget = {.name = "the limit", .limit_bytes = round == 1 ? 2 * MiB : GiB};
        if (round == 2)
            assert_int_equal(unlink(file.text), 0);
        shelf_reopen(&shelf, (struct store_options){.memory.budget = &budget});
        assert_int_equal(count_files("data/filter-*"), 0);
        assert_ok(shelf_close(&shelf));
        assert_int_equal(budget.used_bytes, 0);
    }
}

TEST(a_backup_copied_over_newer_files_is_refused)
{
    assert_ok(shelf_open(&shelf, defaults));
    struct slot *slot = shelf_create(&shelf, "f", FILTER_BLOOM, 300000);
    assert_int_equal(link("data/snapshot", "snapshot"), 0);
    shelf_wait(&shelf, shelf_churn(&shelf, slot, 4));
    struct buffer log = read_file(FIRST_LOG);
    for (int i = 0; i < 2; i++) {
        assert_ok(store_snapshot(shelf.store));
        shelf_churn(&shelf, slot, 4);
    }
    assert_ok(shelf_close(&shelf));
    assert_int_equal(rename("snapshot", "data/snapshot"), 0);
    write_file(FIRST_LOG, buffer_bytes(&log));
    assert_refused("data/log-0000000003", "empty directory");
    buffer_free(&log);
}

TEST(unsynced_blocks_may_land_in_any_order)
{
    enum { N_RECORDS = 4 };
    uint64_t ends[N_RECORDS], prints[N_RECORDS];
    assert_ok(shelf_open(&shelf, defaults));
    struct slot *slot = shelf_create(&shelf, "f", FILTER_CUCKOO, 10);
    char header[SEGMENT_HEADER_BYTES];
    for (size_t i = 0; i < N_RECORDS; i++) {
        shelf_wait(&shelf, shelf_churn(&shelf, slot, 8));
        prints[i] = shelf_fingerprint(&shelf);
        struct buffer log = read_file(FIRST_LOG);
        ends[i] = log.size;
        if (i == 0)
            memcpy(header, log.data, sizeof header);
        buffer_free(&log);
    }
    assert_ok(shelf_close(&shelf));

    /* With the first commit's marks, the others were written but never synced. */
    struct buffer log = read_file(FIRST_LOG);
    memcpy(log.data, header, sizeof header);
    for (uint64_t offset = ends[0]; offset < log.size; offset += 13) {
        size_t n_whole = 1;
        while (ends[n_whole] <= offset)
            n_whole++;
        write_file(FIRST_LOG, (struct bytes){log.data, offset % 2 ? offset : log.size});
        if (offset % 2 == 0)
            flip_bit(FIRST_LOG, offset);
        struct store_report report = {0};
        assert_ok(store_check("data", any_memory, &report));
        assert_int_equal(report.torn_bytes, file_size(FIRST_LOG) - ends[n_whole - 1]);

        assert_ok(shelf_open(&shelf, defaults));
        assert_int_equal(shelf_fingerprint(&shelf), prints[n_whole - 1]);
        assert_int_equal(file_size(FIRST_LOG), ends[n_whole - 1]);
        shelf_churn(&shelf, &shelf.slots[0], 8);
        shelf_reopen(&shelf, defaults);
        assert_ok(shelf_close(&shelf));
    }
    buffer_free(&log);
}

TEST(a_first_start_that_was_interrupted_starts_again)
{
    assert_ok(shelf_open(&shelf, defaults));
    assert_ok(shelf_close(&shelf));
    assert_int_equal(rename("data/snapshot", "data/.filterd-0123456789abcdef.tmp"), 0);
    assert_ok(shelf_open(&shelf, defaults));
    assert_int_equal(count_files("data/.filterd*"), 0);
    shelf_create(&shelf, "f", FILTER_BLOOM, 1);
    assert_ok(shelf_close(&shelf));
    assert_int_equal(unlink("data/snapshot"), 0);
    assert_refused("data/snapshot", "is missing");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(every_altered_byte_stops_the_start),
        SCRATCH_TEST(every_cut_or_missing_file_stops_the_start),
        SCRATCH_TEST(a_torn_mark_loses_nothing),
        SCRATCH_TEST(files_of_another_directory_or_time_are_refused),
        SCRATCH_TEST(a_file_large_enough_to_bypass_the_cache_is_checked_as_well),
        SCRATCH_TEST(a_filter_that_the_log_drops_needs_neither_its_file_nor_memory),
        SCRATCH_TEST(a_backup_copied_over_newer_files_is_refused),
        SCRATCH_TEST(unsynced_blocks_may_land_in_any_order),
        SCRATCH_TEST(a_first_start_that_was_interrupted_starts_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
