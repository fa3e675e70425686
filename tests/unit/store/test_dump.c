/* test_dump.c: chunks make the same filter or file again, and never a partial or mixed one. */
#include "base/mix.h"
#include "store/dump.h"
#include "support.h"

enum { MAX_CHUNKS = 256, VERSION = 77777777 };

struct dump {
    size_t n_chunks;
    uint64_t cursors[MAX_CHUNKS];
    struct buffer chunks[MAX_CHUNKS];
};

static struct dump take_dump(const struct filter *filter, uint64_t version)
{
    struct dump dump = {0};
    struct dump_source source = dump_source(filter, version);
    for (uint64_t cursor = 0;; dump.n_chunks++) {
        assert_true(dump.n_chunks < MAX_CHUNKS);
        struct buffer *chunk = &dump.chunks[dump.n_chunks];
        assert_ok(dump_chunk(&source, cursor, chunk, &cursor));
        assert_int_equal(cursor == 0, chunk->size == 0);
        if (cursor == 0)
            return dump;
        assert_true(chunk->size <= MiB + 64 && cursor < UINT64_C(1) << 53);
        assert_int_equal(dump_chunk_is_first(cursor, bytes_of("FILTERDC")), dump.n_chunks == 0);
        dump.cursors[dump.n_chunks] = cursor;
    }
}

static void dump_free(struct dump *dump)
{
    for (size_t i = 0; i < dump->n_chunks; i++)
        buffer_free(&dump->chunks[i]);
}

#define PAIR(dump, i) (dump).cursors[i], buffer_bytes(&(dump).chunks[i])

static void assert_restored(struct restore *restore, const struct filter *original)
{
    struct filter *copy = NULL;
    assert_true(restore_is_whole(restore));
    assert_ok(restore_finish(restore, &copy));
    assert_int_equal(fingerprint(copy), fingerprint(original));
    filter_free(copy);
}

TEST(dumps_round_trip_and_refuse_any_other_order)
{
    for (enum filter_kind kind = FILTER_BLOOM; kind <= FILTER_CUCKOO; kind++) {
        struct filter *filter = sample_filter(kind, 150000, 700000);
        struct dump dump = take_dump(filter, UINT64_MAX), other = take_dump(filter, VERSION);
        struct restore *restore = NULL;
        assert_ok(restore_begin(PAIR(dump, 0), any_memory, &restore));
        assert_int_equal(restore_spec(restore)->kind, kind);
        for (size_t i = 1; i < dump.n_chunks; i++) {
            assert_false(restore_is_whole(restore));
            assert_fails(restore_continue(restore, PAIR(other, i)), STATUS_INVALID, "another dump");
            assert_fails(restore_continue(restore, PAIR(dump, i - 1)), STATUS_INVALID, "already");
            if (i + 1 < dump.n_chunks)
                assert_fails(restore_continue(restore, PAIR(dump, i + 1)), STATUS_INVALID,
                             "missing");
            assert_fails(
                restore_continue(restore, dump.cursors[i - 1], buffer_bytes(&dump.chunks[i])),
                STATUS_INVALID, "cursor");
            assert_ok(restore_continue(restore, PAIR(dump, i)));
        }
        assert_restored(restore, filter);
        dump_free(&dump);
        dump_free(&other);
        filter_free(filter);
    }
}

TEST(foreign_and_wild_cursors_are_refused)
{
    struct filter *filter = sample_filter(FILTER_BLOOM, 100, 1000);
    struct dump dump = take_dump(filter, 0);
    struct buffer chunk = {0};
    uint64_t next;
    struct dump_source source = dump_source(filter, 0), other = dump_source(filter, 1);
    for (size_t i = 0; i + 1 < dump.n_chunks; i++)
        assert_fails(dump_chunk(&other, dump.cursors[i], &chunk, &next), STATUS_INVALID, "cursor");
    for (unsigned bit = 1; bit < 64; bit++)
        if (bit < 25 || bit > 28) /* those name other layers */
            assert_int_not_equal(dump_chunk(&source, UINT64_C(1) << bit | 1, &chunk, &next),
                                 STATUS_OK);
    assert_int_equal(chunk.size, 0);
    dump_free(&dump);
    filter_free(filter);
}

