/* seeds.c: writes good inputs for each fuzz target into file/, dump/, log/, follow/, packed/,
 * records/, request/, foreign/ and keys/ below the working directory, at first empty. */
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "filter/bulk.h"
#include "filter/foreign/imported.h"
#include "replication/messages.h"
#include "store/dump.h"
#include "support.h"
#include "tests/unit/store/shelf.h"

static void put_seed(const char *target, struct buffer *input)
{
    static unsigned n_seeds;
    char path[64];
    mkdir(target, 0700);
    snprintf(path, sizeof path, "%s/%u", target, n_seeds++);
    write_file(path, buffer_bytes(input));
    buffer_free(input);
}

static void seed_from_filter(struct filter *filter)
{
    assert_ok(filter_file_save(filter, "filter"));
    struct buffer input = read_file("filter");
    put_seed("file", &input);
    struct dump_source source = dump_source(filter, 0);
    for (uint64_t cursor = 0, seed = 1;;) {
        struct buffer part = {0}, effects = {0};
        if (cursor != 0 && cursor % 2 == 0 && filter_spec(filter)->kind != FILTER_STATIC)
            churn(filter, &seed, 8, &effects);
        source.effects = buffer_bytes(&effects);
        buffer_extend(&part, sizeof cursor);
        assert_ok(dump_chunk(&source, cursor, &part, &cursor));
        store_u64(part.data, cursor);
        if (cursor != 0)
            fuzz_put_part(&input, buffer_bytes(&part));
        buffer_free(&part);
        buffer_free(&effects);
        if (cursor == 0)
            break;
    }
    put_seed("dump", &input);
    filter_free(filter);
}

static void rotate_window(struct filter *filter, struct buffer *effects)
{
    uint64_t seed = 1;
    for (int64_t now_ms = 1000; now_ms < 3000; now_ms += 600) {
        assert_ok(filter_advance(filter, now_ms, effects));
        churn(filter, &seed, 3, effects);
    }
}

static struct filter *new_windowed_filter(void)
{
    struct filter_spec spec = {.key_format = {KEY_HEX, 20, 0},
                               .capacity = 8,
                               .error_rate = 0.1,
                               .expansion = 2,
                               .window_ms = 1000};
    struct filter *filter = NULL;
    assert_ok(filter_new(&spec, any_memory, &filter));
    return filter;
}

static void seed_from_directory(enum filter_kind kind)
{
    static struct shelf shelf;
    assert_ok(shelf_open(&shelf, (struct store_options){0}));
    struct slot *slot = shelf_create(&shelf, "f", kind, 4);
    shelf_churn(&shelf, slot, 8);
    assert_ok(store_snapshot(shelf.store));
    struct slot *pushed = shelf_save(&shelf, new_windowed_filter());
    shelf_adopt(&shelf, pushed, "pushed");

    struct buffer commit = {0}, input = {0};
    size_t mark = 0;
    assert_ok(commit_begin_effects(&commit, &pushed->stored, &mark));
    rotate_window(pushed->filter, &commit);
    commit_end_effects(&commit, &pushed->stored, mark);
    assert_ok(commit_add_rename(&commit, &slot->stored, bytes_of("g")));
    assert_ok(commit_add_expiry(&commit, &slot->stored, 1));
    shelf_append(&shelf, &commit);
    shelf_churn(&shelf, slot, 64);
    shelf_drop(&shelf, shelf_create(&shelf, "gone", kind, 1));
    assert_ok(shelf_close(&shelf));

    assert_int_equal(chdir("data"), 0);
    const char *names[] = FUZZ_DIRECTORY_FILES;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct buffer file = access(names[i], F_OK) == 0 ? read_file(names[i]) : (struct buffer){0};
        fuzz_put_part(&input, buffer_bytes(&file));
        buffer_free(&file);
        unlink(names[i]);
    }
    assert_int_equal(chdir(".."), 0);
    put_seed("log", &input);
}

static void seed_follow(struct filter *filter)
{
    struct introduction greeting = {PROTOCOL_VERSION, .node = 1, .port = 1};
    struct pulse pulse = {.node = 1};
    struct stored stored = {.id = 1},
                  pushed = {.id = 2, .filed = &(struct filed){.file.number = 3}};
    struct buffer input = {0}, run = {0};
    size_t mark = 0;
    fuzz_put_part(&input, MESSAGE_BYTES(greeting));
    fuzz_put_part(&input, MESSAGE_BYTES(pulse));
    assert_ok(commit_add_create(&run, &stored, bytes_of("f"), filter));
    assert_ok(commit_add_adopt(&run, &pushed, bytes_of("p")));
    fuzz_put_part(&input, buffer_bytes(&run));
    run.size = 0;
    assert_ok(commit_begin_effects(&run, &stored, &mark));
    if (filter_spec(filter)->window_ms)
        rotate_window(filter, &run);
    else
        churn(filter, &(uint64_t){1}, 16, &run);
    commit_end_effects(&run, &stored, mark);
    assert_ok(commit_add_drop(&run, &pushed));
    assert_ok(commit_add_rename(&run, &stored, bytes_of("p")));
    assert_ok(commit_add_expiry(&run, &stored, 1));
    fuzz_put_part(&input, buffer_bytes(&run));
    run.size = 0;
    assert_ok(commit_add_flush(&run));
    fuzz_put_part(&input, buffer_bytes(&run));
    put_seed("follow", &input);
    buffer_free(&run);
    filter_free(filter);
}

