/* test_invocation.c: flags, the config file, and how the two combine. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../unit.h"
#include "cli/invocation.h"

struct paint {
    enum { RED, GREEN } colour;
};

struct settings {
    const char *config, *folder;
    bool verbose, count;
    uint32_t port;
    struct text_list loads;
    struct paint paint;
};

static const struct option_spec own_options[] = {
    {"config", 0, OPTION_PATH(struct settings, config), .is_command_line_only = true},
    {"data-dir", 'd', OPTION_PATH(struct settings, folder)},
    {"verbose", 'v', OPTION_FLAG(struct settings, verbose)},
    {"count", 'c', OPTION_FLAG(struct settings, count)},
    {"port", 0, OPTION_COUNT(struct settings, port), .default_value = "7"},
    {"load", 0, OPTION_LIST(struct settings, loads)},
    {0},
};

static const struct option_spec paint_options[] = {
    {"colour", 0, OPTION_CHOICE(struct paint, colour, "red", "green"), .default_value = "green"},
    {0},
};

static const struct subcommand example = {
    .name = "example",
    .groups = {{NULL, own_options, 0}, {NULL, paint_options, offsetof(struct settings, paint)}},
    .settings_bytes = sizeof(struct settings),
    .max_arguments = 3,
};

static struct invocation call;
static const struct settings *got;
static bool wants_help;

static enum status parse_words(char **words)
{
    if (call.subcommand)
        invocation_free(&call);
    int n_words = 0;
    while (words[n_words])
        n_words++;
    enum status status = invocation_parse(&call, &example, n_words, words, &wants_help);
    got = call.settings;
    return status;
}

#define parse(...) parse_words((char *[]){"example", __VA_ARGS__, NULL})

static enum status parse_file(struct bytes text, char *flag)
{
    int fd = memfd_create("config", 0);
    assert_int_equal(write(fd, text.data, text.size), text.size);
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    enum status status = parse("--config", path, flag);
    close(fd);
    return status;
}

#define parse_text(text) parse_file((struct bytes){text, sizeof(text) - 1}, NULL)

TEST(flags_and_arguments_mix_in_any_order)
{
    assert_ok(parse("a", "-vcd", "here", "-", "--load=x", "--load", "y", "--", "--port"));
    assert_true(got->verbose && got->count);
    assert_string_equal(got->folder, "here");
    assert_int_equal(got->loads.n_items, 2);
    assert_string_equal(got->loads.items[1], "y");
    assert_int_equal(call.arguments.n_items, 3);
    assert_string_equal(call.arguments.items[1], "-");
    assert_string_equal(call.arguments.items[2], "--port");
    assert_int_equal(got->port, 7);
    assert_int_equal(got->paint.colour, GREEN);
    assert_true(option_given(&call, "load"));
    assert_false(option_given(&call, "port"));

    assert_ok(parse("--colour", "RED", "--port", "1", "--port", "2"));
    assert_int_equal(got->paint.colour, RED);
    assert_int_equal(got->port, 2);
    assert_false(wants_help);
    assert_ok(parse("-vh"));
    assert_true(wants_help);
}

TEST(a_bad_flag_is_named)
{
    assert_fails(parse("--prot", "1"), STATUS_INVALID, "'--prot'; did you mean --port?");
    assert_fails(parse("--data", "x"), STATUS_INVALID, "'--data'; did you mean --data-dir?");
    assert_fails(parse("-vx"), STATUS_INVALID, "unknown option '-x'");
    assert_fails(parse("--port"), STATUS_INVALID, "--port needs a value");
    assert_fails(parse("--verbose=no"), STATUS_INVALID, "--verbose takes no value");
    assert_fails(parse("--port", "many"), STATUS_INVALID, "--port: 'many' is not a number");
    assert_fails(parse("--colour", "blue"), STATUS_INVALID, "'blue' is not one of red, green");
    assert_fails(parse("--data-dir", ""), STATUS_INVALID, "--data-dir: the path is empty");
    assert_fails(parse("--data-dir=~/x"), STATUS_INVALID, "~ is not expanded");
    assert_fails(parse("a", "b", "c", "d"), STATUS_INVALID, "unexpected argument 'd'");
}

TEST(a_file_reads_the_same_however_it_was_saved)
{
    const char *const forms[] = {
        "port = 9\ndata-dir = /a b#c;d\n",
        "\xEF\xBB\xBFport=9\r\n\r\ndata-dir=/a b#c;d\r\n",
        "; one\n#two\n  port = 9\n\tdata-dir = /a b#c;d",
        "port = 9 # nine\ndata-dir = \"/a b#c;d\" ; there\n",
    };
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        assert_ok(parse_file(bytes_of(forms[i]), NULL));
        assert_int_equal(got->port, 9);
        assert_string_equal(got->folder, "/a b#c;d");
    }
}

TEST(flags_win_over_the_file)
{
    struct bytes text = bytes_of("port = 9\nload = a=1\nload = b=2\n");
    assert_ok(parse_file(text, "--port=3"));
    assert_int_equal(got->port, 3);
    assert_int_equal(got->loads.n_items, 2);
    assert_string_equal(got->loads.items[0], "a=1");
    assert_ok(parse_file(text, "--load=c=3"));
    assert_int_equal(got->port, 9);
    assert_int_equal(got->loads.n_items, 1);
    assert_string_equal(got->loads.items[0], "c=3");
    assert_fails(parse_file(bytes_of("port = x"), "--port=3"), STATUS_INVALID, ":1: port: 'x'");
}

TEST(a_switch_in_the_file_is_yes_or_no)
{
    assert_ok(parse_text("verbose = yes\ncount = no"));
    assert_true(got->verbose && !got->count);
    assert_ok(parse_file(bytes_of("count = no"), "--count"));
    assert_true(got->count);
    assert_fails(parse_text("count ="), STATUS_INVALID, ":1: count: '' is not yes or no");
}

TEST(a_bad_line_is_named)
{
    assert_fails(parse_text("\ndata_dir = x"), STATUS_INVALID,
                 ":2: unknown setting 'data_dir'; did you mean data-dir?");
    assert_fails(parse_text("port = 1\nport = 2"), STATUS_INVALID, ":2: port is set twice");
    assert_fails(parse_text("port 1"), STATUS_INVALID, ":1: 'port 1' is not of the form");
    assert_fails(parse_text("[serve]\n"), STATUS_INVALID, "no [sections]");
    assert_fails(parse_text("config = other"), STATUS_INVALID, "only for the command line");
    assert_fails(parse_text("data-dir = /set #2"), STATUS_INVALID, "'#2' may be a comment");
    assert_fails(parse_text("data-dir = abc ;def"), STATUS_INVALID, "';def' may be a comment");
    assert_fails(parse_text("\xFF\xFEp\0o\0"), STATUS_INVALID, "UTF-16");
    assert_fails(parse_text("# old\rport = 1\r"), STATUS_INVALID, "not CR alone");
    assert_fails(parse("--config", "/"), STATUS_IO, "Is a directory");
}

TEST(a_long_value_is_whole_or_refused)
{
    enum { NAME_BYTES = sizeof "data-dir = " - 1, MAX_LINE_BYTES = 198 };
    static char line[5000] = "data-dir = ";
    memset(line + NAME_BYTES, 'x', sizeof line - NAME_BYTES);
    for (size_t size = 150; size <= sizeof line; size += size < 250 ? 1 : 250) {
        enum status status = parse_file((struct bytes){line, size}, NULL);
        if (size > MAX_LINE_BYTES) {
            assert_fails(status, STATUS_INVALID, ":1: the line is longer than 198 bytes");
        } else {
            assert_ok(status);
            assert_int_equal(strlen(got->folder), size - NAME_BYTES);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(flags_and_arguments_mix_in_any_order),
        cmocka_unit_test(a_bad_flag_is_named),
        cmocka_unit_test(a_file_reads_the_same_however_it_was_saved),
        cmocka_unit_test(flags_win_over_the_file),
        cmocka_unit_test(a_switch_in_the_file_is_yes_or_no),
        cmocka_unit_test(a_bad_line_is_named),
        cmocka_unit_test(a_long_value_is_whole_or_refused),
    };
    int n_failed = cmocka_run_group_tests(tests, NULL, NULL);
    invocation_free(&call);
    return n_failed;
}
