/* Lookups and adds of records: splitting, receipts, partial writes and malformed replies. */
#include "mock.h"

#include "base/bitmap.h"
#include "base/text.h"

enum { MAX_RECORDS = 500, MAX_RECORD_BYTES = 90 };

static char text[MAX_RECORDS * MAX_RECORD_BYTES + 8];

/* A record's hits are its first byte, and its keys its size. One with an odd receipt is added. */
static bool answer_records(struct mock *mock __attribute__((unused)), const struct bytes *args,
                           size_t n_args, struct resp_writer *reply)
{
    bool adds = bytes_is_word(args[0], "FD.MADD");
    size_t n_records = args[3].size / sizeof(uint32_t) - 1;
    double share;
    if (!bytes_is_word(args[2], "RECORDS") || n_args != (adds ? 9 : 5) ||
        (adds && (!text_to_double(args[6], &share) || share != 0.57 ||
                  args[8].size != n_records * sizeof(uint64_t))))
        return false;
    if (adds) {
        uint8_t added[MAX_RECORDS / 8 + 1] = {0};
        for (size_t i = 0; i < n_records; i++)
            bitmap_put(added, i, load_u64(args[8].data + 8 * i) & 1);
        resp_array(reply, 2);
        resp_bulk(reply, (struct bytes){(const char *)added, bitmap_bytes(n_records)});
    }
    char *counts = resp_bulk_space(reply, 8 * n_records);
    for (size_t i = 0; counts && i < n_records; i++) {
        uint32_t start = load_u32(args[3].data + 4 * i), end = load_u32(args[3].data + 4 * i + 4);
        store_u32(counts + 8 * i, (uint8_t)args[4].data[start]);
        store_u32(counts + 8 * i + 4, end - start);
    }
    return true;
}

static enum filterd_status ask(struct filterd_client *client, bool adds, bool splits,
                               const struct filterd_keys *records, const uint64_t *receipts,
                               uint8_t *added, uint32_t *counts)
{
    enum filterd_operation operation = adds ? FILTERD_ADD : FILTERD_QUERY;
    if (splits)
        return adds ? filterd_client_add_records(client, "f", records, 0.57, receipts, added,
                                                 counts, NULL)
                    : filterd_client_query_records(client, "f", records, counts);
    assert_done(filterd_client_send_records(client, operation, "f", records, 0.57, receipts));
    return filterd_client_receive_records(client, operation, records->n_keys, added, counts);
}

TEST(each_record_gets_its_own_answers)
{
    uint64_t seed = 1;
    for (size_t i = 0; i < sizeof text; i++)
        text[i] = (char)random_next(&seed);
    for (size_t split_bytes = 400; split_bytes < 100000; split_bytes *= 3) {
        bool splits = split_bytes != 1200;
        struct mock mock = {.answer = answer_records};
        assert_done(
            mock_connect(&mock, (struct filterd_client_options){.split_bytes = split_bytes}));
        for (int round = 0; round < 20; round++) {
            size_t n_records = round < 2 ? 0 : random_below(&seed, MAX_RECORDS);
            uint32_t offsets[MAX_RECORDS + 1] = {round % 3 ? 0 : 5}, counts[2 * MAX_RECORDS];
            uint64_t receipts[MAX_RECORDS];
            uint8_t added[MAX_RECORDS / 8 + 1];
            for (size_t i = 0; i < n_records; i++) {
                offsets[i + 1] = offsets[i] + 1 + (uint32_t)random_below(&seed, MAX_RECORD_BYTES);
                receipts[i] = random_next(&seed);
            }
            struct filterd_keys records = filterd_keys_offsets(text, offsets, n_records);
            assert_done(ask(mock.client, round % 2, splits, &records, receipts, added, counts));
            for (size_t i = 0; i < n_records; i++) {
                assert_int_equal(counts[2 * i], (uint8_t)text[offsets[i]]);
                assert_int_equal(counts[2 * i + 1], offsets[i + 1] - offsets[i]);
                if (round % 2)
                    assert_int_equal(filterd_bit(added, i), receipts[i] & 1);
            }
        }
        mock_stop(&mock);
        assert_true(!splits || mock.largest_request_bytes <= split_bytes);
    }
}

static const uint32_t two_offsets[] = {0, 1, 2};

TEST(a_refused_add_counts_its_records_and_bad_input_is_not_sent)
{
    struct mock mock = {SCRIPT("-FULL applied 1 of 2 records: full\r\n")};
    assert_done(mock_connect(&mock, (struct filterd_client_options){0}));
    struct filterd_keys records = filterd_keys_offsets(text, two_offsets, 2);
    struct filterd_keys fixed = filterd_keys_width(text, 1, 2);
    size_t n_applied;
    assert_int_equal(filterd_client_query_records(mock.client, "f", &fixed, NULL), FILTERD_INVALID);
    assert_int_equal(
        filterd_client_send_records(mock.client, FILTERD_DELETE, "f", &records, 1, NULL),
        FILTERD_INVALID);
    assert_int_equal(
        filterd_client_add_records(mock.client, "f", &records, 1.5, NULL, NULL, NULL, &n_applied),
        FILTERD_INVALID);
    assert_int_equal(
        filterd_client_add_records(mock.client, "f", &records, 1, NULL, NULL, NULL, &n_applied),
        FILTERD_FULL);
    assert_int_equal(n_applied, 1);
    mock_stop(&mock);
    assert_int_equal(mock.n_requests, 1);
}

TEST(a_reply_of_another_shape_ends_the_connection)
{
    const char *replies[] = {"$16\r\n0123456789abcdef\r\n", "*1\r\n$1\r\na\r\n",
                             "*2\r\n$1\r\na\r\n$8\r\n01234567\r\n", "*2\r\n:1\r\n:1\r\n"};
    for (size_t i = 0; i < COUNT_OF(replies); i++) {
        struct mock mock = {SCRIPT(replies[i])};
        assert_done(mock_connect(&mock, (struct filterd_client_options){0}));
        struct filterd_keys records = filterd_keys_offsets(text, two_offsets, 2);
        assert_int_equal(
            filterd_client_add_records(mock.client, "f", &records, 1, NULL, NULL, NULL, NULL),
            FILTERD_DAMAGED);
        mock_stop(&mock);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_record_gets_its_own_answers),
        cmocka_unit_test(a_refused_add_counts_its_records_and_bad_input_is_not_sent),
        cmocka_unit_test(a_reply_of_another_shape_ends_the_connection),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
