/* test_store.c: what is logged comes back, through restarts, snapshots and concurrent writes. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shelf.h"
#include "store/frame.h"

static struct shelf shelf;
static const struct store_options defaults = {0};

static struct store_stats stats(void)
{
    struct store_stats out;
    store_stats(shelf.store, &out);
    return out;
}

TEST(every_operation_is_recovered_under_every_policy)
{
    for (unsigned round = 0; round < 6; round++) {
        struct store_options options = {.fsync = round % 3};
        assert_ok(shelf_open(&shelf, options));
        struct buffer commit = {0};
        assert_ok(commit_add_flush(&commit));
        for (size_t i = 0; i < shelf.n_slots; i++)
            shelf.slots[i].dropped = true;
        shelf_append(&shelf, &commit);

        struct slot *bloom = shelf_create(&shelf, "../b", FILTER_BLOOM, 10);
        struct slot *cuckoo = shelf_create(&shelf, "", FILTER_CUCKOO, 10);
        struct slot *gone = shelf_create(&shelf, "gone", FILTER_CUCKOO, 10);
        struct slot *pushed = shelf_save(&shelf, sample_filter(FILTER_CUCKOO, 200000, 999));
        shelf_churn(&shelf, bloom, 1000);
        shelf_churn(&shelf, cuckoo, 1000);
        shelf_drop(&shelf, gone);
        pthread_mutex_lock(&shelf.catalog_lock);
        assert_ok(
            commit_add_rename(&commit, &bloom->stored, bytes_of(strcpy(bloom->name, "gone"))));
        assert_ok(commit_add_expiry(&commit, &bloom->stored, bloom->expires_at_ms = 12345));
        shelf_append(&shelf, &commit);
        pthread_mutex_unlock(&shelf.catalog_lock);
        if (round >= 3)
            assert_ok(store_snapshot(shelf.store)); /* which must spare the pushed file */
        shelf_adopt(&shelf, pushed, "pushed");
        shelf_churn(&shelf, gone, 100);
        shelf_churn(&shelf, pushed, 100);
        assert_int_equal(shelf_wait(&shelf, shelf_churn(&shelf, cuckoo, 5000)), DURABILITY_DONE);
        assert_true(options.fsync != FSYNC_ALWAYS || stats().unsynced_bytes == 0);

        shelf_reopen(&shelf, options);
        assert_int_equal(shelf.n_slots, 3);
        assert_ok(shelf_close(&shelf));
    }
}

TEST(a_commit_larger_than_the_backlog_is_kept_whole)
{
    assert_ok(shelf_open(&shelf, (struct store_options){.snapshot_log_bytes = UINT64_MAX}));
    struct slot *slot = shelf_create(&shelf, "f", FILTER_BLOOM, 10);
    struct buffer commit = {0};
    while (commit.size <= FRAME_MAX_PAYLOAD_BYTES)
        assert_ok(commit_add_rename(&commit, &slot->stored, bytes_of("earlier")));
    assert_ok(commit_add_rename(&commit, &slot->stored, bytes_of(strcpy(slot->name, "g"))));
    shelf_append(&shelf, &commit);
    shelf_churn(&shelf, slot, 10);
    shelf_reopen(&shelf, defaults);
    assert_ok(shelf_close(&shelf));
}

struct stall {
    atomic_bool begun, over, bulk_write_passed;
};

static void stall_log(void *context)
{
    struct stall *stall = context;
    for (stall->begun = true; !stall->over;)
        usleep(100);
}

static void *write_bulk(void *stall)
{
    store_throttle(shelf.store, WRITE_BULK);
    ((struct stall *)stall)->bulk_write_passed = true;
    return NULL;
}

TEST(a_slow_disk_holds_up_bulk_writes_before_small_ones)
{
    assert_ok(shelf_open(&shelf, defaults));
    struct stall stall = {0};
    store_watch(shelf.store, stall_log, &stall);
    struct slot *slot = shelf_create(&shelf, "f", FILTER_BLOOM, 10);
    while (!stall.begun)
        usleep(100);
    struct buffer commit = {0};
    while (commit.size < 10 * MiB)
        assert_ok(commit_add_expiry(&commit, &slot->stored, 0));
    shelf_append(&shelf, &commit);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, write_bulk, &stall), 0);
    shelf_churn(&shelf, slot, 10); /* a wrong store would hang here */
    bool small_passed = !store_is_behind(shelf.store, WRITE_SMALL);
    while (commit.size < 2 * FRAME_MAX_PAYLOAD_BYTES)
        assert_ok(commit_add_expiry(&commit, &slot->stored, 0));
    shelf_append(&shelf, &commit); /* or here */
    bool small_held = store_is_behind(shelf.store, WRITE_SMALL);
    usleep(10000);
    bool passed_early = stall.bulk_write_passed;
    stall.over = true;
    pthread_join(thread, NULL);
    shelf_churn(&shelf, slot, 10);
    shelf_reopen(&shelf, defaults);
    assert_ok(shelf_close(&shelf));
    assert_true(!passed_early && small_passed && small_held);
}

