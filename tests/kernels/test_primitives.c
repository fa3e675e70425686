/* test_primitives.c: the emulator's primitives do what CUDA documents. So must a real card's. */
#include "card_memory.h"
#include "primitives.h"

static uint64_t offer_of(uint64_t thread)
{
    return thread << 32 | thread;
}

TEST(each_thread_gets_what_is_documented)
{
    struct primitives expected[PRIMITIVES_THREADS];
    for (unsigned thread = 0; thread < PRIMITIVES_THREADS; thread++)
        expected[thread] = (struct primitives){
            .from_lane_5 = offer_of(thread / 32 * 32 + 5),
            .from_6_of_4 = offer_of(thread / 4 * 4 + 2),
            .from_xor_1 = offer_of(thread ^ 1),
            .from_xor_4_of_4 = offer_of(thread % 8 < 4 ? thread : thread - 4),
            .from_own_half = offer_of(thread / 16 * 16 + 3),
            .every_third = thread < 32 ? 0x49249249 : 0x92492492,
            .own_half = thread % 32 < 16 ? 0xFFFF : 0xFFFF0000,
            .any_is_40 = thread >= 32,
            .equal_halves = thread == 1 ? 0xFFFFFFFF : 0xFFFF0000,
            .equal_bytes = thread == 1 ? 0xFF00FFFF : 0xFF00FF00,
            .opposite = PRIMITIVES_THREADS - 1 - thread,
        };
    for (int order = 0; order < 2; order++) {
        struct primitives *results = card_results(sizeof expected);
        assert_cuda(kernel_primitives(results, stream));
        assert_results(results, expected, sizeof expected);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_thread_gets_what_is_documented)};
    return cmocka_run_group_tests(tests, open_stream, close_stream);
}
