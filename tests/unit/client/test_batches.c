/* Packed lookups, adds and deletes: splitting, partial writes, reply lengths and lent pages. */
#include "mock.h"

#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/bitmap.h"
#include "client/client.h"

enum { MAX_KEYS = 3000, MAX_KEY_BYTES = 40 };

static uint64_t words[MAX_KEYS * MAX_KEY_BYTES / 8 + 8];

/* Ten 8-byte keys a request. */
static const struct filterd_client_options small_parts = {.split_bytes = 256 + 1 + 80};

static struct filterd_keys random_keys(uint64_t *seed, uint32_t *offsets)
{
    size_t n_keys = random_below(seed, random_below(seed, 2) ? 20 : MAX_KEYS);
    offsets[0] = (uint32_t)random_below(seed, 2) * 5;
    for (size_t i = 0; i < n_keys; i++)
        offsets[i + 1] = offsets[i] + 1 + (uint32_t)random_below(seed, MAX_KEY_BYTES);
    uint64_t form = random_below(seed, 3);
    return form == 0   ? filterd_keys_width(words, 1 + random_below(seed, MAX_KEY_BYTES), n_keys)
           : form == 1 ? filterd_keys_offsets(words, offsets, n_keys)
                       : filterd_keys_digests(words, n_keys);
}

TEST(split_batches_give_the_same_bits)
{
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT_OF(words); i++)
        words[i] = random_next(&seed);
    for (size_t split_bytes = 700; split_bytes < 200000; split_bytes *= 4) {
        struct mock mock = {.answer = mock_answer_parity};
        assert_done(
            mock_connect(&mock, (struct filterd_client_options){.split_bytes = split_bytes}));
        for (int round = 0; round < 30; round++) {
            uint32_t offsets[MAX_KEYS + 1];
            struct filterd_keys keys = random_keys(&seed, offsets);
            uint8_t bitmap[MAX_KEYS / 8 + 2], expected[sizeof bitmap];
            memset(bitmap, 0xff, sizeof bitmap);
            memset(expected, 0xff, sizeof bitmap);
            memset(expected, 0, bitmap_bytes(keys.n_keys));
            for (size_t i = 0; i < keys.n_keys; i++)
                bitmap_put(expected, i,
                           ((char *)words)[keys.offsets ? offsets[i] : i * keys.width_bytes] & 1);

            size_t n_applied = keys.n_keys;
            assert_done(round % 2
                            ? filterd_client_query(mock.client, "f", &keys, bitmap)
                            : filterd_client_add(mock.client, "f", &keys, bitmap, &n_applied));
            assert_memory_equal(bitmap, expected, sizeof bitmap);
            assert_int_equal(n_applied, keys.n_keys);
        }
        mock_stop(&mock);
        assert_true(mock.largest_request_bytes <= split_bytes);
    }
}

/* Refuses every batch, with the words that follow the name. */
static bool answer_with_statement(struct mock *mock __attribute__((unused)),
                                  const struct bytes *args, size_t n_args,
                                  struct resp_writer *reply)
{
    resp_error(reply, "WRONGKEYS %zu %.*s %.*s.", n_args, (int)args[2].size, args[2].data,
               (int)args[3].size, args[3].data);
    return true;
}

TEST(each_name_states_the_format_last_assumed_of_it)
{
    struct mock mock = {.answer = answer_with_statement};
    struct filterd_keys keys = filterd_keys_width(words, 8, 3);
    assert_done(mock_connect(&mock, small_parts));
    const char *formats[] = {NULL, "text", "int", "hex:8"}, *assumed[20] = {0};
    uint64_t seed = 3;
    for (int round = 0; round < 300; round++) {
        char name[] = {(char)('a' + random_below(&seed, COUNT_OF(assumed))), '\0'};
        const char **format = &assumed[name[0] - 'a'];
        if (random_below(&seed, 2)) {
            *format = formats[random_below(&seed, COUNT_OF(formats))];
            assert_done(filterd_client_assume_keys(mock.client, name, *format));
        }
        char expected[32] = "5 WIDTH 8.";
        if (*format)
            snprintf(expected, sizeof expected, "7 KEYS %s.", *format);
        assert_fails((enum status)filterd_client_add(mock.client, name, &keys, NULL, NULL),
                     STATUS_WRONG_KEYS, expected);
    }
    mock_stop(&mock);
}

TEST(a_key_larger_than_a_part_goes_alone)
{
    struct mock mock = {.answer = mock_answer_parity};
    struct filterd_keys keys = filterd_keys_width(words, 5000, 3);
    assert_done(mock_connect(&mock, small_parts));
    assert_done(filterd_client_delete(mock.client, "f", &keys, NULL, NULL));
    mock_stop(&mock);
    assert_string_equal(mock.transcript, "FD.MDEL f FD.MDEL f FD.MDEL f ");
}