static atomic_bool writers_stop;

static void *write_on(void *slot)
{
    for (int i = 0; i < 2000 && !writers_stop; i++) {
        shelf_churn(&shelf, slot, 100);
        usleep(50); /* spreads the writes over the snapshots */
    }
    return NULL;
}

TEST(snapshots_taken_under_writes_and_growth_recover_exactly)
{
    assert_ok(shelf_open(&shelf, defaults));
    shelf_create(&shelf, "bloom", FILTER_BLOOM, 2000000);
    shelf_create(&shelf, "cuckoo", FILTER_CUCKOO, 1000000);
    shelf_create(&shelf, "growing bloom", FILTER_BLOOM, 100);
    shelf_create(&shelf, "growing cuckoo", FILTER_CUCKOO, 10000);
    for (uint64_t round = 0; round < 3; round++) {
        pthread_t writers[4];
        writers_stop = false;
        for (size_t i = 0; i < COUNT_OF(writers); i++) {
            shelf.slots[i].seed = mix64(round * 8 + i);
            assert_int_equal(pthread_create(&writers[i], NULL, write_on, &shelf.slots[i]), 0);
        }
        assert_ok(store_snapshot(shelf.store));
        assert_ok(store_snapshot(shelf.store));
        writers_stop = true;
        for (size_t i = 0; i < COUNT_OF(writers); i++)
            pthread_join(writers[i], NULL);
        shelf_reopen(&shelf, defaults);
    }
    assert_ok(shelf_close(&shelf));
}

TEST(only_large_filters_get_files_and_only_changed_ones_new_files)
{
    assert_ok(shelf_open(&shelf, defaults));
    shelf_churn(&shelf, shelf_create(&shelf, "still", FILTER_BLOOM, 300000), 10);
    shelf_create(&shelf, "busy", FILTER_BLOOM, 300000);
    for (int i = 0; i < 2000; i++) {
        char name[16];
        snprintf(name, sizeof name, "%d", i);
        shelf_churn(&shelf, shelf_create(&shelf, name, i % 2, 100), 20);
    }
    assert_ok(store_snapshot(shelf.store));
    uint64_t still = shelf.slots[0].stored.filed->file.number,
             busy = shelf.slots[1].stored.filed->file.number;
    shelf_churn(&shelf, &shelf.slots[1], 10);
    shelf_reopen(&shelf, defaults);
    assert_ok(store_snapshot(shelf.store));
    assert_int_equal(shelf.slots[0].stored.filed->file.number, still);
    assert_int_not_equal(shelf.slots[1].stored.filed->file.number, busy);
    assert_int_equal(count_files("data/*"), 4);
    assert_int_equal(stats().log_bytes, 0);
    shelf_reopen(&shelf, defaults);
    assert_ok(shelf_close(&shelf));
}

/* A wrong store would hang these loops until the test's time limit. */
TEST(long_logs_and_dropped_files_are_cleared_unasked)
{
    struct store_options options = {.snapshot_log_bytes = 64 * KiB};
    assert_ok(shelf_open(&shelf, options));
    struct slot *slot = shelf_create(&shelf, "f", FILTER_BLOOM, 20000);
    shelf_wait(&shelf, shelf_churn(&shelf, slot, 100));
    assert_false(stats().snapshot_running || stats().n_snapshots);
    for (int i = 0; i < 24; i++)
        shelf_churn(&shelf, slot, 1000);
    while (stats().log_bytes > 64 * KiB || stats().snapshot_running)
        usleep(1000);
    assert_int_equal(count_files("data/log-*"), 1);

    slot = shelf_save(&shelf, sample_filter(FILTER_BLOOM, 300000, 10));
    shelf_adopt(&shelf, slot, "pushed");
    shelf_drop(&shelf, slot);
    while (count_files("data/filter-*") > 0)
        usleep(1000);
    shelf_reopen(&shelf, options);
    assert_ok(shelf_close(&shelf));
}

TEST(the_directory_is_private_and_locked_and_other_files_are_left)
{
    mode_t before = umask(0);
    assert_ok(shelf_open(&shelf, defaults));
    write_file("data/filter-1", bytes_of("someone else's"));
    shelf_create(&shelf, "f", FILTER_BLOOM, 300000);
    assert_ok(store_snapshot(shelf.store));
    umask(before);
    const char *paths[] = {"data", "data/snapshot", "data/log-0000000002", "data/filter-0000000002",
                           "data/filter-1"};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        struct stat about;
        assert_int_equal(stat(paths[i], &about), 0);
        assert_int_equal(about.st_mode & 077, 0);
    }
    static struct shelf second;
    struct store_report report = {0};
    assert_fails(shelf_open(&second, defaults), STATUS_BUSY, "in use by another filterd");
    assert_fails(store_check("data", any_memory, &report), STATUS_BUSY, "in use");
    assert_ok(shelf_close(&second));
    assert_ok(shelf_close(&shelf));
}

