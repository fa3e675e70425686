/* test_heap.c: objects never overlap, arrive zeroed, and take their waste with them. */
#include "tests/unit/unit.h"

#include "base/heap.h"

enum { N_OBJECTS = 2000, N_STEPS = 40000 };

static struct object {
    unsigned char *data;
    size_t size_bytes;
} objects[N_OBJECTS];

static void assert_filled(const struct object *object, unsigned char byte)
{
    for (size_t i = 0; i < object->size_bytes; i += 1 + i / 64)
        assert_int_equal(object->data[i], byte);
}

static void free_object(size_t index)
{
    if (objects[index].data)
        assert_filled(&objects[index], (unsigned char)(index | 1));
    heap_free(objects[index].data, objects[index].size_bytes);
    objects[index].data = NULL;
}

TEST(random_sizes_come_and_go)
{
    uint64_t seed = 1;
    for (size_t step = 0; step < N_STEPS; step++) {
        size_t index = random_below(&seed, N_OBJECTS);
        free_object(index);
        /* Mostly a few sizes, so that slabs fill. */
        size_t size_bytes = step % 50 ? 200 * random_below(&seed, 12)
                                      : random_below(&seed, HEAP_MAX_BYTES) >> step / 50 % 8;
        objects[index] = (struct object){heap_alloc(size_bytes), size_bytes};
        assert_non_null(objects[index].data);
        assert_int_equal((uintptr_t)objects[index].data % (size_bytes % 64 || !size_bytes ? 8 : 64),
                         0);
        assert_filled(&objects[index], 0);
        memset(objects[index].data, (unsigned char)(index | 1), size_bytes);
    }
    for (size_t index = 0; index < N_OBJECTS; index++)
        free_object(index);
    assert_in_range(heap_waste_bytes(), 0, 4 * MiB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_sizes_come_and_go)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