TEST(a_refused_write_stops_and_counts_the_keys_applied)
{
    static const struct {
        const char *reply;
        enum filterd_status status;
        size_t n_applied;
    } cases[] = {
        {"-FULL applied 3 of 10 keys: the filter is full\r\n", FILTERD_FULL, 13},
        {"-FULL applied 99 of 10 keys\r\n", FILTERD_FULL, 20},
        {"-ERR no such filter ' applied 3 of'\r\n", FILTERD_NOT_FOUND, 10},
    };
    struct filterd_keys keys = filterd_keys_digests(words, 50);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct mock mock = {SCRIPT("$2\r\nab\r\n", cases[i].reply, "+PONG\r\n")};
        size_t n_applied;
        assert_done(mock_connect(&mock, small_parts));
        assert_int_equal(filterd_client_add(mock.client, "f", &keys, NULL, &n_applied),
                         cases[i].status);
        assert_int_equal(n_applied, cases[i].n_applied);
        assert_done(ping(mock.client));
        mock_stop(&mock);
        assert_string_equal(mock.transcript, "FD.MADD f FD.MADD f PING ");
    }
}

TEST(a_write_without_a_reply_is_not_sent_again)
{
    struct mock mock = {SCRIPT("$2\r\nab\r\n", "")};
    struct filterd_keys keys = filterd_keys_digests(words, 50);
    size_t n_applied;
    assert_done(mock_connect(&mock, small_parts));
    assert_fails(filterd_client_add(mock.client, "f", &keys, NULL, &n_applied), FILTERD_IO,
                 "closed");
    assert_int_equal(n_applied, 10);
    assert_fails(filterd_client_add(mock.client, "f", &keys, NULL, &n_applied), FILTERD_IO, "lost");
    assert_int_equal(n_applied, 0);
    mock_stop(&mock);
    assert_int_equal(mock.n_requests, 2);
}

TEST(a_refused_lookup_leaves_no_reply_behind)
{
    struct mock mock = {SCRIPT("-OOM first\r\n", "$2\r\nab\r\n", "-ERR third\r\n", "+PONG\r\n")};
    struct filterd_keys keys = filterd_keys_digests(words, 30);
    uint8_t present[4];
    assert_done(mock_connect(&mock, small_parts));
    assert_fails(filterd_client_query(mock.client, "f", &keys, present), FILTERD_NO_MEMORY,
                 "first");
    assert_done(ping(mock.client));
    mock_stop(&mock);
}

TEST(only_a_bitmap_of_the_right_length_is_an_answer)
{
    static const char *const replies[] = {
        "$5\r\nabcde\r\n", "$7\r\nabcdefg\r\n", "+QUEUED\r\n", "$-1\r\n", ":6\r\n", "*0\r\n"};
    struct filterd_keys keys = filterd_keys_digests(words, 48);
    for (size_t i = 0; i < COUNT_OF(replies); i++) {
        struct mock mock = {SCRIPT(replies[i])};
        uint8_t present[6];
        assert_done(mock_connect(&mock, (struct filterd_client_options){0}));
        assert_done(filterd_client_send_keys(mock.client, FILTERD_QUERY, "f", &keys));
        assert_fails(filterd_client_receive_bits(mock.client, 48, present), FILTERD_DAMAGED,
                     "not a bitmap for 48 keys");
        mock_stop(&mock);
    }
}

TEST(bad_keys_are_refused_before_anything_is_sent)
{
    const struct filterd_keys cases[] = {
        filterd_keys_width(words, 0, 1),
        filterd_keys_width(words, 16, SIZE_MAX / 8),
        filterd_keys_width(NULL, 8, 1),
        filterd_keys_offsets(words, NULL, 1),
        filterd_keys_offsets(words, (const uint32_t[]){0, 5, 4}, 2),
    };
    struct mock mock = {.answer = mock_answer_parity};
    assert_done(mock_connect(&mock, small_parts));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_fails(filterd_client_add(mock.client, "f", &cases[i], NULL, NULL), FILTERD_INVALID,
                     "key");
        assert_fails(filterd_client_send_keys(mock.client, FILTERD_ADD, "f", &cases[i]),
                     FILTERD_INVALID, "key");
    }
    struct filterd_keys none = filterd_keys_offsets(NULL, NULL, 0);
    assert_done(filterd_client_query(mock.client, "f", &none, NULL));
    mock_stop(&mock);
    assert_string_equal(mock.transcript, "FD.MEXISTS f ");
}

enum { N_LARGE_KEYS = 4 << 20 }; /* more than the sockets hold */