static void seed_packed(enum key_type type)
{
    const uint64_t format[] = {8, type};
    const uint32_t offsets[] = {0, 8, 16}, groups[] = {0, 1, 2};
    struct buffer input = {0};
    fuzz_put_part(&input, (struct bytes){(const char *)format, sizeof format});
    fuzz_put_part(&input, (struct bytes){(const char *)offsets, sizeof offsets});
    fuzz_put_part(&input, (struct bytes){(const char *)groups, sizeof groups});
    fuzz_put_part(&input, bytes_of("0123456789012345"));
    put_seed("packed", &input);

    fuzz_put_part(&input, (struct bytes){(const char *)format, sizeof format});
    for (int i = 0; i < 3; i++)
        fuzz_put_part(&input, bytes_of("0123456789012345"));
    put_seed("packed", &input);
}

static void seed_records(const char *script)
{
    const uint32_t offsets[] = {0, 14, 14, 28};
    const uint64_t receipts[] = {1, 2, 3};
    struct buffer input = {0};
    fuzz_put_part(&input, bytes_of(script));
    fuzz_put_part(&input, (struct bytes){(const char *)offsets, sizeof offsets});
    fuzz_put_part(&input, bytes_of("a b, c \xe6\x97\xa5 d.\na b, c e f's g"));
    fuzz_put_part(&input, (struct bytes){(const char *)receipts, sizeof receipts});
    put_seed("records", &input);
}

/* As a header, as RedisBloom's dump, and as what filterd stores of it. */
static void seed_foreign(struct bytes header)
{
    struct buffer input = {0};
    fuzz_put_part(&input, header);
    fuzz_put_part(&input, bytes_of("some bits"));
    put_seed("foreign", &input);
    struct filter *filter;
    if (imported_new_redisbloom(header, (struct filter_memory){0}, &filter) != STATUS_OK)
        return;
    uint64_t size_bytes, part[32] = {1};
    imported_table(filter, &size_bytes);
    memcpy(part + 1, header.data, header.size);
    fuzz_put_part(&input, (struct bytes){(const char *)part, sizeof *part + header.size});
    part[0] += size_bytes;
    fuzz_put_part(&input, (struct bytes){(const char *)part, sizeof *part + size_bytes});
    put_seed("dump", &input);
    assert_ok(filter_file_save(filter, "filter"));
    input = read_file("filter");
    put_seed("file", &input);
    filter_free(filter);
}

static void seed_headers(void)
{
    const uint64_t hundredth = UINT64_C(0x3F847AE147AE147B); /* as a double */
    const uint64_t dcso[] = {1, 10, hundredth, 7, 95, 1}, cuckoo[] = {3, 8, 0, 2, 0x200140002};
    const struct __attribute__((packed)) {
        uint64_t n_keys;
        uint32_t head[3];
        uint64_t link[5];
        uint32_t k;
        uint64_t capacity;
        uint8_t exponent;
    } bloom = {3, {1, 5, 2}, {16, 128, 3, hundredth}, 7, 10, 0};
    seed_foreign((struct bytes){(const char *)dcso, sizeof dcso});
    seed_foreign((struct bytes){(const char *)cuckoo, 38});
    seed_foreign((struct bytes){(const char *)&bloom, sizeof bloom});
}

int main(void)
{
    seed_headers();
    for (enum filter_kind kind = FILTER_BLOOM; kind <= FILTER_CUCKOO; kind++) {
        seed_from_filter(sample_filter(kind, 1, 0));
        seed_from_filter(sample_filter(kind, 10, 100));
        seed_from_directory(kind);
        seed_follow(sample_filter(kind, 4, 0));
    }
    struct filter *built = NULL;
    assert_ok(filter_new(&(struct filter_spec){FILTER_STATIC, .capacity = 1, .error_rate = 0.02},
                         any_memory, &built));
    assert_ok(bulk_add(built, &(uint64_t){1}, 1));
    seed_from_filter(built);
    seed_follow(new_windowed_filter());
    struct filter *windowed = new_windowed_filter();
    rotate_window(windowed, NULL);
    seed_from_filter(windowed);

    for (enum key_type type = KEY_TEXT; type <= KEY_INT; type++)
        seed_packed(type);
    seed_records("\14\4\1\2");
    seed_records("\2\10\11\4\1\2\5\6\7\3");
    const char *requests[] = {"\1*2\r\n$4\r\nECHO\r\n$0\r\n\r\n*0\r\n*1\r\n$4\r\nPING\r\n",
                              "\2BF.ADD f \"a\\x41\\n\" 'b c'\r\n\nPING\n",
                              "\3POST / HTTP/1.1\r\nHost: a\r\n\r\n"};
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        struct buffer input = {0};
        buffer_printf(&input, "%s", requests[i]);
        put_seed("request", &input);
    }
    /* The first three bytes choose the options. */
    const char *key_files[] = {"\x24\x40\1ab\r\n# c\nd,e \n",
                               "\x28\x40\1+17\n18.0 # c\n",
                               "\1\x40\1# c\nT\nn,k\n\"1\n2\",a\n\"x, \"b\"\"\"\nn,k\n",
                               "\5\x1c\1\\abcd  \"a\n0xef01\tb\n",
                               "\2\x40\1{\"a\":[1],\"k\":\"\\u00e9\"}\n{\"k\":7}",
                               "\x22\x80\1; c\n>a\nACGTN\nacgtacgt\r\n>b\n",
                               "\2\x80\1@a\nACG\nT\n+\n@I\n+I\n@b\n\n+\n\n",
                               "\3\x40\1ABCDEF0123456789ABCDEF01234:5\r\n"};
    for (size_t i = 0; i < COUNT_OF(key_files); i++) {
        struct buffer input = {0};
        buffer_printf(&input, "%s", key_files[i]);
        put_seed("keys", &input);
    }
    return 0;
}