TEST(a_failed_snapshot_passes_but_a_failed_log_write_sticks)
{
    assert_ok(shelf_open(&shelf, defaults));
    struct slot *slot = shelf_create(&shelf, "f", FILTER_BLOOM, 3000000);
    shelf_create(&shelf, "g", FILTER_BLOOM, 6000000);
    limit_file_size(8 * MiB);
    assert_fails(store_snapshot(shelf.store), STATUS_IO, "File too large");
    assert_true(stats().last_snapshot_failed);
    assert_int_equal(count_files("data/filter-*"), 0);
    assert_ok(store_writable(shelf.store));

    uint64_t synced = shelf_churn(&shelf, slot, 100), print = shelf_fingerprint(&shelf);
    assert_int_equal(shelf_wait(&shelf, synced), DURABILITY_DONE);
    limit_file_size(4 * MiB);
    assert_int_equal(shelf_wait(&shelf, shelf_churn(&shelf, slot, 1000000)), DURABILITY_FAILED);
    limit_file_size(RLIM_INFINITY);
    assert_int_equal(shelf_wait(&shelf, shelf_churn(&shelf, slot, 1)), DURABILITY_FAILED);
    assert_int_equal(store_durability(shelf.store, synced), DURABILITY_DONE);
    assert_fails(store_writable(shelf.store), STATUS_IO, "log-0000000002: File too large");
    assert_fails(store_snapshot(shelf.store), STATUS_IO, "the log has failed");
    assert_fails(shelf_close(&shelf), STATUS_IO, "File too large");

    assert_ok(shelf_open(&shelf, defaults));
    assert_int_equal(shelf_fingerprint(&shelf), print);
    assert_ok(shelf_close(&shelf));
}

/* Returns with the snapshot past its listing, and waiting for the filter's lock. */
static void begin_blocked_snapshot(struct slot *slot)
{
    rwlock_write(&slot->lock);
    uint64_t n_listings = shelf.n_listings;
    assert_ok(store_snapshot_in_background(shelf.store));
    assert_fails(store_snapshot_in_background(shelf.store), STATUS_BUSY, "in progress");
    while (shelf.n_listings == n_listings)
        usleep(100);
}

static void end_blocked_snapshot(struct slot *slot)
{
    rwlock_end_write(&slot->lock);
    while (stats().snapshot_running)
        usleep(100);
}

TEST(nothing_is_written_to_a_directory_that_took_the_place_of_ours)
{
    assert_ok(shelf_open(&shelf, defaults));
    struct slot *slot = shelf_create(&shelf, "f", FILTER_BLOOM, 10);
    assert_int_equal(rename("data", "moved"), 0);
    assert_int_equal(mkdir("data", 0700), 0);
    struct stored pushed;
    store_enrol(shelf.store, &pushed);
    assert_fails(store_save_filter(shelf.store, &pushed, slot->filter), STATUS_IO, "moved");
    free(pushed.filed);
    assert_fails(store_snapshot(shelf.store), STATUS_IO, "moved");
    shelf_churn(&shelf, slot, 4);
    assert_int_equal(rename("moved", "data"), 0); /* which needs that one empty */
    shelf_reopen(&shelf, defaults);
    assert_ok(shelf_close(&shelf));
}

TEST(a_snapshot_in_progress_can_be_restarted)
{
    assert_ok(shelf_open(&shelf, defaults));
    struct slot *slot = shelf_create(&shelf, "f", FILTER_BLOOM, 10);
    begin_blocked_snapshot(slot);
    store_restart_snapshot(shelf.store);
    end_blocked_snapshot(slot);
    assert_int_equal(shelf.n_listings, 2);
    assert_true(stats().n_snapshots == 1 && !stats().last_snapshot_failed);
    shelf_reopen(&shelf, defaults);
    assert_ok(shelf_close(&shelf));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(every_operation_is_recovered_under_every_policy),
        SCRATCH_TEST(a_commit_larger_than_the_backlog_is_kept_whole),
        SCRATCH_TEST(a_slow_disk_holds_up_bulk_writes_before_small_ones),
        SCRATCH_TEST(snapshots_taken_under_writes_and_growth_recover_exactly),
        SCRATCH_TEST(only_large_filters_get_files_and_only_changed_ones_new_files),
        SCRATCH_TEST(long_logs_and_dropped_files_are_cleared_unasked),
        SCRATCH_TEST(the_directory_is_private_and_locked_and_other_files_are_left),
        SCRATCH_TEST(a_failed_snapshot_passes_but_a_failed_log_write_sticks),
        SCRATCH_TEST(nothing_is_written_to_a_directory_that_took_the_place_of_ours),
        SCRATCH_TEST(a_snapshot_in_progress_can_be_restarted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