static uint64_t large[N_LARGE_KEYS + 1];
static uint8_t answers[N_LARGE_KEYS / 8];
static const struct filterd_client_options lending = {.lend_keys = true, .split_bytes = 3 * MiB};

static void check_large_query(struct filterd_client *client)
{
    const char *unaligned = (const char *)large + 3;
    uint64_t seed = 2;
    for (size_t i = 0; i < COUNT_OF(large); i++)
        large[i] = random_next(&seed);
    struct filterd_keys keys = filterd_keys_width(unaligned, 8, N_LARGE_KEYS);
    assert_done(filterd_client_query(client, "f", &keys, answers));
    size_t n_wrong = 0;
    for (size_t i = 0; i < N_LARGE_KEYS; i++)
        n_wrong += filterd_bit(answers, i) != (unaligned[8 * i] & 1);
    assert_int_equal(n_wrong, 0);
}

TEST(pages_are_lent_only_for_a_whole_query_and_only_if_asked)
{
    struct filterd_keys keys = filterd_keys_digests(large, MiB / 8);
    for (int lends = 0; lends < 2; lends++) {
        struct mock mock = {.answer = mock_answer_parity};
        assert_done(mock_connect(&mock, lends ? lending : (struct filterd_client_options){0}));
        assert_done(filterd_client_add(mock.client, "f", &keys, NULL, NULL));
        assert_done(filterd_client_send_keys(mock.client, FILTERD_QUERY, "f", &keys));
        assert_done(filterd_client_receive_bits(mock.client, keys.n_keys, answers));
        assert_int_equal(mock.client->channel.lender.state, LENDER_UNTRIED);
        check_large_query(mock.client);
        assert_int_equal(mock.client->channel.lender.state != LENDER_UNTRIED, lends);
        assert_false(mock.client->channel.may_lend);
        mock_stop(&mock);
    }
}

TEST(without_a_pipe_the_keys_are_copied)
{
    struct mock mock = {.answer = mock_answer_parity};
    struct rlimit files;
    assert_done(mock_connect(&mock, lending));
    assert_done(ping(mock.client));
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &files), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){1, files.rlim_max}), 0);
    check_large_query(mock.client);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &files), 0);
    assert_int_equal(mock.client->channel.lender.state, LENDER_UNAVAILABLE);
    mock_stop(&mock);
}

TEST(lending_to_a_broken_socket_raises_no_signal)
{
    struct mock mock = {.is_deaf = true};
    struct lender lender = {0};
    assert_done(mock_connect(&mock, lending));
    int fd = mock.client->channel.fd;
    assert_int_equal(shutdown(fd, SHUT_WR), 0);
    assert_false(lender_send(&lender, fd, (struct bytes){(const char *)large, MiB}, &(size_t){0},
                             &(bool){false}));
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    assert_false(sigismember(&blocked, SIGPIPE));
    mock_stop(&mock);
}

TEST(closing_drops_lent_pages_that_are_not_sent)
{
    struct mock mock = {.is_deaf = true};
    struct lender lender = {0};
    assert_done(mock_connect(&mock, lending));
    int fd = mock.client->channel.fd;
    struct bytes rest = {(const char *)large, sizeof large};
    for (bool is_full = false; !is_full;) {
        size_t sent_bytes;
        if (!lender_send(&lender, fd, rest, &sent_bytes, &is_full))
            skip(); /* this user may have no large pipe */
        rest = (struct bytes){rest.data + sent_bytes, rest.size - sent_bytes};
    }
    lender_close(&lender, fd);
    struct linger linger;
    assert_int_equal(getsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, &(socklen_t){sizeof linger}),
                     0);
    assert_true(linger.l_onoff && linger.l_linger == 0);
    mock_stop(&mock);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(split_batches_give_the_same_bits),
        cmocka_unit_test(each_name_states_the_format_last_assumed_of_it),
        cmocka_unit_test(a_key_larger_than_a_part_goes_alone),
        cmocka_unit_test(a_refused_write_stops_and_counts_the_keys_applied),
        cmocka_unit_test(a_write_without_a_reply_is_not_sent_again),
        cmocka_unit_test(a_refused_lookup_leaves_no_reply_behind),
        cmocka_unit_test(only_a_bitmap_of_the_right_length_is_an_answer),
        cmocka_unit_test(bad_keys_are_refused_before_anything_is_sent),
        cmocka_unit_test(pages_are_lent_only_for_a_whole_query_and_only_if_asked),
        cmocka_unit_test(without_a_pipe_the_keys_are_copied),
        cmocka_unit_test(lending_to_a_broken_socket_raises_no_signal),
        cmocka_unit_test(closing_drops_lent_pages_that_are_not_sent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
