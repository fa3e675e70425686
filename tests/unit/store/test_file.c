/* test_file.c: filter files come back whole, or are refused with the cause. */
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "store/checksum.h"
#include "store/piece.h"
#include "store/preamble.h"
#include "support.h"

static struct budget no_bytes = {.name = "nothing"};
static const struct filter_memory no_memory = {.budget = &no_bytes};

static uint64_t save_sample(const char *path, enum filter_kind kind, uint64_t capacity,
                            size_t n_keys)
{
    struct filter *filter = sample_filter(kind, capacity, n_keys);
    assert_ok(filter_file_save(filter, path));
    uint64_t print = fingerprint(filter);
    filter_free(filter);
    return print;
}

static void assert_holds(const char *path, uint64_t print)
{
    struct filter *filter = NULL;
    assert_ok(filter_file_load(path, any_memory, &filter));
    assert_int_equal(fingerprint(filter), print);
    filter_free(filter);
}

TEST(files_round_trip)
{
    const uint64_t sizes[][2] = {{1, 0}, {100, 5000}, {300000, 700000}, {6000000, 1000}};
    for (enum filter_kind kind = FILTER_BLOOM; kind <= FILTER_CUCKOO; kind++)
        for (size_t i = 0; i < COUNT_OF(sizes); i++)
            assert_holds("f", save_sample("f", kind, sizes[i][0], sizes[i][1]));
    assert_int_equal(count_files(".filterd*"), 0);
}

TEST(every_altered_byte_is_refused)
{
    save_sample("f", FILTER_CUCKOO, 50, 200);
    struct filter *filter;
    for (uint64_t offset = 0; offset < file_size("f"); offset++) {
        flip_bit("f", offset);
        if (offset < 8)
            assert_fails(filter_file_load("f", any_memory, &filter), STATUS_UNSUPPORTED,
                         "f: not a filterd filter file");
        else
            assert_fails(filter_file_load("f", any_memory, &filter), STATUS_DAMAGED, "at offset");
        flip_bit("f", offset);
    }
}

TEST(cut_and_extended_files_are_refused_before_allocating)
{
    save_sample("f", FILTER_CUCKOO, 50, 200);
    struct filter *filter;
    assert_fails(filter_file_load("f", no_memory, &filter), STATUS_NO_MEMORY, "f: ");
    off_t size = (off_t)file_size("f");
    assert_int_equal(truncate("f", size + 1), 0);
    assert_fails(filter_file_load("f", no_memory, &filter), STATUS_DAMAGED, "extended");
    while (size-- > 0) {
        assert_int_equal(truncate("f", size), 0);
        assert_fails(filter_file_load("f", no_memory, &filter), STATUS_DAMAGED,
                     size ? "cut short" : "empty");
    }
}

TEST(a_parallel_load_names_the_damaged_piece)
{
    save_sample("f", FILTER_BLOOM, 8000000, 1000);
    uint64_t damaged = 9 * MiB + 12345;
    flip_bit("f", damaged);
    struct filter *filter;
    assert_fails(filter_file_load("f", any_memory, &filter), STATUS_DAMAGED, "f: damaged at ");
    uint64_t named = strtoull(strstr(status_message(), "offset ") + 7, NULL, 10);
    assert_in_range(named, damaged - 12345, damaged);
}

TEST(a_piece_from_a_file_of_the_same_shape_is_refused)
{
    save_sample("a", FILTER_BLOOM, 1000, 10);
    save_sample("b", FILTER_BLOOM, 1000, 500);
    struct buffer a = read_file("a"), b = read_file("b");
    size_t description_bytes = 0;
    assert_ok(piece_size(a.data + PREAMBLE_BYTES, &description_bytes));
    memcpy(a.data, b.data, PREAMBLE_BYTES + description_bytes);
    write_file("a", buffer_bytes(&a));
    struct filter *filter;
    assert_fails(filter_file_load("a", any_memory, &filter), STATUS_DAMAGED, "do not add up");
    buffer_free(&a);
    buffer_free(&b);
}

TEST(newer_versions_hashes_and_layouts_are_named)
{
    save_sample("f", FILTER_BLOOM, 100, 10);
    struct buffer file = read_file("f");
    struct filter *filter;
    char *piece = file.data + PREAMBLE_BYTES;
    size_t size = 0;
    assert_ok(piece_size(piece, &size));
    const char *messages[] = {"hash 'Zxh3-64' needs a newer", "layout 'Zloom-512-staged' needs"};
    for (size_t i = COUNT_OF(messages); i-- > 0;) {
        piece[PIECE_HEADER_BYTES + 24 * i] = 'Z';
        store_u64(piece, checksum(piece + 8, size - 8, 0));
        write_file("f", buffer_bytes(&file));
        assert_fails(filter_file_load("f", no_memory, &filter), STATUS_UNSUPPORTED, messages[i]);
    }
    store_u32(file.data + 8, 3);
    store_u32(file.data + 12, (uint32_t)checksum(file.data, 12, 0));
    write_file("f", buffer_bytes(&file));
    assert_fails(filter_file_load("f", no_memory, &filter), STATUS_UNSUPPORTED, "version 3 needs");
    buffer_free(&file);
}

TEST(info_reads_no_table_and_empty_tables_take_no_disk)
{
    save_sample("f", FILTER_CUCKOO, 30000000, 0);
    struct stat about;
    assert_int_equal(stat("f", &about), 0);
    assert_true(about.st_blocks * 512 < about.st_size / 4);
    flip_bit("f", MiB);
    struct filter_file_info info;
    assert_ok(filter_file_info("f", &info));
    assert_int_equal(info.file_bytes, about.st_size);
    assert_int_equal(filter_spec(info.outline)->capacity, 30000000);
    assert_string_equal(info.layout_name, "cuckoo-2x4");
    filter_free(info.outline);
}

TEST(saving_follows_the_umask_and_links_and_replaces_only_files)
{
    mode_t before = umask(027);
    save_sample("f", FILTER_BLOOM, 100, 10);
    umask(before);
    struct stat about;
    assert_int_equal(stat("f", &about), 0);
    assert_int_equal(about.st_mode & 0777, 0640);

    assert_int_equal(symlink("f", "link"), 0);
    assert_holds("f", save_sample("link", FILTER_BLOOM, 100, 50));

    assert_int_equal(mkfifo("pipe", 0600), 0);
    struct filter *filter = new_filter(FILTER_BLOOM, 1), *loaded;
    assert_fails(filter_file_save(filter, "pipe"), STATUS_INVALID, "not a regular file");
    assert_fails(filter_file_save(filter, "no/f"), STATUS_IO, "cannot create no/f");
    assert_fails(filter_file_load("pipe", any_memory, &loaded), STATUS_INVALID, "not a regular");
    assert_fails(filter_file_load("none", any_memory, &loaded), STATUS_NOT_FOUND, "none");
    filter_free(filter);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(files_round_trip),
        SCRATCH_TEST(every_altered_byte_is_refused),
        SCRATCH_TEST(cut_and_extended_files_are_refused_before_allocating),
        SCRATCH_TEST(a_parallel_load_names_the_damaged_piece),
        SCRATCH_TEST(a_piece_from_a_file_of_the_same_shape_is_refused),
        SCRATCH_TEST(newer_versions_hashes_and_layouts_are_named),
        SCRATCH_TEST(info_reads_no_table_and_empty_tables_take_no_disk),
        SCRATCH_TEST(saving_follows_the_umask_and_links_and_replaces_only_files),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
