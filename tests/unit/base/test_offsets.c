/* test_offsets.c: the checks by blocks, against one offset at a time. */
#include "tests/unit/unit.h"

#include "base/offsets.h"

TEST(one_changed_offset_is_found_wherever_it_is)
{
    enum { MAX_ITEMS = 3 * OFFSETS_BLOCK + 2 };
    uint64_t seed = 1;
    char room[1 + (MAX_ITEMS + 1) * sizeof(uint32_t)], *offsets = room + 1;
    for (int round = 0; round < 20000; round++) {
        size_t n_items = random_below(&seed, MAX_ITEMS + 1);
        size_t width = random_below(&seed, round % 2 ? 4 : UINT32_MAX / MAX_ITEMS);
        struct bytes all = {offsets, (n_items + 1) * sizeof(uint32_t)};
        for (size_t i = 0; i <= n_items; i++)
            store_u32(offsets + i * sizeof(uint32_t), (uint32_t)(i * width));
        assert_int_equal(offsets_find_fall(offsets, n_items), n_items);
        assert_int_equal(offsets_even_width(all, n_items * width), n_items ? width : 0);
        assert_int_equal(offsets_even_width(all, n_items * width + 1), 0);
        assert_int_equal(offsets_even_width(all, n_items * (width + (UINT64_C(1) << 32))), 0);
        assert_int_equal(offsets_even_width((struct bytes){offsets, all.size - 1}, width), 0);

        size_t changed = random_below(&seed, n_items + 1), fall = 0;
        store_u32(offsets + changed * sizeof(uint32_t),
                  offset_at(offsets, changed) ^ UINT32_C(1) << random_below(&seed, 32));
        while (fall < n_items && offset_at(offsets, fall) <= offset_at(offsets, fall + 1))
            fall++;
        assert_int_equal(offsets_find_fall(offsets, n_items), fall);
        assert_int_equal(offsets_even_width(all, n_items * width), 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_changed_offset_is_found_wherever_it_is),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
