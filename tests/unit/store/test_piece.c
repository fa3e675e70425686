/* test_piece.c: a stored filter opens as the layout that it names, or not at all. */
#include "filter/layout.h"
#include "store/piece.h"
#include "tests/unit/unit.h"

enum { LAYOUT_NAME_AT = PIECE_HEADER_BYTES + 24, NAME_BYTES = 24 };

static enum status open_as(enum filter_kind kind, const char *stored_name)
{
    struct filter_spec spec = {.kind = kind, .capacity = 100, .error_rate = 0.01};
    struct filter *filter = NULL, *opened = NULL;
    assert_ok(filter_new(&spec, (struct filter_memory){0}, &filter));
    struct piece_plan plan;
    piece_plan(filter, &plan);
    struct buffer bytes = {0};
    assert_ok(piece_copy(filter, &plan, PLACE_DESCRIPTION, &bytes));
    memset(bytes.data + LAYOUT_NAME_AT, 0, NAME_BYTES);
    memcpy(bytes.data + LAYOUT_NAME_AT, stored_name, strlen(stored_name) + 1);
    struct piece piece = piece_seal(&bytes, 0);
    enum status status = piece_new_filter(&piece, piece_no_tables, &opened);
    filter_free(opened);
    filter_free(filter);
    buffer_free(&bytes);
    return status;
}

TEST(the_layout_name_must_be_that_of_the_kind)
{
    for (enum filter_kind kind = 0; layout_of(kind); kind++) {
        for (enum filter_kind named = 0; layout_of(named); named++)
            assert_int_equal(open_as(kind, layout_of(named)->stored_name),
                             named == kind ? STATUS_OK : STATUS_DAMAGED);
        assert_int_equal(open_as(kind, "from-the-future"), STATUS_UNSUPPORTED);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_layout_name_must_be_that_of_the_kind)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