TEST(altered_cut_foreign_and_unfinished_dumps_are_refused)
{
    struct filter *filter = sample_filter(FILTER_CUCKOO, 50, 100), *copy;
    struct dump dump = take_dump(filter, VERSION);
    struct restore *restore = NULL;
    assert_fails(restore_begin(1, bytes_of("\1 nobody's header"), any_memory, &restore),
                 STATUS_UNSUPPORTED, "not the first chunk");
    assert_fails(restore_begin(PAIR(dump, 1), any_memory, &restore), STATUS_DAMAGED, "first piece");
    assert_ok(restore_begin(PAIR(dump, 0), any_memory, &restore));
    assert_fails(restore_finish(restore, &copy), STATUS_DAMAGED, "before its last chunk");

    assert_ok(restore_begin(PAIR(dump, 0), any_memory, &restore));
    for (size_t i = 1; i < dump.n_chunks; i++) {
        char *chunk = dump.chunks[i].data;
        for (size_t at = 0; at < dump.chunks[i].size; at++) {
            assert_int_not_equal(
                restore_continue(restore, dump.cursors[i], (struct bytes){chunk, at}), STATUS_OK);
            chunk[at] ^= 4;
            assert_int_not_equal(restore_continue(restore, PAIR(dump, i)), STATUS_OK);
            chunk[at] ^= 4;
        }
        assert_ok(restore_continue(restore, PAIR(dump, i)));
    }
    assert_restored(restore, filter);
    dump_free(&dump);
    filter_free(filter);
}

TEST(a_file_becomes_chunks_and_the_same_file_again)
{
    struct filter *filter = sample_filter(FILTER_CUCKOO, 700000, 20000);
    assert_ok(filter_file_save(filter, "a"));
    struct dump_reader *reader = NULL;
    struct dump_writer *writer = NULL;
    struct restore *restore = NULL;
    assert_ok(dump_reader_open("a", &reader));
    assert_ok(dump_writer_open("b", &writer));
    for (;;) {
        uint64_t cursor;
        struct bytes chunk;
        assert_ok(dump_reader_next(reader, &cursor, &chunk));
        if (cursor == 0)
            break;
        assert_fails(dump_writer_finish(writer, any_memory), STATUS_DAMAGED,
                     "before its last chunk");
        assert_ok(dump_writer_put(writer, cursor, chunk));
        assert_ok(restore ? restore_continue(restore, cursor, chunk)
                          : restore_begin(cursor, chunk, any_memory, &restore));
    }
    assert_int_equal(count_files("b"), 0);
    assert_ok(dump_writer_finish(writer, any_memory));
    dump_writer_close(writer);
    dump_reader_close(reader);
    assert_restored(restore, filter);

    struct buffer a = read_file("a"), b = read_file("b");
    assert_true(bytes_equal(buffer_bytes(&a), buffer_bytes(&b)));
    buffer_free(&a);
    buffer_free(&b);
    filter_free(filter);
}

TEST(a_file_takes_the_writes_of_its_dump_without_the_memory_for_them)
{
    struct filter *filter = sample_filter(FILTER_CUCKOO, 700000, 20000), *copy = NULL;
    struct dump_source source = dump_source(filter, VERSION);
    struct dump_writer *writer = NULL;
    assert_ok(dump_writer_open("f", &writer));
    for (uint64_t cursor = 0, key = 1; cursor == 0 || dump_cursor_place(cursor) != PLACE_NONE;) {
        struct buffer effects = {0}, chunk = {0};
        key *= MIX_GOLDEN;
        if (cursor != 0)
            assert_ok(filter_add_whole(filter, &key, 1, &(uint8_t){0}, &effects));
        source.effects = buffer_bytes(&effects);
        assert_ok(dump_chunk(&source, cursor, &chunk, &cursor));
        assert_ok(dump_writer_put(writer, cursor, buffer_bytes(&chunk)));
        buffer_free(&effects);
        buffer_free(&chunk);
    }
    struct budget small = {.name = "the budget", .limit_bytes = 64 * KiB};
    assert_ok(dump_writer_finish(writer, (struct filter_memory){.budget = &small}));
    dump_writer_close(writer);
    assert_int_equal(count_files(".filterd"), 0);
    assert_ok(filter_file_load("f", any_memory, &copy));
    assert_int_equal(fingerprint(copy), fingerprint(filter));
    filter_free(copy);
    filter_free(filter);
}

TEST(a_damaged_file_never_gives_its_last_chunk)
{
    struct filter *filter = sample_filter(FILTER_BLOOM, 100, 10);
    assert_ok(filter_file_save(filter, "f"));
    flip_bit("f", file_size("f") - 16);
    struct dump_reader *reader = NULL;
    uint64_t cursor;
    struct bytes chunk;
    assert_ok(dump_reader_open("f", &reader));
    assert_ok(dump_reader_next(reader, &cursor, &chunk));
    assert_ok(dump_reader_next(reader, &cursor, &chunk));
    assert_fails(dump_reader_next(reader, &cursor, &chunk), STATUS_DAMAGED, "do not add up");
    dump_reader_close(reader);
    filter_free(filter);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dumps_round_trip_and_refuse_any_other_order),
        cmocka_unit_test(foreign_and_wild_cursors_are_refused),
        cmocka_unit_test(altered_cut_foreign_and_unfinished_dumps_are_refused),
        SCRATCH_TEST(a_file_becomes_chunks_and_the_same_file_again),
        SCRATCH_TEST(a_file_takes_the_writes_of_its_dump_without_the_memory_for_them),
        SCRATCH_TEST(a_damaged_file_never_gives_its_last_chunk),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
