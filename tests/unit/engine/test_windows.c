/* test_windows.c: windows through the public in-process API. */
#include "support.h"

#include "filterd/filter.h"

enum { WINDOW_MS = 100 };

static const uint64_t number = 17;

static bool is_present(struct filterd_filter *filter)
{
    struct filterd_keys keys = filterd_keys_width(&number, sizeof number, 1);
    uint8_t present;
    assert_int_equal(filterd_filter_query(filter, &keys, &present), FILTERD_OK);
    return present;
}

static bool is_new(struct filterd_filter *filter)
{
    struct filterd_keys keys = filterd_keys_width(&number, sizeof number, 1);
    uint8_t was_new;
    assert_int_equal(filterd_filter_add(filter, &keys, &was_new, NULL), FILTERD_OK);
    return was_new;
}

TEST(a_saved_window_forgets_and_keeps_norenew)
{
    struct path folder = make_folder(), file = path_in(&folder, "window.flt");
    struct filterd_filter_spec spec = {.capacity = 100, .error_rate = 1e-6, .window_ms = WINDOW_MS};
    struct filterd_engine *engine;
    struct filterd_filter *built, *opened;
    struct filterd_engine_options options = {.processor = FILTERD_USE_CPU};
    assert_int_equal(filterd_engine_open(&options, &engine), FILTERD_OK);
    assert_int_equal(filterd_filter_create_with_flags(engine, &spec, 2, &built), FILTERD_INVALID);
    assert_int_equal(filterd_filter_create_with_flags(engine, &spec, FILTERD_NORENEW, &built),
                     FILTERD_OK);

    int64_t added_ms = filter_clock_ms();
    assert_true(is_new(built));
    assert_int_equal(filterd_filter_save(built, file.text), FILTERD_OK);
    assert_int_equal(filterd_filter_open(engine, file.text, &opened), FILTERD_OK);
    assert_int_equal(filterd_filter_get_flags(opened), FILTERD_NORENEW);
    wait_until(is_new(built));
    assert_true(filter_clock_ms() - added_ms >= WINDOW_MS);
    wait_until(!is_present(opened));

    filterd_filter_close(built);
    filterd_filter_close(opened);
    filterd_engine_close(engine);
    remove_folder(&folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_saved_window_forgets_and_keeps_norenew)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
